"""A recipe with one more loss, in one file: the paper's, with a penalty on the candidates' jerk.

python examples/smooth_recipe.py SCENES RUN [name=value ...]
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import world4scorer as w4s
from world4scorer.objective.paper import Loss, PaperObjective
from world4scorer.settings import Recipe, make_settings
from world4scorer.settings.checking import Amount
from world4scorer.training.objectives import OBJECTIVES
from world4scorer.training.run import train


@dataclass(frozen=True)
class SmoothRecipe(Recipe):
    name: str = "smooth"
    jerk_weight: Amount = 0.1  # It is checked, recorded and changed like any other setting.


class SmoothObjective(PaperObjective):
    def losses(self, network, batch, outputs):
        jerk = outputs.candidates[..., :2].diff(n=3, dim=2).abs().mean()
        return {**super().losses(network, batch, outputs), "jerk": Loss(jerk, self.recipe.jerk_weight)}


OBJECTIVES[SmoothRecipe] = SmoothObjective

if __name__ == "__main__":
    scenes, run, *changes = sys.argv[1:]
    train(w4s.open_scenes(scenes), Path(run), make_settings("tiny", SmoothRecipe(), changes))
