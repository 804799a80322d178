"""What a planner may know: the present, and nothing of the future."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

CAMERAS = ("front", "back", "left", "right")
COMMANDS = ("left", "straight", "right", "unknown")


class Vehicle(NamedTuple):
    """The ego's dimensions, measured from the rear axle. The defaults are nuPlan's car."""

    width_m: float = 2.297
    front_m: float = 4.049
    rear_m: float = 1.127
    wheelbase_m: float = 3.089


class EgoState(NamedTuple):
    """The rear axle's motion, in the ego frame (x forward, y left)."""

    vx_mps: float
    vy_mps: float = 0.0
    ax_mps2: float = 0.0
    ay_mps2: float = 0.0
    time_us: int = 0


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
