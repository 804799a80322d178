"""One training step: generate, label with the exact scorer, and apply the four losses."""

from __future__ import annotations

import time
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from world4scorer.errors import InputError
from world4scorer.model.encoder import normalise
from world4scorer.model.network import World4Scorer
from world4scorer.pdm.plans import MAX_VALUE
from world4scorer.pdm.scorer import score_batch
from world4scorer.planner.selection import utility
from world4scorer.progress import track
from world4scorer.training.batches import MIRROR, Batches
from world4scorer.training.losses import bank_loss, future_loss, grid_mask, imitation_loss, score_loss
from world4scorer.training.optimiser import Optimiser, rate_share


class Training(LightningModule):
    """Steps count from the run's start, so `first_step` is non-zero after resuming."""

    def __init__(self, network: World4Scorer, batches: Batches, steps: int, threads: int | None) -> None:
        super().__init__()
        self.network, self.batches, self.steps, self.threads = network, batches, steps, threads
        self.preset, self.recipe = batches.settings.preset, batches.settings.recipe
        self.accumulation = self.preset.batch // batches.size
        self.optimiser = Optimiser(network, self.preset)
        self.first_step = 0
        self.sums: dict[str, float] = defaultdict(float)  # Of the losses and the waits, since they were last read.

    def configure_optimizers(self) -> Optimiser:
        return self.optimiser

    def training_step(self, batch: dict[str, Tensor], index: int) -> Tensor:
        index += self.first_step * self.accumulation
        torch.manual_seed(self.preset.seed * 1_000_003 + index)  # Dropout, too, is a function of the step.
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * rate_share(index // self.accumulation, self.steps, self.preset.warm_up)
        losses = self.losses(batch)
        weights = {"future": self.recipe.future_weight, "bank": self.recipe.bank_weight}
        total = torch.stack([weights.get(name, 1.0) * loss for name, loss in losses.items()]).sum()
        for name, value in zip(losses, torch.stack(list(losses.values())).tolist()):
            if not np.isfinite(value):
                raise self._diverged(f"The {name} loss", batch["rows"].tolist())
            self.sums[name] += value
        self.sums["batches"] += 1
        return total

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        network, heads, status = self.network, self.recipe.heads, batch["status"]
        scene = network.encoder(grid_mask(normalise(batch["images"]), self.preset.grid_mask))
        candidates = network.generate(scene, status)
        banked = bool(self.recipe.bank_weight and self.recipe.bank_samples)
        logits = network.logits(network.states(scene, status, candidates, *[batch["bank"]] * banked), status)
        count = candidates.shape[1]
        losses = {
            "imitation": imitation_loss(candidates, batch["targets"]),
            "score": score_loss(logits[:, :count], self._label(candidates, batch), heads),
        }
        if banked:
            losses["bank"] = bank_loss(logits[:, count:], batch["bank_labels"], heads)
        if "future" in batch:
            predicted = network.future(scene, status, batch["targets"][:, 0])
            losses["future"] = future_loss(predicted, batch["future"], batch["has_future"])
        return losses

    def validation_pdms(self) -> float | None:
        """The mean true score, from 0 to 100, of the plans chosen with the v1 weights on the held-out logs."""
        rows, scores = np.arange(self.batches.training, len(self.batches.tokens)), []
        self.network.eval()
        for first in track(range(0, len(rows), self.batches.size), "Validating"):
            chunk = rows[first : first + self.batches.size]
            candidates, logits, _ = self.network.predict(*self.batches.inputs(chunk))
            best = utility(logits, self.recipe.heads, self.recipe.v1_weights).argmax(axis=1)
            scores.append(self._outcomes(candidates[np.arange(len(chunk)), best][:, None], chunk.tolist(), "v1").score)
        self.network.train()
        return 100 * float(np.concatenate(scores).mean()) if scores else None

    def _label(self, candidates: Tensor, batch: dict[str, Tensor]) -> Tensor:
        poses = candidates.detach().cpu().numpy().copy()
        start = time.perf_counter()
        poses[batch["mirrored"].cpu().numpy()] *= MIRROR
        outcomes = self._outcomes(poses, batch["rows"].tolist(), self.recipe.labels)
        labels = np.stack([getattr(outcomes, head) for head in self.recipe.heads], axis=-1).astype(np.float32)
        self.sums["labels_s"] += time.perf_counter() - start
        return torch.from_numpy(labels).to(candidates.device)

    def _outcomes(self, poses: np.ndarray, rows: list[int], metric: str) -> Any:
        if (broken := ~np.isfinite(poses).all(axis=(1, 2, 3))).any():
            raise self._diverged("A candidate", np.array(rows)[broken].tolist())
        scenes = [self.batches.store[self.batches.tokens[row]] for row in rows]
        return score_batch(scenes, poses.clip(-MAX_VALUE, MAX_VALUE), metric, threads=self.threads)

    def _diverged(self, what: str, rows: list[int]) -> InputError:
        tokens = ", ".join(self.batches.tokens[row] for row in rows)
        return InputError(
            f"{what} is not finite at step {self.first_step + self.global_step}, in scenes {tokens}. "
            "The last good checkpoint is kept."
        )
