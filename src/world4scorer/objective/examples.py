"""What batches are drawn from: all that is known of some scenes before training, and a step's random numbers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Bank(NamedTuple):
    """One scene's trajectory bank. In `ExampleRows`, each array has a first axis of scenes."""

    plans: np.ndarray  # float32 (64, 8, 3)
    labels: np.ndarray  # float32 (64, heads)
    scores: np.ndarray  # float32 (64,): the metric's whole score, or NaN in the authors' bank
    valid: np.ndarray  # bool (64,)
    unsafe: np.ndarray  # bool (64,): valid, and colliding or off the road


class ExampleRows(NamedTuple):
    """The shapes are those of `Batch`."""

    images: np.ndarray
    status: np.ndarray
    targets: np.ndarray
    bank: Bank
    future: np.ndarray | None
    extra: Mapping[str, np.ndarray]  # What the objective's `extra_targets` gave for each scene.


class Draws(NamedTuple):
    """Random numbers for one device batch.

    They are drawn for the whole step, so a sample's numbers do not depend on how the step is divided among devices.
    """

    rng: np.random.Generator
    step_size: int
    part: slice

    def uniform(self, count: int) -> np.ndarray:
        """(batch, count)"""
        return self.rng.random((self.step_size, count))[self.part]

    def gumbel(self, count: int) -> np.ndarray:
        """(batch, count)"""
        return self.rng.gumbel(size=(self.step_size, count))[self.part]
