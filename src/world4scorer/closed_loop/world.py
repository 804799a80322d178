"""A town in motion around a car that we drive. SUMO is told where the car is, so its traffic reacts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from world4scorer.cameras.draw import draw_views
from world4scorer.cameras.rig import standard_rig
from world4scorer.closed_loop.car import Car
from world4scorer.closed_loop.course import Course
from world4scorer.kernels import kernel
from world4scorer.pdm.geometry import axes_of, box_out_of, boxes_touch
from world4scorer.planner.controller import TICK_S, Control
from world4scorer.scene import map as layer
from world4scorer.scene.frames import wrap
from world4scorer.scene.log import LIGHT, VEHICLE
from world4scorer.scene.map import ARC, nearest_vertex
from world4scorer.scene.observation import Vehicle
from world4scorer.town.bodies import SIGHT_M, Bodies
from world4scorer.town.traffic import SPEED, STANDING, STEP_S, libsumo, read_signals, read_users, running, shows_red

TICKS_PER_SUMO_STEP = round(STEP_S / TICK_S)
DRIVEN = "driven"  # The ego's name in SUMO, and its route's.
CAST = ("car", "car", "car", "parked", "cones", "walker")  # Whom a hazard may bring on.
_ON_ITS_ROUTE = 1  # moveToXY's keepRoute: on the route's nearest lane. SUMO can crash on a vehicle off its lanes.
_CLEARED_M = 28.0
_JAMMED_S = 35.0  # Longer than any red light. A vehicle that has stood so long is in a gridlock, and is taken out.


class World:
    """SUMO takes a step every five ticks, and its users glide between steps. `script` is advanced before each."""

    def __init__(self, course: Course, vehicle: Vehicle, names: list[str], types: list[str]) -> None:
        self.course = course
        self.car = Car(course.pose(course.start_m), vehicle)
        self._rig = standard_rig()
        self._top_speed_mps = math.inf
        self.touched: np.void | None = None  # The BOX that the car is in contact with.

        # The users are the background traffic, then the hazards' cast, and last the ego.
        self.names = [*names, *(f"staged{k}" for k in range(len(CAST))), DRIVEN]
        self.types = [*types, *CAST, "ego"]
        self._user_of = {name: user for user, name in enumerate(self.names)}
        self._bodies = Bodies(self.types)
        self.states = read_users(course.roads, self._user_of)
        self._stood_s = np.zeros(len(self.names))
        self._removable = np.array([kind not in ("walker", *STANDING) for kind in self.types])
        self._removable[len(names) :] = False

        # A hazard works through these.
        self.script: Iterator[None] = iter(())
        self._unused_cast = list(range(len(names), len(names) + len(CAST)))
        self.props: dict[str, tuple[float, ...]] = {}  # Rows of `states` for those of the cast that SUMO lacks.
        self.obstacle_m: float | None = None  # Where a hazard has closed the route's lane.

    def cast(self, kind: str) -> str:
        """The name for one more user of a type."""
        user = next(user for user in self._unused_cast if self.types[user] == kind)
        self._unused_cast.remove(user)
        return self.names[user]

    def clear(self, place: np.ndarray, radius_m: float = _CLEARED_M) -> None:
        """Take the background's vehicles out of a circle, to make room for what is staged there."""
        self._remove(self._within(place, radius_m))

    def clear_standing(self, place: np.ndarray, radius_m: float, seconds: float) -> None:
        """As `clear`, for those vehicles only that have stood for so long."""
        self._remove(self._within(place, radius_m) & (self._stood_s >= seconds))

    def _within(self, place: np.ndarray, radius_m: float) -> np.ndarray:
        return np.hypot(*(self.states[:, :2] - place[:2]).T) < radius_m

    def _remove(self, marked: np.ndarray) -> None:
        for user in np.flatnonzero(marked & self._removable).tolist():
            libsumo.vehicle.remove(self.names[user])
            self._removable[user] = False

    def state(self, name: str) -> np.ndarray:
        return self.states[self._user_of[name]]

    def arc_of(self, point: Any) -> float:
        return float(self.course.line[nearest_vertex(self.course.line, np.asarray(point)), ARC])

    def begin(self, script: Iterator[None]) -> None:
        self.script = script
        self.clear(self.car.pose)
        libsumo.route.add(DRIVEN, self.course.edges)
        libsumo.vehicle.add(DRIVEN, DRIVEN, "ego")
        self._step()
        self._moved[:] = 0.0

    def tick(self, control: Control) -> None:
        if self.car.ticks % TICKS_PER_SUMO_STEP == 0:
            self._step()
        self.car.tick(control, self._top_speed_mps)
        # SUMO is ahead of the car by this share of a step, so its users are moved back by as much.
        lag = -self.car.ticks % TICKS_PER_SUMO_STEP / TICKS_PER_SUMO_STEP
        self.boxes["pose"] = self._stepped - lag * self._moved
        touched, self._top_speed_mps = _contact(self.boxes, self.car.pose, np.array(self.car.vehicle))
        self.touched = self.boxes[touched] if touched >= 0 else None

    def owner(self, box: np.void) -> int:
        """A box's row of `names`, `types` and `states`."""
        return int(self._bodies.owners[box["track"]])

    def lights(self) -> list[tuple[int, bool]]:
        """The id of each signalled connector in sight, and whether its lamp is red."""
        return self.course.roads.lights_near(self.car.pose, SIGHT_M, shows_red(self.signals))

    def draw(self, size: tuple[int, int], rig: np.ndarray | None = None, extra: Any = ()) -> list[np.ndarray]:
        """The cameras' pictures from where the car is, with `extra` BOX records in them."""
        router = self.course.router
        if rig is None:
            rig = self._rig
        lights = np.array([(router.index[layer.LANE_CONNECTOR, name], red) for name, red in self.lights()], LIGHT)
        boxes = np.concatenate([self.boxes, extra]) if len(extra) else self.boxes
        return draw_views(router.map, rig, self.car.pose, boxes, lights, size)

    def _step(self) -> None:
        """Move SUMO on to the time of the fifth tick from now, and the car in it to where it is heading."""
        car, roads = self.car, self.course.roads
        x, y = car.point(car.vehicle.front_m + car.speed_mps * STEP_S)
        libsumo.vehicle.moveToXY(DRIVEN, "", -1, x, y, 90 - math.degrees(car.pose[2]), _ON_ITS_ROUTE)
        next(self.script, None)
        self._stood_s = np.where(self.states[:, SPEED] < 0.1, self._stood_s + STEP_S, 0.0)
        self._remove(self._stood_s > _JAMMED_S)
        libsumo.simulationStep()

        before = self.states
        self.states = read_users(roads, self._user_of)
        self.states[-1] = np.nan  # The ego is not one of the others.
        for name, row in self.props.items():
            self.states[self._user_of[name]] = row
        self.signals = read_signals(roads)
        self.accelerations_mps2 = np.nan_to_num(self.states[:, SPEED] - before[:, SPEED]) / STEP_S
        self._update_boxes(before)

    def _update_boxes(self, before: np.ndarray) -> None:
        """Make BOX records of everyone in sight, and note how far each has moved since the states `before`."""
        both = np.stack([before, self.states])
        earlier, boxes = self._bodies.boxes(both[..., :SPEED], both[..., SPEED])
        boxes["track"] = np.arange(len(boxes))
        in_sight = np.hypot(*(boxes["pose"][:, :2] - self.car.pose[:2]).T) < SIGHT_M
        self.boxes = boxes[in_sight]
        self._stepped = self.boxes["pose"].copy()
        self._moved = np.nan_to_num(self._stepped - earlier["pose"][in_sight])
        self._moved[:, 2] = wrap(self._moved[:, 2])


@contextmanager
def open_world(course: Course, vehicle: Vehicle, rng: np.random.Generator) -> Iterator[World]:
    """A process can have only one world open, since libsumo holds one simulation."""
    with running(course.roads, course.network, rng, course.edges) as users:
        yield World(course, vehicle, users.names, users.types)


@kernel
def _contact(boxes: np.ndarray, pose: np.ndarray, vehicle: np.ndarray) -> tuple[int, float]:
    """The first box that the car touches, or -1; and the speed of any vehicle that its bumper has run into."""
    axes = axes_of(pose)
    width_m, front_m, rear_m, _ = vehicle
    body = box_out_of(axes, ((front_m - rear_m) / 2, 0.0, 1.0, 0.0, (front_m + rear_m) / 2, width_m / 2))
    bumper = box_out_of(axes, (front_m, 0.0, 1.0, 0.0, 0.0, width_m / 3))
    touched = -1
    top_speed_mps = math.inf
    for row in range(len(boxes)):
        box = boxes[row]
        other = (*axes_of(box.pose), box.length_m / 2, box.width_m / 2)
        if boxes_touch(body, other):
            if touched < 0:
                touched = row
            if box.kind == VEHICLE and boxes_touch(bumper, other):
                top_speed_mps = min(top_speed_mps, box.velocity_mps[0] * axes[2] + box.velocity_mps[1] * axes[3])
    return touched, top_speed_mps
