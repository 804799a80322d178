"""The privileged expert.

SUMO's driver model, which knows every road user and light, picks the lanes and speeds. The expert knows that whole
course in advance and drives it through the scorer's vehicle model, from a start that may be off it.
"""

from __future__ import annotations

import math

import numpy as np

from world4scorer.kernels import kernel
from world4scorer.pdm.geometry import along, wrap
from world4scorer.pdm.rollout import DT_S, STEPS_PER_FRAME, actuate
from world4scorer.scene.map import ARC, measure_line
from world4scorer.scene.observation import Vehicle
from world4scorer.town.traffic import STEP_S

_SMOOTHING_STEPS = 11


def drive(fronts: np.ndarray, frames: int, offset_m: float, speed_factor: float, vehicle: Vehicle) -> np.ndarray:
    """Rows (frames, 7) of the rear axle's x, y, heading, vx, vy, ax, ay, following front poses `STEP_S` apart.

    The car starts `offset_m` left of the course, at `speed_factor` times the course's speed.
    """
    # The line runs straight on at both ends, for the rear axle at the start and for looking ahead at the end.
    forward = np.column_stack([np.cos(fronts[:, 2]), np.sin(fronts[:, 2])])
    points = np.concatenate([fronts[:1, :2] - 20 * forward[:1], fronts[:, :2], fronts[-1:, :2] + 50 * forward[-1:]])
    line = measure_line(points)
    times_s = np.arange(frames * STEPS_PER_FRAME + 2 * _SMOOTHING_STEPS) * DT_S
    goal_m = np.interp(times_s, np.arange(len(fronts)) * STEP_S, line[1:-1, ARC]) - vehicle.front_m
    speeds = np.pad(np.gradient(goal_m, DT_S), _SMOOTHING_STEPS // 2, mode="edge")
    speeds = np.convolve(speeds, np.full(_SMOOTHING_STEPS, 1 / _SMOOTHING_STEPS), "valid")
    moving = np.concatenate([[True], np.diff(line[:, ARC]) > 1e-3])
    return _drive_course(line[moving], goal_m, speeds, frames, offset_m, speed_factor, vehicle.wheelbase_m)


@kernel
def _drive_course(
    line: np.ndarray,
    goal_m: np.ndarray,
    speeds: np.ndarray,
    frames: int,
    offset_m: float,
    factor: float,
    wheelbase_m: float,
) -> np.ndarray:
    states = np.zeros((frames, 7))
    arc_m = goal_m[0]
    x, y, _, _ = along(line, 0, len(line), arc_m)
    ahead = along(line, 0, len(line), arc_m + 3.0)
    heading = math.atan2(ahead[1] - y, ahead[0] - x)
    x, y = x - offset_m * math.sin(heading), y + offset_m * math.cos(heading)
    speed = speeds[0] * factor
    acceleration = steering = 0.0
    for step in range(frames * STEPS_PER_FRAME):
        yaw_rate = speed * math.tan(steering) / wheelbase_m
        if step % STEPS_PER_FRAME == 0:
            row = states[step // STEPS_PER_FRAME]
            row[0], row[1], row[2] = x, y, wrap(heading)
            row[3] = speed
            row[5], row[6] = acceleration, speed * yaw_rate
        # The car steers by pure pursuit of a point ahead on the course.
        here = along(line, 0, len(line), arc_m)
        ahead = along(line, 0, len(line), arc_m + 3.5 + 0.45 * speed)
        dx, dy = ahead[0] - x, ahead[1] - y
        curvature = 2 * (dy * math.cos(heading) - dx * math.sin(heading)) / (dx * dx + dy * dy)
        rate = min(max((math.atan(curvature * wheelbase_m) - steering) * 6.0, -0.7), 0.7)
        # It accelerates as the course does, with feedback on the speed and the place that are due.
        due = (speeds[step + 3] - speeds[step + 1]) / (2 * DT_S)
        command = min(max(due + 1.2 * (speeds[step] - speed) + 0.4 * (goal_m[step] - arc_m), -4.5), 2.1)
        arc_m += (x - here[0]) * math.cos(heading) + (y - here[1]) * math.sin(heading) + speed * DT_S
        x += speed * math.cos(heading) * DT_S
        y += speed * math.sin(heading) * DT_S
        heading += yaw_rate * DT_S
        speed, acceleration, steering = actuate(speed, acceleration, steering, command, rate)
        if speed < 0.0:
            speed = acceleration = 0.0
    return states
