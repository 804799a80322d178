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

    def epdms(plans: np.ndarray) -> np.ndarray:
        return 100 * score(plans).units["score"]

    by_weight = [score(pick(pool.candidates, choices)) for choices in chains.choices]
    mean = Estimator(np.array(by_weight[0].unit_logs))
    scores = [100 * results.units["score"] for results in by_weight]
    framewise, reranked = scores[FRAMEWISE], scores[RERANKED]
    stale = epdms(pick(pool.candidates, chains.stale))
    foreign = np.nan if chains.foreign is None else epdms(pick(pool.candidates, chains.foreign))
    repeated = epdms(chains.carried(pick(pool.candidates, chains.choices[FRAMEWISE])))
    repeating_is_worse = Claim("Repeating the last plan is worse", high=0)
    controls = [
        mean("Re-ranked less framewise", reranked - framewise, "1.6", Claim("Re-ranking helps", 0)),
        mean("True history less another log's", reranked - foreign, "2.96", Claim("It needs this drive's plan", 0)),
        mean("True history less a two-step-old one", reranked - stale, "1.01", Claim("And the latest one", 0)),
        mean("Repeating less framewise", repeated - framewise, "below 0", repeating_is_worse),
    ]
    rows = [mean("EPDMS, framewise", framewise, "91.4"), mean("EPDMS, re-ranked", reranked, "93.0"), *controls]
    hardly_matters = Claim("The weight hardly matters", -0.5, 0.5)
    for weight, values in zip(WEIGHTS, scores):
        if weight not in (0, 1):
            rows.append(mean(f"Weight {weight:g} less weight 1", values - reranked, "within 0.07", hardly_matters))

    def draw(figure: Any) -> None:
        left, right = figure.subplots(1, 2)
        plot_rows(left, controls, "Differences in EPDMS")
        right.plot(WEIGHTS, [values.mean() for values in scores], "o-", color=BLUE)
        right.set(xlabel="re-ranking weight", ylabel="EPDMS")

    method = (
        "Pools and utilities stay fixed, and only the plan given to the comfort check changes. Repeating drives the "
        "previous frame's framewise plan on for another 0.5 s. Every rule is scored by the official EPDMS."
    )
    return Finding(method, rows, draw)
