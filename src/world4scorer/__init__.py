"""World4Scorer: a driving planner, and the exact NAVSIM scorer that trains it."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = [
    "EgoState",
    "InputError",
    "Observation",
    "Outcomes",
    "PlanWarning",
    "Planner",
    "Scene",
    "Track",
    "Vehicle",
    "draw_explanation",
    "explain",
    "make_scene",
    "observe",
    "open_scenes",
    "save_scenes",
    "score",
    "score_batch",
]

# Editors and type checkers read the imports. At run time a name loads on first use instead, so that `w4s --help` waits
# for neither Numba nor torch. A test keeps the two branches alike.
if TYPE_CHECKING:
    from world4scorer.cameras.views import observe
    from world4scorer.errors import InputError, PlanWarning
    from world4scorer.evaluation.picture import draw_explanation
    from world4scorer.pdm.explain import explain
    from world4scorer.pdm.outcomes import Outcomes
    from world4scorer.pdm.scorer import score, score_batch
    from world4scorer.planner.planner import Planner
    from world4scorer.prepare.arrays import Track, make_scene
    from world4scorer.scene.observation import EgoState, Observation, Vehicle
    from world4scorer.scene.scene import Scene
    from world4scorer.scene.store import open_scenes, save_scenes
else:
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

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'world4scorer' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"world4scorer.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
