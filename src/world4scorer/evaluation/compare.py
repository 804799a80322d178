"""A paired comparison of two result files, ours or the devkit's."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from world4scorer.errors import InputError, some
from world4scorer.evaluation.intervals import interval
from world4scorer.evaluation.records import SummaryFile
from world4scorer.formats.navsim_results import (
    SUMMARY_FORMAT,
    SUMMARY_VERSION,
    ResultFile,
    read_results,
    read_rows,
    summary_path,
)
from world4scorer.formats.pickles import expecting
from world4scorer.jobs.files import read_typed
from world4scorer.pdm.outcomes import epdms
from world4scorer.scene.caveats import Caveats
from world4scorer.scene.store import SceneStore

_NOISE_POINTS = 1e-4  # Two machines' scores agree to 1e-6, on the scale from 0 to 1.
_STAGE_NAMES = ("stage one", "stage two")
Points = dict[str, np.ndarray]  # The scenes' sub-scores and "score", from 0 to 100.


class Difference(NamedTuple):
    """The second file less the first, in points from 0 to 100."""

    scenes: int
    first: float
    second: float
    interval: list[float] | None
    sub_scores: dict[str, float]  # Their differences.

    @property
    def difference(self) -> float:
        return self.second - self.first


class MovedScene(NamedTuple):
    token: str
    first: float
    second: float
    causes: str  # The sub-scores that changed.


class Comparison(NamedTuple):
    metric: str
    means: dict[str, Difference]  # By a name that is official only if the figure is.
    by_log: bool  # Otherwise scenes were resampled, which gives too narrow an interval.
    moved: list[MovedScene]  # The one that moved most comes first.
    left_out: int
    caveats: list[Caveats]  # Of the first file, and of the second.


class _Summary(NamedTuple):
    """What we write beside a result file. The devkit's files have none, and get the default."""

    protocol: str = ""
    logs: Mapping[str, str] = {}  # By token.
    caveats: Caveats = Caveats()


def compare(first: Path, second: Path, logs: Path | None = None, partial: bool = False) -> Comparison:
    """`logs` is a scene store, or a table with the columns token and log_name. Our own files bring theirs along."""
    old_file, new_file = read_results(first), read_results(second)
    old_summary, new_summary = _read_summary(first), _read_summary(second)
    _require_one_protocol([first, second], [old_file, new_file], [old_summary, new_summary])

    old_rows, new_rows = _valid_rows(old_file), _valid_rows(new_file)
    tokens = [token for token in old_rows if token in new_rows]
    unpaired = sorted({*old_file.tokens, *new_file.tokens}.difference(tokens))
    if not tokens or (unpaired and not partial):
        hint = " Pass --partial to compare the rest." if tokens else ""
        raise InputError(
            f"{len(unpaired)} scenes are missing or invalid in {first} or {second}: {some(unpaired)}.{hint}"
        )
    old_order = [old_rows[token] for token in tokens]
    new_order = [new_rows[token] for token in tokens]
    old = {name: 100 * values[old_order] for name, values in old_file.values.items()}
    new = {name: 100 * values[new_order] for name, values in new_file.values.items()}

    known_logs = _read_logs(logs, tokens) if logs else {**old_summary.logs, **new_summary.logs}
    # A scene of an unknown log is resampled as if it were a log of its own.
    scene_logs = np.array([known_logs.get(token, token) for token in tokens])
    if old_file.stages is None:
        name = "shared scenes" if unpaired else "all scenes"
        means = {name: _plain_mean(old, new, scene_logs, np.full(len(tokens), True))}
    else:
        stages = old_file.stages[old_order]
        plain = {int(stage): _plain_mean(old, new, scene_logs, stages == stage) for stage in np.unique(stages)}
        means = _two_stage_means(old_file, new_file, plain, same_scenes=not unpaired)
    return Comparison(
        metric=old_file.metric,
        means=means,
        by_log=all(token in known_logs for token in tokens),
        moved=_moved(tokens, old, new),
        left_out=len(unpaired),
        caveats=[old_summary.caveats, new_summary.caveats],
    )


def _require_one_protocol(paths: Sequence[Path], files: Sequence[ResultFile], summaries: Sequence[_Summary]) -> None:
    """A table tells only its metric and stages. Our summaries tell the rest, such as the traffic."""
    kinds = [file.metric if file.stages is None else f"{file.metric}, two-stage" for file in files]
    if kinds[0] == kinds[1] and all(summary.protocol for summary in summaries):
        kinds = [summary.protocol for summary in summaries]
    if kinds[0] != kinds[1]:
        raise InputError(f"{paths[0]} ({kinds[0]}) and {paths[1]} ({kinds[1]}) follow different protocols.")
    for path, file, summary in zip(paths, files, summaries):
        if not summary.protocol:
            _warn_of_old_filter(path, file)


def _valid_rows(file: ResultFile) -> dict[str, int]:
    return {token: row for row, token in enumerate(file.tokens) if np.isfinite(file.values["score"][row])}


def _plain_mean(old: Points, new: Points, logs: np.ndarray, chosen: np.ndarray) -> Difference:
    changes = {name: new[name][chosen] - old[name][chosen] for name in old}
    bounds = interval(changes.pop("score"), logs[chosen])
    sub_scores = {name: float(np.nanmean(change)) for name, change in changes.items() if np.isfinite(change).any()}
    before, after = float(old["score"][chosen].mean()), float(new["score"][chosen].mean())
    return Difference(int(chosen.sum()), before, after, bounds, sub_scores)


def _two_stage_means(
    first: ResultFile, second: ResultFile, plain: dict[int, Difference], same_scenes: bool
) -> dict[str, Difference]:
    """The files' own rows, since the scenes' rows lack the weights. Failing that, plain means that say so."""
    if not (same_scenes and len(plain) == 2 and first.stage_rows and second.stage_rows):
        return {f"plain mean of {('first', 'second')[stage]}-stage scenes": mean for stage, mean in plain.items()}
    means = {}
    for name, mean, old, new in zip(_STAGE_NAMES, plain.values(), first.stage_rows, second.stage_rows):
        before, after = 100 * old["score"], 100 * new["score"]
        # The plain mean's interval holds only where the official figure is that mean, as stage one's normally is.
        unweighted = np.allclose([before, after], [mean.first, mean.second], rtol=0, atol=_NOISE_POINTS)
        sub_scores = {sub: 100 * (new[sub] - old[sub]) for sub in mean.sub_scores}
        means[name] = Difference(mean.scenes, before, after, mean.interval if unweighted else None, sub_scores)
    if first.total is not None and second.total is not None:
        means["two-stage score"] = Difference(len(first.tokens), 100 * first.total, 100 * second.total, None, {})
    return means


def _moved(tokens: list[str], old: Points, new: Points) -> list[MovedScene]:
    changes = {name: np.abs(new[name] - old[name]) for name in old}
    change = changes.pop("score")
    moved = []
    count = (change > _NOISE_POINTS).sum()
    for row in np.argsort(-change, kind="stable")[:count]:
        causes = ", ".join(name for name, sub_change in changes.items() if sub_change[row] > 1)
        moved.append(MovedScene(tokens[row], old["score"][row], new["score"][row], causes))
    return moved


def _read_summary(table: Path) -> _Summary:
    path = summary_path(table)
    if not path.exists():
        return _Summary()
    summary = read_typed(path, SUMMARY_FORMAT, SUMMARY_VERSION, SummaryFile)
    with expecting(path, "a score summary"):
        logs = {token: log for log, tokens in summary["logs"].items() for token in tokens}
        return _Summary(summary["protocol"], logs, Caveats.of_result(summary))


def _read_logs(path: Path, tokens: list[str]) -> dict[str, str]:
    if path.is_dir():
        store = SceneStore(path)
        logs = {token: store.entry(token).name for token in store}
    else:
        logs = {row["token"]: row["log_name"] for row in read_rows(path, "log_name")}
    if unknown := [token for token in tokens if not logs.get(token)]:
        raise InputError(f"{path} does not give the log of {len(unknown)} scenes: {some(unknown)}.")
    return logs


def _warn_of_old_filter(path: Path, file: ResultFile) -> None:
    """Until September 2025, v2 forgave the printed sub-scores and not the score, which then falls short of them."""
    if file.metric != "v2":
        return
    shortfall = epdms(file.values) - file.values["score"]
    of_what = "on the mean"
    if file.stages is not None:
        shortfall = shortfall[file.stages == 0]
        of_what = "of stage one, the only stage that the filter touches"
    short = shortfall > 0.02  # The smallest effect is 2/16; the margin allows for rounding.
    if short.any():
        warnings.warn(
            f"{path} was made before NAVSIM's human-filter fix of September 2025: {short.sum()} scores fall short of "
            f"their own sub-scores, by {100 * np.nanmean(shortfall):.2f} points {of_what}. It does not "
            "compare with later results.",
            stacklevel=4,
        )
