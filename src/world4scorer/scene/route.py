"""A route to follow, and what a planner is told of it. Training data and driving both use these conversions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from world4scorer.errors import InputError
from world4scorer.scene.frames import ego_from_world, world_from_ego
from world4scorer.scene.map import ARC, measure_line, nearest_vertex, point_at

RETENTION_M = 35.0
MAX_ROUTE_M = 1e6
_RUN_OUT_M = 60  # A route goes straight on past its end, so that the planner does not stop short of it.
_WINDOW_M = 60.0  # The cursor looks no further, so that a route may cross itself.
_WIDEST_GAP_M = 1.5
_BEND_AHEAD_M, _BEND_ASIDE_M = 20.0, 2.0


def route_point(line: np.ndarray, pose: np.ndarray, ahead_m: float) -> tuple[float, float]:
    """The point `ahead_m` along a world line from its vertex nearest the pose, in the ego frame."""
    arc_m = line[nearest_vertex(line, pose), ARC] + ahead_m
    x, y = ego_from_world(point_at(line, arc_m), pose).tolist()
    return x, y


def bend_command(line: np.ndarray, pose: np.ndarray) -> str:
    """NAVSIM's rule: a turn if the line 20 m on lies 2 m to one side of its pose nearest the ego."""
    pose_on_line = line[nearest_vertex(line, pose), :ARC]
    _, left_m = route_point(line, pose_on_line, _BEND_AHEAD_M)
    if left_m >= _BEND_ASIDE_M:
        return "left"
    if left_m <= -_BEND_ASIDE_M:
        return "right"
    return "straight"


def _subdivide(gaps_m: np.ndarray) -> np.ndarray:
    """Where to put vertices, as fractional indices of points that lie `gaps_m` apart. A repeated point gets none."""
    counts = np.where(gaps_m > 1e-3, np.ceil(gaps_m / _WIDEST_GAP_M).astype(int), 0)
    in_gaps = [gap + np.arange(count) / max(count, 1) for gap, count in enumerate(counts)]
    return np.concatenate([*in_gaps, [len(gaps_m)]])


class Route:
    """World points (n, 2), each with the manoeuvre under way there, and a cursor that only moves forward.

    A manoeuvre is "left" or "right" in a turn or a lane change, "straight" across a junction, and "" elsewhere.
    `line` (n, 4) has a vertex about every metre.
    """

    def __init__(self, points: ArrayLike, manoeuvres: Sequence[str]) -> None:
        given = np.asarray(points, dtype=np.float64).reshape(-1, 2)
        gaps_m = np.hypot(*np.diff(given, axis=0).T)
        if len(manoeuvres) != len(given) or not 1 <= gaps_m.sum() <= MAX_ROUTE_M:
            raise InputError("A route needs finite points over 1 m to 1,000 km, and a manoeuvre for each.")
        places = _subdivide(gaps_m)
        line = measure_line(np.column_stack([np.interp(places, np.arange(len(given)), axis) for axis in given.T]))
        run_out = world_from_ego(np.outer(np.arange(1, _RUN_OUT_M + 1), (1, 0)), line[-1, :ARC])
        self.line = measure_line(np.concatenate([line[:, :2], run_out]))
        self.manoeuvres = [manoeuvres[k] for k in places.astype(int)] + [""] * _RUN_OUT_M
        self.cursor = 0

    def advance(self, pose: np.ndarray) -> None:
        self.cursor += nearest_vertex(self.ahead(_WINDOW_M), pose)

    def ahead(self, length_m: float) -> np.ndarray:
        """The line from the cursor to its first vertex beyond that distance."""
        arcs_m = self.line[:, ARC]
        return self.line[self.cursor : np.searchsorted(arcs_m, arcs_m[self.cursor] + length_m) + 1]

    def point(self, pose: np.ndarray, ahead_m: float) -> tuple[float, float]:
        return route_point(self.ahead(ahead_m + _WIDEST_GAP_M), pose, ahead_m)

    def command(self, pose: np.ndarray, retain: bool = True) -> str:
        """With retention, a turn or lane change is announced 35 m before it begins and held until it ends."""
        coming = self.manoeuvres[self.cursor : self.cursor + len(self.ahead(RETENTION_M))]
        first = next(filter(None, coming), "")
        if retain and first in ("left", "right"):
            return first
        return bend_command(self.ahead(_WINDOW_M), pose)
