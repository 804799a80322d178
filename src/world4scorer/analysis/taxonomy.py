"""Why plans fail extended comfort, and what inertial re-ranking repairs and breaks."""

from __future__ import annotations

from typing import Any

import numpy as np

from world4scorer.analysis.chains import FRAMEWISE, RERANKED, follow
from world4scorer.analysis.finding import BLUE, GREY, ORANGE, Claim, Finding, Row, plot_rows
from world4scorer.analysis.pool import Pool, pick
from world4scorer.scene.frames import wrap

NEAR_TIE = 0.1  # In utility.
CLASSES = ("conflict", "near-tie", "pool-limited")


def classify(utility: np.ndarray, smooth: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """Each scene's index into CLASSES, or -1 if its choice passes."""
    shortfall = pick(utility, choices) - np.where(smooth, utility, -np.inf).max(axis=1)
    return np.select([pick(smooth, choices), ~smooth.any(axis=1), shortfall <= NEAR_TIE], [-1, 2, 1], 0)


def taxonomy(pool: Pool) -> Finding:
    chains, mean, rules = follow(pool), pool.mean, (FRAMEWISE, RERANKED)
    before, after = (classify(pool.utility["v2"], chains.smooth[rule], chains.choices[rule]) for rule in rules)
    plans = [pick(pool.candidates, chains.choices[rule]) for rule in rules]
    paired, failed, limited = chains.paired, before >= 0, before == 2
    repaired, broken = failed & (after < 0), ~failed & (after >= 0)
    claims = (
        Claim("Most failures had a passing candidate that scored lower", 50),
        Claim("Few are near-ties", high=5),
        None,
    )
    rows = [
        Row("Pairs of frames", int(paired.sum()), paper="10,040"),
        mean("Framewise failures, %", 100 * failed, "27.1", where=paired),
        *(
            mean(f"Of them {name}, %", 100 * (before == k), paper, claim, failed)
            for k, (name, paper, claim) in enumerate(zip(CLASSES, ("71.3", "0.7", "28.0"), claims))
        ),
        mean(
            "Pool-limited in the dynamic quarter, %",
            100 * chains.dynamic,
            "88.7",
            Claim("They gather there", 25),
            limited,
        ),
        mean("Logged plans that pass, %", 100 * chains.human, "90.1"),
        mean(
            "The same where pool-limited, %",
            100 * chains.human,
            "16.5",
            Claim("The human mostly fails there too", high=50),
            limited,
        ),
        Row("Pairs repaired", int(repaired.sum()), paper="1,939"),
        Row("Pairs broken", int(broken.sum()), paper="18"),
        mean(
            "Repaired less broken, % of pairs",
            100.0 * repaired - 100 * broken,
            "19.1",
            Claim("Re-ranking repairs more than it breaks", 0),
            paired,
        ),
        mean(
            "Re-ranked failures that are pool-limited, %",
            100 * (after == 2),
            "91.7",
            Claim("The pool is then the limit", 50),
            after >= 0,
        ),
    ]
    steps = [(plan - chains.carried(plan))[:, :7] for plan in plans]
    for name, paper, measure in (
        ("heading jitter", "-32", lambda step: np.abs(wrap(step[..., 2]))),
        ("lateral discrepancy", "-21", lambda step: np.abs(step[..., 1])),
        ("plan-to-plan distance", "-11", lambda step: np.linalg.norm(step[..., :2], axis=-1)),
    ):
        old, new = (measure(step).mean(axis=1) for step in steps)
        rows.append(mean(f"Change in {name}, %", 100 * (new - old), paper, Claim("It falls", high=0), paired, old))
    old, new = (np.linalg.norm((plan - chains.logged)[..., :2], axis=-1).mean(axis=1) for plan in plans)
    changed, nearer = chains.choices[FRAMEWISE] != chains.choices[RERANKED], Claim("They come nearer to it", high=0)
    rows.append(mean("Changed plans' move from the log, m", new - old, "-0.36", nearer, changed))

    def draw(figure: Any) -> None:
        left, right = figure.subplots(1, 2)
        counts = np.array([[(classes == k).sum() for classes in (before, after)] for k in range(len(CLASSES))])
        for name, colour, count, start in zip(CLASSES, (BLUE, ORANGE, GREY), counts, counts.cumsum(axis=0) - counts):
            left.barh(["framewise", "re-ranked"], count, left=start, color=colour, label=name)
        left.set(title="Pairs that fail extended comfort", ylim=(2.2, -0.6))
        left.legend(ncols=3, loc="lower left")
        plot_rows(right, rows[-4:-1], "With re-ranking")

    method = (
        "A failure is pool-limited if no candidate passes, a near-tie if one that passes is within "
        f"{NEAR_TIE} of utility, and otherwise a conflict. Choices use the v2 weights. The dynamic quarter is that "
        "whose logged plan ends furthest from constant velocity."
    )
    return Finding(method, rows, draw)
