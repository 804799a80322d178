"""The transformer block that the generator and the predictor are each a stack of."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from world4scorer.settings.presets import NetworkSettings


class Attention(nn.Module):
    """Parameters as in `nn.MultiheadAttention`, without its overhead."""

    def __init__(self, width: int, heads: int = 1) -> None:
        super().__init__()
        self.heads = heads
        self.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3 * width, width)))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.out_proj = nn.Linear(width, width)
        nn.init.zeros_(self.out_proj.bias)

    def forward(self, x: Tensor, context: Tensor | None = None, mask: Tensor | None = None) -> Tensor:
        """`x` attends to `context`, or without one to itself. `mask` is added to the attention's logits."""
        queries, keys, values = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in self._project(x, context)
        )
        # At these lengths (under 100) plain products beat the fused kernel, several times over on a CPU.
        logits = queries * queries.shape[-1] ** -0.5 @ keys.mT
        if mask is not None:
            logits = logits + mask.to(logits.dtype)
        mixed = logits.softmax(dim=-1) @ values
        return self.out_proj(mixed.transpose(1, 2).flatten(2))

    def _project(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, ...]:
        """Queries, keys and values."""
        if context is None:
            return functional.linear(x, self.in_proj_weight, self.in_proj_bias).chunk(3, dim=-1)
        sizes = [x.shape[-1], 2 * x.shape[-1]]
        query_weight, context_weight = self.in_proj_weight.split(sizes)
        query_bias, context_bias = self.in_proj_bias.split(sizes)
        keys, values = functional.linear(context, context_weight, context_bias).chunk(2, dim=-1)
        return functional.linear(x, query_weight, query_bias), keys, values


class DecoderBlock(nn.Module):
    """Queries attend to each other, then to the scene tokens, and then pass through an MLP."""

    def __init__(self, sizes: NetworkSettings) -> None:
        super().__init__()
        self.add_self_attention(sizes.width)
        self.query_norm = nn.LayerNorm(sizes.width)
        self.scene_norm = nn.LayerNorm(sizes.width)
        self.cross_attention = Attention(sizes.width)
        self.mlp_norm = nn.LayerNorm(sizes.width)
        self.fc1 = nn.Linear(sizes.width, sizes.hidden)
        self.fc2 = nn.Linear(sizes.hidden, sizes.width)
        self.dropout = nn.Dropout(sizes.dropout)
        self.drop_path = sizes.drop_path

    def add_self_attention(self, width: int) -> None:
        self.self_norm = nn.LayerNorm(width)
        self.self_attention = Attention(width)

    def forward(self, x: Tensor, scene_tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        x = self.attend_to_each_other(x, mask)
        x = x + self._drop(self.cross_attention(self.query_norm(x), self.scene_norm(scene_tokens)))
        hidden = self.dropout(functional.gelu(self.fc1(self.mlp_norm(x))))
        return x + self._drop(self.fc2(hidden))

    def attend_to_each_other(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return x + self._drop(self.self_attention(self.self_norm(x), mask=mask))

    def _drop(self, update: Tensor) -> Tensor:
        """Dropout, and then stochastic depth, which drops a sample's whole update."""
        update = self.dropout(update)
        if self.training and self.drop_path:
            return update * functional.dropout(update.new_ones(len(update), 1, 1), self.drop_path)
        return update
