"""A run's candidate pools on a store: one pass of the network, kept for selection, reports and analyses."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from world4scorer.cameras.photographs import are_photographs
from world4scorer.errors import InputError
from world4scorer.jobs.arrays import array_files, fill_arrays
from world4scorer.jobs.workers import map_in_threads
from world4scorer.pdm.outcomes import SUB_SCORES
from world4scorer.pdm.scorer import judge_batch
from world4scorer.planner.inputs import observe_for
from world4scorer.planner.planner import Planner
from world4scorer.planner.run_files import read_run, weights_digest
from world4scorer.scene.caveats import NO_CAVEATS, Caveats
from world4scorer.scene.log import METRICS
from world4scorer.scene.observation import Observation
from world4scorer.scene.scene import Scene
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings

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
    precision: str
    caveats: Caveats = NO_CAVEATS  # Known once it faces its scenes.

    @classmethod
    def load(cls, folder: Path, exact: bool = False) -> Entrant:
        """`exact` keeps the whole network in float32."""
        # Hashed first: if training replaces the weights meanwhile, the pools get a key that never comes up again.
        record, weights = read_run(folder)[1], weights_digest(folder)
        planner = Planner.load(folder, exact=exact)
        return cls(folder, planner, weights, record, _precision(planner.network, exact))

    @property
    def sees(self) -> bool:
        return self.planner.settings.preset.encoder != "none"

    def facing(self, store: SceneStore, tokens: Sequence[str], allow_photographs: bool) -> Entrant:
        """Ready for these scenes, with the caveats that hold on them."""
        planner, data = self.planner, self.record["data"]
        observations = (observe_for(planner.settings, store[token]) for token in tokens)
        photographs = False
        if planner.drawings_only and store.source["cameras"] != "drawn":
            if allow_photographs:
                photographs = any(are_photographs(observation.images) for observation in observations)
                planner = Planner(planner.network, planner.settings, caveats=planner.caveats)
            else:  # The first scene usually tells, before the output folder is touched. Planning checks the others.
                planner.check_pictures([next(observations)])
        trained_on = {*data["training_logs"], *data["validation_logs"]}
        seen = sum(store.entry(token).name in trained_on for token in tokens)
        caveats = planner.caveats | Caveats(seen_in_training=seen, photographs=photographs)
        return self._replace(planner=planner, caveats=caveats)


def _precision(network: Any, exact: bool) -> str:
    """The least precise type that the network computes in."""
    from world4scorer.model.precision import half_type  # Only now, so that baselines need no torch.

    device = str(network.status_scale.device)
    if network.half_encoder and half_type(device):
        return str(half_type(device)).removeprefix("torch.")
    return "tensorfloat32" if device.startswith("cuda") and not exact else "float32"


def pools_key(
    weights: str, settings: Settings, store: SceneStore, tokens: Sequence[str], *conditions: str | None
) -> str:
    """Names all that pools depend on. `conditions` are from `pool_conditions`."""
    facts = (weights, store.digest, list(tokens), settings.changes(), *conditions)
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def pool_conditions(pictures: str | None, precision: str, caveats: Caveats) -> list[str | None]:
    """Pools of photographs that had to be allowed are never reused by an evaluation that does not allow them."""
    return [pictures, precision, "photographs"] if caveats.photographs else [pictures, precision]


def pool_files(folder: str) -> list[str]:
    """Patterns for what `make_pools` writes."""
    return array_files(folder, ["candidates", "logits", "states", *(f"true_{metric}" for metric in METRICS)])


def make_pools(
    run: Entrant, store: SceneStore, tokens: Sequence[str], pictures: str | None, metrics: Sequence[str], folder: Path
) -> dict[str, np.ndarray]:
    """Arrays (scenes, candidates, ...): `candidates`, `logits`, `states`, and `true_<metric>` with log replay."""
    settings = run.planner.settings
    key = pools_key(run.digest, settings, store, tokens, *pool_conditions(pictures, run.precision, run.caveats))
    chunk = 8 if settings.preset.encoder == "dinov2" else 64
    load, work = partial(_observe, settings, store, tokens), partial(_pool, run.planner, metrics)
    return fill_arrays(folder, key, len(tokens), work, f"Planning with {run.folder.name}", chunk, load=load)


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


def _observe(
    settings: Settings, store: SceneStore, tokens: Sequence[str], rows: range
) -> tuple[list[Scene], list[Observation]]:
    scenes = [store[tokens[row]] for row in rows]
    return scenes, map_in_threads(partial(observe_for, settings), scenes)


def _pool(
    planner: Planner, metrics: Sequence[str], observed: tuple[list[Scene], list[Observation]]
) -> dict[str, np.ndarray]:
    scenes, observations = observed
    pools = planner.propose(observations)
    arrays = {"candidates": pools.candidates, "logits": pools.logits, "states": pools.states.astype(np.float16)}
    for scene, logits in zip(scenes, pools.logits):
        if not np.isfinite(logits).all():
            raise InputError(f"The network's output is not finite in scene {scene.token}.")
    truth = true_outcomes(scenes, pools.candidates, metrics)
    return {**arrays, **{f"true_{metric}": values for metric, values in truth.items()}}
