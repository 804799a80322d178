"""The paper's two ablations: of the future anchor, and of the bank and its labels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from world4scorer.analysis.finding import BLUE, GREY, Claim, Finding
from world4scorer.analysis.pool import Pool
from world4scorer.analysis.retraining import POOLS, Retraining

ANCHORS = {"no_anchor": "no anchor", "present_anchor": "present frame", "full": "+2 s frame"}
LABELS = {"no_bank": "no bank", "full": "true labels", "shuffled_bank": "bank shuffled", "shuffled_all": "all shuffled"}


def anchors(pool: Pool, retraining: Retraining) -> Finding:
    scores = {ANCHORS[name]: found["generated_pdms"] for name, found in retraining.judge(pool, list(ANCHORS)).items()}
    (none, present, future), mean = scores.values(), pool.mean
    rows = [
        *(mean(f"PDMS, {name}", scores[name], paper) for name, paper in zip(scores, ("93.01", "92.70", "93.96"))),
        mean("+2 s less no anchor", future - none, "0.95", Claim("The future anchor helps", 0)),
        mean("+2 s less present", future - present, "1.26", Claim("Because it is the future", 0)),
        mean("Present less no anchor", present - none, "-0.31", Claim("A present anchor does not help", high=0)),
    ]
    return Finding(_method(retraining), rows, lambda figure: _plot_seeds(figure.subplots(), scores, "PDMS"))


def labels(pool: Pool, retraining: Retraining) -> Finding:
    judged, mean, rows, panels = retraining.judge(pool, list(LABELS)), pool.mean, [], {}
    for kind in POOLS:
        shares = {
            name: found[f"{kind}_right"] / np.where(found[f"{kind}_pairs"], found[f"{kind}_pairs"], np.nan)
            for name, found in judged.items()
        }
        panels[f"PDMS, {kind} pool"] = {LABELS[name]: found[f"{kind}_pdms"] for name, found in judged.items()}
        panels[f"Ordering accuracy, {kind} pool"] = {LABELS[name]: 100 * share for name, share in shares.items()}
    papers = [("",) * 4] * 2 + [("", "72.8", "64.7", "46.1"), ("", "64.2", "55.6", "51.5")]
    for (title, values), paper in zip(panels.items(), papers):
        rows += [mean(f"{title}: {name}", values[name], figure) for name, figure in zip(values, paper)]
        none, true, bank, everything = values.values()
        leads = [f"{float(a) - float(b):.1f}" if a else "" for a, b in (paper[1:3], paper[2:4])]
        rows += [
            mean(f"{title}: true less no bank", true - none, "", Claim("The bank helps", 0)),
            mean(f"{title}: true less bank shuffled", true - bank, leads[0], Claim("Through its true labels", 0)),
            mean(
                f"{title}: bank less all shuffled", bank - everything, leads[1], Claim("So do the candidates' own", 0)
            ),
        ]

    def draw(figure: Any) -> None:
        figure.set_figheight(4.6)
        for axes, (title, values) in zip(figure.subplots(2, 2).flat, panels.items()):
            _plot_seeds(axes, values, title)

    pools = " Each chooses among its own candidates, and from a hard pool: a fresh bank of 64 plans, the same for all."
    return Finding(_method(retraining) + pools, rows, draw)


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
