"""What the paper minimises: imitation + score + bank_weight x bank + future_weight x future."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from world4scorer.model.encoder import normalise
from world4scorer.model.network import EncodedScene, World4Scorer
from world4scorer.objective.augmentation import grid_mask
from world4scorer.objective.batch import Batch
from world4scorer.objective.examples import Draws, ExampleRows
from world4scorer.objective.losses import bank_loss, future_loss, imitation_loss, score_loss, shuffled
from world4scorer.scene.scene import Scene
from world4scorer.settings import Settings

# It waits for the exact scorer, and gives the true outcomes (batch, n, heads) on the host.
PendingLabels = Callable[[], Tensor]
# It starts the exact scorer on a batch's plans (batch, n, 8, 3), and returns at once.
StartLabelling = Callable[[Tensor, Batch], PendingLabels]


class Loss(NamedTuple):
    """Training minimises the sum of weight x value, and logs each value under its name."""

    value: Tensor
    weight: float


class Outputs(NamedTuple):
    """The network's pass over one batch."""

    scene: EncodedScene
    candidates: Tensor  # (batch, n, 8, 3)
    logits: Tensor  # (batch, n, heads), of the candidates that are being labelled
    bank_logits: Tensor  # (batch, bank_samples, heads), or empty if there is no bank loss
    labels: PendingLabels


class PaperObjective:
    """A recipe's objective subclasses this one. Nothing in `forward` or `losses` may wait for the device."""

    def __init__(self, settings: Settings) -> None:
        self.preset = settings.preset
        self.recipe = settings.recipe

    def forward(self, network: World4Scorer, batch: Batch, start_labelling: StartLabelling) -> Outputs:
        images = grid_mask(normalise(batch.images), self.preset.grid_mask)
        tokens, feature_maps = network.encoder(images)
        scene = network.make_scene(tokens, feature_maps, batch.status)
        candidates = network.generate(scene)

        # The exact scorer labels the candidates on the CPU while the device goes on with the predictor.
        plans = self.plans_to_label(candidates.detach(), batch)
        labels = start_labelling(plans, batch)
        sets = [plans, batch.bank.plans] if self.recipe.has_bank_loss else [plans]
        logits = network.logits(network.states(scene, *sets), scene)
        count = plans.shape[1]
        return Outputs(scene, candidates, logits[:, :count], logits[:, count:], labels)

    def losses(self, network: World4Scorer, batch: Batch, outputs: Outputs) -> dict[str, Loss]:
        recipe = self.recipe
        losses = {"imitation": Loss(imitation_loss(outputs.candidates, batch.targets), weight=1.0)}

        if recipe.has_bank_loss:
            bank_labels = batch.bank.labels if recipe.shuffle == "none" else shuffled(batch.bank.labels)
            bank = bank_loss(outputs.bank_logits, bank_labels, recipe.heads, batch.bank.weights)
            losses["bank"] = Loss(bank, recipe.bank_weight)

        if batch.future is not None:
            predicted = network.future(outputs.scene, batch.human)
            future = future_loss(predicted, batch.future.targets, batch.future.weights)
            losses["future"] = Loss(future, recipe.future_weight)

        # This loss comes last, so that the device has all the other work queued while the host waits for the labels.
        labels = outputs.labels()
        if recipe.shuffle == "all":
            labels = shuffled(labels)
        labels = labels.to(outputs.logits.device, non_blocking=True)
        losses["score"] = Loss(score_loss(outputs.logits, labels, recipe.heads), weight=1.0)
        return losses

    def plans_to_label(self, candidates: Tensor, batch: Batch) -> Tensor:
        """The paper labels every candidate."""
        return candidates

    def extra_targets(self, scene: Scene) -> dict[str, np.ndarray]:
        """Further arrays that an objective needs of each scene. They are cached, and come back in `extend_batch`."""
        return {}

    def extend_batch(self, batch: Batch, examples: ExampleRows, draws: Draws) -> Batch:
        """An objective may return a subclass of `Batch` with further fields. It is mirrored afterwards."""
        return batch
