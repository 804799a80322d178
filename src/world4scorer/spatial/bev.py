"""A polar bird's-eye-view (BEV) grid on the ground, whose bearings line up with the three forward cameras' columns.

It assumes a rig like NAVSIM's or Bench2Drive's. A few degrees' difference is learned.
"""

from __future__ import annotations

import numpy as np

FORWARD_CAMERAS = (2, 0, 3)  # Left, front and right, as indices into CAMERAS.
SIDE_DEG = 55.0  # How far a side camera is turned.
VIEW_DEG = 72.0  # How much each camera sees.
BEARINGS = 28  # Per camera, from left to right.
RANGES = 20  # From near to far.
APEX_M = 1.65  # The cameras lie so far ahead of the rear axle.
NEAR_M = 2.0
FAR_M = 64.0
STRETCH_M = 4.0  # From one cell to the next, range plus this grows by a constant factor.

# A layout has these channels for each cell. Road users are as they will be after so many half-seconds.
OCCUPANCY_FRAMES = (0, 2, 4, 6, 8)
DRIVABLE = 0
ROUTE = 1
OCCUPIED = 2  # The first of one channel for each of OCCUPANCY_FRAMES.
LAYOUT_CHANNELS = OCCUPIED + len(OCCUPANCY_FRAMES)


def cell_centres() -> np.ndarray:
    """(3 x BEARINGS, RANGES, 2), in the ego frame."""
    within_deg = VIEW_DEG * (0.5 - (np.arange(BEARINGS) + 0.5) / BEARINGS)
    bearings = np.radians(np.add.outer([SIDE_DEG, 0.0, -SIDE_DEG], within_deg)).reshape(-1, 1)
    ranges_m = np.geomspace(NEAR_M + STRETCH_M, FAR_M + STRETCH_M, RANGES) - STRETCH_M
    return np.stack([APEX_M + ranges_m * np.cos(bearings), ranges_m * np.sin(bearings)], axis=-1)
