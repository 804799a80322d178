"""Fill a town with road users, run SUMO in this process, and record them all."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np

from world4scorer.scene.log import BICYCLE, PEDESTRIAN, TRAFFIC_CONE, VEHICLE
from world4scorer.scene.observation import Vehicle
from world4scorer.town.roads import Roads, car_lanes, turns

with contextlib.redirect_stdout(io.StringIO()):  # It prints a note about PyArrow, which we do not use with it.
    import libsumo

STEP_S = 0.25
SUMO_STEPS_PER_FRAME = 2
WARM_UP_S = 12.0
SPEED = 3  # The column of a user's state that follows its pose.
# These are SUMO's letters for signals.
RED = ("r", "u")
YELLOW = "y"


class UserType(NamedTuple):
    kind: int  # Its place in `scene.log.KINDS`.
    length_m: float
    width_m: float
    height_m: float
    per_km: float  # How many there are on a kilometre of lane.
    sumo: Mapping[str, float | str]  # The attributes of its vType.


_CAR = {"accel": 1.8, "decel": 2.2, "sigma": 0.1, "tau": 1.3, "minGap": 3.0, "speedDev": 0.06, "lcKeepRight": 0.3}
TYPES = {
    "ego": UserType(VEHICLE, Vehicle().length_m, Vehicle().width_m, 1.8, 8.0, _CAR),
    "car": UserType(VEHICLE, 4.4, 1.85, 1.5, 4.0, {**_CAR, "speedDev": 0.15}),
    "van": UserType(VEHICLE, 6.5, 2.3, 2.7, 1.2, {**_CAR, "accel": 1.2, "speedFactor": 0.8}),
    "bicycle": UserType(BICYCLE, 1.8, 0.65, 1.7, 0.7, {"vClass": "bicycle", "desiredMaxSpeed": 5.0}),
    "parked": UserType(VEHICLE, 4.6, 1.9, 1.5, 1.3, {}),
    "cones": UserType(TRAFFIC_CONE, 8.0, 2.2, 0.7, 0.7, {}),
    "walker": UserType(PEDESTRIAN, 0.6, 0.6, 1.75, 9.0, {"vClass": "pedestrian"}),
}
STANDING = ("parked", "cones")
_SUMO_OPTIONS = (
    "--step-method.ballistic",
    "--ignore-route-errors",
    "--no-warnings",
    "--no-step-log",
    "--xml-validation=never",
    f"--step-length={STEP_S}",
    "--lanechange.duration=3.5",
    "--time-to-teleport=-1",
    "--collision.action=none",
)


class Users(NamedTuple):
    """Everyone who is sent into a town. A user's number is its place in these lists."""

    names: list[str]  # SUMO's ids.
    types: list[str]  # Keys of `TYPES`.
    routes: dict[int, list[str]]  # The edges of each user of type "ego".


class Recording(NamedTuple):
    """Every road user at every step of `STEP_S`. NaN while it is not in the town."""

    users: Users
    fronts: np.ndarray  # (steps, users, 3): the middle of the front edge and the heading, in the world frame.
    speeds_mps: np.ndarray  # (steps, users)
    route_steps: np.ndarray  # (steps, users): which edge of its route an ego is on, or has just left.
    red: np.ndarray  # bool (steps, Roads.signals), by `shows_red`


def simulate(roads: Roads, network: Path, seconds: float, rng: np.random.Generator) -> Recording:
    with running(roads, network, rng) as users:
        steps = int(seconds / STEP_S)
        user_of = {name: user for user, name in enumerate(users.names)}
        states = np.empty((steps, len(users.names), 4))
        route_steps = np.zeros((steps, len(users.names)), int)
        red = np.zeros((steps, len(roads.signals)), bool)
        for step in range(steps):
            libsumo.simulationStep()
            states[step] = read_users(roads, user_of)
            red[step] = shows_red(read_signals(roads))
            egos = [user for user in users.routes if not np.isnan(states[step, user, 0])]
            route_steps[step, egos] = [libsumo.vehicle.getRouteIndex(users.names[user]) for user in egos]
    return Recording(users, states[..., :SPEED], states[..., SPEED], route_steps, red)


def read_users(roads: Roads, user_of: Mapping[str, int]) -> np.ndarray:
    """Rows (users, 4) of the front's world pose and the speed. NaN for those who are not in the town."""
    states = np.full((len(user_of), 4), np.nan)
    for domain in (libsumo.vehicle, libsumo.person):
        if names := domain.getIDList():
            rows = [(*domain.getPosition(name), domain.getAngle(name), domain.getSpeed(name)) for name in names]
            states[[user_of[name] for name in names]] = rows
    states[:, :2] += roads.origin
    states[:, 2] = np.radians(90 - states[:, 2])  # SUMO's angles are compass bearings.
    return states


def read_signals(roads: Roads) -> list[str]:
    """SUMO's letter for each of `Roads.signals`."""
    shown = {name: libsumo.trafficlight.getRedYellowGreenState(name) for name in libsumo.trafficlight.getIDList()}
    return [shown[light][link] for _, light, link in roads.signals]


def shows_red(signals: Sequence[str]) -> np.ndarray:
    """Which lamps are red, in the data and in closed loop. Yellow shows as red, which leaves time to stop."""
    return np.isin(signals, (*RED, YELLOW))


@contextlib.contextmanager
def running(roads: Roads, network: Path, rng: np.random.Generator, keep_clear: Collection[str] = ()) -> Iterator[Users]:
    """Start SUMO and warm it up. Nothing stands on the edges `keep_clear`."""
    demand = network.with_name("demand.xml")
    users = _write_demand(roads, demand, rng, keep_clear)
    seed = rng.integers(2**31)
    libsumo.start(["sumo", *_SUMO_OPTIONS, f"--net-file={network}", f"--route-files={demand}", f"--seed={seed}"])
    try:
        libsumo.simulationStep(WARM_UP_S)
        yield users
    finally:
        libsumo.close()


def _write_demand(roads: Roads, path: Path, rng: np.random.Generator, keep_clear: Collection[str]) -> Users:
    root = Element("routes")
    for name, user_type in TYPES.items():
        _child(root, "vType", id=name, length=user_type.length_m, width=user_type.width_m, **user_type.sumo)
    long_enough = [edge for edge in roads.edges if edge.getLength() > 30]
    walkable = [edge for edge in roads.edges if edge.allows("pedestrian")]
    following = {edge: list(turns(edge)) for edge in roads.edges}
    # What stands still closes the kerbside lane of a wider street, at most once in each.
    shuffled = [long_enough[k] for k in rng.permutation(len(long_enough))]
    wide = [edge for edge in shuffled if len(car_lanes(edge)) > 1 and edge.getID() not in keep_clear]
    lanes_km = sum(edge.getLength() * len(car_lanes(edge)) for edge in roads.edges) / 1000
    density = rng.uniform(0.7, 1.3)

    users = Users([], [], {})
    moving = [kind for kind in TYPES if kind not in STANDING]
    for kind in (*STANDING, *moving):
        for _ in range(round(TYPES[kind].per_km * lanes_km * density)):
            if (kind in STANDING and not wide) or (kind == "walker" and not walkable):
                break
            user = len(users.names)
            name = f"{kind}{user}"
            if kind == "walker":
                _add_walker(root, name, walkable, rng)
            elif kind in STANDING:
                _add_standing(root, name, kind, car_lanes(wide.pop())[0], rng)
            else:
                route = _random_route(long_enough, following, rng)
                _add_moving(root, name, kind, route)
                if kind == "ego":
                    users.routes[user] = route
            users.names.append(name)
            users.types.append(kind)
    ElementTree(root).write(path)
    return users


def _add_walker(root: Element, name: str, edges: list[Any], rng: np.random.Generator) -> None:
    start, end = (edges[k].getID() for k in rng.integers(len(edges), size=2))
    person = _child(root, "person", id=name, type="walker", depart=0, departPos="random")
    SubElement(person, "walk", {"from": start, "to": end})


def _add_standing(root: Element, name: str, kind: str, lane: Any, rng: np.random.Generator) -> None:
    vehicle = _child(root, "vehicle", id=name, type=kind, depart=0, departLane=lane.getIndex(), departPos="stop")
    _child(vehicle, "route", edges=lane.getEdge().getID())
    _child(vehicle, "stop", lane=lane.getID(), endPos=lane.getLength() * rng.uniform(0.4, 0.65), duration=9999)


def _add_moving(root: Element, name: str, kind: str, route: Sequence[str]) -> None:
    departure = {"departLane": "best", "departPos": "random_free", "departSpeed": "avg"}
    vehicle = _child(root, "vehicle", id=name, type=kind, depart=0, **departure)
    _child(vehicle, "route", edges=" ".join(route))


def _random_route(starts: list[Any], following: Mapping[Any, list[Any]], rng: np.random.Generator) -> list[str]:
    """The ids of up to 30 edges."""
    route = [starts[rng.integers(len(starts))]]
    while len(route) < 30 and following[route[-1]]:
        options = following[route[-1]]
        route.append(options[rng.integers(len(options))])
    return [edge.getID() for edge in route]


def _child(parent: Element, tag: str, **values: Any) -> Element:
    return SubElement(parent, tag, {name: str(value) for name, value in values.items()})
