"""How far apart are the best plan for PDMS and the best for EPDMS, and which term parts them?"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy.stats import rankdata

from world4scorer.analysis.chains import FRAMEWISE, Chains, follow
from world4scorer.analysis.finding import Claim, Finding, Row, plot_rows
from world4scorer.analysis.pool import Pool, pick
from world4scorer.pdm.outcomes import epdms
from world4scorer.scene.metrics import OUTCOME_ORDER

# The groups of sub-scores among which the gap is split.
TERMS = {
    "extended comfort": ("ec",),
    "driving direction": ("ddc",),
    "the rest": tuple(name for name in OUTCOME_ORDER if name != "ddc"),
}
_TIE = 1e-6  # The true scores are saved in float32.
Terms = dict[str, np.ndarray]  # By sub-score.


def split_gap(first: Terms, second: Terms) -> dict[str, np.ndarray]:
    """Shapley values: each of TERMS' part in the change of EPDMS, averaged over the orders of changing them."""
    parts = {name: np.zeros(len(first["ec"])) for name in TERMS}
    orders = list(itertools.permutations(TERMS))
    for order in orders:
        mixed = dict(first)
        for name in order:
            before = epdms(mixed)
            mixed.update({term: second[term] for term in TERMS[name]})
            parts[name] += (epdms(mixed) - before) / len(orders)
    return parts


def correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Pearson's, within each scene. NaN where either is constant."""
    varies = (np.ptp(a, axis=1) > 0) & (np.ptp(b, axis=1) > 0)
    a, b = a - a.mean(axis=1, keepdims=True), b - b.mean(axis=1, keepdims=True)
    return (a * b).sum(axis=1) / np.where(varies, np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1)), np.nan)


def objectives(pool: Pool) -> Finding:
    chains = follow(pool)
    terms = {name: pool.true("v2", name).astype(np.float64) for name in OUTCOME_ORDER}
    terms["ec"] = chains.smooth[FRAMEWISE].astype(np.float64)
    v2 = epdms(terms)
    disagreement = _disagreement_rows(pool, v2, chains.paired)
    gap = _gap_rows(pool, v2, terms, chains.paired)
    rows = [*disagreement, *gap, *_progress_rows(pool, terms, chains)]

    def draw(figure: Any) -> None:
        left, right = figure.subplots(1, 2)
        plot_rows(left, disagreement[:3], "The best plans for v1 and for v2")
        plot_rows(right, gap[1 : 1 + len(TERMS)], "The gap between them")

    method = (
        f"Both true scores of every candidate, in the {chains.paired.sum():,} scenes that follow another. "
        "Extended comfort is against the previous framewise choice. The gap lies between the two optima, each with "
        "its ties broken by the other score, and is split among the terms by Shapley values."
    )
    return Finding(method, rows, draw)


def _is_best(scores: np.ndarray) -> np.ndarray:
    return scores >= scores.max(axis=1, keepdims=True) - _TIE


def _optimum(scores: np.ndarray, tie_breaker: np.ndarray) -> np.ndarray:
    """Each scene's best candidate. Many tie, so a second score decides among them."""
    return np.where(_is_best(scores), tie_breaker, -1).argmax(axis=1)


def _disagreement_rows(pool: Pool, v2: np.ndarray, paired: np.ndarray) -> list[Row]:
    """How often no candidate is best for both objectives, and how alike their rankings are."""
    v1 = pool.true("v1")
    v2_without_ec = pool.true("v2")
    differ = ~(_is_best(v1) & _is_best(v2)).any(axis=1)
    differ_without_ec = ~(_is_best(v1) & _is_best(v2_without_ec)).any(axis=1)
    missed = ~pick(_is_best(v2), _optimum(v1, v2_without_ec))
    added = 100.0 * differ - 100 * differ_without_ec
    v1_ranks = rankdata(v1, axis=1)
    mean = pool.mean.over(paired)
    return [
        mean("No candidate is best for both, %", 100 * differ, "43"),
        mean("Without extended comfort, %", 100 * differ_without_ec, "3"),
        mean("With it, but ties broken without it, %", 100 * missed),
        mean("Disagreement that it adds, %", added, "40", Claim("It parts the optima", 0)),
        mean("Rank correlation", correlation(v1_ranks, rankdata(v2, axis=1)), "0.69"),
        mean("Rank correlation without it", correlation(v1_ranks, rankdata(v2_without_ec, axis=1)), "0.96"),
    ]


def _gap_rows(pool: Pool, v2: np.ndarray, terms: Terms, paired: np.ndarray) -> list[Row]:
    """What the v2 optimum gains over the v1 optimum, and through which terms."""
    v1 = pool.true("v1")
    v1_optimum, v2_optimum = _optimum(v1, v2), _optimum(v2, v1)
    at_v1 = {name: pick(term, v1_optimum) for name, term in terms.items()}
    at_v2 = {name: pick(term, v2_optimum) for name, term in terms.items()}
    gap = epdms(at_v2) - epdms(at_v1)
    parts = {name: 100 * part for name, part in split_gap(at_v1, at_v2).items()}
    mostly_comfort = Claim("Most of the gap is extended comfort", 50)
    costs_little = Claim("That costs under 5 points of progress", -5)
    mean = pool.mean.over(paired)
    return [
        mean("The gap, in EPDMS", 100 * gap),
        mean("Share of extended comfort, %", parts["extended comfort"], "98", mostly_comfort, per=gap),
        mean("Share of driving direction, %", parts["driving direction"], "3", per=gap),
        mean("Share of the rest, %", parts["the rest"], "-1", per=gap),
        mean("The v2 optimum's gain in extended comfort", 100 * (at_v2["ec"] - at_v1["ec"]), "50.4"),
        mean("Its gain in progress", 100 * (at_v2["ep"] - at_v1["ep"]), "-2.7", costs_little),
    ]


def _progress_rows(pool: Pool, terms: Terms, chains: Chains) -> list[Row]:
    """Whether the candidates that make most progress are those that fail extended comfort."""
    progress, passes = terms["ep"], terms["ec"]
    top_quartile = progress >= np.percentile(progress, 75, axis=1, keepdims=True)
    none_pass = ~(top_quartile * passes).any(axis=1)
    is_weak = Claim("It is weak", -0.2, 0.2)
    mean = pool.mean
    return [
        mean("No top-quartile progress passes, %", 100 * none_pass, "38", where=chains.paired),
        mean("The same in the most dynamic quarter, %", 100 * none_pass, "57", where=chains.dynamic),
        mean("Correlation of progress and passing", correlation(progress, passes), "0.07", is_weak, chains.paired),
    ]
