"""Camera calibrations: the ray behind each pixel, and the pixel of each point."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from world4scorer.scene.log import CAMERA

# Each camera's x and y in metres and its yaw in degrees, in the order of CAMERAS.
_STANDARD_MOUNTS = ((1.65, 0, 0), (-0.5, 0, 180), (1.65, 0.15, 55), (1.65, -0.15, -55))


def level_camera(yaw_deg: float) -> np.ndarray:
    """The `rotation` of a CAMERA that is turned so far to the left."""
    cos, sin = np.cos(np.radians(yaw_deg)), np.sin(np.radians(yaw_deg))
    return np.array([[sin, 0, cos], [-cos, 0, sin], [0, -1, 0]])


def standard_rig() -> np.ndarray:
    """Four cameras placed roughly as on nuPlan's car, for scenes without a calibration."""
    rig = np.zeros(4, CAMERA)
    for camera, (x_m, y_m, yaw_deg) in zip(rig, _STANDARD_MOUNTS):
        camera["rotation"] = level_camera(yaw_deg)
        camera["translation_m"] = (x_m, y_m, 1.5)
    rig["intrinsics"] = [[1545, 0, 960], [0, 1545, 560], [0, 0, 1]]
    rig["size"] = (1920, 1080)
    rig["distortion"] = (-0.356, 0.173, 0.0, 0.0, -0.052)
    return rig


def _distort(x: np.ndarray, y: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    k1, k2, p1, p2, k3 = coefficients
    r2 = x * x + y * y
    radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
    return x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y


def project(camera: np.void, points_m: np.ndarray) -> np.ndarray:
    """Where ego-frame points (..., 3) appear, as shares (..., 2) of the image's size; NaN if far out of view."""
    x, y, z = np.moveaxis((points_m - camera["translation_m"]) @ camera["rotation"], -1, 0)
    # Past 45° the distortion polynomial folds back into the picture.
    z = np.where(z > np.maximum(np.hypot(x, y), 0.1), z, np.nan)
    bent = np.stack(_distort(x / z, y / z, camera["distortion"]), axis=-1)
    return (bent @ camera["intrinsics"][:2, :2].T + camera["intrinsics"][:2, 2]) / camera["size"]


def pixel_rays(rig: np.ndarray, width: int, height: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pixel's ray (camera, row, column, 3) in the ego frame, scaled to unit depth.

    Also the range (camera, column, 2) of x / z in each column, and (camera, row, 2) of y / z in each row.
    """
    return _pixel_rays(rig.tobytes(), width, height)


@lru_cache(8)
def _pixel_rays(rig: bytes, width: int, height: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rays, columns, rows = [], [], []
    for camera in np.frombuffer(rig, CAMERA):
        (fx, skew, cx), (_, fy, cy), _ = camera["intrinsics"]
        u, v = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
        pixel_y = (v * camera["size"][1] - cy) / fy
        pixel_x = (u * camera["size"][0] - cx - skew * pixel_y) / fx
        # The distortion is inverted by fixed-point iteration.
        x, y = pixel_x, pixel_y
        for _ in range(12):
            bent_x, bent_y = _distort(x, y, camera["distortion"])
            x, y = np.clip(x + pixel_x - bent_x, -3, 3), np.clip(y + pixel_y - bent_y, -3, 3)
        rays.append(np.stack([x, y, np.ones_like(x)], axis=-1) @ camera["rotation"].T)
        columns.append(np.column_stack([x.min(axis=0), x.max(axis=0)]))
        rows.append(np.column_stack([y.min(axis=1), y.max(axis=1)]))
    return np.stack(rays), np.stack(columns), np.stack(rows)
