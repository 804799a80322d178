"""Bench2Drive's comfort: the share of a route's seconds in which the motion stays within nuPlan's limits."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from world4scorer.formats.pickles import expecting
from world4scorer.jobs.files import read_json

LOG = "metric_info.json"  # In a folder named by the record's `save_name`.
BLOCK, WINDOW = 20, 7
_STEP_S = 0.1  # Parity: although the log runs at 20 Hz.


def read_comfort(path: Path) -> float:
    with expecting(path, "a comfort log"):
        steps = list(read_json(path).values())
        names = ("acceleration", "forward_vector", "right_vector", "angular_velocity")
        acceleration, forward, right, turning = (np.array([step[name] for step in steps], np.float64) for name in names)
        return comfort(acceleration[:, :2], forward[:, :2], right[:, :2], turning[:, 2])


def comfort(acceleration: np.ndarray, forward: np.ndarray, right: np.ndarray, yaw_rate: np.ndarray) -> float:
    """From world vectors (steps, 2), and the yaw rate (steps,) as logged. Parity: that is in degrees a second."""
    from scipy.signal import savgol_filter  # Only now: it takes half a second, which every report would pay.

    along, across = (acceleration * forward).sum(axis=1), (acceleration * right).sum(axis=1)
    signals, size = np.array([along, across, np.hypot(*acceleration.T), yaw_rate]), min(len(yaw_rate), BLOCK)
    blocks = signals[:, : len(yaw_rate) // size * size].reshape(4, -1, size)
    blocks[3] = np.unwrap(blocks[3])  # Parity: a rate is treated as an angle.
    window = min(size, WINDOW)
    along, across, _, yaw_rate = smooth = savgol_filter(blocks, window, 2)
    along_jerk, jerk = np.abs(savgol_filter(smooth[[0, 2]], window, 2, deriv=1, delta=_STEP_S))
    # Parity: the "yaw acceleration" is the yaw rate again, so its looser limit never binds.
    within = (along > -4.05) & (along < 2.40) & (np.abs(across) < 4.89) & (np.abs(yaw_rate) < 0.95)
    return float((within & (jerk < 8.37) & (along_jerk < 4.13)).all(axis=1).mean())
