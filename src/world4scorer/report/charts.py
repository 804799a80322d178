"""The numbers behind the page's charts, in SVG coordinates. The template only draws them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from world4scorer.evaluation.pools import TRUTH
from world4scorer.evaluation.records import Curves
from world4scorer.planner.selection import probabilities
from world4scorer.scene.metrics import SUB_SCORES

WIDTH, HEIGHT = 200.0, 130.0
_BINS = 10

Line = list[tuple[float, float]]


class LineChart(NamedTuple):
    title: str
    lines: dict[str, Line]  # By planner.
    x: list[tuple[float, str]]  # Each tick's place and label.
    y: list[tuple[float, str]]


class Dot(NamedTuple):
    x: float
    y: float
    r: float
    text: str


class CalibrationChart(NamedTuple):
    title: str
    dots: list[Dot]
    error: float  # The mean absolute one.


def training_charts(curves: Mapping[str, Curves]) -> list[LineChart]:
    """A chart for each value that any planner logged, with a line for each planner that did."""
    validation = _lines_by_name({planner: run["validation"] for planner, run in curves.items()})
    losses = _lines_by_name({planner: run["losses"] for planner, run in curves.items()})
    return [
        *(_line_chart(f"Validation {name.upper()}", lines) for name, lines in validation.items()),
        *(_line_chart(f"{name.replace('_', ' ').capitalize()} loss", lines) for name, lines in losses.items()),
    ]


def _lines_by_name(logs: Mapping[str, Sequence[Mapping[str, Any]]]) -> dict[str, dict[str, Line]]:
    """From each planner's logged points, each value's (step, value) line for each planner."""
    lines: dict[str, dict[str, Line]] = {}
    for planner, points in logs.items():
        for point in points:
            for name, value in point.items():
                if name != "step":
                    lines.setdefault(name, {}).setdefault(planner, []).append((point["step"], value))
    return lines


def _line_chart(title: str, lines: Mapping[str, Line]) -> LineChart:
    # The first steps' losses would flatten all the rest, so they run off the top.
    values = [value for line in lines.values() for _, value in line[len(line) // 20 :]]
    low = min(values)
    high = max(max(values), low + 1e-3)
    ticks = np.asarray(MaxNLocator(4).tick_values(low, high))
    last_step = max(step for line in lines.values() for step, _ in line)

    def x_of(step: float) -> float:
        return round(WIDTH * step / last_step, 1)

    def y_of(value: float) -> float:
        return round(HEIGHT * max((ticks[-1] - value) / (ticks[-1] - ticks[0]), 0.0), 1)

    return LineChart(
        title,
        lines={planner: [(x_of(step), y_of(value)) for step, value in line] for planner, line in lines.items()},
        x=[(0, "0"), (WIDTH, f"{last_step:,} steps")],
        y=[(y_of(tick), f"{tick:.4g}") for tick in ticks],
    )


def calibration_charts(pools: Mapping[str, np.ndarray], metrics: Mapping[str, str]) -> list[CalibrationChart]:
    """A chart for each head. `metrics` gives the heads in order, and the metric that each is held against."""
    charts = []
    for column, (head, metric) in enumerate(metrics.items()):
        predicted = probabilities(pools["logits"][..., column].ravel())
        true = pools[f"true_{metric}"][..., TRUTH.index(head)].ravel()
        if head != "ep":
            true = np.floor(true)  # As in training, half credit is a failure.
        error = float(np.abs(predicted - true).mean())
        charts.append(CalibrationChart(SUB_SCORES[head].title, _calibration_dots(predicted, true), error))
    return charts


def _calibration_dots(predicted: np.ndarray, true: np.ndarray) -> list[Dot]:
    """For each tenth of the predictions' range, the candidates' mean prediction and mean true outcome."""
    bins = np.minimum((predicted * _BINS).astype(int), _BINS - 1)
    counts = np.bincount(bins, minlength=_BINS)
    predicted_sums = np.bincount(bins, predicted, _BINS)
    true_sums = np.bincount(bins, true, _BINS)
    return [
        Dot(
            x=round(WIDTH * predicted_sum / count, 1),
            y=round(HEIGHT * (1 - true_sum / count), 1),
            r=round(1.5 + 7 * np.sqrt(count / counts.sum()), 1),
            text=f"{count:,} candidates: predicted {predicted_sum / count:.2f}, true {true_sum / count:.2f}",
        )
        for count, predicted_sum, true_sum in zip(counts, predicted_sums, true_sums)
        if count
    ]
