"""Encoders that are not the paper's: one that a CPU can train, and one without cameras."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from world4scorer.model.blocks import Attention
from world4scorer.model.encoder import Encoder, EncoderOutput, MapShape
from world4scorer.scene.observation import CAMERAS
from world4scorer.settings import Preset

_LAYERS_PER_STAGE = 3


def _stage(inputs: int, outputs: int, kernel: int, stride: int, padding: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]


def _mlp(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


def _make_stem(preset: Preset) -> tuple[nn.Sequential, list[MapShape]]:
    """The convolutions, and the shape of what each stage gives."""
    height, width = preset.input_shape
    # The first stage only cuts the image into patches, which spares the largest and slowest feature maps.
    layers = _stage(3, preset.channels[0], kernel=preset.patch, stride=preset.patch, padding=0)
    shapes = [MapShape(preset.channels[0], height // preset.patch, width // preset.patch)]
    for channels in preset.channels[1:]:
        before = shapes[-1]
        stride = 2 if channels > before.channels else 1
        layers += _stage(before.channels, channels, kernel=3, stride=stride, padding=1)
        shapes.append(MapShape(channels, math.ceil(before.rows / stride), math.ceil(before.columns / stride)))
    return nn.Sequential(*layers), shapes


class ConvEncoder(Encoder):
    """A few convolutions trained from scratch, read by each camera's scene tokens."""

    def __init__(self, preset: Preset, pretrained: bool = False) -> None:
        super().__init__(preset, pretrained)
        width = preset.width
        self.stem, shapes = _make_stem(preset)
        last = shapes[-1]
        self.neck = nn.Linear(last.channels, width)
        self.position = nn.Parameter(torch.randn(len(CAMERAS), last.rows * last.columns, width) * 0.5)
        self.scene_tokens = nn.Parameter(torch.randn(len(CAMERAS), preset.scene_tokens, width) * 0.5)
        self.mix = _mlp(width, preset.hidden)
        self.patch_norm = nn.LayerNorm(width)
        self.read = Attention(width, heads=4)
        self.mlp = _mlp(width, preset.hidden)
        # The fine feature map is what enters the last stage, unless that is the only one.
        self._fine_stages = max(len(shapes) - 1, 1)
        self._map_shapes = [shapes[self._fine_stages - 1], last._replace(channels=width)]

    def request_feature_maps(self) -> list[MapShape]:
        return self._map_shapes

    def forward(self, images: Tensor) -> EncoderOutput:
        batch = len(images)
        split = self._fine_stages * _LAYERS_PER_STAGE
        fine = self.stem[:split](images.flatten(0, 1))
        patches = self.neck(self.stem[split:](fine).flatten(2).mT) + self.position.repeat(batch, 1, 1)
        patches = patches + self.mix(patches)
        tokens = self.scene_tokens.repeat(batch, 1, 1)
        tokens = tokens + self.read(tokens, self.patch_norm(patches))
        coarse = patches.mT.unflatten(2, self._map_shapes[1][1:])
        tokens = tokens + self.mlp(tokens)
        return EncoderOutput(tokens.unflatten(0, (batch, -1)).flatten(1, 2), [fine, coarse])


class BlindEncoder(Encoder):
    """The baseline without cameras: the same scene tokens for every scene."""

    def __init__(self, preset: Preset, pretrained: bool = False) -> None:
        super().__init__(preset, pretrained)
        self.scene_tokens = nn.Parameter(torch.randn(len(CAMERAS) * preset.scene_tokens, preset.width) * 0.5)

    def forward(self, images: Tensor) -> EncoderOutput:
        return EncoderOutput(self.scene_tokens.expand(len(images), -1, -1), [])
