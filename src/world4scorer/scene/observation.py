"""What a planner may know: the present, and nothing of the future."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from world4scorer.errors import InputError

CAMERAS = ("front", "back", "left", "right")
COMMANDS = ("left", "straight", "right", "unknown")
NO_TIME = -1  # The `time_us` of an ego state that was given none.
LATEST_US = 10**17  # Some 3,000 years. A later time is a date in nanoseconds.
STATUS_WIDTH, STATUS_VELOCITY = 11, 3  # Of `Observation.status`, and where it has vx.


class Vehicle(NamedTuple):
    """The ego's dimensions, measured from the rear axle. The defaults are nuPlan's car."""

    width_m: float = 2.297
    front_m: float = 4.049
    rear_m: float = 1.127
    wheelbase_m: float = 3.089

    @property
    def length_m(self) -> float:
        return self.front_m + self.rear_m

    @property
    def centre_m(self) -> float:
        """How far the centre of the box lies ahead of the rear axle."""
        return (self.front_m - self.rear_m) / 2


class EgoState(NamedTuple):
    """The rear axle's motion, in the ego frame (x forward, y left)."""

    vx_mps: float
    vy_mps: float = 0.0
    ax_mps2: float = 0.0
    ay_mps2: float = 0.0
    time_us: int = NO_TIME


@dataclass(frozen=True, eq=False)
class Observation:
    """One frame of a drive.

    `images` holds one (height, width, 3) uint8 RGB array per entry of `CAMERAS`, at any size. `command` is one of
    `COMMANDS`. `drive` names the drive, so that a planner can tell which frames follow each other. `route_point_m` is
    an (x, y) in the ego frame, for planners trained with one.
    """

    images: Sequence[np.ndarray]
    ego: EgoState
    command: str = "unknown"
    drive: str = ""
    route_point_m: tuple[float, float] | None = None
    vehicle: Vehicle = Vehicle()  # noqa: RUF009 (immutable)

    def status(self, routed: bool = False) -> np.ndarray:
        """The network's ego input, as float32: the pose (always zero), the motion, the command, and the route point."""
        if self.command not in COMMANDS:
            raise InputError(f"The command is {self.command!r}; choose from {', '.join(COMMANDS)}.")
        if routed and self.route_point_m is None:
            raise InputError(
                "This planner was trained with a route point, and the observation has none. Give it `route_point_m`; "
                "for a scene, call w4s.observe(scene, route_point_m=planner.settings.recipe.route_point_m)."
            )
        point = self.route_point_m if routed and self.route_point_m is not None else ()
        values = np.array([0, 0, 0, *self.ego[:4], *(self.command == name for name in COMMANDS), *point], np.float32)
        if not np.isfinite(values).all():
            raise InputError(f"The observation's ego state or route point is not finite: {self.ego}.")
        return values


def mirror_status(status: np.ndarray) -> np.ndarray:
    """Statuses (n, 11 or 13) with left and right exchanged."""
    width = status.shape[1]
    signs = np.array([1, -1, -1, 1, -1, 1, -1, 1, 1, 1, 1, 1, -1], status.dtype)
    return status[:, [0, 1, 2, 3, 4, 5, 6, 9, 8, 7, 10, 11, 12][:width]] * signs[:width]
