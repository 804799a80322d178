"""Train LeWM on demonstrations: predict the next latent, and keep the latents normal."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from world4scorer.cube.episodes import Episodes
from world4scorer.cube.fitting import fit
from world4scorer.cube.lewm import STATE_COLUMNS, LeWM, StateEncoder, sigreg
from world4scorer.cube.settings import BLOCK, CubeSettings
from world4scorer.jobs.workers import usable_cores
from world4scorer.model.precision import has_bfloat16

SIGREG_WEIGHT = 0.09


class Clips:
    """Item i is step i's batch: frames (batch, frames, ...) a block apart, and the actions between them."""

    def __init__(self, episodes: Episodes, training: np.ndarray, settings: CubeSettings) -> None:
        self.episodes = episodes
        self.settings = settings
        self.span = BLOCK * settings.context
        self.starts = episodes.starts(training, self.span)

    def __len__(self) -> int:
        return self.settings.steps

    def __getitem__(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        starts = np.random.default_rng([self.settings.seed, step]).choice(self.starts, (self.settings.batch, 1))
        rows = starts + np.arange(self.span + 1)
        return self.episodes.frames_at(rows[:, ::BLOCK]), self.episodes.action[rows[:, :-1]]


def standardise(model: LeWM, episodes: Episodes, chosen: np.ndarray) -> None:
    """Give the model the means and deviations of those episodes."""
    spans = zip(episodes.first[chosen], episodes.lengths[chosen])
    actions = np.concatenate([episodes.action[first : first + length - 1] for first, length in spans])
    deviation, mean = torch.std_mean(torch.from_numpy(actions).double(), dim=0, correction=0)
    model.action_mean[:] = mean
    model.action_deviation[:] = deviation
    if isinstance(model.encoder, StateEncoder):
        states = episodes.frames_at(episodes.starts(chosen, 0))[:, STATE_COLUMNS]
        deviation, mean = torch.std_mean(torch.from_numpy(states), dim=0)
        model.encoder.mean[:] = mean
        model.encoder.deviation[:] = deviation.clamp(min=0.1)


def train_world_model(
    episodes: Episodes, training: np.ndarray, settings: CubeSettings, path: Path, device: str
) -> LeWM:
    torch.manual_seed(settings.seed)
    model = LeWM(settings).to(device)
    on_gpu = device != "cpu"
    in_bfloat16 = on_gpu and settings.mixed_precision and has_bfloat16(device)
    standardise(model, episodes, training)

    def loss_of(batch: list[Tensor]) -> Tensor:
        frames, actions = (part.to(device) for part in batch)
        with torch.autocast("cuda", torch.bfloat16) if in_bfloat16 else nullcontext():
            latents = model.encode(frames.flatten(0, 1)).unflatten(0, frames.shape[:2]).float()
            predicted = model(latents[:, :-1], model.blocks_of(actions)).float()
        # The targets keep their gradient: SIGReg alone stops the latents from collapsing.
        return functional.mse_loss(predicted, latents[:, 1:]) + SIGREG_WEIGHT * sigreg(latents, settings.directions)

    optimiser = torch.optim.AdamW(model.parameters(), settings.learning_rate, weight_decay=1e-3, foreach=True)
    loaders = min(usable_cores(), 8) if on_gpu and settings.image_size else 0
    fit(model, optimiser, Clips(episodes, training, settings), loss_of, path, "Training the world model", loaders)
    return model
