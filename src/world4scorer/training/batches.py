"""Batches as a pure function of the step, so that a resumed run sees what an unbroken one would."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from world4scorer.formats.clover_bank import ROWS
from world4scorer.objective.batch import BankSamples, Batch, FutureSamples
from world4scorer.objective.examples import Bank, Draws
from world4scorer.training.bank import sample_rows
from world4scorer.training.examples import Examples


@lru_cache(2)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


class Batches(Dataset[Batch]):
    """Item i is the i-th device batch of the run. What a sample holds does not depend on how its step is divided."""

    def __init__(self, examples: Examples, size: int) -> None:
        self.examples = examples
        self.size = size
        self._preset = examples.settings.preset
        self.per_step = self._preset.batch // size

    def __getitem__(self, index: int) -> Batch:
        preset = self._preset
        step, place = divmod(index, self.per_step)
        part = slice(place * self.size, (place + 1) * self.size)

        # These are for the whole step. This device batch takes its `part` of them.
        rows = self._rows_of(step)
        rng = np.random.default_rng([preset.seed, step, 1])
        bank_draws = rng.random((2, preset.batch, ROWS))
        mirrored = (rng.random(preset.batch) < 0.5) & preset.mirror
        bank_weights = self._mean_weights(self.examples.has_bank[rows])
        future_weights = self._mean_weights(self.examples.has_future[rows] & ~mirrored)

        examples = self.examples[rows[part]]
        future = None
        if examples.future is not None:
            future = FutureSamples(torch.from_numpy(examples.future), future_weights[part])
        batch = Batch(
            rows=rows[part],
            mirrored=mirrored[part],
            images=torch.from_numpy(examples.images),
            status=torch.from_numpy(examples.status),
            targets=torch.from_numpy(examples.targets),
            bank=self._sample_bank(examples.bank, bank_draws[:, part], bank_weights[part]),
            future=future,
        )
        batch = self.examples.objective.extend_batch(batch, examples, Draws(rng, preset.batch, part))
        if preset.mirror:
            batch.mirror(batch.mirrored)
        return batch

    def _rows_of(self, step: int) -> np.ndarray:
        """An epoch's last, partial batch is dropped. A set smaller than one batch is repeated to fill it."""
        size = self._preset.batch
        epoch, place = divmod(step, max(self.examples.training // size, 1))
        order = _epoch_order(self._preset.seed, epoch, self.examples.training)
        return np.resize(order[place * size : (place + 1) * size], size)

    def _mean_weights(self, has_target: np.ndarray) -> Tensor:
        """Averaged over the device batches, they give the mean over the step's scenes that have the target."""
        weights = has_target * self.per_step / max(has_target.sum(), 1)
        return torch.from_numpy(weights.astype(np.float32))

    def _sample_bank(self, bank: Bank, draws: np.ndarray, weights: Tensor) -> BankSamples:
        picked = sample_rows(bank.unsafe, bank.valid, self.examples.settings.recipe.bank_samples, draws)
        scenes = np.arange(self.size)[:, None]
        plans = torch.from_numpy(bank.plans[scenes, picked])
        labels = torch.from_numpy(bank.labels[scenes, picked])
        return BankSamples(plans, labels, weights)
