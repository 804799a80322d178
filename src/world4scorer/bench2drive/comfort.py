"""Bench2Drive's comfort: the share of a route's seconds in which the motion stays within nuPlan's limits."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from world4scorer.formats.pickles import expecting
from world4scorer.jobs.files import read_json

LOG = "metric_info.json"  # It lies in a folder named by the record's `save_name`.
BLOCK = 20  # The steps of a second, which pass or fail together.
WINDOW = 7  # The steps over which the signals are smoothed.
_STEP_S = 0.1  # Parity: the benchmark differentiates with this step, although the log runs at 20 Hz.


def read_comfort(path: Path) -> float:
    with expecting(path, "a comfort log"):
        steps = list(read_json(path).values())
        names = ("acceleration", "forward_vector", "right_vector", "angular_velocity")
        acceleration, forward, right, turning = (np.array([step[name] for step in steps], np.float64) for name in names)
        return comfort(acceleration[:, :2], forward[:, :2], right[:, :2], turning[:, 2])


def comfort(acceleration: np.ndarray, forward: np.ndarray, right: np.ndarray, yaw_rate: np.ndarray) -> float:
    """From world vectors (steps, 2), and the yaw rate (steps,) as logged. Parity: that is in degrees a second."""
    # This import takes half a second, which every report would pay if it stood at the top.
    from scipy.signal import savgol_filter

    along = (acceleration * forward).sum(axis=1)
    across = (acceleration * right).sum(axis=1)
    signals = np.array([along, across, np.hypot(*acceleration.T), yaw_rate])
    size = min(len(yaw_rate), BLOCK)
    blocks = signals[:, : len(yaw_rate) // size * size].reshape(4, -1, size)
    blocks[3] = np.unwrap(blocks[3])  # Parity: a rate is treated as an angle.
    window = min(size, WINDOW)
    smooth = savgol_filter(blocks, window, 2)
    along, across, _, yaw_rate = smooth
    along_jerk, jerk = np.abs(savgol_filter(smooth[[0, 2]], window, 2, deriv=1, delta=_STEP_S))
    # Parity: the "yaw acceleration" is the yaw rate again, so its looser limit never binds.
    within = (along > -4.05) & (along < 2.40) & (np.abs(across) < 4.89) & (np.abs(yaw_rate) < 0.95)
    return float((within & (jerk < 8.37) & (along_jerk < 4.13)).all(axis=1).mean())
