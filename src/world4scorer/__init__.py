"""World4Scorer: a driving planner, and the exact NAVSIM scorer that trains it."""

from __future__ import annotations

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `w4s --help` waits for neither Numba nor torch.
_HOMES = {
    "EgoState": "scene.observation",
    "InputError": "errors",
    "Observation": "scene.observation",
    "Outcomes": "pdm.outcomes",
    "PlanWarning": "errors",
    "Planner": "planner.planner",
    "Scene": "scene.scene",
    "Track": "prepare.arrays",
    "Vehicle": "scene.observation",
    "draw_explanation": "evaluation.picture",
    "explain": "pdm.explain",
    "make_scene": "prepare.arrays",
    "observe": "cameras.views",
    "open_scenes": "scene.store",
    "save_scenes": "scene.store",
    "score": "pdm.scorer",
    "score_batch": "pdm.scorer",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'world4scorer' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"world4scorer.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
