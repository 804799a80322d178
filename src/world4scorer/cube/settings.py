"""The protocol's constants, and the presets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

from msgspec import Meta

from world4scorer.errors import InputError
from world4scorer.settings.checking import LIMIT, Amount, Count, Group, Whole, changed, named, parse_changes

ACTION = 5  # Values in an action.
BLOCK = 5  # Actions in a block.
HORIZON = 5  # Blocks in a plan.
PLAN_STEPS = BLOCK * HORIZON
PLANS = 2  # For each task.
EPISODE_STEPS = 200
SUCCESS_M = 0.04
CUBE = slice(14, 17)  # Where `qpos` has the cube's centre.
_Several = Annotated[int, Meta(ge=2, lt=LIMIT)]
_Seeds = Annotated[tuple[Whole, ...], Meta(min_length=1)]


@dataclass(frozen=True)
class Sizes(Group):
    """Of a world model. The defaults are LeWM's."""

    image_size: Whole = 224  # 0 for states.
    patch: Count = 14
    encoder_width: Count = 192
    encoder_blocks: Count = 12
    encoder_heads: Count = 3
    latent: Count = 192
    projector: Count = 2048
    context: Count = 3  # How many latents the predictor looks back on.
    width: Count = 192
    blocks: Count = 6
    heads: Count = 16
    head_width: Count = 64
    hidden: Count = 2048
    action_hidden: Count = 768
    dropout: Annotated[float, Meta(ge=0, lt=1)] = 0.1

    @property
    def has_small_predictor(self) -> bool:
        """Whether a search on each core beats one on the GPU, whose time would go into launching kernels."""
        return self.blocks * self.width * self.hidden < 500_000


@dataclass(frozen=True)
class CubeSettings(Sizes):
    """The defaults are the paper's."""

    name: str = "paper"
    seed: Whole = 0
    # Data
    episodes: Count = 10_000
    # Episodes set aside for tasks. With none, tasks come from all episodes, and training keeps those without one.
    tuning_episodes: Whole = 0
    report_episodes: Whole = 0
    plain_pictures: bool = False
    # World model
    steps: Count = 130_000  # About ten epochs of the released data set.
    batch: _Several = 128
    learning_rate: Amount = 5e-5
    directions: Count = 1024  # Of SIGReg.
    mixed_precision: bool = True
    # Search
    samples: Count = 300
    elites: _Several = 30
    iterations: Count = 10
    # Labels and head
    label_tasks: Count = 400
    label_groups: Count = 10  # How many of each plan's iterations are labelled.
    label_candidates: _Several = 300  # How many of each iteration's candidates are labelled.
    head: Literal["ranking", "tracking"] = "ranking"
    head_epochs: Count = 80
    head_batch: Count = 64  # Groups.
    head_rate: Amount = 1e-3
    head_decay: Amount = 1e-4
    # Protocol
    weights: Annotated[tuple[Amount, ...], Meta(min_length=1)] = (0.1, 0.2, 0.3, 0.5, 1.0)
    tasks: Count = 50  # Per seed.
    tuning_seeds: _Seeds = (200, 201, 202, 203)
    report_seeds: _Seeds = (42, *range(10))

    def __post_init__(self) -> None:
        super().__post_init__()
        for small, large in (("elites", "samples"), ("label_candidates", "samples"), ("label_groups", "iterations")):
            if getattr(self, small) > getattr(self, large):
                raise InputError(f"The setting {small} must be at most {large}.")
        if self.image_size and (self.image_size % self.patch or self.encoder_width % self.encoder_heads):
            raise InputError("image_size must be a multiple of patch, and encoder_width of encoder_heads.")
        if self.context * BLOCK >= EPISODE_STEPS:
            raise InputError(f"context must be below {EPISODE_STEPS // BLOCK}.")
        if len({*self.tuning_seeds, *self.report_seeds}) < len(self.tuning_seeds + self.report_seeds):
            raise InputError("The tuning seeds and the report seeds must all differ.")
        object.__setattr__(self, "weights", tuple(dict.fromkeys(self.weights)))  # Each is tried once.


_CPU = CubeSettings(
    name="cpu",
    image_size=0,
    encoder_width=64,
    latent=32,
    projector=128,
    context=1,
    width=64,
    blocks=2,
    heads=2,
    head_width=32,
    hidden=128,
    action_hidden=256,
    dropout=0.0,
    episodes=600,
    tuning_episodes=50,
    report_episodes=150,
    steps=6000,
    learning_rate=2e-3,
    directions=64,
    label_tasks=1200,
    label_groups=3,
    label_candidates=6,
    head="tracking",
    head_epochs=30,
    head_batch=24,
    head_rate=3e-3,
    head_decay=0.05,
    weights=(0.3, 0.5, 1.0, 2.0, 4.0),
)
# A short run through the paper's code path, not a serious attempt at the task.
_PIXELS = replace(
    _CPU,
    name="pixels",
    image_size=48,
    patch=12,
    encoder_blocks=2,
    encoder_heads=2,
    plain_pictures=True,
    episodes=160,
    tuning_episodes=10,
    report_episodes=30,
    steps=2000,
    batch=64,
    learning_rate=1e-3,
    label_tasks=100,
    weights=(0.3, 1.0),
    tuning_seeds=(200,),
    report_seeds=(42, 0),
)
# From pixels in earnest, with a GPU for the world model.
_GPU = replace(
    _CPU,
    name="gpu",
    image_size=96,
    patch=12,
    encoder_width=128,
    encoder_blocks=4,
    encoder_heads=4,
    plain_pictures=True,
    episodes=2000,
    steps=8000,
    batch=256,
    learning_rate=1e-3,
    directions=256,
    label_tasks=800,
    label_candidates=12,
)
PRESETS = {"cpu": _CPU, "pixels": _PIXELS, "gpu": _GPU, "paper": CubeSettings()}


def decided_by(settings: CubeSettings, stage: str) -> dict[str, object]:
    """The settings that the "world model" or the "labels" depend on."""
    later_prefixes: tuple[str, ...] = ("head", "weights")
    if stage == "world model":
        later_prefixes += ("samples", "elites", "iterations", "label_")
    sizes = asdict(Sizes())
    return {
        name: value for name, value in asdict(settings).items() if name in sizes or not name.startswith(later_prefixes)
    }


def cube_settings(preset: str, changes: Sequence[str] = (), **values: Any) -> CubeSettings:
    return changed(named(PRESETS, preset, "preset"), {**values, **parse_changes(changes)})
