"""Plans at other rates and horizons, or without headings, brought to the form that the scorer takes."""

from __future__ import annotations

import math

import numpy as np

HORIZON_S = 4.0
_MOVING_MPS = 0.5  # Below this, the direction of a step is mostly noise.


def covers_horizon(poses: int, interval_s: float) -> bool:
    return poses * interval_s >= HORIZON_S * (1 - 1e-3)  # An interval such as 1/3 s may have been rounded.


def resample(plans: np.ndarray, interval_s: float) -> np.ndarray:
    """The first 4 s of plans (n, poses, 3) that start at `interval_s`: (n, 8, 3) if at 2 Hz, otherwise (n, 40, 3).

    As in the devkit, poses are linear in time from the ego's own on, and the headings are unwrapped first.
    """
    for count in (8, 40):
        if math.isclose(interval_s * count, HORIZON_S, rel_tol=1e-6):
            return np.ascontiguousarray(plans[:, :count])
    knots = _from_the_ego(plans)
    knots[..., 2] = np.unwrap(knots[..., 2])
    position = np.minimum(np.arange(1, 41) / 10 / interval_s, plans.shape[1])
    before = np.minimum(position.astype(int), plans.shape[1] - 1)
    share = (position - before)[:, None]
    return np.ascontiguousarray(knots[:, before] + share * (knots[:, before + 1] - knots[:, before]))


def path_headings(points: np.ndarray, interval_s: float) -> np.ndarray:
    """The headings (n, poses) of a car that drives along points (n, poses, 2).

    It keeps its heading while it stands, and does not turn round when it reverses.
    """
    path = _from_the_ego(points)
    velocity = np.gradient(path, interval_s, axis=1, edge_order=min(points.shape[1], 2))
    course = np.arctan2(velocity[..., 1], velocity[..., 0])
    course[:, 0] = 0.0
    moving = np.linalg.norm(velocity, axis=-1) > _MOVING_MPS
    last_moving = np.maximum.accumulate(np.where(moving, np.arange(path.shape[1]), 0), axis=1)
    return np.unwrap(np.take_along_axis(course, last_moving, axis=1), period=np.pi)[:, 1:]


def _from_the_ego(plans: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros_like(plans[:, :1]), plans], axis=1)
