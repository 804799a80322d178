"""The protocol's constants, and the presets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from world4scorer.errors import InputError
from world4scorer.settings import changed, named, parse_changes

ACTION, BLOCK, HORIZON = 5, 5, 5  # Values in an action, actions in a block, and blocks in a plan.
PLAN_STEPS, PLANS, EPISODE_STEPS = BLOCK * HORIZON, 2, 200
SUCCESS_M = 0.04
CUBE = slice(14, 17)  # Where `qpos` has the cube's centre.
_MAY_BE_ZERO = ("image_size", "seed", "tuning_episodes", "report_episodes", "tuning_seeds", "report_seeds")


@dataclass(frozen=True)
class Sizes:
    """Of a world model. The defaults are LeWM's."""

    image_size: int = 224  # 0 for states.
    patch: int = 14
    encoder_width: int = 192
    encoder_blocks: int = 12
    encoder_heads: int = 3
    latent: int = 192
    projector: int = 2048
    context: int = 3  # How many latents the predictor looks back on.
    width: int = 192
    blocks: int = 6
    heads: int = 16
    head_width: int = 64
    hidden: int = 2048
    action_hidden: int = 768
    dropout: float = 0.1

    @property
    def has_small_predictor(self) -> bool:
        """Whether a search on each core beats one on the GPU, whose time would go into launching kernels."""
        return self.blocks * self.width * self.hidden < 500_000


@dataclass(frozen=True)
class CubeSettings(Sizes):
    """The defaults are the paper's."""

    name: str = "paper"
    seed: int = 0
    # Data
    episodes: int = 10_000
    # Episodes set aside for tasks. With none, tasks come from all episodes, and training keeps those without one.
    tuning_episodes: int = 0
    report_episodes: int = 0
    plain_pictures: bool = False
    # World model
    steps: int = 130_000  # About ten epochs of the released data set.
    batch: int = 128
    learning_rate: float = 5e-5
    directions: int = 1024  # Of SIGReg.
    mixed_precision: bool = True
    # Search
    samples: int = 300
    elites: int = 30
    iterations: int = 10
    # Labels and head
    label_tasks: int = 400
    label_groups: int = 10  # Of each plan's iterations,
    label_candidates: int = 300  # and of each iteration's candidates.
    head: str = "ranking"
    head_epochs: int = 80
    head_batch: int = 64  # Groups.
    head_rate: float = 1e-3
    head_decay: float = 1e-4
    # Protocol
    weights: tuple[float, ...] = (0.1, 0.2, 0.3, 0.5, 1.0)
    tasks: int = 50  # Per seed.
    tuning_seeds: tuple[int, ...] = (200, 201, 202, 203)
    report_seeds: tuple[int, ...] = (42, *range(10))

    def __post_init__(self) -> None:
        named(dict.fromkeys(("ranking", "tracking")), self.head, "head")
        least = {**dict.fromkeys(_MAY_BE_ZERO, 0), **dict.fromkeys(("elites", "label_candidates", "batch"), 2)}
        for name, value in asdict(self).items():
            values, whole = (
                value if isinstance(value, tuple) else (value,),
                name != "weights" and type(value) is not float,
            )
            low, kinds = least.get(name, int(whole)), (int,) if whole else (int, float)
            if not isinstance(value, (str, bool)) and not (
                values and all(type(one) in kinds and low <= one < 1e9 for one in values)
            ):
                raise InputError(f"The setting {name} is {value}; it takes {'whole ' * whole}numbers from {low} up.")
        for small, large in (("elites", "samples"), ("label_candidates", "samples"), ("label_groups", "iterations")):
            if getattr(self, small) > getattr(self, large):
                raise InputError(f"The setting {small} must be at most {large}.")
        if self.image_size % self.patch or self.encoder_width % self.encoder_heads * self.image_size:
            raise InputError("image_size must be a multiple of patch, and encoder_width of encoder_heads.")
        if self.dropout >= 1 or self.context * BLOCK >= EPISODE_STEPS:
            raise InputError(f"dropout must be below 1, and context below {EPISODE_STEPS // BLOCK}.")
        if len({*self.tuning_seeds, *self.report_seeds}) < len(self.tuning_seeds + self.report_seeds):
            raise InputError("The tuning seeds and the report seeds must all differ.")
        object.__setattr__(self, "weights", tuple(dict.fromkeys(map(float, self.weights))))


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


def decided_by(settings: CubeSettings, stage: str) -> dict[str, Any]:
    """The settings that the "world model" or the "labels" depend on."""
    later = ("head", "weights") + ("samples", "elites", "iterations", "label_") * (stage == "world model")
    return {
        name: value for name, value in asdict(settings).items() if name in asdict(Sizes()) or not name.startswith(later)
    }


def cube_settings(preset: str, changes: Sequence[str] = (), **values: Any) -> CubeSettings:
    return changed(named(PRESETS, preset, "preset"), {**values, **parse_changes(changes)})
