"""A training step as Lightning sees it: the objective's weighted losses, the schedule, and steps that are skipped."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from world4scorer.errors import InputError, some
from world4scorer.jobs.cluster import place
from world4scorer.model.network import World4Scorer
from world4scorer.objective.batch import Batch
from world4scorer.objective.paper import Loss, PendingLabels
from world4scorer.training.batches import Batches
from world4scorer.training.labeller import Labeller
from world4scorer.training.optimiser import Optimiser, rate_share
from world4scorer.training.pace import Stopwatch

# fp16's loss scale halves at each skipped step, so after this many it is not what overflows.
MOST_SKIPPED_IN_A_ROW = 25


class Training(LightningModule):
    """Steps count from the run's start, so `first_step` is non-zero after resuming."""

    def __init__(self, network: World4Scorer, batches: Batches, steps: int, threads: int | None) -> None:
        super().__init__()
        self.network = network
        self.batches = batches
        self.examples = batches.examples
        self.preset = self.examples.settings.preset
        self.recipe = self.examples.settings.recipe
        self.labeller = Labeller(self.examples, threads)
        self.optimiser = Optimiser(network, self.preset)
        self.stopwatch = Stopwatch(str(network.status_scale.device))
        self.rank = place().rank
        self.ranks = place().size
        self.accumulation = batches.per_step // self.ranks
        self.steps = steps
        self.schedule_steps = self.preset.steps_for(self.examples.training, math.ceil)
        self.first_step = 0
        self.scaler_state: dict[str, float] = {}
        self.skipped_steps = 0
        self._skipped_in_a_row = 0
        # The losses and rows of this step's device batches. The losses stay on the device until the step ends.
        self._pending: list[tuple[dict[str, Tensor], np.ndarray]] = []
        self._sums: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()

    def remaining_batches(self) -> range:
        """This process's share of `batches`."""
        per_step = self.batches.per_step
        return range(self.first_step * per_step + self.rank, self.steps * per_step, self.ranks)

    def configure_optimizers(self) -> Optimiser:
        return self.optimiser

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, loader: int) -> Batch:
        """Lightning moves each tensor, to a GPU without waiting. The batch's NumPy arrays stay on the host."""
        move = super().transfer_batch_to_device
        return batch.map(lambda tensor: move(tensor, device, loader))

    def training_step(self, batch: Batch, index: int) -> Tensor:
        index = self.remaining_batches()[index]
        torch.manual_seed(self.preset.seed * 1_000_003 + index)  # Dropout, too, is a function of the step.
        share = rate_share(index // self.batches.per_step, self.schedule_steps, self.preset.warm_up)
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * share
        losses = self.losses(batch)
        self._pending.append(({name: loss.value.detach() for name, loss in losses.items()}, batch.rows))
        # Even a loss that is not finite goes backward, since the other processes wait for its gradient.
        return torch.stack([loss.weight * loss.value for loss in losses.values()]).sum()

    def losses(self, batch: Batch) -> dict[str, Loss]:
        objective = self.examples.objective
        outputs = objective.forward(self.network, batch, self._start_labelling)
        return objective.losses(self.network, batch, outputs)

    def _start_labelling(self, plans: Tensor, batch: Batch) -> PendingLabels:
        future = self.labeller.start(plans, batch)

        def wait() -> Tensor:
            self.stopwatch.lap("work")
            labels = torch.from_numpy(future.result())
            self.stopwatch.lap("labels")
            return labels

        return wait

    def on_before_optimizer_step(self, _optimiser: Any) -> None:
        """Skip a step whose gradient is not finite. All processes hold the same gradient by now, so all agree."""
        gradients = [parameter.grad for parameter in self.network.parameters() if parameter.grad is not None]
        # Unlike the norm, the largest value cannot overflow.
        finite = bool(torch.nn.utils.parameters_to_vector(gradients).abs().max().isfinite())
        broken_rows = self._add_up_losses()
        if finite:
            self._skipped_in_a_row = 0
            return
        self.optimiser.zero_grad(set_to_none=True)  # The optimiser passes by parameters without a gradient.
        self.skipped_steps += 1
        self._skipped_in_a_row += 1
        if self._skipped_in_a_row >= MOST_SKIPPED_IN_A_ROW:
            tokens = [self.examples.tokens[row] for row in broken_rows]
            where = f", lastly in scenes {some(tokens)}" if tokens else ""
            raise InputError(
                f"{MOST_SKIPPED_IN_A_ROW} steps in a row were not finite, up to step "
                f"{self.first_step + self.global_step}{where}. The last good checkpoint is kept. "
                "Resume it with --set mixed_precision=false, or start again with a lower learning_rate."
            )

    def _add_up_losses(self) -> list[int]:
        """Count this step's finite losses toward `mean_losses`. Returns the rows of the other device batches."""
        broken_rows = []
        for losses, rows in self._pending:
            values = torch.stack(list(losses.values())).tolist()
            if np.isfinite(values).all():
                self._sums.update(dict(zip(losses, values)))
                self._counts.update(losses.keys())
            else:
                broken_rows += rows.tolist()
        self._pending.clear()
        return broken_rows

    def mean_losses(self) -> dict[str, float]:
        """Each loss's unweighted mean since they were last read."""
        means = {name: total / self._counts[name] for name, total in self._sums.items()}
        self._sums.clear()
        self._counts.clear()
        return means
