"""Settings as release 0.1 stored them, when recipe `spatial` was a set of flags in every recipe."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from world4scorer.settings.checking import changed
from world4scorer.settings.presets import Preset
from world4scorer.settings.recipes import Recipe, SpatialRecipe

# The flags that are gone, each with the value that turned it off.
RETIRED = {
    "independent": False,
    "slide": 0.0,
    "token_dropout": 0.0,
    "fresh_samples": 0,
    "timing_weight": 0.0,
    "rate_factor": 1.0,
    "least_decay": 0.0,
}
# A run that was trained with `timing_weight` or `slide` has these tensors, which planning never read.
RETIRED_TENSORS = ("timing.", "view_encoder")
_NOW_ONLY_SPATIAL = ("strict_ttc", "layout_weight", "mined_weight", "candidate_samples", "forward_only")


def is_of_release_0_1(recipe: Mapping[str, Any]) -> bool:
    return "independent" in recipe


def migrate(preset: Preset, stored: Mapping[str, Any]) -> tuple[Preset, Recipe]:
    """The preset with the values that training really used, and a recipe that plans as the stored one did."""
    retired = {**RETIRED, **stored}
    independent = retired["independent"]
    preset = replace(
        preset,
        ego_in_queries=preset.ego_in_queries or independent,
        learning_rate=preset.learning_rate * retired["rate_factor"],
        muon_rate=preset.muon_rate * retired["rate_factor"],
        weight_decay=max(preset.weight_decay, retired["least_decay"]),
    )
    values = {name: value for name, value in stored.items() if name not in RETIRED}
    if independent or any(values.get(name) for name in _NOW_ONLY_SPATIAL):
        return preset, changed(SpatialRecipe(self_attention=not independent, shared_trunk=independent), values)
    return preset, changed(Recipe(), {name: value for name, value in values.items() if name not in _NOW_ONLY_SPATIAL})
