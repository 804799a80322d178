"""The fan: a polar grid on the ground, whose bearings line up with the columns of the three forward cameras.

It assumes a rig like NAVSIM's or Bench2Drive's. A few degrees' difference is learned.
"""

from __future__ import annotations

import numpy as np

FORWARD_CAMERAS = (2, 0, 3)  # Left, front and right, as indices into CAMERAS.
SIDE_DEG, VIEW_DEG = 55.0, 72.0  # How far a side camera is turned, and how much each one sees.
BEARINGS, RANGES = 28, 20  # Per camera, from left to right; and from near to far.
APEX_M = 1.65  # The cameras lie so far ahead of the rear axle.
NEAR_M, FAR_M, STRETCH_M = 2.0, 64.0, 4.0  # Range plus STRETCH_M grows by a constant factor.
# What is known of each cell. Road users are as they will be after so many half-seconds.
OCCUPANCY_FRAMES = (0, 2, 4, 6, 8)
DRIVABLE, ROUTE, OCCUPIED, LAYOUT_CHANNELS = 0, 1, 2, 2 + len(OCCUPANCY_FRAMES)


def fan_points() -> np.ndarray:
    """The cells' centres (3 x BEARINGS, RANGES, 2), in the ego frame."""
    within_deg = VIEW_DEG * (0.5 - (np.arange(BEARINGS) + 0.5) / BEARINGS)
    bearings = np.radians(np.add.outer([SIDE_DEG, 0.0, -SIDE_DEG], within_deg)).reshape(-1, 1)
    ranges_m = np.geomspace(NEAR_M + STRETCH_M, FAR_M + STRETCH_M, RANGES) - STRETCH_M
    return np.stack([APEX_M + ranges_m * np.cos(bearings), ranges_m * np.sin(bearings)], axis=-1)
