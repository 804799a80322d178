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

STEP_S, STEPS_PER_FRAME = 0.25, 2
WARM_UP_S = 12.0
RED, YELLOW = ("r", "u"), "y"  # Signals, in SUMO's letters.
_CAR = {"accel": 1.8, "decel": 2.2, "sigma": 0.1, "tau": 1.3, "minGap": 3.0, "speedDev": 0.06, "lcKeepRight": 0.3}
# Kind, length, width and height; how many there are per kilometre of lane; and SUMO's settings.
TYPES: dict[str, tuple[tuple[int, float, float, float], float, dict[str, Any]]] = {
    "ego": ((VEHICLE, Vehicle().front_m + Vehicle().rear_m, Vehicle().width_m, 1.8), 8.0, _CAR),
    "car": ((VEHICLE, 4.4, 1.85, 1.5), 4.0, {**_CAR, "speedDev": 0.15}),
    "van": ((VEHICLE, 6.5, 2.3, 2.7), 1.2, {**_CAR, "accel": 1.2, "speedFactor": 0.8}),
    "bicycle": ((BICYCLE, 1.8, 0.65, 1.7), 0.7, {"vClass": "bicycle", "desiredMaxSpeed": 5.0}),
    "parked": ((VEHICLE, 4.6, 1.9, 1.5), 1.3, {}),
    "cones": ((TRAFFIC_CONE, 8.0, 2.2, 0.7), 0.7, {}),
    "walker": ((PEDESTRIAN, 0.6, 0.6, 1.75), 9.0, {"vClass": "pedestrian"}),
}
STANDING = ("parked", "cones")


class Recording(NamedTuple):
    """Every road user at every step of `STEP_S`. NaN while it is not in the town."""

    names: list[str]
    types: list[str]
    fronts: np.ndarray  # (steps, users, 3): the middle of the front edge and the heading, in the world frame.
    speeds_mps: np.ndarray  # (steps, users)
    routes: dict[int, list[str]]  # Each ego's edges,
    route_steps: np.ndarray  # (steps, users): and which of them it is on or has just left.
    red: np.ndarray  # bool (steps, Roads.signals), by `shows_red`


def simulate(roads: Roads, network: Path, seconds: float, rng: np.random.Generator) -> Recording:
    with running(roads, network, rng) as (names, types, routes):
        steps, column = int(seconds / STEP_S), {name: k for k, name in enumerate(names)}
        states, route_steps = np.empty((steps, len(names), 4)), np.zeros((steps, len(names)), int)
        red = np.zeros((steps, len(roads.signals)), bool)
        for step in range(steps):
            libsumo.simulationStep()
            states[step], red[step] = read_users(roads, column), shows_red(read_signals(roads))
            egos = [k for k in routes if not np.isnan(states[step, k, 0])]
            route_steps[step, egos] = [libsumo.vehicle.getRouteIndex(names[k]) for k in egos]
    return Recording(names, types, states[..., :3], states[..., 3], routes, route_steps, red)


def read_users(roads: Roads, column: Mapping[str, int]) -> np.ndarray:
    """Rows (users, 4) of the front's world pose and the speed. NaN for those who are not in the town."""
    states = np.full((len(column), 4), np.nan)
    for domain in (libsumo.vehicle, libsumo.person):
        if users := domain.getIDList():
            found = [(*domain.getPosition(user), domain.getAngle(user), domain.getSpeed(user)) for user in users]
            states[[column[user] for user in users]] = found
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
def running(
    roads: Roads, network: Path, rng: np.random.Generator, keep_clear: Collection[str] = ()
) -> Iterator[tuple[list[str], list[str], dict[int, list[str]]]]:
    """Start SUMO and warm it up. Yields a `Recording`'s names, types and routes. Nothing stands on `keep_clear`."""
    demand = _write_demand(roads, network.with_name("demand.xml"), rng, keep_clear)
    options = {"net-file": network, "route-files": network.with_name("demand.xml"), "seed": rng.integers(2**31)}
    options.update(
        {"step-length": STEP_S, "lanechange.duration": 3.5, "time-to-teleport": -1, "collision.action": "none"}
    )
    flags = [
        "--step-method.ballistic",
        "--ignore-route-errors",
        "--no-warnings",
        "--no-step-log",
        "--xml-validation=never",
    ]
    libsumo.start(["sumo", *flags, *(f"--{name}={value}" for name, value in options.items())])
    try:
        libsumo.simulationStep(WARM_UP_S)
        yield demand
    finally:
        libsumo.close()


def _write_demand(
    roads: Roads, path: Path, rng: np.random.Generator, keep_clear: Collection[str]
) -> tuple[list[str], list[str], dict[int, list[str]]]:
    root, names, types, routes = Element("routes"), list[str](), list[str](), {}
    for name, ((_, length_m, width_m, _), _, settings) in TYPES.items():
        _child(root, "vType", id=name, length=length_m, width=width_m, **settings)
    long_enough = [edge for edge in roads.edges if edge.getLength() > 30]
    lanes_km = sum(edge.getLength() * len(car_lanes(edge)) for edge in roads.edges) / 1000
    walkable = [edge for edge in roads.edges if edge.allows("pedestrian")]
    # What stands still closes the kerbside lane of a wider street, at most once in each.
    wide = [long_enough[k] for k in rng.permutation(len(long_enough)) if len(car_lanes(long_enough[k])) > 1]
    wide = [edge for edge in wide if edge.getID() not in keep_clear]
    following, density = {edge: list(turns(edge)) for edge in roads.edges}, rng.uniform(0.7, 1.3)
    for kind in (*STANDING, *(kind for kind in TYPES if kind not in STANDING)):
        for _ in range(round(TYPES[kind][1] * lanes_km * density)):
            if (kind in STANDING and not wide) or (kind == "walker" and not walkable):
                break
            name = f"{kind}{len(names)}"
            if kind == "walker":
                start, end = (walkable[k].getID() for k in rng.integers(len(walkable), size=2))
                _child(
                    _child(root, "person", id=name, type=kind, depart=0, departPos="random"),
                    "walk",
                    **{"from": start},
                    to=end,
                )
            elif kind in STANDING:
                lane = car_lanes(wide.pop())[0]
                where = {"departLane": lane.getIndex(), "departPos": "stop"}
                user = _child(root, "vehicle", id=name, type=kind, depart=0, **where)
                _child(user, "route", edges=lane.getEdge().getID())
                _child(user, "stop", lane=lane.getID(), endPos=lane.getLength() * rng.uniform(0.4, 0.65), duration=9999)
            else:
                route = [long_enough[rng.integers(len(long_enough))]]
                while len(route) < 30 and (options := following[route[-1]]):
                    route.append(options[rng.integers(len(options))])
                edges = [edge.getID() for edge in route]
                where = {"departLane": "best", "departPos": "random_free", "departSpeed": "avg"}
                _child(_child(root, "vehicle", id=name, type=kind, depart=0, **where), "route", edges=" ".join(edges))
                if kind == "ego":
                    routes[len(names)] = edges
            names.append(name)
            types.append(kind)
    ElementTree(root).write(path)
    return names, types, routes


def _child(parent: Element, tag: str, **values: Any) -> Element:
    return SubElement(parent, tag, {name: str(value) for name, value in values.items()})
