"""What a planner is trained with: a preset (its size), a recipe (its method) and a task (what it is for)."""

from world4scorer.settings.checking import changed
from world4scorer.settings.presets import PRESETS, Preset
from world4scorer.settings.recipes import HEADS, RECIPES, Recipe, SpatialRecipe
from world4scorer.settings.settings import Settings, SettingsDocument, make_settings

__all__ = [
    "HEADS",
    "PRESETS",
    "RECIPES",
    "Preset",
    "Recipe",
    "Settings",
    "SettingsDocument",
    "SpatialRecipe",
    "changed",
    "make_settings",
]
