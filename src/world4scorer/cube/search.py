"""The cross-entropy method over plans, ranked by LeWM's cost or by its mixture with the outcome score."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from world4scorer.cube.lewm import LeWM
from world4scorer.cube.settings import ACTION, BLOCK, HORIZON, CubeSettings
from world4scorer.errors import InputError
from world4scorer.model.precision import has_bfloat16

# From latents (n, 1 + blocks, latent) that begin with the present, the goal's (n, latent) and plans, to scores (n,).
Head = Callable[[Tensor, Tensor, Tensor], Tensor]


def cost(paths: Tensor, goals: Tensor) -> Tensor:
    return (paths[..., -1, :] - goals).square().sum(dim=-1)


def standardised(values: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(values, dim=-1, correction=0, keepdim=True)
    return (values - mean) / deviation.clamp(min=1e-6)


def planning_type(settings: CubeSettings, device: str) -> torch.dtype:
    """The precision of the predictor alone. Costs and the head stay in float32, where near-ties can be told apart."""
    return torch.bfloat16 if settings.mixed_precision and has_bfloat16(device) else torch.float32


@dataclass(frozen=True)
class Search:
    model: LeWM
    settings: CubeSettings
    head: Head | None = None
    weight: float = 0.0

    @torch.inference_mode()
    def latents(self, frames: np.ndarray) -> Tensor:
        return self.model.encode(torch.from_numpy(frames).to(self.model.positions.device))

    def paths(self, start: Tensor, plans: Tensor) -> Tensor:
        """From one latent (latent,), for plans (n, blocks, 25)."""
        start = start.expand(len(plans), -1)
        dtype = self._predictor.positions.dtype
        predicted = self._predictor.roll_out(start.to(dtype), plans.to(dtype)).float()
        return torch.cat([start[:, None], predicted], dim=1)

    @cached_property
    def _predictor(self) -> LeWM:
        return self.model.for_planning(planning_type(self.settings, str(self.model.positions.device)))

    @torch.inference_mode()
    def plan(self, latents: Tensor, seed: int) -> tuple[Tensor, Tensor]:
        """From the present's and the goal's: the plan (blocks, 25), and all candidates (iterations, samples, ...)."""
        start, goal = latents
        settings = self.settings
        goals = goal.expand(settings.samples, -1)
        generator = torch.Generator(start.device).manual_seed(seed)
        shape = (settings.iterations, settings.samples, HORIZON, BLOCK * ACTION)
        tried = torch.randn(shape, generator=generator, device=start.device)
        tried[:, 0] = 0.0  # The first candidate is the mean itself.
        mean, deviation = torch.zeros_like(tried[0, 0]), torch.ones_like(tried[0, 0])
        total = start.new_zeros(())  # It is checked only at the end, so that a GPU need not wait.
        for plans in tried:
            plans.mul_(deviation).add_(mean)  # In place, so that `tried` ends up holding the candidates.
            paths = self.paths(start, plans)
            scores = standardised(-cost(paths, goals))
            if self.head:
                scores += self.weight * standardised(self.head(paths, goals, plans))
            total = total + scores.sum()
            elites = plans[scores.topk(settings.elites).indices]
            deviation, mean = torch.std_mean(elites, dim=0)
        if not total.isfinite():
            raise InputError("The world model or the head gave a score that is not finite.")
        return mean, tried
