"""A route through a town of its own, with a place for one hazard. Distances are arc lengths of its centre line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from world4scorer.prepare.route import Router
from world4scorer.scene import map as layer
from world4scorer.scene.frames import world_from_ego, wrap
from world4scorer.scene.map import ARC, HEADING, pose_at
from world4scorer.scene.map_builder import build_map
from world4scorer.scene.route import Route
from world4scorer.scene.scene import join_baselines
from world4scorer.town.roads import Roads, car_lanes
from world4scorer.town.streets import LANE_WIDTH_M, random_network

SHORTEST_M, LONGEST_M = 151.0, 210.0
_STREETS = 5  # In a course.
_WALKS = 60  # How many courses are tried in a town before another is drawn.
_TURN_RAD = 0.6  # A smaller change of heading at a junction is going straight on.
_Exits = dict[int, list[tuple[int, int]]]  # Each lane's ways on: a connector, and the lane that it leads to.


@dataclass(frozen=True, eq=False)
class Course:
    roads: Roads
    router: Router
    network: Path
    polygons: list[int]  # Lanes and the connectors between them, in turn.
    lanes: list[Any]  # SUMO's lane on each street.
    starts_m: np.ndarray  # Where each polygon begins, and where the last one ends.
    manoeuvres: list[str]  # One for each polygon, and empty for a lane.
    line: np.ndarray  # (n, 4): x, y, heading and arc length.
    start_m: float  # Where the ego's rear axle starts.
    hazard_m: float  # The hazard's place, which is on the second street.
    finish_m: float

    @property
    def edges(self) -> list[str]:
        return [lane.getEdge().getID() for lane in self.lanes]

    @property
    def passing_m(self) -> float:
        """How far to the left another lane of the hazard's street lies: negative for the right, or 0 for none."""
        lanes = car_lanes(self.lanes[1].getEdge())
        if len(lanes) == 1:
            return 0.0
        return -LANE_WIDTH_M if self.lanes[1] is lanes[-1] else LANE_WIDTH_M

    def piece(self, arc_m: float) -> int:
        """Which of `polygons` holds an arc length."""
        return int(np.clip(np.searchsorted(self.starts_m, arc_m, "right") - 1, 0, len(self.polygons) - 1))

    def pose(self, arc_m: float, left_m: float = 0.0) -> np.ndarray:
        return world_from_ego((0.0, left_m, 0.0), pose_at(self.line, arc_m))

    def route(self) -> Route:
        """What a driver is given. It runs on past the finish."""
        line = self.line[np.searchsorted(self.line[:, ARC], self.start_m) - 1 :]
        return Route(line[:, :2], [self.manoeuvres[self.piece(arc_m + 1e-3)] for arc_m in line[:, ARC]])

    def stop_lines(self) -> list[tuple[float, int]]:
        """The arc length of each signal on the way, and its place in `Roads.signals`."""
        signal_of = {
            self.router.index[layer.LANE_CONNECTOR, signal.connector]: number
            for number, signal in enumerate(self.roads.signals)
        }
        pieces = zip(self.starts_m, self.polygons)
        return [(arc_m, signal_of[polygon]) for arc_m, polygon in pieces if polygon in signal_of]


def find_course(folder: Path, rng: np.random.Generator, suits: Callable[[Course], bool]) -> Course:
    """Draw towns, and walks along their lanes, until one suits the hazard. SUMO's files go in `folder`."""
    while True:
        network = random_network(folder, rng)
        roads = Roads(network, (0.0, 0.0), 1)
        router = Router(build_map(roads.features))
        lanes = {router.index[layer.LANE, name]: roads.net.getLane(key) for key, name in roads.lanes.items()}
        exits = _exits(router)
        for first in rng.choice(list(lanes), _WALKS).tolist():
            walk = _random_walk(first, exits, rng)
            streets = [lanes[polygon] for polygon in walk[::2]]
            junctions = {lane.getEdge().getToNode() for lane in streets}
            if len(junctions) < _STREETS:  # The walk met a dead end, or came to a junction twice.
                continue
            course = _lay_out(roads, router, network, walk, streets, rng)
            if min(streets[0].getLength(), streets[1].getLength()) > 70 and suits(course):
                return course


def _exits(router: Router) -> _Exits:
    exits = defaultdict(list)
    for polygon, (kind, before, after) in enumerate(router.map.polygons[["layer", "before", "after"]].tolist()):
        if kind == layer.LANE_CONNECTOR:
            exits[before].append((polygon, after))
    return exits


def _random_walk(first: int, exits: _Exits, rng: np.random.Generator) -> list[int]:
    """Lanes and the connectors between them, in turn."""
    walk = [first]
    for _ in range(_STREETS - 1):
        options = exits[walk[-1]]
        if not options:
            break
        walk += options[rng.integers(len(options))]
    return walk


def _manoeuvre(before: np.ndarray, after: np.ndarray) -> str:
    """What a car does at the junction between two lanes, given their baselines."""
    turn_rad = wrap(after[0, HEADING] - before[-1, HEADING])
    if turn_rad > _TURN_RAD:
        return "left"
    if turn_rad < -_TURN_RAD:
        return "right"
    return "straight"


def _lay_out(
    roads: Roads, router: Router, network: Path, walk: list[int], lanes: list[Any], rng: np.random.Generator
) -> Course:
    baselines = [router.map.baseline(polygon) for polygon in walk]
    line = join_baselines(router.map, np.array(walk))
    line[:, HEADING] = np.unwrap(line[:, HEADING])
    first_rows = np.cumsum([0, *map(len, baselines)])
    starts_m = line[np.minimum(first_rows, len(line) - 1), ARC]
    manoeuvres = [""] * len(walk)
    manoeuvres[1::2] = [_manoeuvre(before, after) for before, after in zip(baselines[::2], baselines[2::2])]
    start_m = rng.uniform(8.0, max(starts_m[1] - 45, 9.0))
    hazard_m = starts_m[2] + (starts_m[3] - starts_m[2]) * rng.uniform(0.5, 0.6)
    finish_m = max(start_m + rng.uniform(SHORTEST_M, LONGEST_M) + 3, hazard_m + 40)
    distinct = np.concatenate([[True], np.diff(line[:, ARC]) > 1e-3])
    return Course(
        roads, router, network, walk, lanes, starts_m, manoeuvres, line[distinct], start_m, hazard_m, finish_m
    )
