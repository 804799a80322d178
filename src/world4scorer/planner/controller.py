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
FULL_STEER_RAD = 1.0
FULL_THROTTLE_MPS2 = 4.0
FULL_BRAKE_MPS2 = 8.0
_MOST_THROTTLE = 0.75
_AHEAD_S = 1.0
# A car slower than _HOLD_MPS stands still if its plan covers less than _HOLD_M in the next _HOLD_S.
_HOLD_MPS, _HOLD_M, _HOLD_S = 0.6, 0.5, 2.0
_HOLD_BRAKE = 0.3
_INTEGRAL_GAIN = 0.6
_MOST_INTEGRAL_MPS2 = 1.5
# Pure pursuit aims this far along the path, and further by what the car covers in this time.
_LOOKAHEAD_M, _LOOKAHEAD_S = 3.0, 0.45


class Control(NamedTuple):
    steer: float  # From -1 to 1; positive is left.
    throttle: float  # From 0 to 1.
    brake: float  # From 0 to 1.


STOP = Control(0.0, 0.0, 1.0)


class Controller:
    """Tracks the latest plan that `follow` gave it."""

    def __init__(self, vehicle: Vehicle) -> None:
        self.path = np.empty((0, 3))  # In the world frame: where the plan was made, and its poses.
        self._arcs_m = np.empty(0)  # How far along the path each of its poses lies.
        self._planned_us = 0
        self._wheelbase_m = vehicle.wheelbase_m
        self._integral_mps2 = 0.0
        self._previous_ego = EgoState(0.0, time_us=-FRAME_US)

    def follow(self, poses: np.ndarray, pose: np.ndarray, time_us: int) -> None:
        """Take a plan (n, 3), 0.5 s apart in the frame of the rear axle's world `pose`."""
        poses = np.concatenate([np.zeros((1, 3)), poses])
        steps = np.diff(poses[:, :2], axis=0)
        forward_m = steps[:, 0] * np.cos(poses[1:, 2]) + steps[:, 1] * np.sin(poses[1:, 2])
        self._arcs_m = np.concatenate([[0.0], np.maximum(forward_m, 0.0).cumsum()])  # There is no reverse gear.
        self.path = world_from_ego(poses, pose)
        self._planned_us = time_us

    def control(self, pose: np.ndarray, ego: EgoState) -> Control:
        """The controls for one tick, at the rear axle's world `pose`."""
        if not len(self.path):
            return STOP
        previous_ego = self._previous_ego
        self._previous_ego = ego
        path = ego_from_world(self.path, pose)
        travelled_m = math.hypot(*path[0, :2])
        steer = self._steer(path, travelled_m + _LOOKAHEAD_M + _LOOKAHEAD_S * ego.vx_mps)

        age_s = (ego.time_us - self._planned_us) / 1e6
        times_s = np.arange(len(path)) * FRAME_S
        soon_m, later_m = np.interp((age_s + _AHEAD_S, age_s + _HOLD_S), times_s, self._arcs_m) - travelled_m
        if later_m < _HOLD_M and ego.vx_mps < _HOLD_MPS:
            self._integral_mps2 = 0.0
            return Control(steer, throttle=0.0, brake=_HOLD_BRAKE)

        wanted_mps2 = 2 * (soon_m - ego.vx_mps * _AHEAD_S) / _AHEAD_S**2
        self._integrate(wanted_mps2, previous_ego, ego)
        command_mps2 = float(wanted_mps2 + self._integral_mps2)
        throttle = _clip(command_mps2 / FULL_THROTTLE_MPS2, 0.0, _MOST_THROTTLE)
        brake = _clip(-command_mps2 / FULL_BRAKE_MPS2, 0.0, 1.0)
        return Control(steer, throttle, brake)

    def _integrate(self, wanted_mps2: float, previous: EgoState, ego: EgoState) -> None:
        """Add the last tick's error to the integral term, unless the pedals are at their limit or ticks were missed."""
        step_s = (ego.time_us - previous.time_us) / 1e6
        within_limits = -FULL_BRAKE_MPS2 < wanted_mps2 < FULL_THROTTLE_MPS2 * _MOST_THROTTLE
        if within_limits and 0 < step_s < FRAME_S:
            # The error is taken from the change in speed, since on a slope an IMU also measures gravity.
            error_mps = wanted_mps2 * step_s - ego.vx_mps + previous.vx_mps
            integral_mps2 = self._integral_mps2 + _INTEGRAL_GAIN * error_mps
            self._integral_mps2 = _clip(integral_mps2, -_MOST_INTEGRAL_MPS2, _MOST_INTEGRAL_MPS2)

    def _steer(self, path: np.ndarray, aim_m: float) -> float:
        """Pure pursuit of the point at arc length `aim_m` on a path in the ego frame."""
        length_m = self._arcs_m[-1]
        beyond_m = aim_m - length_m
        if beyond_m > 0:
            # A short plan runs on along its mean curve, so that there is always a point to aim at.
            curvature = wrap(path[-1, 2] - path[0, 2]) * length_m / (length_m**2 + 0.5)
            chord_rad = path[-1, 2] + curvature * beyond_m / 2
            x = path[-1, 0] + beyond_m * math.cos(chord_rad)
            y = path[-1, 1] + beyond_m * math.sin(chord_rad)
        else:
            x = np.interp(aim_m, self._arcs_m, path[:, 0])
            y = np.interp(aim_m, self._arcs_m, path[:, 1])
        angle_rad = math.atan(2 * y / max(x * x + y * y, 1.0) * self._wheelbase_m)
        return _clip(angle_rad / FULL_STEER_RAD, -1.0, 1.0)


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
