"""What an encoder is, and the paper's: DINOv2 with LoRA, read by learned scene tokens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from world4scorer.errors import InputError
from world4scorer.model.precision import full_precision
from world4scorer.scene.observation import CAMERAS
from world4scorer.settings import Preset
from world4scorer.settings.encoders import BACKBONE, VIT_PATCH

_QUERY_BLOCK = 256  # The attention weights of so many queries stay in the processor's cache.
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


class MapShape(NamedTuple):
    channels: int
    rows: int
    columns: int


class EncoderOutput(NamedTuple):
    tokens: Tensor  # (batch, camera x scene token, width)
    feature_maps: list[Tensor]  # Each is (batch x camera, *MapShape).


class Encoder(nn.Module):
    """`forward` turns normalised images (batch, camera, 3, height, width) into an `EncoderOutput`."""

    def __init__(self, preset: Preset, pretrained: bool) -> None:
        super().__init__()

    def request_feature_maps(self) -> list[MapShape]:
        """Have `forward` give its feature maps from now on. Returns their shapes."""
        return []

    def compile_blocks(self) -> bool:
        """Compile what gains from it on a GPU. Returns whether there was any."""
        return False

    def fold(self) -> None:
        """Simplify the weights for inference. The encoder may then no longer be trained or saved."""


def constants(values: Sequence[float], device: torch.device) -> Tensor:
    """A short vector, made on the device itself. A copy from the host would wait for all the work queued there."""
    return torch.stack([torch.full((), value, device=device) for value in values])


def normalise(images: Tensor) -> Tensor:
    """uint8 (..., height, width, 3) to ImageNet-normalised (..., 3, height, width), still channels-last in memory."""
    mean = constants(_IMAGENET_MEAN, images.device)
    deviation = constants(_IMAGENET_DEVIATION, images.device)
    # It works on whole rows, since broadcasting over three channels does not vectorise.
    scale = (1 / (255 * deviation)).repeat(images.shape[-2])
    shift = (-mean / deviation).repeat(images.shape[-2])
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
    make_backbone((VIT_PATCH, VIT_PATCH), pretrained=True)


class LoraQkv(nn.Module):
    """A frozen fused projection with low-rank updates to its queries and values."""

    def __init__(self, qkv: nn.Linear, rank: int) -> None:
        super().__init__()
        width = qkv.in_features
        self.qkv = qkv
        self.linear_a_q = nn.Linear(width, rank, bias=False)
        self.linear_a_v = nn.Linear(width, rank, bias=False)
        self.linear_b_q = nn.Linear(rank, width, bias=False)
        self.linear_b_v = nn.Linear(rank, width, bias=False)
        nn.init.zeros_(self.linear_b_q.weight)
        nn.init.zeros_(self.linear_b_v.weight)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.qkv(x).chunk(3, dim=-1)
        queries = queries + self.linear_b_q(self.linear_a_q(x))
        values = values + self.linear_b_v(self.linear_a_v(x))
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
    scaled = queries * queries.shape[3] ** -0.5
    blocks = []
    for head_queries, head_keys, head_values in zip(scaled.flatten(0, 1), keys.flatten(0, 1), values.flatten(0, 1)):
        for rows in head_queries.split(_QUERY_BLOCK):
            blocks.append((rows @ head_keys.T).softmax(-1) @ head_values)
    return torch.cat(blocks).view(queries.shape)


def _vit_block(block: Any, tokens: Tensor, kept: int | None) -> Tensor:
    """One of timm's blocks, with fused attention, computed for the first `kept` tokens only."""
    attention = block.attn
    parts = attention.qkv(block.norm1(tokens)).unflatten(-1, (3, attention.num_heads, -1))
    queries, keys, values = parts.permute(2, 0, 3, 1, 4).unbind(0)
    mixed = _attend(queries[:, :, :kept], keys, values)
    tokens = tokens[:, :kept] + block.ls1(attention.proj(mixed.transpose(1, 2).flatten(2)))
    return tokens + block.ls2(block.mlp(block.norm2(tokens)))


class DinoEncoder(Encoder):
    """Learned scene tokens read each camera through a frozen ViT with LoRA."""

    def __init__(self, preset: Preset, pretrained: bool) -> None:
        super().__init__(preset, pretrained)
        self.backbone = make_backbone(preset.input_shape, pretrained)
        for block in self.backbone.blocks:
            block.attn.qkv = LoraQkv(block.attn.qkv, preset.lora_rank)
        width = self.backbone.embed_dim
        self.scene_tokens = nn.Parameter(torch.randn(1, len(CAMERAS), preset.scene_tokens, width) * 1e-6)
        self.neck = nn.Linear(width, preset.width)
        self.run_block = _vit_block
        self._map_shape: MapShape | None = None  # The feature map is large, so it is made only on request.

    def forward(self, images: Tensor) -> EncoderOutput:
        vit = self.backbone
        batch = len(images)
        patches = vit.patch_embed(images.flatten(0, 1)) + vit.pos_embed
        scene_tokens = self.scene_tokens.expand(batch, -1, -1, -1).flatten(0, 1)
        prefix = torch.cat([vit.cls_token, vit.reg_token], dim=1).expand(len(patches), -1, -1)
        tokens = torch.cat([scene_tokens, prefix, patches], dim=1)
        *earlier_blocks, last_block = vit.blocks
        for block in earlier_blocks:
            tokens = self.run_block(block, tokens, None)
        feature_maps = []
        if self._map_shape:
            patch_tokens = last_block.norm1(tokens[:, -patches.shape[1] :])
            feature_maps.append(patch_tokens.mT.unflatten(2, self._map_shape[1:]))
        # Nothing reads the other tokens after the last block, so it computes only the scene tokens.
        tokens = _vit_block(last_block, tokens, scene_tokens.shape[1])
        with full_precision(images.device):
            tokens = self.neck(vit.norm(tokens.float()))
        return EncoderOutput(tokens.unflatten(0, (batch, -1)).flatten(1, 2), feature_maps)

    def request_feature_maps(self) -> list[MapShape]:
        self._map_shape = MapShape(self.backbone.embed_dim, *self.backbone.patch_embed.grid_size)
        return [self._map_shape]

    def compile_blocks(self) -> bool:
        """One block's graph serves all of them. Older torch cannot trace the ViT."""
        if torch.__version__ < "2.5":
            return False
        self.run_block = torch.compile(self.run_block)
        return True

    @torch.no_grad()
    def fold(self) -> None:
        """Merge LoRA and LayerScale into the frozen weights."""
        for block in self.backbone.blocks:
            block.attn.qkv = block.attn.qkv.folded()
            for layer, scale in ((block.attn.proj, block.ls1.gamma), (block.mlp.fc2, block.ls2.gamma)):
                layer.weight *= scale[:, None]
                layer.bias *= scale
            block.ls1 = block.ls2 = nn.Identity()
