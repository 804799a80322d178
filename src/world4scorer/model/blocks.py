"""The transformer block that the generator and the predictor are each a stack of."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from world4scorer.settings import Preset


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
        if context is None:
            parts = functional.linear(x, self.in_proj_weight, self.in_proj_bias).chunk(3, dim=-1)
        else:
            sizes = [x.shape[-1], 2 * x.shape[-1]]
            matrices, biases = self.in_proj_weight.split(sizes), self.in_proj_bias.split(sizes)
            keys, values = functional.linear(context, matrices[1], biases[1]).chunk(2, dim=-1)
            parts = (functional.linear(x, matrices[0], biases[0]), keys, values)
        queries, keys, values = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        # At these lengths (under 100) plain products beat the fused kernel, several times over on a CPU.
        weights = queries * queries.shape[-1] ** -0.5 @ keys.mT
        mixed = (weights if mask is None else weights + mask.to(weights.dtype)).softmax(dim=-1) @ values
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class DecoderBlock(nn.Module):
    """Queries attend to each other, unless they are `independent`, and then to the scene tokens."""

    def __init__(self, preset: Preset, independent: bool = False) -> None:
        super().__init__()
        width, self.independent = preset.width, independent
        if not independent:
            self.self_norm, self.self_attention = nn.LayerNorm(width), Attention(width)
        self.query_norm, self.scene_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.cross_attention, self.mlp_norm = Attention(width), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, preset.hidden), nn.Linear(preset.hidden, width)
        self.dropout, self.drop_path = nn.Dropout(preset.dropout), preset.drop_path

    def forward(self, x: Tensor, scene: Tensor, mask: Tensor | None = None) -> Tensor:
        if not self.independent:
            x = x + self._branch(self.self_attention(self.self_norm(x), mask=mask))
        x = x + self._branch(self.cross_attention(self.query_norm(x), self.scene_norm(scene)))
        return x + self._branch(self.fc2(self.dropout(functional.gelu(self.fc1(self.mlp_norm(x))))))

    def _branch(self, update: Tensor) -> Tensor:
        update = self.dropout(update)
        if self.training and self.drop_path:
            return update * functional.dropout(update.new_ones(len(update), 1, 1), self.drop_path)
        return update
