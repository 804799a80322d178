"""Planners that need no training. Each maps a scene and a metric to a plan (8, 3)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from world4scorer.errors import InputError
from world4scorer.scene.scene import Scene


def human(scene: Scene, _metric: str) -> np.ndarray:
    if not scene.has_human:
        raise InputError(f"Scene {scene.token} has no recorded human drive.")
    return scene.human_future()[:8]


def constant_velocity(scene: Scene, _metric: str) -> np.ndarray:
    return np.outer(np.arange(1, 9) / 2, (np.hypot(scene.ego.vx_mps, scene.ego.vy_mps), 0.0, 0.0))


def pdm_closed(scene: Scene, metric: str) -> np.ndarray:
    if metric not in scene.metrics:
        raise InputError(f"Scene {scene.token} has no annotations for PDM-Closed to plan from.")
    return scene.reference_plan(metric)


BASELINES: dict[str, Callable[[Scene, str], np.ndarray]] = {
    baseline.__name__: baseline for baseline in (human, constant_velocity, pdm_closed)
}
