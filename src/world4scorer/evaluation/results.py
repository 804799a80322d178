"""One plan per scene, scored as the devkit's scripts score a split."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from world4scorer.evaluation.intervals import interval
from world4scorer.evaluation.records import SubScores, Summary, SummaryContext, SummaryDetails, SummaryFile
from world4scorer.evaluation.two_stage import Side, extended_comfort_in_groups, follow_up_weights, whole_groups
from world4scorer.formats.navsim_results import (
    AVERAGE_ROWS,
    COLUMNS,
    STAGES,
    SUMMARY_FORMAT,
    SUMMARY_VERSION,
    TWO_STAGE_ROWS,
    summary_path,
    write_rows,
)
from world4scorer.jobs.files import write_document
from world4scorer.jobs.progress import track
from world4scorer.pdm.outcomes import VERDICT, with_extended_comfort
from world4scorer.pdm.pairs import Frame, FrameRollouts
from world4scorer.pdm.scorer import Judge
from world4scorer.scene.caveats import Caveats
from world4scorer.scene.store import SceneStore

Value = TypeVar("Value", float, np.ndarray)
Columns = dict[str, np.ndarray]  # The sub-scores and "score", from 0 to 1.


@dataclass(frozen=True, eq=False)
class Results:
    """A split's scores. `values` has one for each scene.

    The split's score is the mean of `units["score"]`: one unit per scene, or in two stages one per side of a group.
    """

    metric: str
    traffic: str
    tokens: list[str]
    logs: list[str]
    values: Columns
    units: Columns
    unit_logs: list[str]
    counted: int  # The scenes that reach the split's score: in two stages, those of whole groups.
    caveats: Caveats
    stages: tuple[dict[str, float], dict[str, float]] | None = None  # Each stage's means.
    second_stage: np.ndarray | None = None  # bool (scenes,)

    @property
    def protocol(self) -> str:
        if self.metric == "v1":
            return "PDMS, NAVSIM v1.1"
        traffic = "log replay" if self.traffic == "replay" else "reactive traffic"
        stages = "two-stage" if self.stages else "one-stage"
        return f"EPDMS, NAVSIM v2.2 with the September 2025 human-filter fix, {stages}, {traffic}"

    def summary(self) -> Summary:
        """Scores from 0 to 100."""
        sub_scores = _points(_means(self.units))
        score = sub_scores.pop("score")
        details: SummaryDetails = {}
        if self.metric == "v2":
            details["extended_comfort_scenes"] = int(np.isfinite(self.values["ec"]).sum())
        if self.stages:
            stage_one, stage_two = map(_points, self.stages)
            details["stage_one"] = stage_one.pop("score")
            details["stage_one_sub_scores"] = stage_one
            details["stage_two"] = stage_two.pop("score")
            details["stage_two_sub_scores"] = stage_two
            sub_scores = dict.fromkeys(sub_scores)  # Only the stages have sub-scores. Their products mean nothing.
        return {
            "protocol": self.protocol,
            "scenes": self.counted,
            "score": score,
            "interval": interval(100 * self.units["score"], self.unit_logs),
            **details,
            "sub_scores": sub_scores,
            "caveats": self.caveats.to_json(),
        }

    def with_caveats(self, caveats: Caveats) -> Results:
        """Adds those of the plans or the planner to those of the scenes."""
        return replace(self, caveats=self.caveats | caveats)

    def write(self, path: Path, context: SummaryContext) -> None:
        """The official CSV and, since that has no room for them, the protocol and the logs in a file beside it."""
        names = COLUMNS[self.metric]
        suffixes = STAGES if self.stages else ("",)
        columns = [theirs + suffix for suffix in suffixes for theirs in names.values()]
        write_rows(path, [*columns, "score"], self._rows(names))
        logs: dict[str, list[str]] = {}
        for token, log in zip(self.tokens, self.logs):
            logs.setdefault(log, []).append(token)
        content: SummaryFile = {**self.summary(), **context, "logs": logs}
        write_document(summary_path(path), SUMMARY_FORMAT, SUMMARY_VERSION, content)

    def _rows(self, names: Mapping[str, str]) -> Iterator[tuple[str, dict[str, float]]]:
        """Each row's token and cells. `names` gives the devkit's name for each of ours."""

        def cells(values: Mapping[str, float], suffix: str) -> dict[str, float]:
            return {**{theirs + suffix: values[ours] for ours, theirs in names.items()}, "score": values["score"]}

        for row, token in enumerate(self.tokens):
            suffix = "" if self.second_stage is None else STAGES[int(self.second_stage[row])]
            yield token, cells({name: column[row] for name, column in self.values.items()}, suffix)
        if self.stages:
            one, two = (cells(means, suffix) for means, suffix in zip(self.stages, STAGES))
            combined = {**one, **two, "score": self.units["score"].mean()}
            yield from zip(TWO_STAGE_ROWS, (one, two, combined))
        else:
            yield AVERAGE_ROWS[self.metric], cells(_means(self.units), "")


def scored_tokens(store: SceneStore, metric: str) -> list[str]:
    """The scenes that a metric's official run covers: v1 knows no synthetic ones."""
    return [token for token in store if metric == "v2" or not store[token].synthetic]


def default_traffic(store: SceneStore, metric: str) -> str:
    return "reactive" if metric == "v2" and store.groups else "replay"


def score_split(store: SceneStore, plans: Mapping[str, np.ndarray], metric: str, traffic: str | None = None) -> Results:
    """Score the checked plans (8, 3) or (40, 3) that are given. v2 has two stages if the store has groups."""
    traffic = traffic or default_traffic(store, metric)
    if metric == "v2" and store.groups:
        return _score_two_stages(store, plans, traffic)
    return _score_one_stage(store, plans, metric, traffic)


class _Judged(NamedTuple):
    token: str
    log: str
    synthetic: bool
    verdict: np.void
    rollout: FrameRollouts


def _judge_plans(
    store: SceneStore, tokens: Sequence[str], plans: Mapping[str, np.ndarray], metric: str, traffic: str
) -> Iterator[_Judged]:
    for token in track(tokens, f"Scoring {metric}"):
        scene = store[token]
        judge = Judge(scene, metric, traffic)
        rollout = judge.roll_out(plans[token][None])
        frame = Frame(scene.drive, int(judge.frame["time_us"]))
        yield _Judged(token, scene.log_name, scene.synthetic, judge.judge(rollout)[0], FrameRollouts(frame, rollout))


def _score_one_stage(store: SceneStore, plans: Mapping[str, np.ndarray], metric: str, traffic: str) -> Results:
    tokens = [token for token in store if token in plans]
    verdicts = np.empty(len(tokens), VERDICT)
    extended = np.full(len(tokens), np.nan)
    logs = []
    previous: FrameRollouts | None = None
    for row, judged in enumerate(_judge_plans(store, tokens, plans, metric, traffic)):
        verdicts[row] = judged.verdict
        logs.append(judged.log)
        if metric == "v2" and not judged.synthetic:
            if previous and judged.rollout.frame.follows(previous.frame):
                extended[row] = judged.rollout.smooth_after(previous)[0]
            previous = judged.rollout
    values = _columns(verdicts, extended, metric)
    caveats = _caveats(store, metric, len(tokens), extended)
    return Results(
        metric, traffic, tokens, logs, values, units=values, unit_logs=logs, counted=len(tokens), caveats=caveats
    )


def _score_two_stages(store: SceneStore, plans: Mapping[str, np.ndarray], traffic: str) -> Results:
    tokens = [token for token in store if token in plans]
    rows = {token: row for row, token in enumerate(tokens)}
    judged = {one.token: one for one in _judge_plans(store, tokens, plans, "v2", traffic)}
    groups = whole_groups(store, rows)
    extended = np.full(len(tokens), np.nan)
    for token, smooth in extended_comfort_in_groups(groups, {token: one.rollout for token, one in judged.items()}):
        extended[rows[token]] = smooth
    values = _columns(np.array([one.verdict for one in judged.values()], VERDICT), extended, "v2")

    sides = [side for group in groups for side in group]
    stage_one = {name: column[[rows[side.first] for side in sides]] for name, column in values.items()}
    stage_two = _follow_up_means(store, plans, sides, values, rows)
    counted = len({token for side in sides for token in side.tokens})
    return Results(
        metric="v2",
        traffic=traffic,
        tokens=tokens,
        logs=[one.log for one in judged.values()],
        values=values,
        units={name: stage_one[name] * stage_two[name] for name in values},
        unit_logs=[judged[side.first].log for side in sides],
        counted=counted,
        caveats=_caveats(store, "v2", counted, extended),
        stages=(_means(stage_one), _means(stage_two)),
        second_stage=np.array([one.synthetic for one in judged.values()]),
    )


def _follow_up_means(
    store: SceneStore, plans: Mapping[str, np.ndarray], sides: Sequence[Side], values: Columns, rows: Mapping[str, int]
) -> Columns:
    """For each side, the weighted mean of its follow-ups' values."""
    means = {name: np.empty(len(sides)) for name in values}
    for place, side in enumerate(sides):
        weights = follow_up_weights(store, side, plans[side.first])
        follow_up_rows = [rows[token] for token in side.follow_ups]
        for name, column in values.items():
            means[name][place] = (column[follow_up_rows] * weights).sum()
    return means


def _columns(verdicts: np.ndarray, extended: np.ndarray, metric: str) -> Columns:
    values = {name: extended if name == "ec" else verdicts[name] for name in COLUMNS[metric]}
    values["score"] = with_extended_comfort(verdicts, extended)
    return values


def _caveats(store: SceneStore, metric: str, counted: int, extended: np.ndarray) -> Caveats:
    left_out = max(len(scored_tokens(store, metric)) - counted, 0)
    no_pairs = metric == "v2" and bool(np.isnan(extended).all())
    return Caveats.of_source(store.source, left_out=left_out) | Caveats(no_extended_comfort=no_pairs)


def mean_of_seeds(seeds: Sequence[Results]) -> Results:
    """Of results on the same scenes: each scene's mean, and so the mean of the seeds' scores."""

    def mean(tables: Sequence[Mapping[str, Value]]) -> dict[str, Value]:
        return {name: np.mean([table[name] for table in tables], axis=0) for name in tables[0]}

    stages = None
    if staged := [seed.stages for seed in seeds if seed.stages]:
        stages = mean([one for one, _ in staged]), mean([two for _, two in staged])
    values = mean([seed.values for seed in seeds])
    units = mean([seed.units for seed in seeds])
    return replace(seeds[0], values=values, units=units, stages=stages)


def best_in_pools(store: SceneStore, pools: Mapping[str, np.ndarray], metric: str, traffic: str) -> float:
    """The plain mean of each scene's best true score, from 0 to 100. Extended comfort, which needs a choice, is out."""
    scenes = track(pools.items(), "Scoring the pools")
    best = [Judge(store[token], metric, traffic).verdicts(pool)["score"].max() for token, pool in scenes]
    return 100 * float(np.mean(best))


def _points(means: Mapping[str, float]) -> SubScores:
    return {name: None if np.isnan(mean) else 100 * mean for name, mean in means.items()}


def _means(values: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Only extended comfort is ever missing, and its mean is over the scenes that have it."""
    return {name: float(np.nanmean(column)) if np.isfinite(column).any() else np.nan for name, column in values.items()}
