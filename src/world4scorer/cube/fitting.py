"""The training loop that the world model and the outcome head share."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from world4scorer.errors import InputError
from world4scorer.jobs.progress import track
from world4scorer.model.checkpoint import load_tensors, load_weights, save_tensors
from world4scorer.training.optimiser import optimiser_tensors, rate_share, restore_optimiser

SAVE_EVERY_S = 60.0


def fit(
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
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
    resume, best_path, steps = path.with_suffix(".resume"), path.with_suffix(".best"), len(batches)
    if not path.exists():
        first, best, peak = 0, -math.inf, optimiser.defaults["lr"]
        if resume.exists():
            tensors = load_tensors(resume)
            first, best = int(tensors["step"]), float(tensors["best"])
            load_weights(network, tensors, resume, "network.")
            restore_optimiser(optimiser, tensors)
        saved_at, left = time.monotonic(), range(first, steps)
        for batch, step in zip(
            track(DataLoader(batches, None, sampler=left, num_workers=loaders), what, len(left)), left
        ):
            torch.manual_seed(step)
            optimiser.param_groups[0]["lr"] = peak * rate_share(step, steps, 0.05)
            network.train().zero_grad()
            (loss := loss_of(batch)).backward()
            if not nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True).isfinite():
                raise InputError(f"{what} diverged at step {step}, with a loss of {loss.item()}.")
            optimiser.step()
            if (judged := merit(step + 1)) is not None and judged > best:
                best = judged
                save_tensors(best_path, network.state_dict())
            if time.monotonic() - saved_at > SAVE_EVERY_S:
                state = {"step": torch.tensor(step + 1), "best": torch.tensor(best, dtype=torch.float64)}
                save_tensors(resume, {**network.state_dict(prefix="network."), **optimiser_tensors(optimiser), **state})
                saved_at = time.monotonic()
        save_tensors(path, load_tensors(best_path) if best > -math.inf else network.state_dict())
    for spent in (resume, best_path):
        spent.unlink(missing_ok=True)
    load_weights(network, load_tensors(path), path)
    network.eval().requires_grad_(False)
