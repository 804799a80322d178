"""The training loop that the world model and the outcome head share."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from world4scorer.errors import InputError
from world4scorer.jobs.progress import track
from world4scorer.model.checkpoint import load_tensors, load_weights, save_tensors
from world4scorer.training.optimiser import optimiser_tensors, rate_share, restore_optimiser

SAVE_EVERY_S = 60.0


def fit(
    network: nn.Module,
    optimiser: Optimizer,
    batches: Any,
    loss_of: Callable[[Any], Tensor],
    path: Path,
    what: str,
    loaders: int = 0,
    merit: Callable[[int], float | None] = lambda _step: None,
) -> None:
    """Leave trained weights in `network` and at `path`. `batches[step]` must depend on the step alone.

    `merit` may judge the network after any step. The best then stays, and otherwise the last.
    """
    resume_path = path.with_suffix(".resume")
    best_path = path.with_suffix(".best")
    if not path.exists():
        peak_rate = optimiser.defaults["lr"]
        first_step, best_merit = _restore_checkpoint(resume_path, network, optimiser)
        steps = range(first_step, len(batches))
        loader = DataLoader(batches, None, sampler=steps, num_workers=loaders)
        saved_at = time.monotonic()
        for batch, step in zip(track(loader, what, len(steps)), steps):
            torch.manual_seed(step)
            optimiser.param_groups[0]["lr"] = peak_rate * rate_share(step, len(batches), 0.05)
            network.train().zero_grad()
            loss = loss_of(batch)
            loss.backward()
            if not nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True).isfinite():
                raise InputError(f"{what} diverged at step {step}, with a loss of {loss.item()}.")
            optimiser.step()

            judged = merit(step + 1)
            if judged is not None and judged > best_merit:
                best_merit = judged
                save_tensors(best_path, network.state_dict())
            if time.monotonic() - saved_at > SAVE_EVERY_S:
                _save_checkpoint(resume_path, network, optimiser, step + 1, best_merit)
                saved_at = time.monotonic()
        save_tensors(path, load_tensors(best_path) if best_merit > -math.inf else network.state_dict())
    resume_path.unlink(missing_ok=True)
    best_path.unlink(missing_ok=True)
    load_weights(network, load_tensors(path), path)
    network.eval().requires_grad_(False)


def _save_checkpoint(path: Path, network: nn.Module, optimiser: Optimizer, next_step: int, best_merit: float) -> None:
    progress = {"step": torch.tensor(next_step), "best": torch.tensor(best_merit, dtype=torch.float64)}
    save_tensors(path, {**network.state_dict(prefix="network."), **optimiser_tensors(optimiser), **progress})


def _restore_checkpoint(path: Path, network: nn.Module, optimiser: Optimizer) -> tuple[int, float]:
    """Load the checkpoint if there is one. Returns the next step, and the best merit so far."""
    if not path.exists():
        return 0, -math.inf
    tensors = load_tensors(path)
    load_weights(network, tensors, path, "network.")
    restore_optimiser(optimiser, tensors)
    return int(tensors["step"]), float(tensors["best"])
