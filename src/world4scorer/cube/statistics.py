"""Success rates, and paired gains with their intervals, in percent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from world4scorer.evaluation.intervals import interval

RESAMPLES = 20_000


def summary(success: Mapping[str, np.ndarray], episodes: np.ndarray) -> dict[str, Any]:
    """From each arm's verdicts on the same tasks (n,), and the demonstration (n,) that each task came from."""
    if not len(episodes):
        return {"tasks": 0}
    gains = 100.0 * success["outcome"] - 100.0 * success["baseline"]
    return {
        "tasks": len(gains),
        **{arm: 100 * float(own.mean()) for arm, own in success.items()},
        "gain": float(gains.mean()),
        "gained": int((gains > 0).sum()),
        "lost": int((gains < 0).sum()),
        "interval": interval(gains, np.arange(len(gains)), resamples=RESAMPLES),  # The paper's: tasks are independent.
        "interval_by_episode": interval(gains, episodes, resamples=RESAMPLES),
    }
