"""What an analysis reports: rows of estimates beside the paper's figures, and whether each of its claims held."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from world4scorer.errors import InputError
from world4scorer.evaluation.intervals import interval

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
        (_, low, high), bounds = self.claim, self.interval
        if bounds and low < bounds[0] and bounds[1] < high:
            return HELD
        return DID_NOT if bounds and (bounds[1] < low or high < bounds[0]) else UNDECIDED

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "claim": self.claim.text if self.claim else "", "verdict": self.verdict}


class Finding(NamedTuple):
    method: str
    rows: list[Row]
    draw: Callable[[Any], None]  # Fills a Matplotlib figure.


class Estimator(NamedTuple):
    """Makes rows from one value per scene, or (seeds, scenes), with intervals resampled by log. NaN is left out."""

    logs: np.ndarray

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
        seeded, values = np.ndim(values) == 2, np.atleast_2d(np.asarray(values, np.float64))
        kept = np.isfinite(values).all(axis=0) & where
        weights = np.ones(kept.sum()) if per is None else per[kept]
        if not weights.sum():
            return Row(label, None, None, paper, claim)
        means = values[:, kept].sum(axis=1) / weights.sum()
        bounds = interval(values[:, kept].mean(axis=0), self.logs[kept], weights)
        return Row(label, float(means.mean()), _across_seeds(means, bounds) if seeded else bounds, paper, claim)


def _across_seeds(means: np.ndarray, bounds: list[float] | None) -> list[float] | None:
    """Widen an interval by Student's for the seeds' means. So few seeds cannot be resampled, and one says nothing."""
    if not bounds or len(means) < 2:
        return None
    mean, half = means.mean(), stdtrit(len(means) - 1, 0.975) * means.std(ddof=1) / math.sqrt(len(means))
    return (mean + np.hypot(np.subtract(bounds, mean), half) * (-1, 1)).tolist()


def plot_rows(axes: Any, rows: Sequence[Row], title: str) -> None:
    """One dot for each row, with its interval."""
    for place, (_, value, bounds, *_) in enumerate(rows):
        axes.plot(bounds or (), [place] * len(bounds or ()), color=BLUE, linewidth=2, alpha=0.45)
        axes.plot([np.nan if value is None else value], [place], "o", color=BLUE)
    axes.set_yticks(range(len(rows)), [row.label for row in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5), title=title)
    axes.grid(axis="x", color="#e4e6eb")
