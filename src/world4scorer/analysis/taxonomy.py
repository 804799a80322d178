"""Why plans fail extended comfort, and what inertial re-ranking repairs and breaks."""

from __future__ import annotations

from typing import Any

import numpy as np

from world4scorer.analysis.chains import FRAMEWISE, RERANKED, Chains, follow
from world4scorer.analysis.finding import BLUE, GREY, ORANGE, Claim, Estimator, Finding, Row, plot_rows
from world4scorer.analysis.pool import Pool, pick
from world4scorer.scene.frames import wrap

NEAR_TIE = 0.1  # In utility.
CLASSES = ("conflict", "near-tie", "pool-limited")
CONFLICT, NEAR_TIED, POOL_LIMITED = range(len(CLASSES))
PASSES = -1


def classify(utility: np.ndarray, smooth: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """Each scene's index into CLASSES, or PASSES."""
    shortfall = pick(utility, choices) - np.where(smooth, utility, -np.inf).max(axis=1)
    conditions = [pick(smooth, choices), ~smooth.any(axis=1), shortfall <= NEAR_TIE]
    return np.select(conditions, [PASSES, POOL_LIMITED, NEAR_TIED], default=CONFLICT)


def taxonomy(pool: Pool) -> Finding:
    chains = follow(pool)
    before = classify(pool.utility["v2"], chains.smooth[FRAMEWISE], chains.choices[FRAMEWISE])
    after = classify(pool.utility["v2"], chains.smooth[RERANKED], chains.choices[RERANKED])
    steadiness = _steadiness_rows(pool, chains)
    rows = [
        *_failure_rows(pool.mean, chains, before),
        *_repair_rows(pool.mean, chains, before, after),
        *steadiness,
        _move_from_log(pool, chains),
    ]

    def draw(figure: Any) -> None:
        left, right = figure.subplots(1, 2)
        starts = np.zeros(2, int)
        for index, (name, colour) in enumerate(zip(CLASSES, (BLUE, ORANGE, GREY))):
            counts = np.array([(before == index).sum(), (after == index).sum()])
            left.barh(["framewise", "re-ranked"], counts, left=starts, color=colour, label=name)
            starts = starts + counts
        left.set(title="Pairs that fail extended comfort", ylim=(2.2, -0.6))
        left.legend(ncols=3, loc="lower left")
        plot_rows(right, steadiness, "With re-ranking")

    method = (
        "A failure is pool-limited if no candidate passes, a near-tie if one that passes is within "
        f"{NEAR_TIE} of utility, and otherwise a conflict. Choices use the v2 weights. The dynamic quarter is that "
        "whose logged plan ends furthest from constant velocity."
    )
    return Finding(method, rows, draw)


def _failure_rows(mean: Estimator, chains: Chains, classes: np.ndarray) -> list[Row]:
    """Why the framewise choices fail."""
    failed = classes != PASSES
    limited = classes == POOL_LIMITED
    mostly_conflicts = Claim("Most failures had a passing candidate that scored lower", 50)
    few_ties = Claim("Few are near-ties", high=5)
    gather = Claim("They gather there", 25)
    human_fails = Claim("The human mostly fails there too", high=50)
    return [
        Row("Pairs of frames", int(chains.paired.sum()), paper="10,040"),
        mean("Framewise failures, %", 100 * failed, "27.1", where=chains.paired),
        mean("Of them conflict, %", 100 * (classes == CONFLICT), "71.3", mostly_conflicts, where=failed),
        mean("Of them near-tie, %", 100 * (classes == NEAR_TIED), "0.7", few_ties, where=failed),
        mean("Of them pool-limited, %", 100 * limited, "28.0", where=failed),
        mean("Pool-limited in the dynamic quarter, %", 100 * chains.dynamic, "88.7", gather, where=limited),
        mean("Logged plans that pass, %", 100 * chains.human, "90.1"),
        mean("The same where pool-limited, %", 100 * chains.human, "16.5", human_fails, where=limited),
    ]


def _repair_rows(mean: Estimator, chains: Chains, before: np.ndarray, after: np.ndarray) -> list[Row]:
    """What re-ranking repairs and breaks, from the classes before and after it."""
    failed = before != PASSES
    still_fails = after != PASSES
    repaired = failed & ~still_fails
    broken = ~failed & still_fails
    limited = after == POOL_LIMITED
    repairs_more = Claim("Re-ranking repairs more than it breaks", 0)
    pool_is_limit = Claim("The pool is then the limit", 50)
    return [
        Row("Pairs repaired", int(repaired.sum()), paper="1,939"),
        Row("Pairs broken", int(broken.sum()), paper="18"),
        mean("Repaired less broken, % of pairs", 100.0 * repaired - 100 * broken, "19.1", repairs_more, chains.paired),
        mean("Re-ranked failures that are pool-limited, %", 100 * limited, "91.7", pool_is_limit, still_fails),
    ]


def _steadiness_rows(pool: Pool, chains: Chains) -> list[Row]:
    """How re-ranking changes the difference between a plan and the previous frame's."""

    def revisions(rule: int) -> np.ndarray:
        plans = pick(pool.candidates, chains.choices[rule])
        return (plans - chains.carried(plans))[:, :7]  # The previous plan has only 7 poses left.

    framewise, reranked = revisions(FRAMEWISE), revisions(RERANKED)
    falls = Claim("It falls", high=0)
    rows = []
    for name, paper, measure in (
        ("heading jitter", "-32", lambda revision: np.abs(wrap(revision[..., 2]))),
        ("lateral discrepancy", "-21", lambda revision: np.abs(revision[..., 1])),
        ("plan-to-plan distance", "-11", lambda revision: np.linalg.norm(revision[..., :2], axis=-1)),
    ):
        old = measure(framewise).mean(axis=1)
        new = measure(reranked).mean(axis=1)
        rows.append(pool.mean(f"Change in {name}, %", 100 * (new - old), paper, falls, chains.paired, per=old))
    return rows


def _move_from_log(pool: Pool, chains: Chains) -> Row:
    """Whether the plans that re-ranking changes end up further from the logged one."""

    def distance_m(rule: int) -> np.ndarray:
        plans = pick(pool.candidates, chains.choices[rule])
        return np.linalg.norm((plans - chains.logged)[..., :2], axis=-1).mean(axis=1)

    changed = chains.choices[FRAMEWISE] != chains.choices[RERANKED]
    move_m = distance_m(RERANKED) - distance_m(FRAMEWISE)
    nearer = Claim("They come nearer to it", high=0)
    return pool.mean("Changed plans' move from the log, m", move_m, "-0.36", nearer, where=changed)
