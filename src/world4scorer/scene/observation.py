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
# The columns of `Observation.status`. The last two are there only for a planner that takes a route point.
_STATUS = ("x", "y", "heading", "vx", "vy", "ax", "ay", *COMMANDS, "route x", "route y")
STATUS_WIDTH = _STATUS.index("route x")
STATUS_VELOCITY = _STATUS.index("vx")
# In a mirror, the two turn commands change places and whatever points left changes its sign.
_MIRRORED_COLUMNS = [_STATUS.index({"left": "right", "right": "left"}.get(name, name)) for name in _STATUS]
_MIRRORED_SIGNS = [-1 if name in ("y", "heading", "vy", "ay", "route y") else 1 for name in _STATUS]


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
        pose = (0.0, 0.0, 0.0)
        motion = self.ego[:4]  # vx, vy, ax and ay.
        command = [self.command == name for name in COMMANDS]
        route_point = self.route_point_m if routed and self.route_point_m is not None else ()
        values = np.array([*pose, *motion, *command, *route_point], np.float32)
        if not np.isfinite(values).all():
            raise InputError(f"The observation's ego state or route point is not finite: {self.ego}.")
        return values


def mirror_status(status: np.ndarray) -> np.ndarray:
    """Statuses (n, 11 or 13) with left and right exchanged."""
    width = status.shape[1]
    signs = np.array(_MIRRORED_SIGNS[:width], status.dtype)
    return status[:, _MIRRORED_COLUMNS[:width]] * signs
