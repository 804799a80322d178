"""LeWM: an encoder, and a predictor of the next latent given a block of actions."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_linear_bn_eval

from world4scorer.cube.settings import ACTION, BLOCK, Sizes
from world4scorer.model.encoder import normalise

STATE_COLUMNS = [*range(6), *range(12, 28)]  # Of ogbench's observation: all but the joints' speeds.
Memory = list[Tensor]  # One block's keys and values (n, tokens, 2, heads, head_width) so far, if any.


class StateEncoder(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        count = len(STATE_COLUMNS)
        width = sizes.encoder_width
        self.register_buffer("mean", torch.zeros(count))
        self.register_buffer("deviation", torch.ones(count))
        self.layers = nn.Sequential(
            nn.Linear(count, 2 * width), nn.GELU(), nn.Linear(2 * width, width), nn.LayerNorm(width)
        )

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers((observations[:, STATE_COLUMNS] - self.mean) / self.deviation)


class PixelEncoder(nn.Module):
    """A ViT's class token, from uint8 (n, side, side, 3)."""

    def __init__(self, sizes: Sizes) -> None:
        from timm.models.vision_transformer import VisionTransformer

        super().__init__()
        self.vit = VisionTransformer(
            sizes.image_size,
            sizes.patch,
            num_classes=0,
            embed_dim=sizes.encoder_width,
            depth=sizes.encoder_blocks,
            num_heads=sizes.encoder_heads,
            norm_layer=partial(nn.LayerNorm, eps=1e-12),
        )

    def forward(self, pictures: Tensor) -> Tensor:
        return self.vit(normalise(pictures))


def _projector(width: int, sizes: Sizes) -> nn.Module:
    hidden = sizes.projector
    return nn.Sequential(nn.Linear(width, hidden), nn.BatchNorm1d(hidden), nn.GELU(), nn.Linear(hidden, sizes.latent))


def _adapter(before: int, after: int) -> nn.Module:
    return nn.Identity() if before == after else nn.Linear(before, after)


class ConditionedBlock(nn.Module):
    """Causal attention and a feed-forward layer, each shifted, scaled and gated by the action (AdaLN-zero)."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        width = sizes.width
        inner = sizes.heads * sizes.head_width
        self.attention_norm = nn.LayerNorm(width)
        self.qkv: nn.Linear | None = nn.Linear(width, 3 * inner, bias=False)  # None once folded into `out`.
        self.out = nn.Linear(inner, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, sizes.hidden)
        self.fc2 = nn.Linear(sizes.hidden, width)
        self.modulation = nn.Linear(width, 6 * width)
        nn.init.zeros_(self.modulation.weight)
        nn.init.zeros_(self.modulation.bias)

    def forward(self, x: Tensor, controls: Tensor, memory: Memory, kept: int) -> Tensor:
        """The last `kept` of the tokens (n, tokens, width), which follow those in `memory` and are added to it."""
        shift, scale = controls.chunk(6, dim=-1)[:2]
        mixed = self._attend(self.attention_norm(_modulate(x, shift, scale)), memory, kept)
        gate, shift, scale, mlp_gate = controls[:, -kept:].chunk(6, dim=-1)[2:]
        x = torch.addcmul(x[:, -kept:], gate, self._drop(self.out(mixed)))
        hidden = self._drop(functional.gelu(self.fc1(self.mlp_norm(_modulate(x, shift, scale)))))
        return torch.addcmul(x, mlp_gate, self._drop(self.fc2(hidden)))

    def _attend(self, x: Tensor, memory: Memory, kept: int) -> Tensor:
        sizes = self.sizes
        inner = self.out.in_features
        if self.qkv is None:
            return x
        if sizes.context == 1:  # A lone token attends only to itself.
            return functional.linear(x, self.qkv.weight[2 * inner :])
        heads = (sizes.heads, sizes.head_width)
        memory.append(functional.linear(x, self.qkv.weight[inner:]).unflatten(-1, (2, *heads)))
        keys, values = _joined(memory).unbind(2)
        count = keys.shape[1]
        if count == 1:
            return values.flatten(2)
        queries = functional.linear(x[:, -kept:], self.qkv.weight[:inner]).unflatten(-1, heads)
        mask = torch.ones(count, count, dtype=torch.bool, device=x.device).tril()[-kept:]
        queries, keys, values = (part.transpose(1, 2) for part in (queries, keys, values))
        dropout = sizes.dropout if self.training else 0.0
        mixed = functional.scaled_dot_product_attention(queries, keys, values, mask, dropout)
        return mixed.transpose(1, 2).flatten(2)

    def _drop(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.sizes.dropout) if self.training else x


def _modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    plain = functional.layer_norm(x, x.shape[-1:], eps=1e-6)
    return torch.addcmul(plain + shift, plain, scale)


class LeWM(nn.Module):
    """Blocks are (..., 25): five z-scored actions end to end."""

    action_mean: Tensor
    action_deviation: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        latent, width = sizes.latent, sizes.width
        self.register_buffer("action_mean", torch.zeros(ACTION))
        self.register_buffer("action_deviation", torch.ones(ACTION))
        self.encoder = PixelEncoder(sizes) if sizes.image_size else StateEncoder(sizes)
        self.projector = _projector(sizes.encoder_width, sizes)
        self.prediction_projector = _projector(width, sizes)
        self.action_encoder = nn.Sequential(
            nn.Linear(BLOCK * ACTION, 10),
            nn.Linear(10, sizes.action_hidden),
            nn.SiLU(),
            nn.Linear(sizes.action_hidden, width),
        )
        self.positions = nn.Parameter(torch.randn(1, sizes.context, latent))
        self.lift = _adapter(latent, width)
        self.blocks = nn.ModuleList(ConditionedBlock(sizes) for _ in range(sizes.blocks))
        self.norm = nn.LayerNorm(width)

    def blocks_of(self, actions: Tensor) -> Tensor:
        """From the simulator's actions (..., 5 * blocks, 5)."""
        return ((actions - self.action_mean) / self.action_deviation).unflatten(-2, (-1, BLOCK)).flatten(-2)

    def actions_of(self, blocks: Tensor) -> Tensor:
        return blocks.unflatten(-1, (BLOCK, ACTION)).flatten(-3, -2) * self.action_deviation + self.action_mean

    def encode(self, observations: Tensor) -> Tensor:
        """Latents (n, latent)."""
        return self.projector(self.encoder(observations))

    def forward(self, latents: Tensor, blocks: Tensor) -> Tensor:
        """What follows each of the latents (n, context, latent), given those up to it."""
        return self._predict(latents, self._controls(blocks), [[] for _ in self.blocks], latents.shape[1])

    def roll_out(self, start: Tensor, plans: Tensor) -> Tensor:
        """The latents (n, blocks, latent) after each block of the plans (n, blocks, 25), from `start` (n, latent)."""
        context = self.sizes.context
        path = [start[:, None]]
        memories: list[Memory] = [[] for _ in self.blocks]
        controls: list[list[Tensor]] = []
        for step, actions in enumerate(plans.transpose(0, 1).contiguous()):
            # Each block of actions is embedded once, and only when it is due, so that it is still in the cache.
            controls = [*controls, self._controls(actions[:, None])][-context:]
            # Earlier tokens keep their keys and values until the window slides, which moves every position.
            if step < context:
                new_tokens = 1
            else:
                new_tokens = context
                memories = [[] for _ in self.blocks]
            window = [_joined(of_block) for of_block in zip(*controls[-new_tokens:])]
            path.append(self._predict(_joined(path[-new_tokens:]), window, memories, 1))
        return torch.cat(path[1:], dim=1)

    @torch.no_grad()
    def for_planning(self, dtype: torch.dtype) -> LeWM:
        """A copy that only rolls out, in that precision, with each linear step folded into its neighbour."""
        model: Any = copy.deepcopy(self, {id(self.encoder): None, id(self.projector): None}).eval()
        first, second, *rest = model.action_encoder
        model.action_encoder = nn.Sequential(_chained(first.weight, first.bias, second), *rest)
        linear, norm, *rest = model.prediction_projector.children()
        model.prediction_projector = nn.Sequential(fuse_linear_bn_eval(linear, norm), *rest)
        if self.sizes.context == 1:  # Attention over one token is only its value projection.
            for block in model.blocks:
                block.out = _chained(block.qkv.weight.chunk(3)[2], None, block.out)
                block.qkv = None
        return model.to(dtype).requires_grad_(False)

    def _controls(self, blocks: Tensor) -> list[Tensor]:
        embedded = functional.silu(self.action_encoder(blocks))
        return [block.modulation(embedded) for block in self.blocks]  # type: ignore[operator]

    def _predict(self, latents: Tensor, controls: Sequence[Tensor], memories: Sequence[Memory], kept: int) -> Tensor:
        count = latents.shape[1]
        first = len(memories[0])
        x = self.lift(latents + self.positions[:, first : first + count])
        for block, control, memory in zip(self.blocks, controls, memories):
            x = block(x, control, memory, kept if block is self.blocks[-1] else count)
        return self.prediction_projector(self.norm(x).flatten(0, 1)).unflatten(0, (-1, kept))


def _chained(weight: Tensor, bias: Tensor | None, then: nn.Linear) -> nn.Linear:
    """One layer that does what a linear map followed by `then` does."""
    both = nn.Linear(weight.shape[1], then.out_features, device=weight.device)
    both.weight.data = then.weight @ weight
    both.bias.data = then.bias if bias is None else then(bias)
    return both


def _joined(tokens: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(tokens), dim=1) if len(tokens) > 1 else tokens[0]


def sigreg(latents: Tensor, directions: int) -> Tensor:
    """How far latents (batch, time, latent) are from a standard normal: Epps and Pulley's test on random directions."""
    axes = functional.normalize(torch.randn(latents.shape[-1], directions, device=latents.device), dim=0)
    t = torch.linspace(0, 3, 17, device=latents.device)
    normal = torch.exp(-t * t / 2)  # The standard normal's characteristic function.
    angles = (latents.float() @ axes)[..., None] * t
    errors = (angles.cos().mean(dim=0) - normal).square() + angles.sin().mean(dim=0).square()
    return 2 * len(latents) * torch.trapezoid(errors * normal, t).mean()
