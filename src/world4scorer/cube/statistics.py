"""Success rates, and paired gains with their intervals, in percent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

import numpy as np

from world4scorer.cube.results import Comparison
from world4scorer.evaluation.intervals import interval

RESAMPLES = 20_000


def summary(success: Mapping[str, np.ndarray], episodes: np.ndarray) -> Comparison:
    """From each arm's verdicts on the same tasks (n,), and the demonstration (n,) that each task came from."""
    if not len(episodes):
        return {"tasks": 0}
    gains = 100.0 * success["outcome"] - 100.0 * success["baseline"]
    rates = {arm: 100 * float(solved.mean()) for arm, solved in success.items()}
    comparison = cast(Comparison, {"tasks": len(gains), **rates})
    comparison["gain"] = float(gains.mean())
    comparison["gained"] = int((gains > 0).sum())
    comparison["lost"] = int((gains < 0).sum())
    comparison["interval"] = interval(gains, np.arange(len(gains)), resamples=RESAMPLES)
    comparison["interval_by_episode"] = interval(gains, episodes, resamples=RESAMPLES)
    return comparison
