"""The score by which a run's checkpoint is chosen."""

from __future__ import annotations

import math

import numpy as np

from world4scorer.jobs.progress import note, track
from world4scorer.jobs.workers import read_ahead
from world4scorer.planner.selection import utility
from world4scorer.training.module import Training
from world4scorer.training.ranks import from_all


def validation_pdms(training: Training) -> float | None:
    """The mean true score, from 0 to 100, of the plans chosen with the v1 weights on the held-out logs.

    A scene in which the network's output is not finite scores zero. Every process must call this.
    """
    rows = training.examples.validation
    size = training.batches.size
    all_chunks = [rows[first : first + size] for first in range(0, len(rows), size)]
    chunks = all_chunks[training.rank :: training.ranks]
    inputs = track(read_ahead(training.examples.inputs, chunks), "Validating", len(chunks))
    scores_here: list[float] = []
    training.network.eval()
    for (images, status), chunk in zip(inputs, chunks):
        scores_here += _chosen_scores(training, images, status, chunk).tolist()
    training.network.train()

    scores = [score for part in from_all(scores_here) for score in part]
    if broken := np.isnan(scores).sum():
        note(f"The network's output is not finite in {broken} validation scenes, which score zero.")
    return 100 * math.fsum(np.nan_to_num(scores)) / len(rows) if rows else None


def _chosen_scores(training: Training, images: np.ndarray, status: np.ndarray, rows: range) -> np.ndarray:
    """(rows,), with NaN where the network's output is not finite."""
    candidates, logits, _ = training.network.predict(images, status)
    finite = np.isfinite(candidates).all(axis=(1, 2, 3)) & np.isfinite(logits).all(axis=(1, 2))
    best = utility(np.nan_to_num(logits), training.recipe.heads, training.recipe.v1_weights).argmax(axis=1)
    chosen = candidates[np.arange(len(rows)), best]
    (verdicts,) = training.labeller.verdicts(chosen[:, None], rows, ["v1"])
    return np.where(finite, verdicts["score"][:, 0], np.nan)
