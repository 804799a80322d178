"""Ordering accuracy: of a scene's pairs of candidates with unequal true scores, how many a utility orders rightly."""

from __future__ import annotations

import numpy as np

from world4scorer.kernels import kernel


def ordered_pairs(utility: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From two arrays (scenes, n): each scene's rightly ordered pairs, a tie counting half, and all its pairs."""
    counts = _count_pairs(np.array(utility, np.float64), np.array(truth, np.float64))
    return counts[0] / 2, counts[1]


@kernel
def _count_pairs(utility: np.ndarray, truth: np.ndarray) -> np.ndarray:
    counts = np.zeros((2, len(truth)))
    for scene in range(len(truth)):
        scores, true = utility[scene], truth[scene]
        halves = 0  # A rightly ordered pair counts two, and a tie one.
        pairs = 0
        for i in range(len(true)):
            for j in range(len(true)):
                better = true[i] > true[j]
                halves += (better & (scores[i] > scores[j])) + (better & (scores[i] >= scores[j]))
                pairs += better
        counts[0, scene], counts[1, scene] = halves, pairs
    return counts
