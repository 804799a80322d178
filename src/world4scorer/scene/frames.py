"""Poses (x, y, heading) between the world frame and an ego frame. See docs/conventions.md."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike


def wrap(angle_rad: ArrayLike) -> np.ndarray:
    return np.arctan2(np.sin(angle_rad), np.cos(angle_rad))


def ego_from_world(points: ArrayLike, ego_pose: ArrayLike) -> np.ndarray:
    """Points (..., 2) or poses (..., 3) as seen from `ego_pose` (3,)."""
    x, y, heading = np.asarray(ego_pose, dtype=np.float64)
    moved = np.array(points, dtype=np.float64)
    moved[..., :2] -= x, y
    return _turn(moved, -heading)


def world_from_ego(points: ArrayLike, ego_pose: ArrayLike) -> np.ndarray:
    """The inverse of `ego_from_world`."""
    x, y, heading = np.asarray(ego_pose, dtype=np.float64)
    turned = _turn(np.array(points, dtype=np.float64), heading)
    turned[..., :2] += x, y
    return turned


def box_corners(poses: ArrayLike, length_m: ArrayLike, width_m: ArrayLike) -> np.ndarray:
    """Corners (..., 4, 2) of boxes centred on poses (..., 3): front-left, rear-left, rear-right, front-right."""
    x, y, heading = np.moveaxis(np.asarray(poses, dtype=np.float64)[..., None], -2, 0)
    along = np.multiply.outer(length_m, (0.5, -0.5, -0.5, 0.5))
    across = np.multiply.outer(width_m, (0.5, 0.5, -0.5, -0.5))
    cos, sin = np.cos(heading), np.sin(heading)
    return np.stack([x + along * cos - across * sin, y + along * sin + across * cos], axis=-1)


def _turn(points: np.ndarray, angle_rad: float) -> np.ndarray:
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    x, y = points[..., 0], points[..., 1]
    points[..., 0], points[..., 1] = x * cos - y * sin, x * sin + y * cos
    if points.shape[-1] == 3:
        points[..., 2] = wrap(points[..., 2] + angle_rad)
    return points
