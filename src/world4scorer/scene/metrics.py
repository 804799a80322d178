"""The sub-scores of PDMS ("v1") and EPDMS ("v2"), their weights, and the orders in which files store them.

A score is the product of its multipliers, times the weighted mean of its other sub-scores.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class SubScore(NamedTuple):
    title: str
    multiplies: bool
    weights: Mapping[str, int]  # In each metric that reports it. A multiplier's weight is its exponent.


SUB_SCORES = {
    "nc": SubScore("No collision", multiplies=True, weights={"v1": 1, "v2": 1}),
    "dac": SubScore("Drivable area", multiplies=True, weights={"v1": 1, "v2": 1}),
    "ddc": SubScore("Direction", multiplies=True, weights={"v1": 0, "v2": 1}),
    "tlc": SubScore("Traffic lights", multiplies=True, weights={"v2": 1}),
    "ep": SubScore("Progress", multiplies=False, weights={"v1": 5, "v2": 5}),
    "ttc": SubScore("Time to collision", multiplies=False, weights={"v1": 5, "v2": 5}),
    "lk": SubScore("Lane keeping", multiplies=False, weights={"v2": 2}),
    "comfort": SubScore("Comfort", multiplies=False, weights={"v1": 2, "v2": 2}),
    "ec": SubScore("Extended comfort", multiplies=False, weights={"v2": 2}),
}
MULTIPLIERS = tuple(name for name, sub_score in SUB_SCORES.items() if sub_score.multiplies)

# Stored arrays depend on these two orders, so neither may change. They differ in the places of `ep` and `ttc`.
# Neither has extended comfort, which belongs to a pair of frames and not to one plan.
OUTCOME_ORDER = ("nc", "dac", "ddc", "ep", "ttc", "comfort", "tlc", "lk")  # The scorer's outcomes, as in true_v1.npy.
HEAD_ORDER = ("nc", "dac", "ddc", "ttc", "ep", "comfort", "tlc", "lk")  # The network's heads, as in logits.npy.


def metric_weights(metric: str) -> dict[str, int]:
    """The weight of each sub-score that the metric reports."""
    return {name: sub_score.weights[metric] for name, sub_score in SUB_SCORES.items() if metric in sub_score.weights}


def mean_weights(metric: str) -> dict[str, int]:
    """The weights of the sub-scores that the metric averages, which are all but the multipliers."""
    return {name: weight for name, weight in metric_weights(metric).items() if name not in MULTIPLIERS}
