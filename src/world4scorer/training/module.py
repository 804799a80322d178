"""One training step: generate, label with the exact scorer, and apply the losses."""

from __future__ import annotations

import math
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.nn import functional

from world4scorer.errors import InputError, some
from world4scorer.jobs.cluster import place
from world4scorer.jobs.progress import note, track
from world4scorer.jobs.workers import read_ahead
from world4scorer.model.encoder import normalise
from world4scorer.model.network import POSES, TIMED, Seen, World4Scorer
from world4scorer.pdm.plans import MAX_VALUE
from world4scorer.pdm.rollout import STEPS_PER_FRAME
from world4scorer.pdm.scorer import judge_batch
from world4scorer.planner.selection import utility
from world4scorer.training.batches import MIRROR, Batches
from world4scorer.training.losses import (
    bank_loss,
    fresh_plans,
    future_loss,
    grid_mask,
    imitation_loss,
    layout_loss,
    mined_loss,
    score_loss,
    shuffled,
)
from world4scorer.training.optimiser import Optimiser, rate_share
from world4scorer.training.pace import Stopwatch
from world4scorer.training.ranks import from_all

# fp16's loss scale halves at each skipped step, so after this many it is not what overflows.
MOST_SKIPPED_IN_A_ROW = 25


class Training(LightningModule):
    """Steps count from the run's start, so `first_step` is non-zero after resuming."""

    def __init__(self, network: World4Scorer, batches: Batches, steps: int, threads: int | None) -> None:
        super().__init__()
        self.network, self.batches, self.steps, self.threads = network, batches, steps, threads
        self.examples, self.rank, self.ranks = batches.examples, place().rank, place().size
        self.preset, self.recipe = self.examples.settings.preset, self.examples.settings.recipe
        self.accumulation = batches.per_step // self.ranks
        self.optimiser, self._labeller = Optimiser(network, self.examples.settings), ThreadPoolExecutor(1)
        self.first_step, self.schedule = 0, self.preset.steps_for(self.examples.training, math.ceil)
        self.scaler_state: dict[str, float] = {}
        self.stopwatch = Stopwatch(str(network.status_scale.device))
        self.skipped_steps = 0
        self._skipped_in_a_row = 0
        # The losses and rows of this step's device batches. They stay on the device until the step ends.
        self._pending: list[tuple[dict[str, Tensor], np.ndarray]] = []
        self._sums: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()

    def remaining_batches(self) -> range:
        """This process's share of `batches`."""
        return range(
            self.first_step * self.batches.per_step + self.rank, self.steps * self.batches.per_step, self.ranks
        )

    def configure_optimizers(self) -> Optimiser:
        return self.optimiser

    def on_before_batch_transfer(self, batch: dict[str, Any], _loader: int) -> dict[str, Any]:
        # Only the labeller reads these, so they stay on the host. Arrays are not moved.
        return {**batch, "rows": batch["rows"].numpy(), "mirrored": batch["mirrored"].numpy()}

    def training_step(self, batch: dict[str, Tensor], index: int) -> Tensor:
        index = self.remaining_batches()[index]
        torch.manual_seed(self.preset.seed * 1_000_003 + index)  # Dropout, too, is a function of the step.
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * rate_share(index // self.batches.per_step, self.schedule, self.preset.warm_up)
        losses = self.losses(batch)
        self._pending.append(({name: loss.detach() for name, loss in losses.items()}, np.asarray(batch["rows"])))
        # Even a loss that is not finite goes backward, since the other processes wait for its gradient.
        return torch.stack([getattr(self.recipe, f"{name}_weight", 1.0) * loss for name, loss in losses.items()]).sum()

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
            where = (
                f", lastly in scenes {some([self.examples.tokens[row] for row in broken_rows])}" if broken_rows else ""
            )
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
        """Since they were last read."""
        means = {name: total / self._counts[name] for name, total in self._sums.items()}
        self._sums.clear()
        self._counts.clear()
        return means

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        network, recipe, heads, view = self.network, self.recipe, self.recipe.heads, batch.get("view")
        tokens, maps = network.encoder(grid_mask(normalise(batch["images"]), self.preset.grid_mask))
        seen = network.lay_out(Seen(tokens, batch["status"], view=view), maps)
        candidates = network.generate(seen)
        labels = self.start_labelling(plans := self.plans_to_label(candidates.detach(), batch), batch)
        banked = bool(recipe.bank_weight and recipe.bank_samples and not recipe.fresh_samples)
        states, count = network.states(seen, plans, *[batch["bank"]] * banked), plans.shape[1]
        logits = network.logits(states, seen)
        losses = {"imitation": imitation_loss(candidates, batch["targets"])}
        if recipe.mined_weight:
            losses["mined"] = mined_loss(candidates, batch["mined"], batch["mined_good"], batch["targets"])
        if seen.layout is not None:
            losses["layout"] = layout_loss(seen.layout, batch["layout"], None if view is None else view[:, 1])
        if banked:
            outcomes = shuffled(batch["bank_labels"]) if self.recipe.shuffle != "none" else batch["bank_labels"]
            losses["bank"] = bank_loss(logits[:, count:], outcomes, heads, batch["bank_weights"])
        if "future" in batch:
            predicted = network.future(seen, batch["targets"][:, 0])
            losses["future"] = future_loss(predicted, batch["future"], batch["future_weights"])
        self.stopwatch.lap("work")
        ready = torch.from_numpy(labels.result())
        self.stopwatch.lap("labels")
        ready = (shuffled(ready) if recipe.shuffle == "all" else ready).to(logits.device, non_blocking=True)
        if network.timing is not None:
            timings = network.timing(states[:, :count]).float()
            losses["timing"] = functional.binary_cross_entropy_with_logits(timings, ready[..., len(heads) :])
        return {**losses, "score": score_loss(logits[:, :count], ready[..., : len(heads)], heads)}

    def plans_to_label(self, candidates: Tensor, batch: dict[str, Tensor]) -> Tensor:
        recipe, count = self.recipe, candidates.shape[1]
        if "order" not in batch:
            return candidates
        mixed = candidates.take_along_dim(batch["order"][..., None, None], dim=1)
        plans = [mixed[:, : recipe.candidate_samples or count]]
        if recipe.fresh_samples:
            others = mixed[:, -1 - torch.arange(recipe.fresh_samples, device=mixed.device) % count]
            plans += [fresh_plans(batch["targets"][:, :1], others, batch["fresh_draws"])]
            plans += [batch["bank"]] * bool(recipe.bank_weight)
        return torch.cat(plans, dim=1)

    def start_labelling(self, candidates: Tensor, batch: dict[str, Tensor]) -> Future[np.ndarray]:
        """Score the candidates on the CPU while the device goes on with the predictor.

        The labels' columns are the heads', and then for each TIMED rule whether it still holds at each pose.
        """
        rows, recipe = batch["rows"].tolist(), self.recipe
        # The labeller waits for this copy, and not the main thread, which goes on queueing work for the GPU.
        on_host = candidates.detach().to("cpu", non_blocking=candidates.is_cuda, copy=True)
        copied = torch.cuda.current_stream().record_event() if candidates.is_cuda else None

        def label() -> np.ndarray:
            if copied:
                copied.synchronize()
            poses = on_host.numpy()
            poses[np.asarray(batch["mirrored"])] *= MIRROR
            metrics = sorted({recipe.labels, recipe.labels_of("ttc")})
            verdicts = dict(zip(metrics, self._verdicts(poses, rows, metrics)))
            columns, strict = [verdicts[recipe.labels_of(head)][head] for head in recipe.heads], verdicts[metrics[0]]
            for rule in TIMED if recipe.timing_weight else ():
                ends = STEPS_PER_FRAME * np.arange(1, POSES + 1)
                columns += [(strict[rule] == 1) | (strict[f"{rule}_step"] > end) for end in ends]
            return np.stack(columns, axis=-1).astype(np.float32)

        return self._labeller.submit(label)

    def validation_pdms(self) -> float | None:
        """The mean true score, from 0 to 100, of the plans chosen with the v1 weights on the held-out logs.

        A scene in which the network's output is not finite scores zero.
        """
        rows, size, scores = self.examples.validation, self.batches.size, list[float]()
        chunks = [rows[first : first + size] for first in range(0, len(rows), size)][self.rank :: self.ranks]
        self.network.eval()
        for inputs, chunk in zip(track(read_ahead(self.examples.inputs, chunks), "Validating", len(chunks)), chunks):
            candidates, logits, _ = self.network.predict(*inputs)
            finite = np.isfinite(candidates).all(axis=(1, 2, 3)) & np.isfinite(logits).all(axis=(1, 2))
            best = utility(np.nan_to_num(logits), self.recipe.heads, self.recipe.v1_weights).argmax(axis=1)
            chosen = candidates[np.arange(len(chunk)), best][:, None]
            scores += np.where(finite, self._verdicts(chosen, list(chunk), ["v1"])["score"][0, :, 0], np.nan).tolist()
        self.network.train()
        scores = [score for part in from_all(scores) for score in part]
        if broken := np.isnan(scores).sum():
            note(f"The network's output is not finite in {broken} validation scenes, which score zero.")
        return 100 * math.fsum(np.nan_to_num(scores)) / len(rows) if rows else None

    def _verdicts(self, poses: np.ndarray, rows: list[int], metrics: list[str]) -> np.ndarray:
        """Poses that are not finite are replaced. Their step is skipped anyway, but it must run to its end."""
        poses = np.nan_to_num(poses).clip(-MAX_VALUE, MAX_VALUE)
        return judge_batch(self.examples.scenes(rows), poses, metrics, threads=self.threads)
