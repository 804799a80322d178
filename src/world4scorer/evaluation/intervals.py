"""95% intervals, by resampling whole logs: frames of one drive are far from independent."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000
_BATCH = 100  # Resamples at a time, which bounds the memory.


def interval(
    values: np.ndarray, logs: Sequence[str] | np.ndarray, weights: np.ndarray | None = None, resamples: int = RESAMPLES
) -> list[float] | None:
    """The percentile bootstrap interval of the mean, or of Σ values / Σ weights. None with a single log."""
    names, log_indices = np.unique(np.asarray(logs), return_inverse=True)
    if len(names) < 2:
        return None
    log_sums = np.bincount(log_indices, values)
    log_sizes = np.bincount(log_indices, weights)
    rng = np.random.default_rng(0)
    means = []
    for _ in range(resamples // _BATCH):
        drawn = rng.integers(len(names), size=(_BATCH, len(names)))
        sums = log_sums[drawn].sum(axis=1)
        sizes = log_sizes[drawn].sum(axis=1)
        means.append(sums[sizes != 0] / sizes[sizes != 0])
    return np.percentile(np.concatenate(means), [2.5, 97.5]).tolist()
