"""The JSON documents of scores and evaluations. Scores in them run from 0 to 100. See docs/conventions.md.

Each base class with `total=False` holds the entries that may be absent. Release 0.1 wrote no caveats, no precision, and
no digest but `scenes_digest`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Optional, TypedDict

SubScores = dict[str, Optional[float]]  # None where no scene has a value.


class SummaryDetails(TypedDict, total=False):
    extended_comfort_scenes: int  # In v2, how many scenes have an adjacent frame.
    stage_one: Optional[float]
    stage_one_sub_scores: SubScores
    stage_two: Optional[float]
    stage_two_sub_scores: SubScores


class _WithCaveats(TypedDict, total=False):
    caveats: Mapping[str, Any]


class Summary(SummaryDetails, _WithCaveats):
    """A split's score in one metric."""

    protocol: str
    scenes: int
    score: Optional[float]
    interval: Optional[list[float]]  # 95%, or None with a single log.
    sub_scores: SubScores


class SummaryContext(TypedDict, total=False):
    """What a summary's file says of the scenes and the plans."""

    source: Mapping[str, Any]
    seeds: list[Optional[float]]  # Each seed's score, where the summary is their mean.
    best_in_pool: float


class SummaryFile(Summary, SummaryContext):
    """SCORE.summary.json, beside a result table."""

    logs: dict[str, list[str]]  # Each log's tokens.


class Curves(TypedDict):
    """A run's training. Each point has a "step", and the values that were logged at it."""

    losses: list[Mapping[str, Any]]
    validation: list[Mapping[str, Any]]


class RunDetails(TypedDict, total=False):
    """What is known of a trained run, and not of a baseline."""

    settings: Mapping[str, Any]
    precision: str
    training: Curves
    # The pools' true scores, with log replay and without extended comfort.
    best_in_pool_v1: float
    random_in_pool_v1: float
    best_in_pool_v2: float
    random_in_pool_v2: float


class _MoreScores(TypedDict, total=False):
    epdms_framewise: Optional[float]
    pdms_reranked: Optional[float]


class Headline(_MoreScores):
    """A planner's scores. One is None if the scenes cannot be scored in its metric."""

    pdms: Optional[float]
    epdms: Optional[float]


class PlannerResults(Headline, RunDetails, _WithCaveats):
    details: dict[str, Summary]  # By the name of the score.


class Lead(TypedDict):
    """The first planner's lead over another, paired by scene."""

    lead: float
    interval: Optional[list[float]]


class Inputs(TypedDict):
    scenes: str  # The store's path.
    runs: dict[str, str]  # Each run's path, by its name among the planners.


class _Digests(TypedDict, total=False):
    content_digest: str
    pictures_digest: Optional[str]  # None if no planner uses the cameras.


class Evaluation(_Digests, _WithCaveats):
    """An evaluation's results.json."""

    source: Mapping[str, Any]
    inputs: Inputs
    scenes: int
    planners: dict[str, PlannerResults]
    differences: dict[str, dict[str, Lead]]  # By the other planner, and then by the name of the score.
    scenes_digest: str


def stage_sub_scores(summary: Summary) -> dict[str, SubScores]:
    """The sub-scores by stage, or under "" if there is only one stage.

    Of two stages, release 0.1 saved only the sub-scores' products. They mean nothing, so it gives none.
    """
    if "stage_one" not in summary:
        return {"": summary["sub_scores"]}
    if "stage_one_sub_scores" not in summary:
        return {}
    return {"stage one": summary["stage_one_sub_scores"], "stage two": summary["stage_two_sub_scores"]}
