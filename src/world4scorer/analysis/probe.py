"""Run a trained network piece by piece, for the analyses that put their own queries to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from world4scorer.jobs.progress import track
from world4scorer.jobs.workers import map_in_threads
from world4scorer.model.network import EncodedScene
from world4scorer.planner.inputs import network_inputs, observe_for
from world4scorer.planner.networks import load_network
from world4scorer.planner.run_files import WEIGHTS, read_run
from world4scorer.planner.selection import utility
from world4scorer.scene.scene import Scene

T = TypeVar("T")
CHUNK = 16


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many, evenly spaced."""
    return [items[k] for k in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def chunks(items: Sequence[T], what: str) -> Iterator[Sequence[T]]:
    """Batches for the network, under a progress bar that says `what`."""
    return track([items[first : first + CHUNK] for first in range(0, len(items), CHUNK)], what)


class Probe:
    """A run's network, open to queries about any plans."""

    def __init__(self, run: Path) -> None:
        self.settings = read_run(run)[0]
        self.network = load_network(self.settings, run / WEIGHTS)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.network.status_scale.device)

    def encode(self, scenes: Sequence[Scene]) -> EncodedScene:
        images, status = network_inputs(map_in_threads(partial(observe_for, self.settings), scenes), self.settings)
        return self.network.encode(self.tensor(images), self.tensor(status))

    def utilities(self, encoded: EncodedScene, plans: Tensor) -> np.ndarray:
        """(scenes, n) with the v1 weights, for plans (scenes, n, 8, 3) that are scored as one pool."""
        logits, recipe = self.network.logits(self.network.states(encoded, plans), encoded), self.settings.recipe
        return utility(logits.cpu().numpy(), recipe.heads, recipe.v1_weights)
