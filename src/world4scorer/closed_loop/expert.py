"""The privileged closed-loop expert. It knows every road user's state and next turn, but not the future.

It tries speed profiles along the route's lane, and along the next one where that is closed, against a forecast of
the others. It can plan from wherever another driver has put the car, so it also gives the targets for those states.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from world4scorer.closed_loop.world import World
from world4scorer.kernels import helper, kernel
from world4scorer.pdm.geometry import along, axes_of, box_out_of, boxes_touch, into, nearest, wrap
from world4scorer.planner.controller import Control, Controller
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.log import FRAME_US, PEDESTRIAN
from world4scorer.scene.map import ARC, HEADING, measure_line
from world4scorer.town.streets import LANE_WIDTH_M
from world4scorer.town.traffic import RED, STEP_S, STEPS_PER_FRAME, YELLOW, libsumo

STEPS = 20  # Of `STEP_S`: the 5 s that training's targets need.
_TIMES_S = np.arange(STEPS + 1) * STEP_S
_ACCELERATIONS_MPS2 = np.array([1.8, 0.8, 0.0, -0.8])
_STOPS_M = np.array([0, 1, 2, 3.5, 5, 7, 9, 12, 15, 19, 23, 28, 34, 41, 50, 60, 1e3])
_EASY_MPS2, _FOR_YELLOW_MPS2, _HARDEST_MPS2, _CORNERING_MPS2 = 2.0, 3.8, 7.0, 2.2
# How far before an obstacle's front the car may pull out, pulls back in, and waits for a gap in the next lane.
_PULL_OUT_M, _PULL_IN_M, _WAIT_M = 55.0, 1.0, 21.0


class Expert:
    def __init__(self, world: World) -> None:
        self._world, course = world, world.course
        self.controller, self._stop_lines = Controller(world.car.vehicle), course.stop_lines()
        arcs_m = np.arange(course.line[-1, ARC])
        points = np.array([np.interp(arcs_m, course.line[:, ARC], course.line[:, axis]) for axis in range(2)])
        self._line = line = measure_line(points.T)
        line[:, HEADING] = gaussian_filter1d(np.unwrap(line[:, HEADING]), 1.5, mode="nearest")
        limits = course.router.map.polygons["speed_limit_mps"][[course.polygons[course.piece(a)] for a in arcs_m]]
        limits = np.minimum(limits, np.sqrt(_CORNERING_MPS2 / np.maximum(np.abs(np.gradient(line[:, HEADING])), 1e-6)))
        # Each metre's speed also allows for braking gently to every later limit.
        slack = 2 * 1.5 * arcs_m
        self._limits_mps = np.sqrt(np.minimum.accumulate((limits**2 + slack)[::-1])[::-1] - slack)
        self._lane_line = cache(self._follow_lanes)

    def step(self) -> Control:
        car = self._world.car
        if car.ego.time_us % FRAME_US == 0:
            self.controller.follow(self.plan(), car.pose, car.ego.time_us)
        return self.controller.control(car.pose, car.ego)

    def plan(self) -> np.ndarray:
        """Poses (10, 3) in the ego frame, 0.5 s apart."""
        world, car = self._world, self._world.car
        places = _locate(self._line, np.concatenate([[car.pose], world.boxes["pose"]]))
        arc_m, left_m, _ = places[0]
        # Those who follow in the same lane keep their own distance.
        behind = (places[1:, 0] < arc_m) & (np.abs(places[1:, 1] - left_m) < 2.0) & (np.abs(places[1:, 2]) < 0.8)
        forecast = np.array([self._forecast(box) for box in world.boxes[~behind]]).reshape(-1, STEPS + 1, 6)
        room_m = self._room_before_red(arc_m)
        options = [(0.0, room_m)]
        gap_m = (world.obstacle_m or -math.inf) - arc_m
        if _PULL_IN_M < gap_m < _PULL_OUT_M and arc_m > world.course.starts_m[2] - 3:
            waiting = [(0.0, min(room_m, gap_m - _WAIT_M))] if abs(left_m) < LANE_WIDTH_M / 2 else []
            options = [(world.course.passing_m, room_m), *waiting]
        way = (self._line, self._limits_mps, places[0], car.speed_mps, np.array(car.vehicle), forecast)
        _, poses = min((_best_plan(*way, goal_m, max(stop_m, 0.0)) for goal_m, stop_m in options), key=lambda p: p[0])
        return ego_from_world(poses[STEPS_PER_FRAME::STEPS_PER_FRAME], car.pose)

    def _room_before_red(self, arc_m: float) -> float:
        """How far the car may go. A light that is too near to stop for does not count."""
        world, vehicle, speed = self._world, self._world.car.vehicle, self._world.car.speed_mps
        for line_m, signal in self._stop_lines:
            gap_m, shown = line_m - arc_m - vehicle.front_m, world.signals[signal]
            braking = _FOR_YELLOW_MPS2 if shown == YELLOW else _HARDEST_MPS2
            if shown in (*RED, YELLOW) and speed**2 / (2 * braking) < gap_m + (0.5 if shown == YELLOW else 3.0):
                return gap_m - 1.5
        return 1e3

    def _forecast(self, box: np.void) -> np.ndarray:
        """Rows of x, y, heading, half length, half width and speed."""
        world, user = self._world, self._world.owner(box)
        name, speed = world.names[user], world.states[user, 3]
        rows = np.empty((STEPS + 1, 6))
        rows[:] = (*box["pose"], box["length_m"] / 2, box["width_m"] / 2, speed)
        acceleration = world.accelerations_mps2[user]
        if box["kind"] == PEDESTRIAN or (speed < 0.05 and acceleration <= 0):
            rows[:, :2] += np.outer(np.minimum(_TIMES_S, 3.0), box["velocity_mps"])
            return rows
        lane, links = libsumo.vehicle.getLaneID(name), libsumo.vehicle.getNextLinks(name)
        via = links[0][4] if links and lane[0] != ":" else ""
        rows[:, 5] = np.clip(speed + acceleration * np.minimum(_TIMES_S, 2.0 if acceleration > 0 else 1.0), 0, 15)
        travel_m = np.concatenate([[0.0], (rows[1:, 5] + rows[:-1, 5]).cumsum() * STEP_S / 2])
        if via and (links[0][5] in RED or not (links[0][1] or links[0][2])):  # It has to wait at the junction.
            line_m = libsumo.lane.getLength(lane) - libsumo.vehicle.getLanePosition(name)
            if speed**2 / 9 < line_m + 1:
                rows[travel_m >= line_m, 5], travel_m = 0.0, np.minimum(travel_m, line_m)
        sideways_m = libsumo.vehicle.getLateralSpeed(name) * np.minimum(_TIMES_S, 2.0)
        _carry_along(self._lane_line(lane, via), rows, travel_m, sideways_m)
        return rows

    def _follow_lanes(self, first: str, via: str) -> np.ndarray:
        """A lane's line, continued through the junction that it leads to or lies in, and then straight on."""
        net = self._world.course.roads.net
        lanes = [net.getLane(name) for name in (first, via) if name]
        while lanes[-1].getID()[0] == ":":
            link = lanes[-1].getOutgoing()[0]
            lanes.append(net.getLane(link.getViaLaneID()) if link.getViaLaneID() else link.getToLane())
        points = np.array([point[:2] for lane in lanes for point in lane.getShape()])
        line = measure_line(points[np.concatenate([[True], np.hypot(*np.diff(points, axis=0).T) > 0.01])])
        ends = line[[0, -1], :2] + [[-10], [80]] * np.column_stack(
            [f(line[[0, -1], HEADING]) for f in (np.cos, np.sin)]
        )
        return measure_line(np.concatenate([ends[:1], line[:, :2], ends[1:]]))


@helper
def _beside(line: Any, x: float, y: float) -> tuple[float, float, float]:
    """The arc length nearest a point, how far left of the line it lies, and the line's heading there."""
    arc_m = nearest(line, 0, len(line), x, y, math.inf)[1]
    foot = along(line, 0, len(line), arc_m)
    return arc_m, into(axes_of(foot[:3]), x, y)[1], foot[2]


@kernel
def _locate(line: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """Rows of arc length, offset to the left and heading, all relative to a line."""
    places = np.empty_like(poses)
    for row in range(len(poses)):
        arc_m, left_m, heading = _beside(line, poses[row, 0], poses[row, 1])
        places[row] = arc_m, left_m, wrap(poses[row, 2] - heading)
    return places


@kernel
def _carry_along(line: np.ndarray, rows: np.ndarray, travel_m: np.ndarray, sideways_m: np.ndarray) -> None:
    arc_m, left_m, _ = _beside(line, rows[0, 0], rows[0, 1])
    for k in range(1, len(rows)):
        # Both ends of a SUMO vehicle lie on its lane, so its middle cuts corners.
        front = along(line, 0, len(line), arc_m + travel_m[k] + rows[k, 3])
        back = along(line, 0, len(line), arc_m + travel_m[k] - rows[k, 3])
        heading = math.atan2(front[1] - back[1], front[0] - back[0])
        offset_m = left_m * (1.0 if sideways_m[k] else 0.0) + sideways_m[k]
        rows[k, 0] = (front[0] + back[0]) / 2 - offset_m * math.sin(heading)
        rows[k, 1], rows[k, 2] = (front[1] + back[1]) / 2 + offset_m * math.cos(heading), heading


@helper
def _path_pose(line: Any, place: Any, goal_m: float, over_m: float, travel_m: float) -> tuple[float, float, float]:
    """A pose on the cubic that leaves the car's place as the car is heading, and settles `goal_m` left of the line."""
    u, slope = min(travel_m / over_m, 1.0), math.tan(min(max(place[2], -0.9), 0.9))
    left_m = place[1] + (goal_m - place[1]) * u * u * (3 - 2 * u) + slope * over_m * u * (1 - u) ** 2
    slope = (goal_m - place[1]) * 6 * u * (1 - u) / over_m + slope * (1 - u) * (1 - 3 * u)
    x, y, heading, _ = along(line, 0, len(line), place[0] + travel_m)
    return x - left_m * math.sin(heading), y + left_m * math.cos(heading), heading + math.atan(slope)


@helper
def _touches_any(pose: Any, vehicle: Any, forecast: Any, step: int, margin_m: float, lead_s: float) -> bool:
    """`lead_s` stretches each of the others forward by the distance that it covers in that time.

    Those who stand get no margin, or one who has stopped beside the car to let it pass would hold it for ever.
    """
    half_m = (vehicle[1] + vehicle[2]) / 2
    ego = box_out_of(axes_of(pose), (vehicle[1] - half_m, 0.0, 1.0, 0.0, half_m, vehicle[0] / 2 + 0.03))
    for other in range(len(forecast)):
        row = forecast[other, step]
        more_m, all_round_m = row[5] * lead_s / 2, margin_m * min(row[5], 1.0)
        if abs(row[0] - ego[0]) + abs(row[1] - ego[1]) < 12 + 3 * more_m and boxes_touch(
            ego, box_out_of(axes_of(row), (more_m, 0.0, 1.0, 0.0, row[3] + more_m + all_round_m, row[4] + all_round_m))
        ):
            return True
    return False


@kernel
def _best_plan(
    line: np.ndarray,
    limits_mps: np.ndarray,
    place: np.ndarray,
    start_mps: float,
    vehicle: np.ndarray,
    forecast: np.ndarray,
    goal_m: float,
    room_m: float,
) -> tuple[float, np.ndarray]:
    """The cost and the world poses (21, 3) of the profile that gets furthest while keeping clear of everyone."""
    best_cost, best, poses = math.inf, np.zeros((STEPS + 1, 3)), np.zeros((STEPS + 1, 3))
    over_m, shortest_m = max(2.4 * start_mps, 11.0), start_mps**2 / (2 * _HARDEST_MPS2)
    for choice in range(len(_STOPS_M)):
        stop_m = max(min(_STOPS_M[-1 - choice], room_m), shortest_m)
        braking = max(start_mps**2 / (2 * max(stop_m, 1e-6)), _EASY_MPS2)
        for acceleration in _ACCELERATIONS_MPS2:
            travel_m, speed, cost = 0.0, start_mps, 2.0 * (braking - _EASY_MPS2)
            for k in range(1, STEPS + 1):
                limit = max(limits_mps[min(int(place[0] + travel_m + 2), len(line) - 1)], speed - 2.5 * STEP_S)
                # The speed from which, after this step, that braking still ends at the stop.
                drop, rest_m = braking * STEP_S / 2, max(stop_m - travel_m - speed * STEP_S / 2, 0.0)
                stopping = math.sqrt(drop * drop + 2 * braking * rest_m) - drop
                following = max(min(speed + acceleration * STEP_S, limit, stopping), 0.0)
                travel_m, speed = min(travel_m + (speed + following) * STEP_S / 2, stop_m), following
                pose = _path_pose(line, place, goal_m, over_m, travel_m)
                poses[k] = pose
                headway = _path_pose(line, place, goal_m, over_m, travel_m + 2.5 + 0.7 * speed)
                weight = (0.3 + speed) * 0.88**k
                if _touches_any(pose, vehicle, forecast, k, 0.4, 1.2):
                    cost += weight * (600.0 if _touches_any(pose, vehicle, forecast, k, 0.1, 0.0) else 150.0)
                elif _touches_any(headway, vehicle, forecast, k, 0.1, 0.0):
                    cost += weight * 60.0
                cost -= travel_m / 10
            if cost < best_cost:
                best_cost, best[:] = cost, poses
    return best_cost, best
