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

# The actuators lag by 0.2 s and 0.05 s: each tick closes this share of the gap to what is commanded.
_PEDAL_SHARE = TICK_S / (TICK_S + 0.2)
_STEERING_SHARE = TICK_S / (TICK_S + 0.05)
_MOST_STEERING_PER_TICK_RAD = 1.2 * TICK_S


class Car:
    def __init__(self, pose: np.ndarray, vehicle: Vehicle) -> None:
        self.pose = pose  # The rear axle, in the world frame.
        self.vehicle = vehicle
        self.speed_mps = 0.0
        self.acceleration_mps2 = 0.0
        self.steering_rad = 0.0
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
        return self.point(self.vehicle.centre_m)

    def tick(self, control: Control, top_speed_mps: float = math.inf) -> None:
        """Drive for one tick. The car never reverses, and `top_speed_mps` keeps it from passing through a vehicle."""
        commanded_mps2 = control.throttle * FULL_THROTTLE_MPS2 - control.brake * FULL_BRAKE_MPS2
        self.acceleration_mps2 += (commanded_mps2 - self.acceleration_mps2) * _PEDAL_SHARE
        turn_rad = (control.steer * FULL_STEER_RAD - self.steering_rad) * _STEERING_SHARE
        self.steering_rad += min(max(turn_rad, -_MOST_STEERING_PER_TICK_RAD), _MOST_STEERING_PER_TICK_RAD)
        self.speed_mps += self.acceleration_mps2 * TICK_S
        if not 0.0 <= self.speed_mps <= top_speed_mps:
            self.speed_mps = max(min(self.speed_mps, top_speed_mps), 0.0)
            self.acceleration_mps2 = 0.0
        self.pose = np.array([*self.point(self.speed_mps * TICK_S), self.pose[2] + self.yaw_rate * TICK_S])
        self.ticks += 1
