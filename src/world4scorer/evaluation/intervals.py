"""95% intervals, by resampling whole logs: frames of one drive are far from independent."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000


def interval(values: np.ndarray, logs: Sequence[str]) -> list[float] | None:
    """The percentile bootstrap interval of the mean, or None with a single log."""
    names, owner = np.unique(np.asarray(logs), return_inverse=True)
    if len(names) < 2:
        return None
    sums, counts, rng = np.bincount(owner, values), np.bincount(owner), np.random.default_rng(0)
    draws = (rng.integers(len(names), size=(100, len(names))) for _ in range(RESAMPLES // 100))
    means = np.concatenate([sums[draw].sum(axis=1) / counts[draw].sum(axis=1) for draw in draws])
    return np.percentile(means, [2.5, 97.5]).tolist()
