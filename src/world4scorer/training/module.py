"""One training step: generate, label with the exact scorer, and apply the losses."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.nn import functional

from world4scorer.cluster import place
from world4scorer.errors import InputError
from world4scorer.model.encoder import normalise
from world4scorer.model.network import POSES, TIMED, Seen, World4Scorer
from world4scorer.model.optimiser import Optimiser, rate_share
from world4scorer.pdm.plans import MAX_VALUE
from world4scorer.pdm.rollout import STEPS_PER_FRAME
from world4scorer.pdm.scorer import judge_batch
from world4scorer.planner.selection import utility
from world4scorer.progress import track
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
from world4scorer.training.ranks import from_all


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
        self.sums: dict[str, float] = defaultdict(float)  # Of the losses and the waits, since they were last read.

    def remaining_batches(self) -> range:
        """This process's share of `batches`."""
        return range(
            self.first_step * self.batches.per_step + self.rank, self.steps * self.batches.per_step, self.ranks
        )

    def configure_optimizers(self) -> Optimiser:
        return self.optimiser

    def training_step(self, batch: dict[str, Tensor], index: int) -> Tensor:
        index = self.remaining_batches()[index]
        torch.manual_seed(self.preset.seed * 1_000_003 + index)  # Dropout, too, is a function of the step.
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * rate_share(index // self.batches.per_step, self.schedule, self.preset.warm_up)
        losses = self.losses(batch)
        total = torch.stack([getattr(self.recipe, f"{name}_weight", 1.0) * loss for name, loss in losses.items()]).sum()
        for name, value in zip(losses, torch.stack(list(losses.values())).tolist()):
            if not np.isfinite(value):
                raise self._diverged(f"The {name} loss", batch["rows"].tolist())
            self.sums[name] += value
        self.sums["batches"] += 1
        return total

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
        start = time.perf_counter()
        ready = torch.from_numpy(labels.result())
        self.sums["labels_s"] += time.perf_counter() - start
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
            others = mixed[:, -1 - torch.arange(recipe.fresh_samples) % count]
            plans += [fresh_plans(batch["targets"][:, :1], others, batch["fresh_draws"])]
            plans += [batch["bank"]] * bool(recipe.bank_weight)
        return torch.cat(plans, dim=1)

    def start_labelling(self, candidates: Tensor, batch: dict[str, Tensor]) -> Future[np.ndarray]:
        """Score the candidates on the CPU while the device goes on with the predictor.

        The labels' columns are the heads', and then for each TIMED rule whether it still holds at each pose.
        """
        poses, rows, recipe = candidates.detach().cpu().numpy().copy(), batch["rows"].tolist(), self.recipe
        poses[batch["mirrored"].cpu().numpy()] *= MIRROR

        def label() -> np.ndarray:
            metrics = sorted({recipe.labels, recipe.labels_of("ttc")})
            verdicts = dict(zip(metrics, self._verdicts(poses, rows, metrics)))
            columns, strict = [verdicts[recipe.labels_of(head)][head] for head in recipe.heads], verdicts[metrics[0]]
            for rule in TIMED if recipe.timing_weight else ():
                ends = STEPS_PER_FRAME * np.arange(1, POSES + 1)
                columns += [(strict[rule] == 1) | (strict[f"{rule}_step"] > end) for end in ends]
            return np.stack(columns, axis=-1).astype(np.float32)

        return self._labeller.submit(label)

    def validation_pdms(self) -> float | None:
        """The mean true score, from 0 to 100, of the plans chosen with the v1 weights on the held-out logs."""
        rows, size, scores = self.examples.validation, self.batches.size, list[float]()
        chunks = [rows[first : first + size] for first in range(0, len(rows), size)][self.rank :: self.ranks]
        self.network.eval()
        for chunk in track(chunks, "Validating"):
            candidates, logits, _ = self.network.predict(*self.examples.inputs(chunk))
            best = utility(logits, self.recipe.heads, self.recipe.v1_weights).argmax(axis=1)
            scores += self._verdicts(candidates[np.arange(len(chunk)), best][:, None], list(chunk), ["v1"])[
                "score"
            ].flat
        self.network.train()
        return 100 * math.fsum(score for part in from_all(scores) for score in part) / len(rows) if rows else None

    def _verdicts(self, poses: np.ndarray, rows: list[int], metrics: list[str]) -> np.ndarray:
        if (broken := ~np.isfinite(poses).all(axis=(1, 2, 3))).any():
            raise self._diverged("A candidate", np.array(rows)[broken].tolist())
        scenes = self.examples.scenes(rows)
        return judge_batch(scenes, poses.clip(-MAX_VALUE, MAX_VALUE), metrics, threads=self.threads)

    def _diverged(self, what: str, rows: list[int]) -> InputError:
        tokens = ", ".join(self.examples.tokens[row] for row in rows)
        return InputError(
            f"{what} is not finite at step {self.first_step + self.global_step}, in scenes {tokens}. "
            "The last good checkpoint is kept."
        )
