"""What an analysis reports: rows of estimates beside the paper's figures, and whether each of its claims held."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from world4scorer.analysis.folder import SavedRow
from world4scorer.errors import InputError
from world4scorer.evaluation.intervals import interval
from world4scorer.scene.scene import Scene

HELD, DID_NOT, UNDECIDED = "held", "did not hold", "could not be told apart"
BLUE, ORANGE, GREY = "#2458d3", "#d9822b", "#a9b0bd"


class Lacking(InputError):
    """An analysis lacks its input. The message says how to get it."""


class Claim(NamedTuple):
    """What the paper concludes, as the range in which a row's value must then lie."""

    text: str
    low: float = -math.inf
    high: float = math.inf


class Row(NamedTuple):
    """One of our estimates, beside the paper's figure for it."""

    label: str
    value: float | None  # None where there was nothing to average.
    interval: list[float] | None = None  # 95%
    paper: str = ""
    claim: Claim | None = None

    @property
    def verdict(self) -> str:
        """A claim holds if the whole interval lies in its range, and fails if none of it does."""
        if not self.claim:
            return ""
        if not self.interval:
            return UNDECIDED
        low, high = self.interval
        if self.claim.low < low and high < self.claim.high:
            return HELD
        if high < self.claim.low or self.claim.high < low:
            return DID_NOT
        return UNDECIDED

    def to_json(self) -> SavedRow:
        return {
            "label": self.label,
            "value": self.value,
            "interval": self.interval,
            "paper": self.paper,
            "claim": self.claim.text if self.claim else "",
            "verdict": self.verdict,
        }


class Finding(NamedTuple):
    method: str
    rows: list[Row]
    draw: Callable[[Any], None]  # Fills a Matplotlib figure.


class Estimator(NamedTuple):
    """Makes rows from one value per scene, or (seeds, scenes), with intervals resampled by log. NaN is left out."""

    logs: np.ndarray
    scenes: np.ndarray | bool = True  # Which scenes count.

    @classmethod
    def of(cls, scenes: Sequence[Scene]) -> Estimator:
        return cls(np.array([scene.log_name for scene in scenes]))

    def over(self, scenes: np.ndarray) -> Estimator:
        """An estimator that counts only the scenes of a mask."""
        return Estimator(self.logs, scenes)

    def __call__(
        self,
        label: str,
        values: Any,
        paper: str = "",
        claim: Claim | None = None,
        where: Any = True,
        per: np.ndarray | None = None,
    ) -> Row:
        """The mean over the scenes `where`; or with `per`, the ratio of the two sums."""
        has_seeds = np.ndim(values) == 2
        values = np.atleast_2d(np.asarray(values, np.float64))
        kept = np.isfinite(values).all(axis=0) & self.scenes & where
        weights = np.ones(kept.sum()) if per is None else per[kept]
        if not weights.sum():
            return Row(label, None, None, paper, claim)
        means = values[:, kept].sum(axis=1) / weights.sum()
        bounds = interval(values[:, kept].mean(axis=0), self.logs[kept], weights)
        if has_seeds:
            bounds = _across_seeds(means, bounds)
        return Row(label, float(means.mean()), bounds, paper, claim)


def _across_seeds(means: np.ndarray, bounds: list[float] | None) -> list[float] | None:
    """Widen an interval by Student's for the seeds' means. So few seeds cannot be resampled, and one says nothing."""
    if not bounds or len(means) < 2:
        return None
    mean = means.mean()
    seeds_margin = stdtrit(len(means) - 1, 0.975) * means.std(ddof=1) / math.sqrt(len(means))
    below, above = np.hypot(np.subtract(bounds, mean), seeds_margin)
    return [float(mean - below), float(mean + above)]


def plot_rows(axes: Any, rows: Sequence[Row], title: str) -> None:
    """One dot for each row, with its interval."""
    for place, row in enumerate(rows):
        if row.interval:
            axes.plot(row.interval, [place, place], color=BLUE, linewidth=2, alpha=0.45)
        if row.value is not None:
            axes.plot([row.value], [place], "o", color=BLUE)
    axes.set_yticks(range(len(rows)), [row.label for row in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5), title=title)
    axes.grid(axis="x", color="#e4e6eb")
