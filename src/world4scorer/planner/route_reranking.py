"""Route re-ranking: a candidate pays for straying from the route."""

from __future__ import annotations

import numpy as np

ROUTE_M = 30.0
FREE_M = 4.0  # A detour by one lane costs nothing.
COST_PER_M = 2.0


def route_cost(candidates: np.ndarray, route: np.ndarray) -> np.ndarray:
    """Utility to take off candidates (n, 8, 3) for straying from route points (m, 2), all in the ego frame.

    Only a plan's first 30 m count, so speed costs nothing, and neither does standing still gain anything.
    """
    points = candidates[..., :2]
    travelled_m = np.linalg.norm(np.diff(points, axis=1, prepend=0.0), axis=-1).cumsum(axis=1)
    distances_m = np.linalg.norm(points[:, :, None] - route, axis=-1).min(axis=-1)
    free_m = max(FREE_M, np.linalg.norm(route, axis=-1).min())
    return COST_PER_M * np.where(travelled_m <= ROUTE_M, np.maximum(distances_m - free_m, 0.0), 0.0).max(axis=1)
