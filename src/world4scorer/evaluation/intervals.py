"""95% intervals, by resampling whole logs: frames of one drive are far from independent."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000


def interval(
    values: np.ndarray, logs: Sequence[str] | np.ndarray, weights: np.ndarray | None = None
) -> list[float] | None:
    """The percentile bootstrap interval of the mean, or of Σ values / Σ weights. None with a single log.

    `values` (seeds, scenes) has a row for each training seed, and those are resampled too.
    """
    names, owner = np.unique(np.asarray(logs), return_inverse=True)
    if len(names) < 2:
        return None
    sums = np.array([np.bincount(owner, row) for row in np.atleast_2d(values)])
    counts, rng, seeds = np.bincount(owner, weights), np.random.default_rng(0), np.random.default_rng(1)
    draws = (rng.integers(len(names), size=(100, len(names))) for _ in range(RESAMPLES // 100))
    pairs = [(sums[:, draw].sum(axis=2), counts[draw].sum(axis=1)) for draw in draws]
    totals, sizes = (np.concatenate(parts, axis=-1) for parts in zip(*pairs))
    totals = np.take_along_axis(totals, seeds.integers(len(sums), size=totals.shape), axis=0).mean(axis=0)
    return np.percentile(totals[sizes != 0] / sizes[sizes != 0], [2.5, 97.5]).tolist()
