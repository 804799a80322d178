"""Is it the true previous plan that makes re-ranking work, and does its weight matter?"""

from __future__ import annotations

from typing import Any

import numpy as np

from world4scorer.analysis.chains import FRAMEWISE, RERANKED, WEIGHTS, follow
from world4scorer.analysis.finding import BLUE, Claim, Estimator, Finding, plot_rows
from world4scorer.analysis.pool import Pool, pick
from world4scorer.evaluation.results import Results, score_split


def reranked_plans(pool: Pool) -> dict[str, np.ndarray]:
    return dict(zip(pool.tokens, pick(pool.candidates, follow(pool).choices[RERANKED])))


def history(pool: Pool) -> Finding:
    chains = follow(pool)

    def score(plans: np.ndarray) -> Results:
        return score_split(pool.store, dict(zip(pool.tokens, plans.astype(np.float64))), "v2")

    swept = [score(pick(pool.candidates, choices)) for choices in chains.choices]
    mean, scores = Estimator(np.array(swept[0].unit_logs)), [100 * results.units["score"] for results in swept]
    plain, true = scores[FRAMEWISE], scores[RERANKED]
    stale, foreign = (
        plain * np.nan if choices is None else 100 * score(pick(pool.candidates, choices)).units["score"]
        for choices in (chains.stale, chains.foreign)
    )
    repeated = 100 * score(chains.carried(pick(pool.candidates, chains.choices[FRAMEWISE]))).units["score"]
    rows = [
        mean("EPDMS, framewise", plain, "91.4"),
        mean("EPDMS, re-ranked", true, "93.0"),
        mean("Re-ranked less framewise", true - plain, "1.6", Claim("Re-ranking helps", 0)),
        mean("True history less another log's", true - foreign, "2.96", Claim("It needs this drive's plan", 0)),
        mean("True history less a two-step-old one", true - stale, "1.01", Claim("And the latest one", 0)),
        mean(
            "Repeating less framewise", repeated - plain, "below 0", Claim("Repeating the last plan is worse", high=0)
        ),
        *(
            mean(
                f"Weight {weight:g} less weight 1",
                values - true,
                "within 0.07",
                Claim("The weight hardly matters", -0.5, 0.5),
            )
            for weight, values in zip(WEIGHTS, scores)
            if weight not in (0, 1)
        ),
    ]

    def draw(figure: Any) -> None:
        left, right = figure.subplots(1, 2)
        plot_rows(left, rows[2:6], "Differences in EPDMS")
        right.plot(WEIGHTS, [values.mean() for values in scores], "o-", color=BLUE)
        right.set(xlabel="re-ranking weight", ylabel="EPDMS")

    method = (
        "Pools and utilities stay fixed, and only the plan given to the comfort check changes. Repeating drives the "
        "previous frame's framewise plan on for another 0.5 s. Every rule is scored by the official EPDMS."
    )
    return Finding(method, rows, draw)
