"""Recipes, which are methods, and tasks, which any recipe can take. Every group's defaults are the paper's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, Union

from msgspec import Meta

from world4scorer.errors import InputError
from world4scorer.scene.metrics import HEAD_ORDER, metric_weights
from world4scorer.settings.checking import Amount, Group, Whole, named

HEADS = HEAD_ORDER
V1_HEADS = tuple(head for head in HEADS if head in metric_weights("v1"))
# Whole numbers stay whole, since stored keys hold their text.
HeadWeights = dict[str, Union[Whole, Amount]]


def _pdms_weights() -> HeadWeights:
    """The paper selects for PDMS with the weights of the metric itself. They are stored in the order of the heads."""
    weights = metric_weights("v1")
    return {head: weights[head] for head in V1_HEADS if weights[head]}


@dataclass(frozen=True)
class ScoringSettings(Group):
    """Which outcomes the network predicts, and how a plan is chosen by them."""

    heads: Annotated[tuple[str, ...], Meta(min_length=1)] = V1_HEADS
    labels: Literal["v1", "v2"] = "v1"  # The metric that labels the candidates.
    # How much each head counts when choosing a plan for PDMS, and for EPDMS.
    v1_weights: HeadWeights = field(default_factory=_pdms_weights)
    v2_weights: HeadWeights = field(
        default_factory=lambda: {"nc": 10, "dac": 13, "ddc": 6, "ttc": 14, "ep": 15, "comfort": 2.1}
    )
    inertia: Amount = 1.0  # The weight of inertial re-ranking.

    def __post_init__(self) -> None:
        super().__post_init__()
        available = HEADS if self.labels == "v2" else V1_HEADS
        for head in self.heads:
            named(dict.fromkeys(available), head, f"{self.labels} head")
        for head in (*self.v1_weights, *self.v2_weights):
            named(dict.fromkeys(self.heads), head, "head to weight")

    def weights(self, metric: str) -> dict[str, float]:
        return named({"v1": self.v1_weights, "v2": self.v2_weights}, metric, "metric")

    def labels_of(self, head: str) -> str:
        """The metric that labels a head."""
        return self.labels


@dataclass(frozen=True)
class BankSettings(Group):
    """The scene-matched trajectory bank and its loss."""

    bank_samples: Annotated[int, Meta(ge=0, le=64)] = 16
    bank_weight: Amount = 0.5
    bank_file: str = ""  # The authors' bank, in place of ours.
    # The paper's control: these labels are dealt out at random among a scene's trajectories.
    shuffle: Literal["none", "bank", "all"] = "none"

    @property
    def has_bank_loss(self) -> bool:
        return self.bank_weight > 0 and self.bank_samples > 0


@dataclass(frozen=True)
class FutureSettings(Group):
    """The future anchor and its loss."""

    future_frames: Whole = 4  # The future target lies 2 s ahead.
    future_weight: Amount = 1.0
    future_file: str = ""  # The authors' future targets, in place of the teacher's.

    @property
    def needs_teacher(self) -> bool:
        return self.future_weight > 0 and not self.future_file


@dataclass(frozen=True)
class Recipe(FutureSettings, BankSettings, ScoringSettings):
    """The paper's method. The order of its fields enters stored keys, through `Settings.changes`."""

    name: str = "paper"
    route_point_m: Amount = 0.0  # If positive, the planner is told the point of the route this far ahead.
    keep_last: bool = False  # The last weights stay, not those that happened to validate best.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.future_file and not self.future_weight:
            raise InputError(f"Recipe {self.name} has no use for future targets. Pass --recipe paper.")


@dataclass(frozen=True)
class SpatialRecipe(Recipe):
    """What recipe `spatial` adds to the paper. Each default turns its part off. See docs/spatial.md."""

    self_attention: bool = True  # Without it, the predictor scores each trajectory alone.
    shared_trunk: bool = False  # The score heads share their hidden layer.
    strict_ttc: bool = False  # Among v2 labels, TTC is v1's, which also looks beyond the plan's end.
    layout_weight: Amount = 0.0  # If positive, a BEV layout is predicted, and each trajectory reads it along its path.
    mined_weight: Amount = 0.0  # The generator also imitates the bank's best plans.
    candidate_samples: Whole = 0  # If positive, only so many of a scene's candidates are labelled at each step.
    forward_only: bool = False  # A candidate stands where it would reverse, which the metrics never punish.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bank_file and self.mined_weight:
            raise InputError("A bank file has no scores to mine targets by. Pass --recipe paper.")

    def labels_of(self, head: str) -> str:
        return "v1" if self.strict_ttc and head == "ttc" else self.labels


def for_driving(recipe: Recipe) -> Recipe:
    """A closed loop needs the route point, and labels that know of red lights and oncoming lanes."""
    name = "driving" if recipe.name == "paper" else recipe.name
    heads = recipe.heads if "tlc" in recipe.heads else (*recipe.heads, "tlc")
    v2_weights = dict(recipe.v2_weights)
    v2_weights.setdefault("tlc", 10)
    return replace(recipe, name=name, route_point_m=20.0, labels="v2", heads=heads, v2_weights=v2_weights)


# How each task changes a recipe.
TASKS: dict[str, Callable[[Recipe], Recipe]] = {"driving": for_driving}

_SPATIAL = SpatialRecipe(
    name="spatial",
    heads=HEADS,
    labels="v2",
    # Each metric's own formula, with more weight on safety, since the best-looking plan is the most overrated.
    v1_weights={"nc": 2, "dac": 2, "ttc": 6, "ep": 5, "comfort": 0.5},
    v2_weights={"nc": 4, "dac": 1, "ddc": 1, "tlc": 1, "ttc": 8, "ep": 5, "lk": 2, "comfort": 2},
    inertia=0.029,  # That costs ln(16 / 14) of utility, which is what EPDMS itself takes off.
    bank_samples=8,
    future_weight=0.0,
    keep_last=True,
    self_attention=False,
    shared_trunk=True,
    strict_ttc=True,
    layout_weight=20.0,
    mined_weight=1.0,
    candidate_samples=16,
    forward_only=True,
)
RECIPES: dict[str, Recipe] = {"paper": Recipe(), "spatial": _SPATIAL, "driving": for_driving(Recipe())}
