"""What the car really does with a plan: NAVSIM's LQR tracker driving a kinematic bicycle for 4 s.

Everything is in the ego frame of the first step. Plans are simulated side by side, one per SIMD lane, and a lane's
arithmetic never depends on the others.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from world4scorer.kernels import helper, inline, kernel
from world4scorer.pdm.geometry import Box, sincos, wrap

DT_S = 0.1
STEPS = 41
STEPS_PER_FRAME = 5
LOOKAHEAD_STEPS = 10
STOPPING_MPS = 0.2
MAX_STEERING_RAD = math.pi / 3
UNTIMED = -1  # In place of a timestamp: the poses are the 41 steps themselves.

_PER_STEP = ("<f8", (STEPS,))
ROLLOUT = np.dtype(
    [
        # The rear axle's pose. The heading is continuous, not wrapped.
        *((name, *_PER_STEP) for name in ("x", "y", "heading", "cos", "sin", "speed_mps")),
        ("forward_mps2", *_PER_STEP),
        ("total_mps2", *_PER_STEP),  # The acceleration's magnitude.
        ("centre_mps2", *_PER_STEP),  # v2's forward acceleration of the box centre.
    ]
)

_LANES = 32
_PER_LANE = ("<f8", (STEPS + LOOKAHEAD_STEPS, _LANES))
# One record, so that the compiler knows every stride and that no two fields overlap.
_WORK = np.dtype(
    [
        *((f"goal_{name}", *_PER_LANE) for name in ("x", "y", "heading", "cos", "sin", "speed", "curvature")),
        *((name, *_PER_LANE) for name in ("pivot", "x", "y", "heading", "cos", "sin", "speed", "acceleration")),
        *((name, *_PER_LANE) for name in ("steering", "yaw_rate")),
        ("knot", "<i8", (STEPS,)),
        ("fraction", "<f8", (STEPS,)),
        ("knot_heading", "<f8", (STEPS,)),
    ]
)


def _factor_speed_fit() -> np.ndarray:
    """L·D·Lᵀ of the speed fit's five-band normal matrix, as rows (1 / D, first band, second band).

    Written out because some BLAS builds invert this matrix wrongly without a word.
    """
    count = STEPS - 1
    # Parity: the "jerk" penalty acts on accelerations; only its last row is a difference of two.
    penalties = [{k: -1.0, k + 1: 1.0} for k in range(count - 3)] + [{count - 3: 1.0, count - 2: -2.0, count - 1: 1.0}]
    normal = np.eye(count + 2) * DT_S**2
    for penalty in penalties:
        for i, a in penalty.items():
            for j, b in penalty.items():
                normal[i, j] += 1e-4 * a * b / DT_S**2
    factors = np.zeros((count, 3))
    for k in range(count):
        below = normal[k + 1 : k + 3, k] / normal[k, k]
        factors[k] = 1 / normal[k, k], *below
        normal[k + 1 : k + 3, k + 1 : k + 3] -= below[:, None] * below * normal[k, k]
    return factors


_SPEED_FIT = _factor_speed_fit()


@inline
def ego_box(rollout: Any, vehicle: Any, step: int) -> Box:
    width_m, front_m, rear_m = vehicle[0], vehicle[1], vehicle[2]
    k, to_centre_m = np.uint64(step), 0.5 * (front_m - rear_m)
    cos, sin = rollout.cos[k], rollout.sin[k]
    x, y = rollout.x[k] + to_centre_m * cos, rollout.y[k] + to_centre_m * sin
    return x, y, cos, sin, 0.5 * (front_m + rear_m), 0.5 * width_m


@inline
def actuate(speed: float, acceleration: float, steering: float, command: float, rate: float) -> Any:
    """The next speed, acceleration and steering angle, behind actuator lags of 0.2 s and 0.05 s."""
    acceleration += (command - acceleration) * (1 / 3)
    steering = min(max(steering + rate * (2 / 3) * DT_S, -MAX_STEERING_RAD), MAX_STEERING_RAD)
    return speed + acceleration * DT_S, acceleration, steering


@helper
def _knot_time_us(knot: int, poses: int, time_us: int) -> int:
    if knot == 0 or poses == STEPS:
        return time_us + 100_000 * knot
    interval_s = 4.0 / poses
    return int(((knot - 1) * interval_s + interval_s + time_us * 1e-6) * 1e6)


@helper
def _place_steps(work: Any, poses: int, time_us: int) -> None:
    """Find the pair of knots around each step. Parity: times pass through float seconds and lose up to 1 µs."""
    last, knot = min(poses, STEPS - 1), 0
    for k in range(STEPS):
        step_us = 100_000 * k + time_us if time_us == UNTIMED else int((k * DT_S + time_us * 1e-6) * 1e6)
        step_us = min(max(step_us, time_us), _knot_time_us(last, poses, time_us))
        while _knot_time_us(knot + 1, poses, time_us) < step_us:
            knot += 1
        before_us, after_us = _knot_time_us(knot, poses, time_us), _knot_time_us(knot + 1, poses, time_us)
        work.knot[k], work.fraction[k] = knot, (step_us - before_us) / (after_us - before_us)


@inline
def _resample(work: Any, plans: Any, plan: int, lane: int) -> None:
    shift = 0 if plans.shape[1] == STEPS else 1  # Otherwise the ego itself is knot 0.
    heading = work.knot_heading[0] = 0.0
    for pose in range(plans.shape[1]):
        heading += wrap(plans[plan, pose, 2] - heading)
        work.knot_heading[pose + shift] = heading
    for k in range(STEPS):
        knot, fraction = work.knot[k], work.fraction[k]
        x = y = 0.0
        if knot >= shift:
            x, y = plans[plan, knot - shift, 0], plans[plan, knot - shift, 1]
        work.goal_x[k, lane] = x + fraction * (plans[plan, knot + 1 - shift, 0] - x)
        work.goal_y[k, lane] = y + fraction * (plans[plan, knot + 1 - shift, 1] - y)
        heading = work.knot_heading[knot]
        work.goal_heading[k, lane] = heading + fraction * (work.knot_heading[knot + 1] - heading)


@helper
def _fit_speeds(work: Any, lanes: int) -> None:
    """The speeds that best explain the steps along the plan's own headings."""
    speed = work.goal_speed
    for k in range(STEPS - 1):
        for lane in range(lanes):
            sin, cos = sincos(work.goal_heading[k, lane])
            work.goal_cos[k, lane], work.goal_sin[k, lane] = cos, sin
            dx, dy = work.goal_x[k + 1, lane] - work.goal_x[k, lane], work.goal_y[k + 1, lane] - work.goal_y[k, lane]
            speed[k, lane] = DT_S * (dx * cos + dy * sin)
    for lane in range(lanes):
        speed[STEPS - 1, lane] = speed[STEPS, lane] = 0.0
    for k in range(STEPS - 1):
        first, second = _SPEED_FIT[k, 1], _SPEED_FIT[k, 2]
        for lane in range(lanes):
            speed[k + 1, lane] -= first * speed[k, lane]
            speed[k + 2, lane] -= second * speed[k, lane]
    for back in range(STEPS - 1):
        k = STEPS - 2 - back
        scale, first, second = _SPEED_FIT[k, 0], _SPEED_FIT[k, 1], _SPEED_FIT[k, 2]
        for lane in range(lanes):
            speed[k, lane] = scale * speed[k, lane] - first * speed[k + 1, lane] - second * speed[k + 2, lane]


@helper
def _fit_curvatures(work: Any, lanes: int) -> None:
    """The curvatures that best explain the turns: a tridiagonal solve, in a form that stays exact at standstill."""
    curvature, pivot = work.goal_curvature, work.pivot
    for lane in range(lanes):
        pivot[0, lane], curvature[0, lane] = 1e-10, 0.0
    for k in range(STEPS - 1):
        for lane in range(lanes):
            step_m = DT_S * work.goal_speed[k, lane]
            pivot[k, lane] += step_m * step_m
            curvature[k, lane] += step_m * wrap(work.goal_heading[k + 1, lane] - work.goal_heading[k, lane])
            share = 1.0 / (1.0 + pivot[k, lane])
            pivot[k + 1, lane], curvature[k + 1, lane] = pivot[k, lane] * share, curvature[k, lane] * share
    last = STEPS - 2
    for lane in range(lanes):
        curvature[last, lane] /= pivot[last, lane]
    for back in range(last):
        k = last - 1 - back
        for lane in range(lanes):
            curvature[k, lane] = (curvature[k, lane] + curvature[k + 1, lane]) / (1.0 + pivot[k, lane])
    for k in range(last + 1, last + 1 + LOOKAHEAD_STEPS):  # The tracker looks past the end.
        for lane in range(lanes):
            curvature[k, lane], work.goal_speed[k, lane] = curvature[k - 1, lane], work.goal_speed[k - 1, lane]


@inline
def _steering_rate(work: Any, k: int, lane: int, command: float, per_wheelbase: float) -> float:
    """One-step LQR on the lateral and heading errors expected after a second; `*_gain` is their response to it."""
    dx, dy = work.x[k, lane] - work.goal_x[k, lane], work.y[k, lane] - work.goal_y[k, lane]
    lateral = dy * work.goal_cos[k, lane] - dx * work.goal_sin[k, lane]
    heading = wrap(work.heading[k, lane] - work.goal_heading[k, lane])
    lateral_gain = heading_gain = 0.0
    for j in range(LOOKAHEAD_STEPS):
        step_m = (work.speed[k, lane] + command * (j * DT_S)) * DT_S
        lateral += step_m * heading
        heading += step_m * (work.steering[k, lane] * per_wheelbase - work.goal_curvature[k + j, lane])
        lateral_gain += step_m * heading_gain
        heading_gain += step_m * (j * DT_S * per_wheelbase)
    pull = lateral_gain * lateral + 10.0 * heading_gain * wrap(heading)
    return -pull / (lateral_gain * lateral_gain + 10.0 * heading_gain * heading_gain + 1.0)


@helper
def _drive(work: Any, lanes: int, per_wheelbase: float) -> None:
    for k in range(STEPS - 1):
        for lane in range(lanes):
            speed, goal_speed = work.speed[k, lane], work.goal_speed[k + LOOKAHEAD_STEPS, lane]
            stopping = (goal_speed <= STOPPING_MPS) & (speed <= STOPPING_MPS)
            command = (goal_speed - speed) * (0.5 if stopping else 10 / 11)
            rate = _steering_rate(work, k, lane, command, per_wheelbase) * (0.0 if stopping else 1.0)
            work.speed[k + 1, lane], work.acceleration[k + 1, lane], work.steering[k + 1, lane] = actuate(
                speed, work.acceleration[k, lane], work.steering[k, lane], command, rate
            )
        for lane in range(lanes):
            step_m = work.speed[k, lane] * DT_S
            work.x[k + 1, lane] = work.x[k, lane] + step_m * work.cos[k, lane]
            work.y[k + 1, lane] = work.y[k, lane] + step_m * work.sin[k, lane]
            heading = work.heading[k, lane] + wrap(work.yaw_rate[k, lane] * DT_S)
            work.heading[k + 1, lane] = heading
            work.sin[k + 1, lane], work.cos[k + 1, lane] = sincos(heading)
            sin, cos = sincos(work.steering[k + 1, lane])
            work.yaw_rate[k + 1, lane] = work.speed[k + 1, lane] * (sin / cos) * per_wheelbase


@kernel
def track_plans(plans: np.ndarray, motion: np.ndarray, time_us: int, vehicle: np.ndarray) -> np.ndarray:
    """Roll out float64 plans (n, 8, 3) or (n, 40, 3), or (n, 41, 3) with their own first pose, into ROLLOUT (n,)."""
    rollouts = np.empty(len(plans), ROLLOUT)
    _track(plans, motion, time_us, vehicle, np.empty(1, _WORK), rollouts)
    return rollouts


@helper
def _track(plans: Any, motion: Any, time_us: int, vehicle: Any, works: Any, rollouts: Any) -> None:
    work = works[0]
    _place_steps(work, plans.shape[1], time_us)
    to_centre_m = 0.5 * (vehicle[1] - vehicle[2])
    for first in range(0, len(plans), _LANES):
        lanes = min(_LANES, len(plans) - first)
        for lane in range(lanes):
            _resample(work, plans, first + lane, lane)
            work.x[0, lane] = work.y[0, lane] = work.heading[0, lane] = work.sin[0, lane] = 0.0
            work.cos[0, lane], work.speed[0, lane], work.acceleration[0, lane] = 1.0, motion[0], motion[2]
            work.steering[0, lane] = work.yaw_rate[0, lane] = 0.0  # Parity: even in the middle of a turn.
        _fit_speeds(work, lanes)
        _fit_curvatures(work, lanes)
        _drive(work, lanes, 1.0 / vehicle[3])
        for lane in range(lanes):
            rollout, last_yaw_rate = rollouts[first + lane], 0.0
            for k in range(STEPS):
                rollout.x[k], rollout.y[k], rollout.heading[k] = work.x[k, lane], work.y[k, lane], work.heading[k, lane]
                rollout.cos[k], rollout.sin[k] = work.cos[k, lane], work.sin[k, lane]
                rollout.speed_mps[k] = abs(work.speed[k, lane])
                acceleration, yaw_rate = work.acceleration[k, lane], work.yaw_rate[k, lane]
                rollout.forward_mps2[k], rollout.total_mps2[k] = acceleration, abs(acceleration)
                # Parity: both terms of the move from axle to centre go to the forward axis.
                turning = yaw_rate * yaw_rate + (yaw_rate - last_yaw_rate) * (1 / DT_S)
                rollout.centre_mps2[k], last_yaw_rate = acceleration + to_centre_m * turning, yaw_rate
            rollout.speed_mps[0] = math.hypot(motion[0], motion[1])
            rollout.total_mps2[0] = math.hypot(motion[2], motion[3])
