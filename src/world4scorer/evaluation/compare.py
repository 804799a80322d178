"""A paired comparison of two result files, ours or the devkit's."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from world4scorer.errors import InputError, some
from world4scorer.evaluation.intervals import interval
from world4scorer.files import read_document
from world4scorer.readers.result_files import (
    SUMMARY_FORMAT,
    SUMMARY_VERSION,
    ResultFile,
    read_results,
    read_rows,
    summary_path,
)
from world4scorer.scene.store import SceneStore


class Difference(NamedTuple):
    """The second file less the first, in points from 0 to 100."""

    scenes: int
    first: float
    second: float
    difference: float
    interval: list[float] | None


class Comparison(NamedTuple):
    metric: str
    means: dict[str, Difference]  # "all scenes", or each stage's plain mean.
    totals: tuple[float, float] | None  # The two-stage scores, whose weights the files do not hold.
    by_log: bool  # Otherwise scenes were resampled, which gives too narrow an interval.
    sub_scores: dict[str, float]
    moved: list[tuple[str, float, float, str]]  # Token, both scores, and the sub-scores that changed.
    left_out: int


def compare(first: Path, second: Path, logs: Path | None = None, partial: bool = False, most: int = 10) -> Comparison:
    """`logs` is a scene store, or a table with the columns token and log_name. Our own files bring theirs along."""
    files = a, b = read_results(first), read_results(second)
    summaries = [
        read_document(p, SUMMARY_FORMAT, SUMMARY_VERSION) for p in map(summary_path, (first, second)) if p.exists()
    ]
    kinds = [f"{file.metric}{'' if file.stages is None else ', two-stage'}" for file in files]
    kinds = [summary["protocol"] for summary in summaries] if len(summaries) == 2 and kinds[0] == kinds[1] else kinds
    if kinds[0] != kinds[1]:
        raise InputError(f"{first} ({kinds[0]}) and {second} ({kinds[1]}) follow different protocols.")
    for path, file in zip((first, second), files):
        _warn_of_old_filter(path, file)

    rows = [{token: row for row, token in enumerate(f.tokens) if np.isfinite(f.values["score"][row])} for f in files]
    tokens = [token for token in rows[0] if token in rows[1]]
    unpaired = sorted({*a.tokens, *b.tokens}.difference(tokens))
    if not tokens or (unpaired and not partial):
        hint = " Pass --partial to compare the rest." * bool(tokens)
        raise InputError(
            f"{len(unpaired)} scenes are missing or invalid in {first} or {second}: {some(unpaired)}.{hint}"
        )
    old, new = (
        {name: 100 * v[[row[t] for t in tokens]] for name, v in f.values.items()} for f, row in zip(files, rows)
    )
    change = new["score"] - old["score"]

    known = (
        _read_logs(logs)
        if logs
        else {t: log for summary in summaries for log, ts in summary["logs"].items() for t in ts}
    )
    if logs and (unknown := [token for token in tokens if token not in known]):
        raise InputError(f"{logs} does not give the log of {len(unknown)} scenes: {some(unknown)}.")
    owners, means = np.array([known.get(token, token) for token in tokens]), {}
    stages = np.zeros(len(tokens), int) if a.stages is None else a.stages[[rows[0][token] for token in tokens]]
    for stage in np.unique(stages):
        part, name = stages == stage, "all scenes" if a.stages is None else ("stage one", "stage two")[stage]
        before, after = float(old["score"][part].mean()), float(new["score"][part].mean())
        means[name] = Difference(
            int(part.sum()), before, after, after - before, interval(change[part], owners[part].tolist())
        )

    subs = {name: new[name] - old[name] for name in old if name != "score"}
    moved = [
        (tokens[row], old["score"][row], new["score"][row], ", ".join(n for n, d in subs.items() if abs(d[row]) > 1))
        for row in np.argsort(-np.abs(change), kind="stable")[:most]
        if change[row]
    ]
    totals = (
        (100 * a.total, 100 * b.total) if a.stages is not None and a.total is not None and b.total is not None else None
    )
    sub_means = {name: float(np.nanmean(values)) for name, values in subs.items() if np.isfinite(values).any()}
    return Comparison(a.metric, means, totals, all(token in known for token in tokens), sub_means, moved, len(unpaired))


def _read_logs(path: Path) -> dict[str, str]:
    if path.is_dir():
        store = SceneStore(path)
        return {token: store.entry(token).name for token in store}
    return {row["token"]: row["log_name"] for row in read_rows(path, "log_name")}


def _warn_of_old_filter(path: Path, file: ResultFile) -> None:
    """Until September 2025, v2 forgave the printed sub-scores and not the score, which then falls short of them."""
    if file.metric != "v2":
        return
    v = file.values
    weighted = 5 * v["ep"] + 5 * v["ttc"] + 2 * v["lk"] + 2 * v["comfort"] + 2 * np.nan_to_num(v["ec"])
    formula = v["nc"] * v["dac"] * v["ddc"] * v["tlc"] * weighted / np.where(np.isnan(v["ec"]), 14, 16)
    if (short := v["score"] < formula - 0.02).any():  # The smallest effect is 2/16; the margin allows for rounding.
        warnings.warn(
            f"{path} was made before NAVSIM's human-filter fix of September 2025: {short.sum()} scores fall short of "
            f"their own sub-scores, by {100 * np.nanmean(formula - v['score']):.2f} points on the mean. It does not "
            "compare with later results.",
            stacklevel=3,
        )
