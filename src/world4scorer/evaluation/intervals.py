"""95% intervals, by resampling whole logs: frames of one drive are far from independent."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000


def interval(
    values: np.ndarray, logs: Sequence[str] | np.ndarray, weights: np.ndarray | None = None, resamples: int = RESAMPLES
) -> list[float] | None:
    """The percentile bootstrap interval of the mean, or of Σ values / Σ weights. None with a single log."""
    names, owner = np.unique(np.asarray(logs), return_inverse=True)
    if len(names) < 2:
        return None
    sums, counts, rng = np.bincount(owner, values), np.bincount(owner, weights), np.random.default_rng(0)
    draws = (rng.integers(len(names), size=(100, len(names))) for _ in range(resamples // 100))
    totals, sizes = np.concatenate([(sums[draw].sum(axis=1), counts[draw].sum(axis=1)) for draw in draws], axis=1)
    return np.percentile(totals[sizes != 0] / sizes[sizes != 0], [2.5, 97.5]).tolist()
