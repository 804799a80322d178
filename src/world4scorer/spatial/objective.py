"""The objective of recipe `spatial`: the paper's, with a layout to predict and the bank's best plans to imitate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from world4scorer.model.network import World4Scorer
from world4scorer.objective.batch import Batch, Record, mirror_poses, mirrored_by, nested, symmetric
from world4scorer.objective.examples import Bank, Draws, ExampleRows
from world4scorer.objective.paper import Loss, Outputs, PaperObjective
from world4scorer.scene.scene import Scene
from world4scorer.settings import SpatialRecipe
from world4scorer.spatial.bev import LAYOUT_CHANNELS
from world4scorer.spatial.layout_target import layout_target
from world4scorer.spatial.network import SceneWithLayout

MINED_PLANS = 8
MINING_TEMPERATURE = 0.05
GOOD_SCORE = 0.5  # A mined plan that scores no more pulls no candidate.
STRAY_WEIGHT = 0.3


def _mirror_layouts(layouts: np.ndarray, chosen: np.ndarray) -> None:
    layouts[chosen] = layouts[chosen, :, ::-1]


@dataclass(frozen=True, eq=False)
class MinedPlans(Record):
    plans: Tensor = mirrored_by(mirror_poses)  # (batch, MINED_PLANS, 8, 3)
    good: Tensor = symmetric()  # bool (batch, MINED_PLANS)


@dataclass(frozen=True, eq=False)
class SpatialBatch(Batch):
    """Each further field is None where the recipe turns its part off."""

    layout: Tensor | None = mirrored_by(_mirror_layouts)  # uint8 (batch, LAYOUT_CHANNELS, 3 x BEARINGS, RANGES)
    mined: MinedPlans | None = nested()
    labelled: Tensor | None = symmetric()  # (batch, candidate_samples): which candidates get labels


def mine(bank: Bank, draws: Draws) -> MinedPlans:
    """Mostly the best plans of each scene's bank, and never quite the same ones."""
    noise = draws.gumbel(bank.scores.shape[1])
    best = np.argsort(-bank.scores / MINING_TEMPERATURE - noise)[:, :MINED_PLANS]
    scenes = np.arange(len(best))[:, None]
    good = bank.scores[scenes, best] > GOOD_SCORE
    return MinedPlans(torch.from_numpy(bank.plans[scenes, best]), torch.from_numpy(good))


def mined_loss(candidates: Tensor, mined: MinedPlans, targets: Tensor) -> Tensor:
    """Each good mined plan pulls its nearest candidate, and each candidate is drawn to its nearest plan or target."""
    plans = torch.cat([mined.plans, targets], dim=1).flatten(2)
    distances = torch.cdist(plans, candidates.flatten(2), p=1) / candidates.shape[2]
    to_nearest_candidate = distances[:, : mined.plans.shape[1]].min(dim=2).values * mined.good
    return to_nearest_candidate.mean() + STRAY_WEIGHT * distances.min(dim=1).values.mean()


def layout_loss(logits: Tensor, target: Tensor) -> Tensor:
    """The cross-entropy of the channels that have a target, which is uint8."""
    return functional.binary_cross_entropy_with_logits(logits[:, :LAYOUT_CHANNELS].float(), target.float() / 255)


class SpatialObjective(PaperObjective):
    recipe: SpatialRecipe

    def extra_targets(self, scene: Scene) -> dict[str, np.ndarray]:
        return {"layout": layout_target(scene)} if self.recipe.layout_weight else {}

    def extend_batch(self, batch: Batch, examples: ExampleRows, draws: Draws) -> SpatialBatch:
        recipe = self.recipe
        layout = torch.from_numpy(examples.extra["layout"]) if recipe.layout_weight else None
        mined = mine(examples.bank, draws) if recipe.mined_weight else None
        labelled = None
        if recipe.candidate_samples:
            order = draws.uniform(self.preset.candidates).argsort()
            labelled = torch.from_numpy(order[:, : recipe.candidate_samples].copy())
        return SpatialBatch(**vars(batch), layout=layout, mined=mined, labelled=labelled)

    def plans_to_label(self, candidates: Tensor, batch: Batch) -> Tensor:
        assert isinstance(batch, SpatialBatch)
        if batch.labelled is None:
            return candidates
        return candidates.take_along_dim(batch.labelled[..., None, None], dim=1)

    def losses(self, network: World4Scorer, batch: Batch, outputs: Outputs) -> dict[str, Loss]:
        assert isinstance(batch, SpatialBatch)
        added = {}
        if batch.mined is not None:
            mined = mined_loss(outputs.candidates, batch.mined, batch.targets)
            added["mined"] = Loss(mined, self.recipe.mined_weight)
        if batch.layout is not None:
            assert isinstance(outputs.scene, SceneWithLayout)
            added["layout"] = Loss(layout_loss(outputs.scene.layout, batch.layout), self.recipe.layout_weight)
        return {**super().losses(network, batch, outputs), **added}
