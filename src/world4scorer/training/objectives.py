"""Which objective each kind of recipe trains by."""

from __future__ import annotations

from world4scorer.errors import InputError
from world4scorer.objective.paper import PaperObjective
from world4scorer.settings import RECIPES, Recipe, Settings, SpatialRecipe
from world4scorer.spatial.objective import SpatialObjective

# A user's own recipe adds its entry here, as examples/smooth_recipe.py does.
OBJECTIVES: dict[type[Recipe], type[PaperObjective]] = {Recipe: PaperObjective, SpatialRecipe: SpatialObjective}


def make_objective(settings: Settings) -> PaperObjective:
    """A recipe never falls back on the objective of the one that it extends, which would leave its losses out."""
    recipe = settings.recipe
    # Read from a run, a user's recipe keeps its name but has one of our classes.
    has_lost_its_class = type(recipe) in (Recipe, SpatialRecipe) and recipe.name not in RECIPES
    if type(recipe) not in OBJECTIVES or has_lost_its_class:
        raise InputError(
            f"Recipe {recipe.name} ({type(recipe).__name__}) has no objective. "
            "Give it a class of its own, and enter that in world4scorer.training.objectives.OBJECTIVES."
        )
    return OBJECTIVES[type(recipe)](settings)
