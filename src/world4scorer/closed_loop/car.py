"""The ego in the town: a kinematic bicycle with the actuator lags of NAVSIM's, worked by pedals as a CARLA car is."""

from __future__ import annotations

import math

import numpy as np

from world4scorer.planner.controller import (
    FULL_BRAKE_MPS2,
    FULL_STEER_RAD,
    FULL_THROTTLE_MPS2,
    TICK_S,
    TICK_US,
    Control,
)
from world4scorer.scene.observation import EgoState, Vehicle

_PEDAL_SHARE, _STEERING_SHARE = TICK_S / (TICK_S + 0.2), TICK_S / (TICK_S + 0.05)
_STEERING_RAD_PER_S = 1.2


class Car:
    def __init__(self, pose: np.ndarray, vehicle: Vehicle) -> None:
        self.pose, self.vehicle = pose, vehicle  # The rear axle, in the world frame.
        self.speed_mps = self.acceleration_mps2 = self.steering_rad = 0.0
        self.ticks = 0

    @property
    def yaw_rate(self) -> float:
        return self.speed_mps * math.tan(self.steering_rad) / self.vehicle.wheelbase_m

    @property
    def ego(self) -> EgoState:
        lateral_mps2 = self.speed_mps * self.yaw_rate
        return EgoState(self.speed_mps, 0.0, self.acceleration_mps2, lateral_mps2, self.ticks * TICK_US)

    def point(self, ahead_m: float) -> tuple[float, float]:
        """The world position of a point on the car's axis."""
        x, y, heading = self.pose.tolist()
        return x + ahead_m * math.cos(heading), y + ahead_m * math.sin(heading)

    @property
    def centre(self) -> tuple[float, float]:
        return self.point((self.vehicle.front_m - self.vehicle.rear_m) / 2)

    def tick(self, control: Control, top_speed_mps: float = math.inf) -> None:
        command = control.throttle * FULL_THROTTLE_MPS2 - control.brake * FULL_BRAKE_MPS2
        self.acceleration_mps2 += (command - self.acceleration_mps2) * _PEDAL_SHARE
        turn_rad, most_rad = (control.steer * FULL_STEER_RAD - self.steering_rad) * _STEERING_SHARE, _STEERING_RAD_PER_S
        self.steering_rad += min(max(turn_rad, -most_rad * TICK_S), most_rad * TICK_S)
        self.speed_mps += self.acceleration_mps2 * TICK_S
        if not 0.0 <= self.speed_mps <= top_speed_mps:
            self.speed_mps, self.acceleration_mps2 = max(min(self.speed_mps, top_speed_mps), 0.0), 0.0
        self.pose = np.array([*self.point(self.speed_mps * TICK_S), self.pose[2] + self.yaw_rate * TICK_S])
        self.ticks += 1
