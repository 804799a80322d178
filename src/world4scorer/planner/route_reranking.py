"""Route re-ranking, and the rule that no re-ranking may make a plan less safe."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

ROUTE_M = 30.0
FREE_M = 4.0  # A detour by one lane costs nothing.
COST_PER_M = 2.0
SAFETY_HEADS, SAFETY_SLACK = ("nc", "dac", "tlc"), 0.01


def as_safe(scores: Mapping[str, np.ndarray], best: int) -> np.ndarray:
    """Which candidates are predicted to collide, leave the road and run a red light no more than `best` does."""
    return np.all(
        [scores[head] >= scores[head][best] - SAFETY_SLACK for head in SAFETY_HEADS if head in scores], axis=0
    )


def route_cost(candidates: np.ndarray, route: np.ndarray) -> np.ndarray:
    """Utility to take off candidates (n, 8, 3) for straying from route points (m, 2), all in the ego frame.

    Only a plan's first 30 m count, so speed costs nothing, and neither does standing still gain anything.
    """
    points = candidates[..., :2]
    travelled_m = np.linalg.norm(np.diff(points, axis=1, prepend=0.0), axis=-1).cumsum(axis=1)
    distances_m = np.linalg.norm(points[:, :, None] - route, axis=-1).min(axis=-1)
    free_m = max(FREE_M, np.linalg.norm(route, axis=-1).min())
    return COST_PER_M * np.where(travelled_m <= ROUTE_M, np.maximum(distances_m - free_m, 0.0), 0.0).max(axis=1)
