"""Batches as a pure function of the step, so that a resumed run sees what an unbroken one would."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from torch.utils.data import Dataset

from world4scorer.formats.clover_bank import ROWS
from world4scorer.scene.observation import mirror_status
from world4scorer.training.bank import sample_rows
from world4scorer.training.examples import Examples

MIRROR = np.array([1, -1, -1], np.float32)  # Of a pose.
_MINED, _MINING_TEMPERATURE = 8, 0.05


@lru_cache(2)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


class Batches(Dataset[dict[str, np.ndarray]]):
    """Item i is the i-th device batch of the run. What a sample holds does not depend on how its batch is divided."""

    def __init__(self, examples: Examples, size: int) -> None:
        self.examples, self.size, self.per_step = examples, size, examples.settings.preset.batch // size

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        examples, (step, part) = self.examples, divmod(index, self.per_step)
        preset, own = examples.settings.preset, slice(part * self.size, (part + 1) * self.size)
        # An epoch's last, partial batch is dropped. A set smaller than one batch is repeated to fill it.
        epoch, place = divmod(step, max(examples.training // preset.batch, 1))
        order = _epoch_order(preset.seed, epoch, examples.training)
        rows = np.resize(order[place * preset.batch : (place + 1) * preset.batch], preset.batch)
        rng = np.random.default_rng([preset.seed, step, 1])
        draws, mirrored = rng.random((2, preset.batch, ROWS)), (rng.random(preset.batch) < 0.5) & preset.mirror

        batch = {**examples[rows[own]], "rows": rows[own], "mirrored": mirrored[own]}
        recipe, each = examples.settings.recipe, np.arange(self.size)[:, None]
        if recipe.mined_weight:  # Mostly the best plans of the bank, and never quite the same ones.
            scores = batch.pop("bank_scores")
            best = np.argsort(-scores / _MINING_TEMPERATURE - rng.gumbel(size=(preset.batch, ROWS))[own])[:, :_MINED]
            batch["mined"], batch["mined_good"] = batch["bank"][each, best], scores[each, best] > 0.5
        picked = sample_rows(batch.pop("bank_unsafe"), batch.pop("bank_valid"), recipe.bank_samples, draws[:, own])
        for name in ("bank", "bank_labels"):
            batch[name] = batch[name][each, picked]
        if recipe.candidate_samples or recipe.fresh_samples:
            batch["order"] = rng.random((preset.batch, preset.candidates))[own].argsort()
            shape = (preset.batch, recipe.fresh_samples)
            batch["fresh_draws"] = np.dstack([rng.random(shape), rng.normal(size=(*shape, 2))])[own].astype(np.float32)
        # Weights that make each loss a mean over the whole batch's scenes that have its target. The teacher saw the
        # real future, so a mirrored sample has none.
        for name, present in (("bank", examples.has_bank[rows]), ("future", examples.has_future[rows] & ~mirrored)):
            batch[f"{name}_weights"] = (present[own] * self.per_step / max(present.sum(), 1)).astype(np.float32)
        if preset.mirror:
            _mirror(batch)
        if recipe.slide:
            reach = round(recipe.slide * preset.image_size[0])
            _slide(batch, rng.integers(-reach, reach + 1, preset.batch)[own], preset.image_size[0])
        return batch


def _mirror(batch: dict[str, np.ndarray]) -> None:
    """Swap left and right in the marked samples. Labels stay true, since candidates are mirrored back for scoring."""
    chosen = batch["mirrored"]
    pixels = batch["images"].view("V3")  # Whole pixels, which reverse much faster than their channels.
    pixels[chosen] = pixels[chosen][:, [0, 1, 3, 2], :, ::-1]
    batch["status"][chosen] = mirror_status(batch["status"][chosen])
    for name in {"targets", "bank", "mined"}.intersection(batch):
        batch[name][chosen] *= MIRROR
    if "layout" in batch:
        batch["layout"][chosen] = batch["layout"][chosen, :, ::-1]


def _slide(batch: dict[str, np.ndarray], pixels: np.ndarray, width: int) -> None:
    """Move each sample's images to the right, as if its cameras were turned. The network is told by how much."""
    for images, by in zip(batch["images"], pixels.tolist()):
        if by > 0:
            images[:, :, by:] = images[:, :, :-by]
        elif by < 0:
            images[:, :, :by] = images[:, :, -by:]
    batch["view"] = np.column_stack([batch["mirrored"], pixels / width]).astype(np.float32)
