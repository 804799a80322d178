"""The paper's two ablations: of the future anchor, and of the bank and its labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from world4scorer.analysis.finding import BLUE, GREY, Claim, Estimator, Finding, Row
from world4scorer.analysis.pool import Pool
from world4scorer.analysis.retraining import POOLS, Retraining

ANCHORS = {"no_anchor": "no anchor", "present_anchor": "present frame", "full": "+2 s frame"}
LABELS = {"no_bank": "no bank", "full": "true labels", "shuffled_bank": "bank shuffled", "shuffled_all": "all shuffled"}
# The paper's figures, in the order of LABELS. It gives only those of the hard pool, and none without a bank.
_PAPER = {"PDMS, hard pool": ("", "72.8", "64.7", "46.1"), "Ordering accuracy, hard pool": ("", "64.2", "55.6", "51.5")}
_NO_FIGURES = ("", "", "", "")


def anchors(pool: Pool, retraining: Retraining) -> Finding:
    judged = retraining.judge(pool, list(ANCHORS))
    scores = {ANCHORS[variant]: measures["generated_pdms"] for variant, measures in judged.items()}
    none, present, future = scores.values()
    mean = pool.mean
    rows = [
        *(mean(f"PDMS, {name}", scores[name], paper) for name, paper in zip(scores, ("93.01", "92.70", "93.96"))),
        mean("+2 s less no anchor", future - none, "0.95", Claim("The future anchor helps", 0)),
        mean("+2 s less present", future - present, "1.26", Claim("Because it is the future", 0)),
        mean("Present less no anchor", present - none, "-0.31", Claim("A present anchor does not help", high=0)),
    ]
    return Finding(_method(retraining), rows, lambda figure: _plot_seeds(figure.subplots(), scores, "PDMS"))


def labels(pool: Pool, retraining: Retraining) -> Finding:
    judged = retraining.judge(pool, list(LABELS))
    panels = {}
    for kind in POOLS:
        panels[f"PDMS, {kind} pool"] = {LABELS[name]: judged[name][f"{kind}_pdms"] for name in LABELS}
        panels[f"Ordering accuracy, {kind} pool"] = {LABELS[name]: _accuracy(judged[name], kind) for name in LABELS}
    rows = []
    for title, values in panels.items():
        rows += _label_rows(pool.mean, title, values, _PAPER.get(title, _NO_FIGURES))

    def draw(figure: Any) -> None:
        figure.set_figheight(4.6)
        for axes, (title, values) in zip(figure.subplots(2, 2).flat, panels.items()):
            _plot_seeds(axes, values, title)

    pools = " Each chooses among its own candidates, and from a hard pool: a fresh bank of 64 plans, the same for all."
    return Finding(_method(retraining) + pools, rows, draw)


def _accuracy(measures: Mapping[str, np.ndarray], kind: str) -> np.ndarray:
    """The percentage of pairs that are ordered rightly; NaN in a scene whose candidates all tie."""
    pairs = measures[f"{kind}_pairs"]
    return 100 * (measures[f"{kind}_right"] / np.where(pairs, pairs, np.nan))


def _label_rows(mean: Estimator, title: str, values: Mapping[str, np.ndarray], paper: Sequence[str]) -> list[Row]:
    """One measure under each of LABELS, and the steps between them."""
    no_bank, true, bank_shuffled, all_shuffled = values.values()
    _, paper_true, paper_bank, paper_all = paper
    return [
        *(mean(f"{title}: {name}", values[name], figure) for name, figure in zip(values, paper)),
        mean(f"{title}: true less no bank", true - no_bank, "", Claim("The bank helps", 0)),
        mean(
            f"{title}: true less bank shuffled",
            true - bank_shuffled,
            _difference(paper_true, paper_bank),
            Claim("Through its true labels", 0),
        ),
        mean(
            f"{title}: bank less all shuffled",
            bank_shuffled - all_shuffled,
            _difference(paper_bank, paper_all),
            Claim("So do the candidates' own", 0),
        ),
    ]


def _difference(first: str, second: str) -> str:
    return f"{float(first) - float(second):.1f}" if first else ""


def _method(retraining: Retraining) -> str:
    steps = f" for {retraining.steps:,} steps" if retraining.steps else ""
    return (
        f"Each setting is trained{steps} with {retraining.seeds} seeds, and chooses with the v1 weights. Differences "
        "are paired by scene and seed, and the intervals combine the logs' resampling with the spread of the seeds."
    )


def _plot_seeds(axes: Any, values: Mapping[str, np.ndarray], title: str) -> None:
    """A grey dot for each seed, and their mean."""
    means = np.array([np.nanmean(seeds, axis=1) for seeds in values.values()])
    axes.plot(means, list(values), "o", color=GREY)
    axes.plot(means.mean(axis=1), list(values), "|", color=BLUE, markersize=18, markeredgewidth=3)
    axes.set(ylim=(len(values) - 0.5, -0.5), title=title)
