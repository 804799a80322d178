"""Staged hazards, named as Bench2Drive's nearest scenario types. Each is a script that yields once per SUMO step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from world4scorer.closed_loop.course import Course
from world4scorer.closed_loop.world import World
from world4scorer.town.roads import car_lanes, turns
from world4scorer.town.traffic import SPEED, STEP_S, TYPES, libsumo

Script = Iterator[None]
_CHANGE_LANE_WHEN_TOLD = 0  # In this mode SUMO changes lane only on command, and whoever is in the way.
_CHANGE_LANE_FREELY = 1621  # This is SUMO's default mode.
_ANY_SPEED = -1  # Given this speed, SUMO's driver chooses again.
_DEADLOCK_S = 3.0
_RIGHT_OF_WAY = "M"  # SUMO's state of a link that yields to nobody.


class Hazard(NamedTuple):
    suits: Callable[[Course], bool]
    stage: Callable[[World, np.random.Generator], Script]


def _wait(seconds: float) -> Script:
    return iter([None] * round(seconds / STEP_S))


def _until_near(world: World, arc_m: float, margin_m: float, seconds: float) -> Script:
    """Wait until the car's bumper is within a margin, and so many seconds, of a place on the route."""
    car = world.car
    while world.arc_of(car.point(car.vehicle.front_m)) < arc_m - margin_m - seconds * car.speed_mps:
        yield


def _enter(world: World, kind: str, edges: list[str], lane: Any, front_m: float, speed_mps: float = 0.0) -> str:
    name = world.cast(kind)
    libsumo.route.add(name, edges)
    libsumo.vehicle.add(name, name, kind, departSpeed=str(speed_mps), departLane=str(lane.getIndex()))
    libsumo.vehicle.moveTo(name, lane.getID(), min(front_m, lane.getLength()))
    libsumo.vehicle.setLaneChangeMode(name, _CHANGE_LANE_WHEN_TOLD)
    return name


def _stand(world: World, kind: str, lane: Any) -> str:
    """Put a vehicle at the hazard's place, in a lane of its street."""
    course = world.course
    world.clear(course.pose(course.hazard_m))
    name = _enter(world, kind, course.edges[1:], lane, course.hazard_m - course.starts_m[2])
    libsumo.vehicle.setSpeed(name, 0.0)
    return name


def hard_brake(world: World, rng: np.random.Generator) -> Script:
    """The car ahead sets off with the ego, and later stops as hard as it can."""
    course, car = world.course, world.car
    lead = _enter(world, "car", course.edges, course.lanes[0], course.start_m + rng.uniform(14, 20))
    libsumo.vehicle.setSpeedFactor(lead, 0.85)
    yield
    while True:
        lead_m = world.arc_of(world.state(lead))
        too_early = lead_m < course.hazard_m or world.state(lead)[SPEED] < 3
        if not too_early or lead_m > course.finish_m:
            break
        # It dawdles while the ego is far behind, so that the stop comes as a surprise to a slow driver too.
        libsumo.vehicle.setSpeed(lead, 4.0 if lead_m - world.arc_of(car.pose) > 35 else _ANY_SPEED)
        yield
    libsumo.vehicle.setDecel(lead, 6.0)
    libsumo.vehicle.setSpeed(lead, 0.0)
    yield from _wait(rng.uniform(5, 7))
    libsumo.vehicle.setDecel(lead, TYPES["car"].sumo["decel"])
    libsumo.vehicle.setSpeed(lead, _ANY_SPEED)


def cut_in(world: World, rng: np.random.Generator) -> Script:
    """A car that stands in the next lane pulls out in front of the ego."""
    course = world.course
    ego_lane = course.lanes[1]
    next_lane = ego_lane.getEdge().getLane(ego_lane.getIndex() + int(np.sign(course.passing_m)))
    name = _stand(world, "car", next_lane)
    yield from _until_near(world, course.hazard_m, 10.0, rng.uniform(1.6, 2.2))
    libsumo.vehicle.setSpeed(name, 5.0)
    libsumo.vehicle.changeLane(name, ego_lane.getIndex(), 6.0)
    yield from _wait(6.0)
    libsumo.vehicle.setSpeed(name, _ANY_SPEED)
    libsumo.vehicle.setLaneChangeMode(name, _CHANGE_LANE_FREELY)


def crossing_pedestrian(world: World, rng: np.random.Generator) -> Script:
    """Someone steps out from behind a car that is parked at the kerb, and crosses without looking."""
    course = world.course
    walker = world.cast("walker")
    speed_mps = rng.uniform(1.2, 1.7)
    world.props[world.cast("parked")] = (*course.pose(course.hazard_m - 1.0, -3.0), 0.0)

    def put(left_m: float, speed_mps: float) -> None:
        x, y, heading = course.pose(course.hazard_m, left_m)
        world.props[walker] = (x, y, heading + math.pi / 2, speed_mps)

    put(-2.7, 0.0)
    yield from _until_near(world, course.hazard_m, 6.0, rng.uniform(2.0, 2.5))
    for step in range(round(14 / STEP_S)):
        put(-2.7 + speed_mps * step * STEP_S, speed_mps)
        yield
    del world.props[walker]


def blocked_lane(world: World, rng: np.random.Generator) -> Script:
    """A parked car or a row of cones closes the route's lane, and traffic uses the next one."""
    _stand(world, str(rng.choice(["parked", "cones"])), world.course.lanes[1])
    world.obstacle_m = world.course.hazard_m
    yield


def _oncoming(course: Course) -> tuple[Any, Any] | None:
    """The lane from which traffic comes straight across the first junction, and the edge that it goes on to.

    That traffic must have the right of way. From a minor street it would stop at the junction, and be no hazard.
    """
    ego_edge = course.lanes[0].getEdge()
    for edge in ego_edge.getToNode().getIncoming():
        if edge.isSpecial():
            continue
        for following, links in turns(edge).items():
            if following.getToNode() is ego_edge.getFromNode() and links[0].getDirection() == "s":
                return (links[-1].getFromLane(), following) if links[-1].getState() == _RIGHT_OF_WAY else None
    return None


def unprotected_turn(world: World, rng: np.random.Generator) -> Script:
    """Three cars come the other way while the ego has to turn left across their lane."""
    course = world.course
    oncoming = _oncoming(course)
    assert oncoming
    lane, following = oncoming
    edges = [lane.getEdge().getID(), following.getID()]
    front_m = max(lane.getLength() - 50, 5.0)
    yield from _until_near(world, course.starts_m[1], 40.0, 0.0)
    for _ in range(3):
        world.clear(np.array(libsumo.simulation.convert2D(edges[0], front_m, lane.getIndex())), 12.0)
        _enter(world, "car", edges, lane, front_m, 0.8 * lane.getSpeed())
        yield from _wait(rng.uniform(2.5, 4.0))
    # SUMO's drivers can stop across the path of a car that is turning, and wait for it while it waits for them.
    car = world.car
    while (arc_m := world.arc_of(car.pose)) < course.starts_m[2]:
        if arc_m > course.starts_m[1] and car.speed_mps < 0.1:
            world.clear_standing(np.array(car.point(car.vehicle.front_m + 3.0)), 7.0, _DEADLOCK_S)
        yield


def _in_kerbside_lane(course: Course) -> bool:
    return course.lanes[1] is car_lanes(course.lanes[1].getEdge())[0]


def _turns_left_across_traffic(course: Course) -> bool:
    unsignalled = course.lanes[0].getEdge().getToNode().getType() == "priority"
    return course.manoeuvres[1] == "left" and unsignalled and _oncoming(course) is not None


HAZARDS = {
    "HardBreakRoute": Hazard(lambda course: True, hard_brake),
    "StaticCutIn": Hazard(lambda course: course.passing_m != 0, cut_in),
    "ParkingCrossingPedestrian": Hazard(_in_kerbside_lane, crossing_pedestrian),
    "ParkedObstacle": Hazard(lambda course: course.passing_m > 0, blocked_lane),
    "NonSignalizedJunctionLeftTurn": Hazard(_turns_left_across_traffic, unprotected_turn),
}
