"""Does a candidate's own state carry its outcome? Give each the state of another, and choose again."""

from __future__ import annotations

from typing import Any

import numpy as np

from world4scorer.analysis.finding import BLUE, GREY, ORANGE, Claim, Finding, Row, plot_rows
from world4scorer.analysis.ordering import ordered_pairs
from world4scorer.analysis.pool import Pool, pick
from world4scorer.jobs.workers import map_in_threads

PERMUTATIONS = 100


def derangements(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    """Uniform permutations (count, size) without fixed points."""
    order = np.tile(np.arange(size), (count, 1))
    while True:
        has_fixed_point = (order == np.arange(size)).any(axis=1)
        if not has_fixed_point.any():
            return order
        order[has_fixed_point] = rng.permuted(order[has_fixed_point], axis=1)


def reassignment(pool: Pool) -> Finding:
    """The heads read each state on its own, so moving the states is the same as moving the utilities."""
    pool.at_least(2)
    truth = 100 * pool.true("v1").astype(np.float64)
    utility = pool.utility["v1"]
    choice = utility.argmax(axis=1)
    right, pairs = ordered_pairs(utility, truth)

    def permute(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each scene's score, its rightly ordered pairs, and whether its choice changed."""
        order = derangements(np.random.default_rng(seed), *utility.shape)
        moved = np.take_along_axis(utility, order, axis=1)
        new_choice = moved.argmax(axis=1)
        new_right, _ = ordered_pairs(moved, truth)
        return pick(truth, new_choice), new_right, new_choice != choice

    # Each of these is (PERMUTATIONS, scenes).
    scores, rights, changed = map(np.array, zip(*map_in_threads(permute, range(PERMUTATIONS))))
    intact = pick(truth, choice)
    permuted = scores.mean(axis=0)
    mean_state = truth[:, 0]  # All candidates tie, and the first is chosen.
    by_permutation = scores.mean(axis=1)
    mean = pool.mean
    is_specific = Claim("A state is specific to its candidate", 0)
    is_not_enough = Claim("The scene's mean state is not enough", 0)
    is_chance = Claim("It falls to chance", 48, 52)
    rows = [
        mean("PDMS, own states", intact, "94.19"),
        mean("PDMS, permuted states", permuted, "79.73"),
        mean("PDMS, the mean state", mean_state, "71.10"),
        Row("Lowest of the permutations", by_permutation.min(), paper="77.44"),
        Row("Highest of the permutations", by_permutation.max(), paper="81.99"),
        mean("Loss from permuting", intact - permuted, "14.47", is_specific),
        mean("Loss from the mean state", intact - mean_state, "23.09", is_not_enough),
        mean("Regret, own states", truth.max(axis=1) - intact, "5.64 (DrivoR)"),
        mean("Choices that change, %", 100 * changed.mean(axis=0), "100"),
        mean("Ordering accuracy, own, %", 100 * right, "72.5 (DrivoR)", per=pairs),
        mean("Ordering accuracy, permuted, %", 100 * rights.mean(axis=0), "49.9", is_chance, per=pairs),
    ]

    def draw(figure: Any) -> None:
        left, right = figure.subplots(1, 2)
        plot_rows(left, rows[:3], "The chosen plan's true score")
        right.hist(by_permutation, 20, color=GREY, label=f"{PERMUTATIONS} permutations")
        for row, colour, label in ((rows[0], BLUE, "own states"), (rows[2], ORANGE, "the mean state")):
            right.axvline(row.value, color=colour, label=label)
        right.set(xlabel="PDMS")
        right.legend()

    method = (
        f"Each scene's states are permuted without a fixed point, {PERMUTATIONS} times, and the plan is chosen again "
        "with the v1 weights. With the scene's mean state all candidates tie, and the first is chosen."
    )
    return Finding(method, rows, draw)
