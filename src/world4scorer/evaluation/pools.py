"""A run's candidate pools on a store: one pass of the network, kept for selection, reports and analyses."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from world4scorer.arrays import fill_arrays
from world4scorer.errors import InputError
from world4scorer.pdm.outcomes import SUB_SCORES
from world4scorer.pdm.scorer import judge_batch
from world4scorer.planner.inputs import observe_for
from world4scorer.planner.planner import Planner
from world4scorer.planner.run import read_run, weights_digest
from world4scorer.scene.scene import Scene
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings
from world4scorer.workers import map_in_threads

TRUTH = ("score", *SUB_SCORES)  # The last axis of `true_v1` and `true_v2`.
# How each reported score chooses its plan: the weights, and whether to re-rank.
SELECTIONS = {
    "pdms": ("v1", False),
    "epdms": ("v2", True),
    "epdms_framewise": ("v2", False),
    "pdms_reranked": ("v1", True),
}


class Entrant(NamedTuple):
    """A run as loaded for evaluation."""

    folder: Path
    planner: Planner
    digest: str
    record: dict[str, Any]  # Its run.json.

    @classmethod
    def load(cls, folder: Path) -> Entrant:
        # Hashed first: if training replaces the weights meanwhile, the pools get a key that never comes up again.
        record, digest = read_run(folder)[1], weights_digest(folder)
        return cls(folder, Planner.load(folder), digest, record)


def pools_key(weights: str, settings: Settings, store: SceneStore, tokens: Sequence[str]) -> str:
    return hashlib.sha256(repr((weights, store.digest, list(tokens), settings.changes())).encode()).hexdigest()


def make_pools(
    run: Entrant, store: SceneStore, tokens: Sequence[str], metrics: Sequence[str], folder: Path
) -> dict[str, np.ndarray]:
    """Arrays (scenes, candidates, ...): `candidates`, `logits`, `states`, and `true_<metric>` with log replay."""
    key = pools_key(run.digest, run.planner.settings, store, tokens)
    chunk = 8 if run.planner.settings.preset.encoder == "dinov2" else 64
    work = partial(_pool, run.planner, store, tokens, metrics)
    return fill_arrays(folder, key, len(tokens), work, f"Planning with {run.folder.name}", chunk, workers=1)


def choose_all(
    planner: Planner, store: SceneStore, tokens: Sequence[str], pools: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Each selection's candidate (scenes,), chosen by the `Planner` frame by frame, in order."""
    choosers = [Planner(planner.network, planner.settings, *how) for how in SELECTIONS.values()]
    chosen = np.empty((len(tokens), len(choosers)), np.int64)
    for row, token in enumerate(tokens):
        observation = observe_for(planner.settings, store[token], images=False)
        chosen[row] = [
            one.choose(observation, pools["candidates"][row], pools["logits"][row]).index for one in choosers
        ]
    return dict(zip(SELECTIONS, chosen.T))


def true_outcomes(scenes: Sequence[Scene], candidates: np.ndarray, metrics: Sequence[str]) -> dict[str, np.ndarray]:
    """For each metric, (scenes, candidates, TRUTH) with log replay."""
    verdicts = judge_batch(scenes, candidates, metrics)
    return dict(zip(metrics, np.stack([verdicts[name] for name in TRUTH], axis=-1).astype(np.float32)))


def _pool(
    planner: Planner, store: SceneStore, tokens: Sequence[str], metrics: Sequence[str], rows: range
) -> dict[str, np.ndarray]:
    scenes = [store[tokens[row]] for row in rows]
    pools = planner.propose(map_in_threads(partial(observe_for, planner.settings), scenes))
    arrays = {"candidates": pools.candidates, "logits": pools.logits, "states": pools.states.astype(np.float16)}
    for scene, logits in zip(scenes, pools.logits):
        if not np.isfinite(logits).all():
            raise InputError(f"The network's output is not finite in scene {scene.token}.")
    truth = true_outcomes(scenes, pools.candidates, metrics)
    return {**arrays, **{f"true_{metric}": values for metric, values in truth.items()}}
