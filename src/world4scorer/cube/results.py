"""What Cube's `results.json` holds. Success rates and gains are percentages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Optional, TypedDict


class _Rates(TypedDict, total=False):
    """All of these are absent if there is no task."""

    baseline: float  # LeWM's planner.
    outcome: float  # The same planner with the outcome score.
    do_nothing: float
    random: float
    gain: float  # Of `outcome` over `baseline`.
    gained: int  # The tasks that only `outcome` solves.
    lost: int  # The tasks that only `baseline` solves.
    interval: Optional[list[float]]  # The gain's 95% interval, with tasks taken as independent, as in the paper.
    interval_by_episode: Optional[list[float]]  # The same, with the tasks of one demonstration drawn together.


class Comparison(_Rates):
    """How the arms did on the same tasks."""

    tasks: int


class SeedRates(TypedDict):
    seed: int
    baseline: float
    outcome: float


class HeadReport(TypedDict):
    """What the outcome head learned from. An accuracy is the share of validation pairs put in the right order."""

    candidates: int
    training_groups: int
    validation_groups: int
    head_accuracy: float
    cost_accuracy: float


class Sources(TypedDict):
    """The SHA-256 digests of LeWM's released files, where they were used."""

    checkpoint: Optional[str]
    dataset: Optional[str]


class CubeResults(Comparison):
    unsolved: Comparison  # Only the tasks that do not start solved.
    weight: float  # The outcome score's.
    tuning: dict[str, float]  # The success of the baseline and of each weight, on the tuning seeds.
    seeds: list[SeedRates]
    head: HeadReport
    settings: Mapping[str, Any]
    sources: Sources
    precision: str
