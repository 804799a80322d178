"""Batches as a pure function of the step, so that a resumed run sees what an unbroken one would."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from world4scorer.bank import sample_rows
from world4scorer.planner.inputs import input_images, observe_for
from world4scorer.scene.observation import mirror_status
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings
from world4scorer.workers import map_in_threads

MIRROR = np.array([1, -1, -1], np.float32)  # Of a pose.


@lru_cache(2)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


class Batches(Dataset[dict[str, np.ndarray]]):
    """Item i is the i-th device batch of the run. The first `training` tokens train, and the rest validate."""

    def __init__(
        self,
        store: SceneStore,
        tokens: Sequence[str],
        training: int,
        examples: dict[str, np.ndarray],
        settings: Settings,
    ) -> None:
        self.store, self.tokens, self.training = store, tokens, training
        self.examples, self.settings = examples, settings
        self.size = min(settings.preset.device_batch, settings.preset.batch)

    def inputs(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Images and statuses, not augmented."""
        if "images" in self.examples:
            return self.examples["images"][rows], self.examples["status"][rows]
        scenes = [self.store[self.tokens[row]] for row in rows]
        images = map_in_threads(
            lambda scene: input_images(observe_for(self.settings, scene), self.settings.preset), scenes
        )
        return np.stack(images), self.examples["status"][rows]

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        preset, examples = self.settings.preset, self.examples
        epochs, places = np.divmod(np.arange(index * self.size, (index + 1) * self.size), self.training)
        rows = np.array([_epoch_order(preset.seed, e, self.training)[p] for e, p in zip(epochs.tolist(), places)])
        rng = np.random.default_rng([preset.seed, index, 1])
        images, status = self.inputs(rows)
        picked = rows[:, None], sample_rows(examples["bank_unsafe"][rows], self.settings.recipe.bank_samples, rng)
        batch: dict[str, Any] = {
            "rows": rows,
            "images": images,
            "status": status,
            "targets": examples["targets"][rows],
            "bank": examples["bank"][picked],
            "bank_labels": examples["bank_labels"][picked],
            "mirrored": (rng.random(len(rows)) < 0.5) & preset.mirror,
        }
        batch.update({name: examples[name][rows] for name in ("future", "has_future") if name in examples})
        if preset.mirror:
            _mirror(batch)
        return batch


def _mirror(batch: dict[str, np.ndarray]) -> None:
    """Swap left and right in the marked samples. Labels stay true, since candidates are mirrored back for scoring."""
    chosen = batch["mirrored"]
    pixels = batch["images"].view("V3")  # Whole pixels, which reverse much faster than their channels.
    pixels[chosen] = pixels[chosen][:, [0, 1, 3, 2], :, ::-1]
    batch["status"][chosen] = mirror_status(batch["status"][chosen])
    batch["targets"][chosen] *= MIRROR
    batch["bank"][chosen] *= MIRROR
    if "has_future" in batch:
        batch["has_future"] &= ~chosen  # The teacher saw the real future.
