"""AdamW as in the paper, with Muon for the hidden matrices of small presets, and the learning-rate schedule."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from world4scorer.settings import Settings

_MOMENTUM = 0.95
_MUON_LEAST = 32  # Narrower matrices are inputs and outputs, which AdamW suits better.


def rate_share(step: int, steps: int, warm_up: float) -> float:
    """A linear rise from almost zero, then half a cosine."""
    rise = int(warm_up * steps)
    if step < rise:
        return 1e-6 + (1 - 1e-6) * step / rise
    return 0.5 * (1 + math.cos(math.pi * (step - rise) / max(steps - rise, 1)))


def optimiser_tensors(optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    states = optimiser.state_dict()["state"]
    return {f"optimiser.{index}.{key}": value for index, state in states.items() for key, value in state.items()}


def restore_optimiser(optimiser: torch.optim.Optimizer, tensors: Mapping[str, Tensor]) -> None:
    """From `optimiser_tensors`, among any others."""
    states: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for name, value in tensors.items():
        if name.startswith("optimiser."):
            _, index, key = name.split(".")
            states[int(index)][key] = value
    optimiser.load_state_dict({**optimiser.state_dict(), "state": dict(states)})


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which take the singular values of (n, rows, columns) to about 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


class Optimiser(torch.optim.AdamW):
    """`peak` is each group's highest learning rate. (torch has had a Muon of its own only since 2.9.)"""

    def __init__(self, network: nn.Module, settings: Settings) -> None:
        preset, recipe = settings.preset, settings.recipe
        groups: dict[bool, list[Tensor]] = {False: [], True: []}
        for name, parameter in network.named_parameters():
            hidden = name.endswith("weight") and parameter.ndim > 1 and min(parameter.flatten(1).shape) >= _MUON_LEAST
            if parameter.requires_grad:
                groups[hidden and preset.muon_rate > 0].append(parameter)
        scale, decay = (
            math.sqrt(preset.batch / preset.rate_batch) * recipe.rate_factor,
            max(preset.weight_decay, recipe.least_decay),
        )
        rates = {False: preset.learning_rate * scale, True: preset.muon_rate * scale}
        listed = [{"params": members, "peak": rates[muon], "muon": muon} for muon, members in groups.items() if members]
        super().__init__(listed, lr=preset.learning_rate, weight_decay=decay, foreach=True)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure:
            with torch.enable_grad():
                loss = closure()
        for group in self.param_groups:
            if group["muon"]:
                self._muon(group)
        super().step()
        return loss

    @torch.no_grad()
    def _muon(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for parameter in group["params"]:
            if parameter.grad is not None:
                state = self.state[parameter]
                if not state:  # AdamW expects a step in every state.
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
                state["momentum"].lerp_(parameter.grad, 1 - _MOMENTUM)
                direction = parameter.grad.lerp(state["momentum"], _MOMENTUM).flatten(1)
                by_shape[direction.shape].append((parameter, direction))
                parameter.grad = None  # AdamW then passes it by.
        for shape, members in by_shape.items():
            rate = group["lr"] * 0.2 * math.sqrt(max(shape))  # Sized like an AdamW update.
            for (parameter, _), update in zip(members, _orthogonalise(torch.stack([step for _, step in members]))):
                parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                    update.reshape(parameter.shape), alpha=rate
                )
