"""Whether what `make_scene` is given fits together. Each check raises a ValueError that names the likely cause.

Arrays in the wrong frame, unit or rate have the right shape, and would otherwise give plausible but wrong scores.
`motion` is the ego's vx, vy, ax and ay, and poses are in the world frame.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from world4scorer.formats.navsim_results import AVERAGE_ROWS, TWO_STAGE_ROWS
from world4scorer.scene.frames import ego_from_world, wrap
from world4scorer.scene.log import FRAME_S, FUTURE_FRAMES
from world4scorer.scene.map import ARC, HEADING, measure_line
from world4scorer.scene.observation import LATEST_US, Vehicle

_PLAN_POSES, _PLAN_S = 8, 4.0
_FURTHEST_M = 20.0  # From the ego to the road, and to the centre line.
_SHORTEST_AHEAD_M = 30.0
_SPEEDING_UP_M = 12.0  # What the reference planner can gain in 4 s.
_WRONG_WAY_RAD = math.radians(120)
# How far a car can get, in one frame, from where its velocity would take it: about 1.2 g, and a quarter turn a second.
_SURPRISE_M, _SURPRISE_RAD = 1.5, math.pi / 4
_SLIDING_MPS = 3.0


def check_names(token: Any, log_name: Any) -> None:
    """Names must come back unchanged from a table of results."""
    for what, name in (("token", token), ("log_name", token if log_name is None else log_name)):
        if not isinstance(name, str):
            raise ValueError(f"its {what} must be text, such as {str(name)!r}")
        if not name or name != name.strip() or not name.isprintable():
            raise ValueError(f"its {what} {name!r} is empty, has a space at one end, or has a control character")
    if token in (*AVERAGE_ROWS.values(), *TWO_STAGE_ROWS):
        raise ValueError("its token is the name of a summary row in NAVSIM's result tables; choose another")


def whole_microseconds(time_us: Any) -> int:
    if not abs(time_us) < LATEST_US or time_us != int(time_us):
        raise ValueError(f"time_us is {time_us}; give whole microseconds, not seconds or nanoseconds")
    return int(time_us)


def check_velocity(motion: Sequence[float]) -> None:
    forward, left = motion[:2]
    if abs(left) > max(_SLIDING_MPS, abs(forward) / 2):
        raise ValueError(
            f"velocity_mps has the ego slide at {left:.1f} m/s; give (forward, left), not the world's axes"
        )


def check_road(road: Any, pose: np.ndarray, vehicle: Vehicle) -> None:
    if road.is_empty:
        raise ValueError("drivable has no polygon")
    if road.area < vehicle.width_m * vehicle.length_m:
        raise ValueError("the drivable area is smaller than the car; give metres, not longitude and latitude")
    distance_m = road.distance(shapely.Point(pose[:2]))
    if distance_m > _FURTHEST_M:
        raise ValueError(f"the drivable area is {distance_m:.0f} m from the ego; give both in the same world frame")


def check_centerline(points: np.ndarray, pose: np.ndarray, motion: Sequence[float]) -> None:
    line = measure_line(points)
    segments = shapely.linestrings(np.stack([points[:-1], points[1:]], axis=1))
    ego = shapely.Point(pose[:2])
    distances_m = shapely.distance(segments, ego)
    if distances_m.min() > _FURTHEST_M:
        raise ValueError(f"the centerline is {distances_m.min():.0f} m from the ego; give both in the same world frame")
    # A route that turns back passes the ego more than once, so any pass within a lane of the nearest will do.
    passing = distances_m <= distances_m.min() + 4.0
    along = passing & (np.abs(wrap(line[:-1, HEADING] - pose[2])) < _WRONG_WAY_RAD)
    if not along.any():
        raise ValueError(
            "the centerline runs against the ego's heading; give it in driving order, and angles in radians"
        )
    nearest = np.where(along, distances_m, np.inf).argmin()
    ahead_m = line[-1, ARC] - line[nearest, ARC] - segments[nearest].project(ego)
    needed_m = max(_SHORTEST_AHEAD_M, _PLAN_S * motion[0] + _SPEEDING_UP_M)
    if ahead_m < needed_m:
        raise ValueError(
            f"the centerline ends {ahead_m:.0f} m ahead, and progress beyond its end is not counted; "
            f"extend it to {math.ceil(needed_m)} m or more"
        )


def check_human(poses: np.ndarray, pose: np.ndarray, motion: Sequence[float]) -> None:
    advice = "give 8 to 10 poses in the world frame, 0.5 s apart and from 0.5 s on"
    if not _PLAN_POSES <= len(poses) <= max(FUTURE_FRAMES):
        raise ValueError(f"human has {len(poses)} poses; {advice}")
    expected_m = FRAME_S * math.hypot(*motion[:2])
    first_m = math.dist(pose[:2], poses[0, :2])
    second_m = math.dist(poses[0, :2], poses[1, :2])
    # A car that loses most of its speed in one frame stands in the next. Poses at a higher rate keep their pace.
    if expected_m > 0.5 and 0.05 * expected_m < first_m < 0.45 * expected_m and 0.7 < second_m / first_m < 1.4:
        raise ValueError(f"human's poses seem to be {FRAME_S * first_m / expected_m:.1f} s apart; {advice}")
    if not _within_reach(poses[0], pose, motion, FRAME_S):
        if _within_reach(poses[0], np.zeros(3), motion, FRAME_S):
            raise ValueError(f"human is in the ego frame; {advice}")
        raise ValueError(f"human does not begin where the ego can be in 0.5 s; {advice}")


def check_history(latest: np.ndarray, pose: np.ndarray, motion: Sequence[float]) -> None:
    if not _within_reach(latest, pose, motion, -FRAME_S):
        raise ValueError(
            "history does not end where the ego can have been 0.5 s ago; "
            "give poses in the world frame at -1.5, -1 and -0.5 s"
        )


def _within_reach(other: np.ndarray, pose: np.ndarray, motion: Sequence[float], seconds: float) -> bool:
    x, y, turn_rad = ego_from_world(other, pose)
    return math.hypot(x - seconds * motion[0], y) <= _SURPRISE_M and abs(turn_rad) <= _SURPRISE_RAD
