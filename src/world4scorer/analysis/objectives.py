"""How far apart are the best plan for PDMS and the best for EPDMS, and which term parts them?"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy.stats import rankdata

from world4scorer.analysis.chains import FRAMEWISE, follow
from world4scorer.analysis.finding import Claim, Finding, plot_rows
from world4scorer.analysis.pool import Pool, pick
from world4scorer.pdm.outcomes import SUB_SCORES

TERMS = {"extended comfort": ("ec",), "driving direction": ("ddc",), "the rest": tuple({*SUB_SCORES} - {"ddc"})}
_TIE = 1e-6  # The true scores are saved in float32.
Terms = dict[str, np.ndarray]


def epdms(t: Terms) -> np.ndarray:
    weighted = 5 * (t["ep"] + t["ttc"]) + 2 * (t["lk"] + t["comfort"] + t["ec"])
    return t["nc"] * t["dac"] * t["ddc"] * t["tlc"] * weighted / 16


def split_gap(first: Terms, second: Terms) -> dict[str, np.ndarray]:
    """Shapley values: each of TERMS' part in the change of EPDMS, averaged over the orders of changing them."""
    parts, orders = {name: np.zeros(len(first["ec"])) for name in TERMS}, list(itertools.permutations(TERMS))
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
    chains, v1, without = follow(pool), pool.true("v1"), pool.true("v2")
    terms = {name: pool.true("v2", name).astype(np.float64) for name in SUB_SCORES}
    terms["ec"] = chains.smooth[FRAMEWISE].astype(np.float64)
    v2, mean, paired = epdms(terms), pool.mean, chains.paired

    def best(scores: np.ndarray) -> np.ndarray:
        return scores >= scores.max(axis=1, keepdims=True) - _TIE

    # Many candidates tie, so each objective's ties go to the other's best.
    first = np.where(best(v1), v2, -1).argmax(axis=1)
    second = np.where(best(v2), v1, -1).argmax(axis=1)
    at_first, at_second = ({name: pick(term, choice) for name, term in terms.items()} for choice in (first, second))
    gap, parts = epdms(at_second) - epdms(at_first), split_gap(at_first, at_second)
    differ, still = (~(best(v1) & best(other)).any(axis=1) for other in (v2, without))
    unaware = ~pick(best(v2), np.where(best(v1), without, -1).argmax(axis=1))
    gains = {name: 100 * (at_second[name] - at_first[name]) for name in ("ec", "ep")}
    none_pass = ~((terms["ep"] >= np.percentile(terms["ep"], 75, axis=1, keepdims=True)) * terms["ec"]).any(axis=1)
    ranks, most = rankdata(v1, axis=1), Claim("Most of the gap is extended comfort", 50)
    rows = [
        mean("No candidate is best for both, %", 100 * differ, "43", where=paired),
        mean("Without extended comfort, %", 100 * still, "3", where=paired),
        mean("With it, but ties broken without it, %", 100 * unaware, where=paired),
        mean(
            "Disagreement that it adds, %", 100.0 * differ - 100 * still, "40", Claim("It parts the optima", 0), paired
        ),
        mean("Rank correlation", correlation(ranks, rankdata(v2, axis=1)), "0.69", where=paired),
        mean("Rank correlation without it", correlation(ranks, rankdata(without, axis=1)), "0.96", where=paired),
        mean("The gap, in EPDMS", 100 * gap, where=paired),
        *(
            mean(f"Share of {name}, %", 100 * parts[name], paper, claim, paired, gap)
            for name, paper, claim in zip(TERMS, ("98", "3", "-1"), (most, None, None))
        ),
        mean("The v2 optimum's gain in extended comfort", gains["ec"], "50.4", where=paired),
        mean("Its gain in progress", gains["ep"], "-2.7", Claim("That costs under 5 points of progress", -5), paired),
        mean("No top-quartile progress passes, %", 100 * none_pass, "38", where=paired),
        mean("The same in the most dynamic quarter, %", 100 * none_pass, "57", where=chains.dynamic),
        mean(
            "Correlation of progress and passing",
            correlation(terms["ep"], terms["ec"]),
            "0.07",
            Claim("It is weak", -0.2, 0.2),
            paired,
        ),
    ]

    def draw(figure: Any) -> None:
        left, right = figure.subplots(1, 2)
        plot_rows(left, rows[:3], "The best plans for v1 and for v2")
        plot_rows(right, rows[7:10], "The gap between them")

    method = (
        f"Both true scores of every candidate, in the {paired.sum():,} scenes that follow another. Extended comfort is "
        "against the previous framewise choice. The gap lies between the two optima, each with its ties broken by "
        "the other score, and is split among the terms by Shapley values."
    )
    return Finding(method, rows, draw)
