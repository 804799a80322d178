"""CARLA's conventions and Bench2Drive's car, converted in one place for the training clips and for the live agent.

CARLA is left-handed: y points right and yaw turns clockwise, in degrees. Our world frame negates its y.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from world4scorer.cameras.rig import level_camera
from world4scorer.scene.log import CAMERA
from world4scorer.scene.observation import Vehicle

AXLE_M = 1.4  # The rear axle lies so far behind the car's origin, and carries the GNSS and the IMU.
LINCOLN = Vehicle(width_m=1.84, front_m=2.45 + AXLE_M, rear_m=2.45 - AXLE_M, wheelbase_m=2.85)
# In the order of CAMERAS: x, y, yaw and field of view, as CARLA takes them.
MOUNTS = {
    "rgb_front": (0.8, 0.0, 0.0, 70.0),
    "rgb_back": (-2.0, 0.0, 180.0, 110.0),
    "rgb_front_left": (0.27, -0.55, -55.0, 70.0),
    "rgb_front_right": (0.27, 0.55, 55.0, 70.0),
}
IMAGE_SIZE, MOUNT_HEIGHT_M = (1600, 900), 1.6
MANOEUVRES = {1: "left", 2: "right", 3: "straight", 5: "left", 6: "right"}  # By RoadOption; 5 and 6 change lanes.
_MOST_MPS2 = 15.0  # The IMU spikes at kerbs and at the spawn.


def ego_motion(speed_mps: float | None, imu_mps2: Sequence[float]) -> list[float]:
    """vx, vy, ax and ay from the speedometer and the IMU, which measures in the car's own axes."""
    speed, ax, ay = np.nan_to_num(np.array([speed_mps, *imu_mps2[:2]], np.float64)).tolist()
    return [speed, 0.0, *np.clip((ax, -ay), -_MOST_MPS2, _MOST_MPS2).tolist()]


def rig() -> np.ndarray:
    cameras = np.zeros(len(MOUNTS), CAMERA)
    width, height = IMAGE_SIZE
    for camera, (x, y, yaw_deg, fov_deg) in zip(cameras, MOUNTS.values()):
        focal = width / 2 / math.tan(math.radians(fov_deg) / 2)
        camera["rotation"] = level_camera(-yaw_deg)
        camera["translation_m"] = (x + AXLE_M, -y, MOUNT_HEIGHT_M)
        camera["intrinsics"] = np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
    cameras["size"] = IMAGE_SIZE
    return cameras
