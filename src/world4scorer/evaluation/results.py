"""One plan per scene, scored as the devkit's scripts score a split."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from world4scorer.errors import InputError
from world4scorer.evaluation.intervals import interval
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
from world4scorer.pdm.comfort import extended_comfort, follows
from world4scorer.pdm.outcomes import VERDICT, with_extended_comfort
from world4scorer.pdm.scorer import Judge
from world4scorer.scene.caveats import Caveats
from world4scorer.scene.frames import world_from_ego
from world4scorer.scene.store import SceneStore, group_tokens

FOLLOW_UP_VARIANCE_M2 = 0.1


@dataclass(frozen=True, eq=False)
class Results:
    """`values` has the scenes' sub-scores and "score", from 0 to 1.

    The split's score is the mean of `units["score"]`: one unit per scene, or in two stages one per side of a group.
    """

    metric: str
    traffic: str
    tokens: list[str]
    logs: list[str]
    values: dict[str, np.ndarray]
    units: dict[str, np.ndarray]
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

    def summary(self) -> dict[str, Any]:
        """Scores from 0 to 100."""
        bounds = interval(100 * self.units["score"], self.unit_logs)
        means = _points(_means(self.units))
        summary = {"protocol": self.protocol, "scenes": self.counted, "score": means.pop("score"), "interval": bounds}
        if self.metric == "v2":
            summary["extended_comfort_scenes"] = int(np.isfinite(self.values["ec"]).sum())
        if self.stages:
            for name, stage in zip(("stage_one", "stage_two"), map(_points, self.stages)):
                summary[name] = stage.pop("score")
                summary[f"{name}_sub_scores"] = stage
            means = dict.fromkeys(means)  # Only the stages have sub-scores. Their products mean nothing.
        return {**summary, "sub_scores": means, "caveats": self.caveats.to_json()}

    def with_caveats(self, caveats: Caveats) -> Results:
        """Adds those of the plans or the planner to those of the scenes."""
        return replace(self, caveats=self.caveats | caveats)

    def write(self, path: Path, about: Mapping[str, Any]) -> None:
        """The official CSV and, since that has no room for them, the protocol and the logs in a file beside it."""
        names = COLUMNS[self.metric]
        columns = [theirs + suffix for suffix in (STAGES if self.stages else ("",)) for theirs in names.values()]
        write_rows(path, [*columns, "score"], self._rows(names))
        logs: dict[str, list[str]] = {}
        for token, log in zip(self.tokens, self.logs):
            logs.setdefault(log, []).append(token)
        write_document(summary_path(path), SUMMARY_FORMAT, SUMMARY_VERSION, {**self.summary(), **about, "logs": logs})

    def _rows(self, names: Mapping[str, str]) -> Iterator[tuple[str, dict[str, float]]]:
        def cells(values: Mapping[str, float], suffix: str) -> dict[str, float]:
            return {**{theirs + suffix: values[ours] for ours, theirs in names.items()}, "score": values["score"]}

        for row, token in enumerate(self.tokens):
            suffix = "" if self.second_stage is None else STAGES[int(self.second_stage[row])]
            yield token, cells({name: column[row] for name, column in self.values.items()}, suffix)
        if self.stages:
            one, two = (cells(means, suffix) for means, suffix in zip(self.stages, STAGES))
            yield from zip(TWO_STAGE_ROWS, (one, two, {**one, **two, "score": self.units["score"].mean()}))
        else:
            yield AVERAGE_ROWS[self.metric], cells(_means(self.units), "")


def scored_tokens(store: SceneStore, metric: str) -> list[str]:
    """The scenes that a metric's official run covers: v1 knows no synthetic ones."""
    return [token for token in store if metric == "v2" or not store[token].synthetic]


def default_traffic(store: SceneStore, metric: str) -> str:
    return "reactive" if metric == "v2" and store.groups else "replay"


def score_split(store: SceneStore, plans: Mapping[str, np.ndarray], metric: str, traffic: str | None = None) -> Results:
    """Score the checked plans (8, 3) or (40, 3) that are given. v2 has two stages if the store has groups."""
    two_stage = metric == "v2" and bool(store.groups)
    traffic = traffic or default_traffic(store, metric)
    tokens = [token for token in store if token in plans]
    verdicts, extended = np.empty(len(tokens), VERDICT), np.full(len(tokens), np.nan)
    logs, kept, previous = [], {}, None
    for row, token in enumerate(track(tokens, f"Scoring {metric}")):
        scene = store[token]
        judge = Judge(scene, metric, traffic)
        rollout, time_us = judge.roll_out(plans[token][None]), int(judge.frame["time_us"])
        verdicts[row] = judge.judge(rollout)[0]
        logs.append(scene.log_name)
        if two_stage:
            kept[token] = rollout, time_us
        elif metric == "v2" and not scene.synthetic:
            if previous and previous[0] == scene.log_name and follows(time_us - previous[2]):
                extended[row] = extended_comfort(previous[1], rollout, time_us - previous[2])[0]
            previous = scene.log_name, rollout, time_us

    rows = {token: row for row, token in enumerate(tokens)}
    groups = _whole_groups(store, rows) if two_stage else []
    for now, before, pairs in groups:
        for later, earlier in ((now, before), *pairs):  # Parity: both scenes of a pair get its extended comfort.
            if not follows(gap_us := kept[later][1] - kept[earlier][1]):
                raise InputError(f"The split pairs {later} with {earlier}, but they are {gap_us / 1e6:.2f} s apart.")
            extended[[rows[later], rows[earlier]]] = extended_comfort(kept[earlier][0], kept[later][0], gap_us)[0]

    values = {name: extended if name == "ec" else verdicts[name] for name in COLUMNS[metric]}
    values["score"] = with_extended_comfort(verdicts, extended)
    counted = len(set().union(*map(group_tokens, groups))) if two_stage else len(tokens)
    caveats = Caveats.of_source(store.source, left_out=max(len(scored_tokens(store, metric)) - counted, 0))
    caveats |= Caveats(no_extended_comfort=metric == "v2" and bool(np.isnan(extended).all()))
    if not two_stage:
        return Results(metric, traffic, tokens, logs, values, values, logs, counted, caveats)
    sides = [(group[side], [pair[side] for pair in group[2]]) for group in groups for side in (0, 1)]
    weights = [_follow_up_weights(store, plans[first], first, follow_ups) for first, follow_ups in sides]
    one = {name: column[[rows[first] for first, _ in sides]] for name, column in values.items()}
    two = {
        name: np.array([(column[[rows[t] for t in side[1]]] * weight).sum() for side, weight in zip(sides, weights)])
        for name, column in values.items()
    }
    units, unit_logs = {name: one[name] * two[name] for name in values}, [logs[rows[first]] for first, _ in sides]
    second_stage = np.array([store[token].synthetic for token in tokens])
    stages = _means(one), _means(two)
    return Results(metric, traffic, tokens, logs, values, units, unit_logs, counted, caveats, stages, second_stage)


def mean_of_seeds(seeds: Sequence[Results]) -> Results:
    """Of results on the same scenes: each scene's mean, and so the mean of the seeds' scores."""

    def mean(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        return {name: np.mean([table[name] for table in tables], axis=0) for name in tables[0]}

    values, units = mean([seed.values for seed in seeds]), mean([seed.units for seed in seeds])
    staged = [seed.stages for seed in seeds if seed.stages]
    stages = (mean([one for one, _ in staged]), mean([two for _, two in staged])) if staged else None
    return replace(seeds[0], values=values, units=units, stages=stages)


def best_in_pools(store: SceneStore, pools: Mapping[str, np.ndarray], metric: str, traffic: str) -> float:
    """The plain mean of each scene's best true score, from 0 to 100. Extended comfort, which needs a choice, is out."""
    scenes = track(pools.items(), "Scoring the pools")
    best = [Judge(store[token], metric, traffic).verdicts(pool)["score"].max() for token, pool in scenes]
    return 100 * float(np.mean(best))


def _whole_groups(store: SceneStore, rows: Mapping[str, int]) -> list[Any]:
    groups = [group for group in store.groups if group_tokens(group) <= rows.keys()]
    if not groups:
        raise InputError(f"No two-stage group of {store.path} has a plan for each of its scenes.")
    return groups


def _follow_up_weights(store: SceneStore, plan: np.ndarray, first: str, follow_ups: list[str]) -> np.ndarray:
    """By how near each starts to the plan's last pose (not the rollout's); equal if none is near."""
    end = world_from_ego(plan[-1, :2], store[first].pose)
    squares_m2 = np.array([((store[token].pose[:2] - end) ** 2).sum() for token in follow_ups])
    weights = np.exp(-squares_m2 / (2 * FOLLOW_UP_VARIANCE_M2))
    return weights / weights.sum() if weights.sum() > 1e-8 else np.full(len(weights), 1 / len(weights))


def _points(means: Mapping[str, float]) -> dict[str, float | None]:
    return {name: None if np.isnan(mean) else 100 * mean for name, mean in means.items()}


def _means(values: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Only extended comfort is ever missing, and its mean is over the scenes that have it."""
    return {name: float(np.nanmean(column)) if np.isfinite(column).any() else np.nan for name, column in values.items()}
