"""The numbers behind the page's charts, in SVG coordinates. The template only draws them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from world4scorer.evaluation.pools import TRUTH

WIDTH, HEIGHT = 200.0, 130.0
HEAD_NAMES = {
    "nc": "No collision",
    "dac": "Drivable area",
    "ddc": "Direction",
    "tlc": "Traffic lights",
    "ep": "Progress",
    "ttc": "Time to collision",
    "lk": "Lane keeping",
    "comfort": "Comfort",
    "ec": "Extended comfort",
}
_CURVES = (
    ("validation", "pdms", "Validation PDMS"),
    ("losses", "imitation", "Imitation loss"),
    ("losses", "score", "Score loss"),
    ("losses", "bank", "Bank loss"),
    ("losses", "future", "Future loss"),
    ("losses", "mined", "Loss on mined targets"),
    ("losses", "layout", "Layout loss"),
    ("losses", "timing", "Timing loss"),
)
_BINS = 10


def training_charts(curves: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """One chart per curve, with a line for each planner that has it."""
    charts = []
    for group, key, title in _CURVES:
        lines = {
            name: [(point["step"], point[key]) for point in run[group] if key in point] for name, run in curves.items()
        }
        if lines := {name: points for name, points in lines.items() if points}:
            charts.append({"title": title, **_line_chart(lines)})
    return charts


def _line_chart(lines: Mapping[str, Sequence[tuple[float, float]]]) -> dict[str, Any]:
    # The first steps' losses would flatten all the rest, so they run off the top.
    values = [value for points in lines.values() for _, value in points[len(points) // 20 :]]
    last = max(step for points in lines.values() for step, _ in points)
    ticks = np.asarray(MaxNLocator(4).tick_values(min(values), max(max(values), min(values) + 1e-3)))

    def height(value: float) -> float:
        return round(HEIGHT * max((ticks[-1] - value) / (ticks[-1] - ticks[0]), 0.0), 1)

    return {
        "lines": {
            name: [(round(WIDTH * step / last, 1), height(v)) for step, v in points] for name, points in lines.items()
        },
        "x": [(0, "0"), (WIDTH, f"{last:,} steps")],
        "y": [(height(tick), f"{tick:.4g}") for tick in ticks],
    }


def calibration_charts(pools: Mapping[str, np.ndarray], metrics: Mapping[str, str]) -> list[dict[str, Any]]:
    """For each head and its metric, the true mean outcome of the candidates in each tenth of its predictions."""
    charts = []
    for column, head in enumerate(metrics):
        predicted = np.exp(-np.logaddexp(0, -pools["logits"][..., column].ravel()))
        true = pools[f"true_{metrics[head]}"][..., TRUTH.index(head)].ravel()
        true = true if head == "ep" else np.floor(true)  # As in training, half credit is a failure.
        bins = np.minimum((predicted * _BINS).astype(int), _BINS - 1)
        counts, sums, hits = (np.bincount(bins, weights, _BINS) for weights in (None, predicted, true))
        dots = [
            {
                "x": round(WIDTH * total / count, 1),
                "y": round(HEIGHT * (1 - hit / count), 1),
                "r": round(1.5 + 7 * np.sqrt(count / counts.sum()), 1),
                "text": f"{count:,} candidates: predicted {total / count:.2f}, true {hit / count:.2f}",
            }
            for count, total, hit in zip(counts, sums, hits)
            if count
        ]
        charts.append({"title": HEAD_NAMES[head], "dots": dots, "error": float(np.abs(predicted - true).mean())})
    return charts
