"""Presets (a planner's size and budget) and recipes (its method). Section numbers are the paper's."""

from __future__ import annotations

import difflib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

from world4scorer.errors import InputError

T = TypeVar("T")
BACKBONE = "vit_small_patch14_reg4_dinov2.lvd142m"
HEADS = ("nc", "dac", "ddc", "ttc", "ep", "comfort", "tlc", "lk")
MULTIPLIERS = ("nc", "dac", "ddc", "tlc")
_CHOICES = {
    "encoder": ("dinov2", "conv", "none"),
    "teacher": ("dinov2", "thumbnail"),
    "labels": ("v1", "v2"),
    "shuffle": ("none", "bank", "all"),
}


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's."""

    name: str = "paper"
    heads: tuple[str, ...] = HEADS[:6]
    labels: str = "v1"  # The metric that labels the candidates.
    # How much each head counts when choosing a plan for PDMS, and for EPDMS.
    v1_weights: dict[str, float] = field(default_factory=lambda: {"nc": 1, "dac": 1, "ttc": 5, "ep": 5, "comfort": 2})
    v2_weights: dict[str, float] = field(
        default_factory=lambda: {"nc": 10, "dac": 13, "ddc": 6, "ttc": 14, "ep": 15, "comfort": 2.1}
    )
    inertia: float = 1.0  # The weight of inertial re-ranking.
    bank_samples: int = 16
    bank_weight: float = 0.5
    bank_file: str = ""  # The authors' bank, in place of ours.
    shuffle: str = "none"  # A control: these labels are dealt out at random among a scene's trajectories.
    future_frames: int = 4  # The future target lies 2 s ahead.
    future_weight: float = 1.0
    future_file: str = ""  # The authors' future targets, in place of the teacher's.
    route_point_m: float = 0.0  # If positive, the planner is told the point of the route this far ahead.
    # Beyond the paper. See docs/spatial.md.
    independent: bool = False  # Each trajectory is scored alone, with the ego status in its state.
    strict_ttc: bool = False  # Among v2 labels, TTC is v1's, which also looks beyond the plan's end.
    layout_weight: float = 0.0  # If positive, a layout is predicted, and each trajectory reads it along its path.
    slide: float = 0.0  # Training images move sideways by up to this share of their width.
    token_dropout: float = 0.0  # Of the scene tokens that the predictor reads.
    mined_weight: float = 0.0  # The generator also imitates the bank's best plans.
    candidate_samples: int = 0  # If positive, only so many of a scene's candidates are labelled at each step.
    # If positive, so many plans are drawn around the human's at each step. They and the bank count like candidates.
    fresh_samples: int = 0
    timing_weight: float = 0.0  # A state also predicts by when its plan has a near miss, or leaves the road.
    forward_only: bool = False  # A candidate stands where it would reverse, which the metrics never punish.
    keep_last: bool = False  # The last weights stay, not those that happened to validate best.
    rate_factor: float = 1.0  # On the preset's learning rates.
    least_decay: float = 0.0  # Replaces the preset's weight decay, if that is lower.

    def weights(self, metric: str) -> dict[str, float]:
        return named({"v1": self.v1_weights, "v2": self.v2_weights}, metric, "metric")

    def labels_of(self, head: str) -> str:
        """The metric that labels a head."""
        return "v1" if self.strict_ttc and head == "ttc" else self.labels


@dataclass(frozen=True)
class Preset:
    """The defaults are the paper's."""

    name: str = "paper"
    recipe: str = "paper"
    # Encoder
    encoder: str = "dinov2"
    pretrained: bool = True
    image_size: tuple[int, int] = (1148, 672)  # Width and height, before cropping.
    crop_top: int = 0
    jpeg_quality: int = 0  # If positive, the driver compresses live frames so, as the training images were.
    scene_tokens: int = 16  # Per camera.
    lora_rank: int = 32
    patch: int = 4  # Of the "conv" encoder, as are
    channels: tuple[int, ...] = (32, 48, 64)  # its stages' widths. A stage that widens also halves the image.
    # Generator, predictor and heads
    candidates: int = 64
    width: int = 256
    hidden: int = 1024
    generator_blocks: int = 4
    predictor_blocks: int = 4
    dropout: float = 0.1
    drop_path: float = 0.2
    residual_poses: bool = False  # Poses as scaled offsets from constant velocity, which small networks learn faster.
    ego_in_queries: bool = False
    # Future target
    teacher: str = "dinov2"
    teacher_size: int = 518
    # Training
    epochs: float = 25.0
    steps: int = 0  # If positive, it replaces `epochs`.
    batch: int = 64
    device_batch: int = 16  # At most, and fewer if the GPU is too small. The batch is accumulated from these.
    learning_rate: float = 2e-4
    rate_batch: int = 64  # The rates are for this batch, and grow with the square root of the actual one.
    muon_rate: float = 0.0  # If positive, hidden matrices are trained with Muon at this rate.
    weight_decay: float = 0.01
    warm_up: float = 0.1
    grid_mask: float = 0.7
    mirror: bool = False
    checks: int = 25  # How often the run is validated and saved.
    train_on_validation: bool = True
    clip_gradient: float = 0.0  # If positive, the most that the gradient's norm may be.
    route_blind_first: bool = False  # Train twice: without the route point, and then from that run with it.
    seed: int = 3
    # Speed
    mixed_precision: bool = True
    half_heads: bool = False  # Whether the score heads, too, train in half precision.
    compile: bool = True  # The ViT's blocks, on a GPU.

    def steps_for(self, scenes: int, rounding: Callable[[float], int] = math.floor) -> int:
        """As in the paper, an epoch drops its partial batch, while the schedule (`math.ceil`) counts it."""
        return self.steps or max(math.ceil(max(rounding(scenes / self.batch), 1) * self.epochs), 1)

    @property
    def input_shape(self) -> tuple[int, int]:
        """Height and width of what the encoder sees."""
        return self.image_size[1] - self.crop_top, self.image_size[0]

    @property
    def needs_gpu(self) -> bool:
        """Whether a CPU would take weeks: true of the ViT from about the size of preset `fast` up."""
        return self.encoder == "dinov2" and math.prod(self.input_shape) > 100_000


# For a closed loop: labels that know of red lights and oncoming lanes, and the route point.
_DRIVING = Recipe(name="driving", heads=HEADS[:7], labels="v2", route_point_m=20.0)
_SPATIAL = Recipe(
    name="spatial",
    heads=HEADS,
    labels="v2",
    # Each metric's own formula, with more weight on safety, since the best-looking plan is the most overrated.
    v1_weights={"nc": 2, "dac": 2, "ttc": 6, "ep": 5, "comfort": 0.5},
    v2_weights={"nc": 4, "dac": 1, "ddc": 1, "tlc": 1, "ttc": 8, "ep": 5, "lk": 2, "comfort": 2},
    inertia=0.029,  # ln(16 / 14) of utility: what EPDMS itself takes off.
    bank_samples=8,
    future_weight=0.0,
    independent=True,
    strict_ttc=True,
    layout_weight=20.0,
    slide=0.036,
    token_dropout=0.2,
    mined_weight=1.0,
    candidate_samples=16,
    fresh_samples=8,
    timing_weight=2.0,
    forward_only=True,
    keep_last=True,
    rate_factor=1.5,
    least_decay=0.2,
)
RECIPES = {
    "paper": Recipe(),
    "spatial": _SPATIAL,
    "driving": replace(_DRIVING, v2_weights={**_DRIVING.v2_weights, "tlc": 10}),
}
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


@dataclass(frozen=True)
class Settings:
    preset: Preset
    recipe: Recipe

    def __post_init__(self) -> None:
        preset, recipe = self.preset, self.recipe
        values = {**asdict(preset), **asdict(recipe)}
        for name, choices in _CHOICES.items():
            named(dict.fromkeys(choices), values[name], name)
        for name, value in values.items():
            if isinstance(value, (int, float)) and not 0 <= value < 1e9:
                raise InputError(f"The setting {name} is {value}; it must be zero or more.")
        for name in ("batch", "device_batch", "candidates", "width", "hidden", "scene_tokens", "checks", "rate_batch"):
            if values[name] < 1:
                raise InputError(f"The setting {name} must be at least 1.")
        for head in recipe.heads:
            named(dict.fromkeys(HEADS if recipe.labels == "v2" else HEADS[:6]), head, f"{recipe.labels} head")
        for weights in (recipe.v1_weights, recipe.v2_weights):
            for head in weights:
                named(dict.fromkeys(recipe.heads), head, "head to weight")
        most = {"bank_samples": 64, "jpeg_quality": 100, "slide": 0.07, "token_dropout": 0.9, "fresh_samples": 1024}
        for name, limit in most.items():
            if values[name] > limit:
                raise InputError(f"The setting {name} must be at most {limit}.")
        if recipe.bank_file and (recipe.mined_weight or recipe.fresh_samples):
            raise InputError("A bank file goes with neither mined targets nor fresh samples. Pass --recipe paper.")
        if recipe.future_file and not recipe.future_weight:
            raise InputError(f"Recipe {recipe.name} has no use for future targets. Pass --recipe paper.")
        if recipe.fresh_samples and recipe.shuffle == "bank":
            raise InputError("With fresh_samples the bank has no labels of its own to shuffle. Pass --recipe paper.")
        patch = 14 if preset.encoder == "dinov2" else 1
        if len(preset.image_size) != 2 or any(side < 1 or side % patch for side in preset.input_shape):
            raise InputError(f"image_size less crop_top must be a width and a height, in multiples of {patch}.")

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    def changes(self) -> dict[str, Any]:
        """What differs from the paper's settings. Unlike `to_json`, it stays the same when a setting is added."""
        values, defaults = {**asdict(self.recipe), **asdict(self.preset)}, {**asdict(Recipe()), **asdict(Preset())}
        return {name: value for name, value in values.items() if value != defaults[name]}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Settings:
        return cls(changed(Preset(), content["preset"]), changed(Recipe(), content["recipe"]))


def make_settings(preset: str, recipe: str | None = None, changes: Sequence[str] = (), **values: Any) -> Settings:
    """Named settings, changed by keywords and by texts such as `width=128` or `image_size=[224,128]`."""
    size = named(PRESETS, preset, "preset")
    values = {name: value for name, value in values.items() if value is not None}
    values.update(parse_changes(changes))
    method = named(RECIPES, str(values.get("recipe") or recipe or size.recipe), "recipe")
    if "weight_decay" in values:  # What the user asks for stands.
        values.setdefault("least_decay", 0.0)
    for name in values:
        named({**asdict(size), **asdict(method)}, name, "setting")
    for_method = {name: values.pop(name) for name in list(values) if name not in asdict(size)}
    return Settings(changed(size, {**values, "recipe": method.name}), changed(method, for_method))


def parse_changes(changes: Sequence[str]) -> dict[str, Any]:
    values = {}
    for change in changes:
        name, _, text = change.partition("=")
        try:
            values[name.strip()] = json.loads(text.replace("True", "true").replace("False", "false"))
        except ValueError:
            values[name.strip()] = text
    return values


def named(options: Mapping[str, T], name: str, what: str) -> T:
    if name not in options:
        close = difflib.get_close_matches(str(name), list(options), 1)
        hint = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(options)}."
        raise InputError(f"There is no {what} {name!r}. {hint}")
    return options[name]


def changed(settings: Any, values: Mapping[str, Any]) -> Any:
    changes = {}
    for name, value in values.items():
        default = named(asdict(settings), name, "setting")
        value = tuple(value) if isinstance(value, list) else value
        changes[name] = float(value) if isinstance(default, float) and type(value) is int else value
        if type(changes[name]) is not type(default):
            raise InputError(f"The setting {name} is {value!r}; expected something like {json.dumps(default)}.")
    return replace(settings, **changes)
