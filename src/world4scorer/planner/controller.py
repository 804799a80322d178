"""From a plan to steering, throttle and brake: pure pursuit, and feedback on the place that is due in a second."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from world4scorer.scene.frames import ego_from_world, world_from_ego, wrap
from world4scorer.scene.log import FRAME_S, FRAME_US
from world4scorer.scene.observation import EgoState, Vehicle

TICK_S, TICK_US = 0.05, 50_000  # It controls at 20 Hz, in CARLA and in the town.
# What a control of 1 is taken to do. The integral term makes up for a car whose pedals differ, and for slopes.
FULL_STEER_RAD, FULL_THROTTLE_MPS2, FULL_BRAKE_MPS2 = 1.0, 4.0, 8.0
_MOST_THROTTLE = 0.75
_AHEAD_S = 1.0
_HOLD_M, _HOLD_MPS = 0.5, 0.6  # A plan that covers less in two seconds means standing still.
_TRIM_RATE, _MOST_TRIM_MPS2 = 0.6, 1.5


class Control(NamedTuple):
    steer: float  # From -1 to 1; positive is left.
    throttle: float  # From 0 to 1, as is
    brake: float  # this.


STOP = Control(0.0, 0.0, 1.0)


class Controller:
    def __init__(self, vehicle: Vehicle) -> None:
        self._wheelbase_m, self._trim_mps2, self._last = vehicle.wheelbase_m, 0.0, EgoState(0.0, time_us=-FRAME_US)
        self.path = np.empty((0, 3))  # In the world frame: where the plan was made, and its poses.
        self._planned_us = 0

    def follow(self, poses: np.ndarray, pose: np.ndarray, time_us: int) -> None:
        """Take a plan (n, 3), 0.5 s apart in the frame of the rear axle's world `pose`."""
        poses = np.concatenate([np.zeros((1, 3)), poses])
        steps = np.diff(poses[:, :2], axis=0)
        forward_m = steps[:, 0] * np.cos(poses[1:, 2]) + steps[:, 1] * np.sin(poses[1:, 2])
        self._arcs_m = np.concatenate([[0.0], np.maximum(forward_m, 0.0).cumsum()])  # There is no reverse gear.
        self.path, self._planned_us = world_from_ego(poses, pose), time_us

    def control(self, pose: np.ndarray, ego: EgoState) -> Control:
        if not len(self.path):
            return STOP
        age_s, last, self._last = (ego.time_us - self._planned_us) / 1e6, self._last, ego
        speed, path = ego.vx_mps, ego_from_world(self.path, pose)
        times_s = np.arange(len(path)) * FRAME_S
        soon_m, later_m = np.interp((age_s + _AHEAD_S, age_s + 2.0), times_s, self._arcs_m) - math.hypot(*path[0, :2])
        steer = self._steer(path, speed)
        if later_m < _HOLD_M and speed < _HOLD_MPS:
            self._trim_mps2 = 0.0
            return STOP._replace(steer=steer, brake=0.3)
        wanted = 2 * (soon_m - speed * _AHEAD_S) / _AHEAD_S**2
        if -FULL_BRAKE_MPS2 < wanted < FULL_THROTTLE_MPS2 * _MOST_THROTTLE:
            # By the change in speed, since on a slope an IMU also measures gravity.
            step_s = (ego.time_us - last.time_us) / 1e6
            trim = self._trim_mps2 + _TRIM_RATE * (wanted * step_s - speed + last.vx_mps) * (0 < step_s < FRAME_S)
            self._trim_mps2 = min(max(trim, -_MOST_TRIM_MPS2), _MOST_TRIM_MPS2)
        wanted = float(wanted + self._trim_mps2)
        throttle, brake = wanted / FULL_THROTTLE_MPS2, -wanted / FULL_BRAKE_MPS2
        return Control(steer, min(max(throttle, 0.0), _MOST_THROTTLE), min(max(brake, 0.0), 1.0))

    def _steer(self, path: np.ndarray, speed_mps: float) -> float:
        # A short plan runs on along its mean curve, so that there is always a point to aim at.
        length_m, aim_m = self._arcs_m[-1], math.hypot(*path[0, :2]) + 3.0 + 0.45 * speed_mps
        if (more_m := aim_m - length_m) > 0:
            curvature = wrap(path[-1, 2] - path[0, 2]) * length_m / (length_m**2 + 0.5)
            chord_rad = path[-1, 2] + curvature * more_m / 2
            x, y = path[-1, 0] + more_m * math.cos(chord_rad), path[-1, 1] + more_m * math.sin(chord_rad)
        else:
            x, y = (np.interp(aim_m, self._arcs_m, path[:, axis]) for axis in range(2))
        angle_rad = math.atan(2 * y / max(x * x + y * y, 1.0) * self._wheelbase_m)
        return min(max(angle_rad / FULL_STEER_RAD, -1.0), 1.0)
