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

from world4scorer.closed_loop.course import Course
from world4scorer.closed_loop.world import World
from world4scorer.kernels import helper, kernel
from world4scorer.pdm.geometry import along, axes_of, box_out_of, boxes_touch, into, nearest, wrap
from world4scorer.planner.controller import Control, Controller
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.log import FRAME_US, PEDESTRIAN
from world4scorer.scene.map import ARC, HEADING, measure_line, point_at
from world4scorer.town.streets import LANE_WIDTH_M
from world4scorer.town.traffic import RED, SPEED, STEP_S, SUMO_STEPS_PER_FRAME, YELLOW, libsumo

STEPS = 20  # So many of SUMO's steps make the 5 s that training's targets need.
_TIMES_S = np.arange(STEPS + 1) * STEP_S
# A speed profile is an acceleration, and a distance within which to stop.
_ACCELERATIONS_MPS2 = np.array([1.8, 0.8, 0.0, -0.8])
_NO_STOP_M = 1e3
_STOPS_M = np.array([0, 1, 2, 3.5, 5, 7, 9, 12, 15, 19, 23, 28, 34, 41, 50, 60, _NO_STOP_M])
_EASY_BRAKING_MPS2 = 2.0
_YELLOW_BRAKING_MPS2 = 3.8
_HARDEST_BRAKING_MPS2 = 7.0
_CORNERING_MPS2 = 2.2
# These are distances before an obstacle's front.
_PULL_OUT_M = 55.0  # From here the car may pull out.
_WAIT_M = 21.0  # Here it waits for a gap in the next lane.
_PULL_IN_M = 1.0  # Here it pulls back in.
# A row of a forecast holds x, y, heading, half length, half width and speed.
_FORECAST_COLUMNS = 6
_FORECAST_SPEED = 5


class Expert:
    def __init__(self, world: World) -> None:
        self._world = world
        self.controller = Controller(world.car.vehicle)
        self._stop_lines = world.course.stop_lines()
        self._line = _smooth_line(world.course)
        self._limits_mps = _speed_limits(world.course, self._line)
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
        place, others = places[0], places[1:]
        arc_m, left_m, _ = place
        # Those who follow in the same lane keep their own distance.
        behind = (others[:, 0] < arc_m) & (np.abs(others[:, 1] - left_m) < 2.0) & (np.abs(others[:, 2]) < 0.8)
        forecasts = [self._forecast(box) for box in world.boxes[~behind]]
        forecast = np.array(forecasts).reshape(-1, STEPS + 1, _FORECAST_COLUMNS)
        vehicle = np.array(car.vehicle)
        plans = [
            _best_plan(self._line, self._limits_mps, place, car.speed_mps, vehicle, forecast, goal_m, max(room_m, 0.0))
            for goal_m, room_m in self._options(arc_m, left_m)
        ]
        _, poses = min(plans, key=lambda cost_and_poses: cost_and_poses[0])
        return ego_from_world(poses[SUMO_STEPS_PER_FRAME::SUMO_STEPS_PER_FRAME], car.pose)

    def _options(self, arc_m: float, left_m: float) -> list[tuple[float, float]]:
        """The lanes worth trying: how far left of the route each lies, and how far the car may go in it."""
        world = self._world
        room_m = self._room_before_red(arc_m)
        gap_m = (world.obstacle_m or -math.inf) - arc_m
        on_its_street = arc_m > world.course.starts_m[2] - 3
        if not (_PULL_IN_M < gap_m < _PULL_OUT_M and on_its_street):
            return [(0.0, room_m)]
        options = [(world.course.passing_m, room_m)]
        if abs(left_m) < LANE_WIDTH_M / 2:  # Until it has left its lane, the car may also wait behind the obstacle.
            options.append((0.0, min(room_m, gap_m - _WAIT_M)))
        return options

    def _room_before_red(self, arc_m: float) -> float:
        """How far the car may go. A light that is too near to stop for does not count."""
        car = self._world.car
        for line_m, signal in self._stop_lines:
            shown = self._world.signals[signal]
            if shown not in (*RED, YELLOW):
                continue
            braking_mps2 = _YELLOW_BRAKING_MPS2 if shown == YELLOW else _HARDEST_BRAKING_MPS2
            overshoot_m = 0.5 if shown == YELLOW else 3.0
            gap_m = line_m - arc_m - car.vehicle.front_m
            if car.speed_mps**2 / (2 * braking_mps2) < gap_m + overshoot_m:
                return gap_m - 1.5
        return _NO_STOP_M

    def _forecast(self, box: np.void) -> np.ndarray:
        """A row for now and for each step. Pedestrians go straight on, and vehicles follow their lanes."""
        world = self._world
        user = world.owner(box)
        speed = world.states[user, SPEED]
        acceleration = world.accelerations_mps2[user]
        rows = np.empty((STEPS + 1, _FORECAST_COLUMNS))
        rows[:] = (*box["pose"], box["length_m"] / 2, box["width_m"] / 2, speed)
        if box["kind"] == PEDESTRIAN or (speed < 0.05 and acceleration <= 0):
            rows[:, :2] += np.outer(np.minimum(_TIMES_S, 3.0), box["velocity_mps"])
            return rows

        accelerating_s = 2.0 if acceleration > 0 else 1.0
        speeds = np.clip(speed + acceleration * np.minimum(_TIMES_S, accelerating_s), 0, 15)
        travel_m = np.concatenate([[0.0], (speeds[1:] + speeds[:-1]).cumsum() * STEP_S / 2])
        name = world.names[user]
        lane = libsumo.vehicle.getLaneID(name)
        via, has_to_wait = _next_junction(name, lane)
        if has_to_wait:
            line_m = libsumo.lane.getLength(lane) - libsumo.vehicle.getLanePosition(name)
            if speed**2 / 9 < line_m + 1:  # It can still stop at the line, braking at 4.5 m/s².
                speeds[travel_m >= line_m] = 0.0
                travel_m = np.minimum(travel_m, line_m)
        rows[:, _FORECAST_SPEED] = speeds
        sideways_m = libsumo.vehicle.getLateralSpeed(name) * np.minimum(_TIMES_S, 2.0)
        _carry_along(self._lane_line(lane, via), rows, travel_m, sideways_m)
        return rows

    def _follow_lanes(self, first: str, via: str) -> np.ndarray:
        """A lane's line, continued through the junction that it leads to or lies in, and then straight on."""
        net = self._world.course.roads.net
        lanes = [net.getLane(name) for name in (first, via) if name]
        while _in_junction(lanes[-1].getID()):
            link = lanes[-1].getOutgoing()[0]
            lanes.append(net.getLane(link.getViaLaneID()) if link.getViaLaneID() else link.getToLane())
        points = np.array([point[:2] for lane in lanes for point in lane.getShape()])
        distinct = np.concatenate([[True], np.hypot(*np.diff(points, axis=0).T) > 0.01])
        line = measure_line(points[distinct])
        headings = line[[0, -1], HEADING]
        at_start, at_end = np.column_stack([np.cos(headings), np.sin(headings)])
        return measure_line(np.vstack([line[0, :2] - 10 * at_start, line[:, :2], line[-1, :2] + 80 * at_end]))


def _smooth_line(course: Course) -> np.ndarray:
    """The course's line with a row for every metre, and with its headings smoothed."""
    line = measure_line(point_at(course.line, np.arange(course.line[-1, ARC])))
    line[:, HEADING] = gaussian_filter1d(np.unwrap(line[:, HEADING]), 1.5, mode="nearest")
    return line


def _speed_limits(course: Course, line: np.ndarray) -> np.ndarray:
    """The highest speed at each metre of the smoothed line."""
    arcs_m = np.arange(len(line), dtype=float)
    polygons = [course.polygons[course.piece(arc_m)] for arc_m in arcs_m]
    legal_mps = course.router.map.polygons["speed_limit_mps"][polygons]
    curvature = np.maximum(np.abs(np.gradient(line[:, HEADING])), 1e-6)
    limits_mps = np.minimum(legal_mps, np.sqrt(_CORNERING_MPS2 / curvature))
    # The car must be able to brake at 1.5 m/s² to every later limit, so v² + 2 a s may never exceed a later value.
    braked = 2 * 1.5 * arcs_m
    least_ahead = np.minimum.accumulate((limits_mps**2 + braked)[::-1])[::-1]
    return np.sqrt(least_ahead - braked)


def _in_junction(lane: str) -> bool:
    return lane[0] == ":"


def _next_junction(vehicle: str, lane: str) -> tuple[str, bool]:
    """The lane on which a vehicle will cross the junction ahead, or "", and whether it has to wait before that."""
    links = libsumo.vehicle.getNextLinks(vehicle)
    if not links or _in_junction(lane):
        return "", False
    _, has_priority, is_open, _, via, shown = links[0][:6]
    return via, bool(via) and (shown in RED or not (has_priority or is_open))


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
    """Fill in a forecast's poses, by moving its first one along a line and across it."""
    arc_m, left_m, _ = _beside(line, rows[0, 0], rows[0, 1])
    for k in range(1, len(rows)):
        # Both ends of a SUMO vehicle lie on its lane, so its middle cuts corners.
        front = along(line, 0, len(line), arc_m + travel_m[k] + rows[k, 3])
        back = along(line, 0, len(line), arc_m + travel_m[k] - rows[k, 3])
        heading = math.atan2(front[1] - back[1], front[0] - back[0])
        offset_m = left_m * (1.0 if sideways_m[k] else 0.0) + sideways_m[k]
        rows[k, 0] = (front[0] + back[0]) / 2 - offset_m * math.sin(heading)
        rows[k, 1] = (front[1] + back[1]) / 2 + offset_m * math.cos(heading)
        rows[k, 2] = heading


@helper
def _path_pose(line: Any, place: Any, goal_m: float, over_m: float, travel_m: float) -> tuple[float, float, float]:
    """A pose on the cubic that leaves the car's place as the car is heading, and settles `goal_m` left of the line."""
    u = min(travel_m / over_m, 1.0)
    slope = math.tan(min(max(place[2], -0.9), 0.9))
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
        more_m = row[_FORECAST_SPEED] * lead_s / 2
        all_round_m = margin_m * min(row[_FORECAST_SPEED], 1.0)
        if abs(row[0] - ego[0]) + abs(row[1] - ego[1]) < 12 + 3 * more_m:  # Anyone further off cannot touch.
            stretched = (more_m, 0.0, 1.0, 0.0, row[3] + more_m + all_round_m, row[4] + all_round_m)
            if boxes_touch(ego, box_out_of(axes_of(row), stretched)):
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
    best_cost = math.inf
    best = np.zeros((STEPS + 1, 3))
    poses = np.zeros((STEPS + 1, 3))
    over_m = max(2.4 * start_mps, 11.0)  # The car moves across to `goal_m` over this distance.
    shortest_m = start_mps**2 / (2 * _HARDEST_BRAKING_MPS2)
    for choice in range(len(_STOPS_M)):
        stop_m = max(min(_STOPS_M[-1 - choice], room_m), shortest_m)
        braking = max(start_mps**2 / (2 * max(stop_m, 1e-6)), _EASY_BRAKING_MPS2)
        for acceleration in _ACCELERATIONS_MPS2:
            travel_m = 0.0
            speed = start_mps
            cost = 2.0 * (braking - _EASY_BRAKING_MPS2)
            for k in range(1, STEPS + 1):
                limit = max(limits_mps[min(int(place[0] + travel_m + 2), len(line) - 1)], speed - 2.5 * STEP_S)
                # From the speed `stopping` after this step, that braking still ends at the stop.
                drop = braking * STEP_S / 2
                rest_m = max(stop_m - travel_m - speed * STEP_S / 2, 0.0)
                stopping = math.sqrt(drop * drop + 2 * braking * rest_m) - drop
                following = max(min(speed + acceleration * STEP_S, limit, stopping), 0.0)
                travel_m = min(travel_m + (speed + following) * STEP_S / 2, stop_m)
                speed = following
                pose = _path_pose(line, place, goal_m, over_m, travel_m)
                poses[k] = pose
                headway = _path_pose(line, place, goal_m, over_m, travel_m + 2.5 + 0.7 * speed)
                # A collision costs most, then a near miss, then a short headway. Progress is a gain.
                weight = (0.3 + speed) * 0.88**k
                if _touches_any(pose, vehicle, forecast, k, 0.4, 1.2):
                    cost += weight * (600.0 if _touches_any(pose, vehicle, forecast, k, 0.1, 0.0) else 150.0)
                elif _touches_any(headway, vehicle, forecast, k, 0.1, 0.0):
                    cost += weight * 60.0
                cost -= travel_m / 10
            if cost < best_cost:
                best_cost = cost
                best[:] = poses
    return best_cost, best
