"""Bench2Drive's rules for a route, applied on every tick. As there, a car's place is the centre of its box."""

from __future__ import annotations

import math

import numpy as np

from world4scorer.bench2drive.records import INFRACTIONS, MAX_TICKS, SPEED_MESSAGE, Verdict, score_route
from world4scorer.closed_loop.world import World
from world4scorer.kernels import kernel
from world4scorer.planner.controller import TICK_S
from world4scorer.scene.grid import holds, locate
from world4scorer.scene.log import BICYCLE, KINDS, PEDESTRIAN, VEHICLE
from world4scorer.scene.map import ARC, HEADING, INTERSECTION, LANE, ROADBLOCK, Map, nearest_vertex
from world4scorer.town.traffic import RED

MOVING_MPS = 0.1
BLOCKED_S = 60.0
SAME_CRASH_M = 5.0
SAME_CRASH_S = 5.0
OFF_ROUTE_M = 30.0
FAR_SHARE = 0.3  # A route also ends once this share of it was passed at more than half of `OFF_ROUTE_M`.
CHECKPOINTS = 20  # The car's speed is compared with the traffic's about so often on a route.
_COLLISIONS = {VEHICLE: "collisions_vehicle", BICYCLE: "collisions_vehicle", PEDESTRIAN: "collisions_pedestrian"}


class Referee:
    """`status` is set once the route has ended."""

    def __init__(self, world: World) -> None:
        self._world = world
        course = world.course
        first = nearest_vertex(course.line, np.array(world.car.centre))
        last = np.searchsorted(course.line[:, ARC], course.finish_m)
        self.line = course.line[first : last + 1].copy()
        self.line[:, ARC] -= self.line[0, ARC]
        self.length_m = float(self.line[-1, ARC])
        self._nodes = self.line.tolist()
        self._stop_lines = course.stop_lines()  # Those that are still ahead.

        self.status = ""
        self.infractions: dict[str, list[str]] = {name: [] for name in INFRACTIONS}
        self.marks: list[tuple[str, float, float]] = []  # Each infraction that has a place.

        self._completion = 0.0  # In percent.
        self._passed = 0  # The last node that the car has passed.
        self._nearest = 0  # The node nearest the car.
        self._moved_tick = 0  # When the car last moved.
        self._outside_m = 0.0  # How much of the route was passed outside its lanes.
        self._far_m = 0.0  # How much of the route was passed far from it.
        self._checked_m = 0.0  # Where the last checkpoint was.
        self._speeds: list[tuple[float, float]] = []  # The ego's and the traffic's, since the last checkpoint.

        self._crash_at: tuple[float, float] | None = None  # The last collision's place, while the car is near it.
        self._crash_with = -1
        self._crash_tick = 0
        self._hit_by = -1  # The vehicle that ran into the standing ego, while the two still touch.

    def watch(self) -> None:
        car = self._world.car
        place = car.centre
        self._collisions(place)
        self._red_lights()
        self._progress(place)
        self._efficiency()
        if car.speed_mps >= MOVING_MPS:
            self._moved_tick = car.ticks
        if self._completion > 99 and math.dist(place, self._nodes[-1][:2]) < 10:
            self._completion = 100.0
            self.status = "Completed"
            self._checkpoint()
        elif self._deviated(place):
            self._note("route_dev", "Agent deviated from the route")
            self.status = "Failed - Agent deviated from the route"
        elif (car.ticks - self._moved_tick) * TICK_S > BLOCKED_S:
            self._note("vehicle_blocked", "Agent got blocked")
            self.status = "Failed - Agent got blocked"
        elif car.ticks >= MAX_TICKS:
            self.status = "Failed - TickRuntime"

    def verdict(self) -> Verdict:
        outside = 100 * self._outside_m / max(self._nodes[self._passed][ARC], 1e-9)
        infractions = dict(self.infractions)
        if outside > 0:
            infractions["outside_route_lanes"] = [
                f"Agent went outside its route lanes for about {self._outside_m:.3f} meters "
                f"({outside:.2f}% of the completed route)"
            ]
        return score_route(self.status, self._completion, infractions, outside)

    def _note(self, kind: str, what: str) -> None:
        x, y = self._world.car.centre
        self.infractions[kind].append(f"{what} at (x={x:.3f}, y={-y:.3f}, z=0.0)")  # In CARLA's axes.
        self.marks.append((kind, round(x, 1), round(y, 1)))

    def _collisions(self, place: tuple[float, float]) -> None:
        """A moving ego's collision counts whoever is at fault, but once per place, and once per user in 5 s."""
        world, car = self._world, self._world.car
        if self._crash_at and math.dist(place, self._crash_at) > SAME_CRASH_M:
            self._crash_at = None
        if world.touched is None:
            self._hit_by = -1
            return
        other = world.owner(world.touched)
        kind = int(world.touched["kind"])
        # SUMO's vehicles are not solid, so one that ran into the standing ego is still inside it when it sets off.
        if car.speed_mps < MOVING_MPS and kind == VEHICLE:
            self._hit_by = other
        if self._crash_at or car.speed_mps < MOVING_MPS or other == self._hit_by:
            return
        if other != self._crash_with or (car.ticks - self._crash_tick) * TICK_S > SAME_CRASH_S:
            self._crash_at = place
            self._crash_with = other
            self._crash_tick = car.ticks
            what = f"Agent collided against object with type={KINDS[kind]} and id={other}"
            self._note(_COLLISIONS.get(kind, "collisions_layout"), what)

    def _red_lights(self) -> None:
        """The light counts at the moment when the car's tail crosses the stop line."""
        if not self._stop_lines:
            return
        world = self._world
        line_m, signal = self._stop_lines[0]
        x, y, heading = world.course.line[np.searchsorted(world.course.line[:, ARC], line_m), :ARC].tolist()
        tail_x, tail_y = world.car.point(-world.car.vehicle.rear_m)
        past = (tail_x - x) * math.cos(heading) + (tail_y - y) * math.sin(heading) > 0
        if past and math.hypot(tail_x - x, tail_y - y) < 15:
            del self._stop_lines[0]
            if world.signals[signal] in RED:
                self._note("red_light", f"Agent ran a red light {signal}")

    def _progress(self, place: tuple[float, float]) -> None:
        for index in range(self._passed + 1, min(self._passed + 3, len(self._nodes))):
            x, y, heading, arc_m = self._nodes[index]
            if (place[0] - x) * math.cos(heading) + (place[1] - y) * math.sin(heading) > 0:
                if self._outside_lanes(place):
                    self._outside_m += arc_m - self._nodes[self._passed][ARC]
                self._passed = index
                self._completion = round(100 * arc_m / self.length_m, 2)

    def _outside_lanes(self, place: tuple[float, float]) -> bool:
        """Whether the car is off the road, or in a lane that runs the other way."""
        road_map = self._world.course.router.map
        on_road, in_junction, lane = _under(road_map, *place)
        if in_junction or lane < 0:
            return not on_road
        line = road_map.baseline(lane)
        lane_heading = line[nearest_vertex(line, np.array(place)), HEADING]
        return math.cos(lane_heading - self._world.car.pose[2]) < -0.5

    def _deviated(self, place: tuple[float, float]) -> bool:
        window = range(self._nearest, min(self._nearest + 6, len(self._nodes)))
        distance_m, index = min((math.dist(place, self._nodes[k][:2]), k) for k in window)
        if distance_m >= OFF_ROUTE_M / 2:
            self._far_m += self._nodes[index][ARC] - self._nodes[self._nearest][ARC]
        self._nearest = index
        return distance_m >= OFF_ROUTE_M or self._far_m > FAR_SHARE * self.length_m

    def _efficiency(self) -> None:
        if self._nodes[self._passed][ARC] - self._checked_m > self.length_m / CHECKPOINTS:
            self._checkpoint()
        boxes = self._world.boxes
        velocities = boxes["velocity_mps"][boxes["kind"] == VEHICLE]
        if len(velocities):
            traffic_mps = np.hypot(*velocities.T).sum() / len(velocities)
            self._speeds.append((self._world.car.speed_mps, traffic_mps))

    def _checkpoint(self) -> None:
        ego, traffic = np.reshape(self._speeds, (-1, 2)).sum(axis=0).tolist()
        percent = round(100 * ego / traffic, 2) if traffic else 100
        self.infractions["min_speed_infractions"].append(SPEED_MESSAGE.format(percent))
        self._checked_m = self._nodes[self._passed][ARC]
        self._speeds = []


@kernel
def _under(road_map: Map, x: float, y: float) -> tuple[bool, bool, int]:
    """Whether a point is on the road and in a junction, and its lane or -1."""
    first, stop, bit = locate(road_map, x, y)
    on_road = in_junction = False
    lane = -1
    for position in range(first, stop):
        entry = road_map.entries[position]
        if entry.layer <= LANE and holds(road_map, entry, bit, x, y):
            on_road = on_road or entry.layer <= ROADBLOCK
            in_junction = in_junction or entry.layer == INTERSECTION
            if entry.layer == LANE:
                lane = entry.polygon
    return on_road, in_junction, lane
