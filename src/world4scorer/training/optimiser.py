"""AdamW as in the paper, with Muon for the hidden matrices of small presets, and the learning-rate schedule."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from world4scorer.settings import Preset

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


def _is_hidden_matrix(name: str, parameter: Tensor) -> bool:
    return name.endswith("weight") and parameter.ndim > 1 and min(parameter.flatten(1).shape) >= _MUON_LEAST


class Optimiser(torch.optim.AdamW):
    """`peak` is each group's highest learning rate. (torch has had a Muon of its own only since 2.9.)"""

    def __init__(self, network: nn.Module, preset: Preset) -> None:
        for_adamw, for_muon = [], []
        for name, parameter in network.named_parameters():
            if not parameter.requires_grad:
                continue
            if preset.muon_rate > 0 and _is_hidden_matrix(name, parameter):
                for_muon.append(parameter)
            else:
                for_adamw.append(parameter)
        scale = math.sqrt(preset.batch / preset.rate_batch)
        groups = [
            {"params": for_adamw, "peak": preset.learning_rate * scale, "muon": False},
            {"params": for_muon, "peak": preset.muon_rate * scale, "muon": True},
        ]
        groups = [group for group in groups if group["params"]]
        super().__init__(groups, lr=preset.learning_rate, weight_decay=preset.weight_decay, foreach=True)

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
        """Each matrix moves against its orthogonalised Nesterov momentum. Those of one shape are done together."""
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
            rate = group["lr"] * 0.2 * math.sqrt(max(shape))  # This gives the update the size of AdamW's.
            parameters, directions = zip(*members)
            for parameter, update in zip(parameters, _orthogonalise(torch.stack(directions))):
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(update.reshape(parameter.shape), alpha=rate)
