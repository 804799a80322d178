"""Encoders: normalised images (batch, camera, 3, height, width) to scene tokens (batch, camera x token, width).

Each also gives feature maps (batch x camera, channels, rows, columns), whose shapes it lists in `map_shapes`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from world4scorer.errors import InputError
from world4scorer.model.blocks import Attention
from world4scorer.model.precision import full_precision
from world4scorer.scene.observation import CAMERAS
from world4scorer.settings import BACKBONE, Preset

PATCH = 14  # The side of the ViT's patches, in pixels.
_QUERY_BLOCK = 256  # Their attention weights stay in the cache.
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Encoded = tuple[Tensor, list[Tensor]]


def constants(values: Sequence[float], device: torch.device) -> Tensor:
    """A short vector, made on the device itself. A copy from the host would wait for all the work queued there."""
    return torch.stack([torch.full((), value, device=device) for value in values])


def normalise(images: Tensor) -> Tensor:
    """uint8 (..., height, width, 3) to ImageNet-normalised (..., 3, height, width), still channels-last in memory."""
    mean, deviation = constants(_IMAGENET_MEAN, images.device), constants(_IMAGENET_DEVIATION, images.device)
    # Whole rows at a time: broadcasting over three channels does not vectorise.
    scale, shift = (1 / (255 * deviation)).repeat(images.shape[-2]), (-mean / deviation).repeat(images.shape[-2])
    return images.flatten(-2).float().mul_(scale).add_(shift).view(images.shape).movedim(-1, -3)


def make_backbone(shape: tuple[int, int], pretrained: bool) -> Any:
    """Frozen DINOv2-S with registers. timm resamples its position table to `shape` (height, width)."""
    import timm  # Slow to import, and small presets do without it.

    try:
        backbone = timm.create_model(BACKBONE, pretrained=pretrained, img_size=shape, num_classes=0)
    except Exception as error:  # The hub passes on its HTTP library's own errors.
        if not pretrained:
            raise
        raise InputError(
            f"Cannot fetch the pretrained backbone timm/{BACKBONE} from Hugging Face: {error}\n"
            "If this machine has no internet, run `w4s doctor --fetch` on one that has, with the same home folder "
            "or HF_HOME."
        ) from error
    return backbone.requires_grad_(False)


def fetch_backbone() -> None:
    """Download the pretrained weights into Hugging Face's cache, unless they are there."""
    make_backbone((PATCH, PATCH), pretrained=True)


class LoraQkv(nn.Module):
    """A frozen fused projection with low-rank updates to its queries and values."""

    def __init__(self, qkv: nn.Linear, rank: int) -> None:
        super().__init__()
        self.qkv, width = qkv, qkv.in_features
        self.linear_a_q, self.linear_a_v = nn.Linear(width, rank, bias=False), nn.Linear(width, rank, bias=False)
        self.linear_b_q, self.linear_b_v = nn.Linear(rank, width, bias=False), nn.Linear(rank, width, bias=False)
        nn.init.zeros_(self.linear_b_q.weight)
        nn.init.zeros_(self.linear_b_v.weight)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.qkv(x).chunk(3, dim=-1)
        queries, values = queries + self.linear_b_q(self.linear_a_q(x)), values + self.linear_b_v(self.linear_a_v(x))
        return torch.cat([queries, keys, values], dim=-1)

    @torch.no_grad()
    def folded(self) -> nn.Linear:
        queries, _, values = self.qkv.weight.chunk(3)
        queries += self.linear_b_q.weight @ self.linear_a_q.weight
        values += self.linear_b_v.weight @ self.linear_a_v.weight
        return self.qkv


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Attention on (image, head, token, channel)."""
    if queries.dtype != torch.bfloat16 or queries.requires_grad or keys.shape[2] < 4 * _QUERY_BLOCK:
        return functional.scaled_dot_product_attention(queries, keys, values)
    # bfloat16 means a CPU, where the fused kernel gains nothing over float32 and plain products gain over 2x.
    heads = zip(*(part.flatten(0, 1) for part in (queries * queries.shape[3] ** -0.5, keys, values)))
    blocks = [(rows @ k.T).softmax(-1) @ v for q, k, v in heads for rows in q.split(_QUERY_BLOCK)]
    return torch.cat(blocks).view(queries.shape)


def _vit_block(block: Any, tokens: Tensor, kept: int | None) -> Tensor:
    """One of timm's blocks, with fused attention, computed for the first `kept` tokens only."""
    attention = block.attn
    parts = attention.qkv(block.norm1(tokens)).unflatten(-1, (3, attention.num_heads, -1))
    queries, keys, values = parts.permute(2, 0, 3, 1, 4).unbind(0)
    mixed = _attend(queries[:, :, :kept], keys, values)
    tokens = tokens[:, :kept] + block.ls1(attention.proj(mixed.transpose(1, 2).flatten(2)))
    return tokens + block.ls2(block.mlp(block.norm2(tokens)))


class DinoEncoder(nn.Module):
    """The paper's: learned scene tokens read each camera through a frozen ViT with LoRA."""

    def __init__(self, preset: Preset, pretrained: bool, maps: bool = False) -> None:
        super().__init__()
        self.backbone = make_backbone(preset.input_shape, pretrained)
        for block in self.backbone.blocks:
            block.attn.qkv = LoraQkv(block.attn.qkv, preset.lora_rank)
        width = self.backbone.embed_dim
        self.scene_tokens = nn.Parameter(torch.randn(1, len(CAMERAS), preset.scene_tokens, width) * 1e-6)
        self.neck, self.run_block = nn.Linear(width, preset.width), _vit_block
        self.map_shapes = [(width, *self.backbone.patch_embed.grid_size)] * maps  # Only on request: it is large.

    def forward(self, images: Tensor) -> Encoded:
        vit, batch = self.backbone, len(images)
        patches = vit.patch_embed(images.flatten(0, 1)) + vit.pos_embed
        scene = self.scene_tokens.expand(batch, -1, -1, -1).flatten(0, 1)
        prefix = torch.cat([vit.cls_token, vit.reg_token], dim=1).expand(len(patches), -1, -1)
        tokens, (*earlier, last) = torch.cat([scene, prefix, patches], dim=1), vit.blocks
        for block in earlier:
            tokens = self.run_block(block, tokens, None)
        maps = [last.norm1(tokens[:, -patches.shape[1] :]).mT.unflatten(2, shape[1:]) for shape in self.map_shapes]
        tokens = _vit_block(last, tokens, scene.shape[1])  # Nothing reads the other tokens after it.
        with full_precision(images.device):
            return self.neck(vit.norm(tokens.float())).unflatten(0, (batch, -1)).flatten(1, 2), maps

    @torch.no_grad()
    def fold(self) -> None:
        """Merge LoRA and LayerScale into the frozen weights. The encoder can then no longer be trained or saved."""
        for block in self.backbone.blocks:
            block.attn.qkv = block.attn.qkv.folded()
            for layer, scale in ((block.attn.proj, block.ls1.gamma), (block.mlp.fc2, block.ls2.gamma)):
                layer.weight *= scale[:, None]
                layer.bias *= scale
            block.ls1 = block.ls2 = nn.Identity()


class ConvEncoder(nn.Module):
    """For a CPU: a few convolutions trained from scratch, read by each camera's scene tokens."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        # The first stage only cuts the image into patches, which spares the largest and slowest feature maps.
        (height, columns), before, patch = preset.input_shape, preset.channels[0], preset.patch
        layers: list[nn.Module] = [
            nn.Conv2d(3, before, patch, patch, bias=False),
            nn.BatchNorm2d(before),
            nn.ReLU(True),
        ]
        height, columns = height // patch, columns // patch
        fine = before, height, columns
        for channels in preset.channels[1:]:
            fine = before, height, columns
            stride = 2 if channels > before else 1
            layers += [nn.Conv2d(before, channels, 3, stride, 1, bias=False), nn.BatchNorm2d(channels), nn.ReLU(True)]
            height, columns, before = -(-height // stride), -(-columns // stride), channels
        self.stem, width = nn.Sequential(*layers), preset.width
        self.neck, self.map_shapes = nn.Linear(before, width), [fine, (width, height, columns)]
        self.position = nn.Parameter(torch.randn(len(CAMERAS), height * columns, width) * 0.5)
        self.scene_tokens = nn.Parameter(torch.randn(len(CAMERAS), preset.scene_tokens, width) * 0.5)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, preset.hidden), nn.GELU(), nn.Linear(preset.hidden, width)
        )
        self.patch_norm, self.read = nn.LayerNorm(width), Attention(width, heads=4)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, preset.hidden), nn.GELU(), nn.Linear(preset.hidden, width)
        )

    def forward(self, images: Tensor) -> Encoded:
        batch, split = len(images), max(len(self.stem) - 3, 3)  # Before the last stage.
        fine = self.stem[:split](images.flatten(0, 1))
        patches = self.neck(self.stem[split:](fine).flatten(2).mT) + self.position.repeat(batch, 1, 1)
        patches = patches + self.mix(patches)
        tokens = self.scene_tokens.repeat(batch, 1, 1)
        tokens = tokens + self.read(tokens, self.patch_norm(patches))
        coarse = patches.mT.unflatten(2, self.map_shapes[1][1:])
        return (tokens + self.mlp(tokens)).unflatten(0, (batch, -1)).flatten(1, 2), [fine, coarse]


class BlindEncoder(nn.Module):
    """The baseline without cameras: the same scene tokens for every scene."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.scene_tokens = nn.Parameter(torch.randn(len(CAMERAS) * preset.scene_tokens, preset.width) * 0.5)
        self.map_shapes: list[tuple[int, int, int]] = []

    def forward(self, images: Tensor) -> Encoded:
        return self.scene_tokens.expand(len(images), -1, -1), []


def make_encoder(preset: Preset, pretrained: bool, maps: bool) -> DinoEncoder | ConvEncoder | BlindEncoder:
    if preset.encoder == "dinov2":
        return DinoEncoder(preset, pretrained, maps)
    return ConvEncoder(preset) if preset.encoder == "conv" else BlindEncoder(preset)
