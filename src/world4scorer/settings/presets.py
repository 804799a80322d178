"""Presets: a planner's size and its training budget. Every group's defaults are the paper's."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from msgspec import Meta

from world4scorer.errors import InputError
from world4scorer.settings.checking import Amount, Count, Group, Share, Whole, named
from world4scorer.settings.encoders import ENCODERS, EncoderKind

_MOST_PIXELS_ON_A_CPU = 100_000  # Of one image, for a large encoder.


@dataclass(frozen=True)
class EncoderSettings(Group):
    """From images to scene tokens."""

    encoder: str = "dinov2"  # One of ENCODERS.
    pretrained: bool = True
    image_size: tuple[Count, Count] = (1148, 672)  # Width and height, before cropping.
    crop_top: Whole = 0
    # If positive, the driver compresses live frames to this quality, as the training images were.
    jpeg_quality: Annotated[int, Meta(ge=0, le=100)] = 0
    scene_tokens: Count = 16  # Per camera.
    lora_rank: Whole = 32
    patch: Count = 4  # The side of the "conv" encoder's patches.
    # The widths of the "conv" encoder's stages. A stage that widens also halves the image.
    channels: Annotated[tuple[Count, ...], Meta(min_length=1)] = (32, 48, 64)

    def __post_init__(self) -> None:
        super().__post_init__()
        multiple = named(ENCODERS, self.encoder, "encoder").side_multiple
        if any(side < 1 or side % multiple for side in self.input_shape):
            raise InputError(f"image_size less crop_top must be a width and a height, in multiples of {multiple}.")

    @property
    def encoder_kind(self) -> EncoderKind:
        return ENCODERS[self.encoder]

    @property
    def input_shape(self) -> tuple[int, int]:
        """Height and width of what the encoder sees."""
        width, height = self.image_size
        return height - self.crop_top, width

    @property
    def needs_gpu(self) -> bool:
        """Whether a CPU would take weeks: true of the ViT from about the size of preset `fast` up."""
        return self.encoder_kind.is_large and math.prod(self.input_shape) > _MOST_PIXELS_ON_A_CPU


@dataclass(frozen=True)
class NetworkSettings(Group):
    """The generator, the predictor and the score heads."""

    candidates: Count = 64
    width: Count = 256
    hidden: Count = 1024
    generator_blocks: Whole = 4
    predictor_blocks: Whole = 4
    dropout: Share = 0.1
    drop_path: Share = 0.2
    residual_poses: bool = False  # Poses are scaled offsets from constant velocity, which small networks learn faster.
    ego_in_queries: bool = False  # The predictor's queries include the ego status.


@dataclass(frozen=True)
class TeacherSettings(Group):
    """The frozen teacher that makes the future target."""

    teacher: Literal["dinov2", "thumbnail"] = "dinov2"
    teacher_size: Count = 518


@dataclass(frozen=True)
class TrainingSettings(Group):
    """The budget, the optimiser and the augmentation."""

    epochs: Amount = 25.0
    steps: Whole = 0  # If positive, it replaces `epochs`.
    batch: Count = 64
    device_batch: Count = 16  # At most, and fewer if the GPU is too small. The batch is accumulated from these.
    learning_rate: Amount = 2e-4
    rate_batch: Count = 64  # The rates are for this batch, and grow with the square root of the actual one.
    muon_rate: Amount = 0.0  # If positive, hidden matrices are trained with Muon at this rate.
    weight_decay: Amount = 0.01
    warm_up: Share = 0.1
    grid_mask: Share = 0.7
    mirror: bool = False
    checks: Count = 25  # How often the run is validated and saved.
    train_on_validation: bool = True
    clip_gradient: Amount = 0.0  # If positive, the most that the gradient's norm may be.
    route_blind_first: bool = False  # Train twice: without the route point, and then from that run with it.
    seed: Whole = 3

    def steps_for(self, scenes: int, rounding: Callable[[float], int] = math.floor) -> int:
        """As in the paper, an epoch drops its partial batch, while the schedule (`math.ceil`) counts it."""
        steps_per_epoch = max(rounding(scenes / self.batch), 1)
        return self.steps or max(math.ceil(steps_per_epoch * self.epochs), 1)


@dataclass(frozen=True)
class SpeedSettings(Group):
    """How the arithmetic is done, on devices that offer a choice."""

    mixed_precision: bool = True
    half_heads: bool = False  # Whether the score heads, too, train in half precision.
    compile: bool = True  # Whether the ViT's blocks are compiled on a GPU.


@dataclass(frozen=True)
class Preset(SpeedSettings, TrainingSettings, TeacherSettings, NetworkSettings, EncoderSettings):
    """All the groups above. The order of their fields enters stored keys, through `Settings.changes`."""

    name: str = "paper"
    recipe: str = "paper"  # The one that it takes by default.


_TINY = Preset(  # Our choice: sized for a CPU, and needs no download.
    name="tiny",
    encoder="conv",
    pretrained=False,
    image_size=(112, 64),
    crop_top=16,
    scene_tokens=4,
    width=64,
    hidden=128,
    generator_blocks=1,
    predictor_blocks=2,
    dropout=0.0,
    drop_path=0.0,
    residual_poses=True,
    ego_in_queries=True,
    teacher="thumbnail",
    steps=3000,
    batch=32,
    device_batch=32,
    learning_rate=2e-3,
    rate_batch=32,
    muon_rate=4e-3,
    warm_up=0.05,
    grid_mask=0.0,
    mirror=True,
    checks=10,
    train_on_validation=False,
    half_heads=True,
)
_TOWN = replace(
    _TINY, name="town", recipe="spatial", channels=(32, 64, 96), width=96, hidden=192, steps=24_000, checks=20
)
_FAST = Preset(name="fast", image_size=(574, 336), train_on_validation=False)  # An eighth of the arithmetic.
_SMALL = Preset(  # The paper's networks and method, on pictures that suit the town.
    name="small",
    image_size=(224, 126),
    teacher_size=224,
    device_batch=64,
    checks=5,
    train_on_validation=False,
)
_BENCH2DRIVE = Preset(
    name="bench2drive",
    recipe="driving",
    jpeg_quality=20,
    epochs=15.0,
    batch=96,
    device_batch=24,
    learning_rate=7.5e-5,
    rate_batch=96,
    weight_decay=1e-4,
    warm_up=0.05,
    checks=15,
    train_on_validation=False,
    clip_gradient=5.0,
    route_blind_first=True,
)
PRESETS = {"paper": Preset(), "fast": _FAST, "small": _SMALL, "bench2drive": _BENCH2DRIVE, "tiny": _TINY, "town": _TOWN}
