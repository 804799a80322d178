"""How much of a GPU's memory a training step takes, known before the step is tried."""

from __future__ import annotations

import math

from world4scorer.scene.observation import CAMERAS
from world4scorer.settings import Preset
from world4scorer.settings.encoders import VIT_PATCH

_VIT_WIDTH = 384
_VIT_PREFIX = 5  # The class token and the registers.
# Bytes per token and channel that the ViT keeps for the backward pass, over all its blocks. These are for eager mode,
# which needs more than compiled blocks do. tests/training/test_fake_gpu.py holds them to a trace.
_VIT_HALF_BYTES = 340
_VIT_FULL_BYTES = 540
_PIXEL_BYTES = 3 * (1 + 4)  # As it arrives, and normalised.
_STATE_BYTES = 600 << 20  # The paper's weights, their gradients, AdamW's moments and the libraries' work space.


def sample_bytes(preset: Preset) -> int:
    """What each sample of a device batch adds. The generator, the predictor and the small encoders hardly count."""
    pixels = math.prod(preset.input_shape)
    per_camera = pixels * _PIXEL_BYTES
    if preset.encoder_kind.has_backbone:
        tokens = pixels // VIT_PATCH**2 + _VIT_PREFIX + preset.scene_tokens
        per_camera += tokens * _VIT_WIDTH * (_VIT_HALF_BYTES if preset.mixed_precision else _VIT_FULL_BYTES)
    return len(CAMERAS) * per_camera


def step_bytes(preset: Preset, device_batch: int) -> int:
    return _STATE_BYTES + device_batch * sample_bytes(preset)
