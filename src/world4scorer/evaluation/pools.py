"""A run's candidate pools on a store: one pass of the network, kept for selection, reports and analyses."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from world4scorer.cameras.photographs import are_photographs
from world4scorer.errors import InputError
from world4scorer.jobs.arrays import array_files, fill_arrays
from world4scorer.jobs.workers import map_in_threads
from world4scorer.pdm.scorer import judge_batch
from world4scorer.planner.inputs import observe_for
from world4scorer.planner.planner import Planner
from world4scorer.planner.run_files import read_run, weights_digest
from world4scorer.planner.selection import Selector
from world4scorer.scene.caveats import NO_CAVEATS, Caveats
from world4scorer.scene.log import METRICS
from world4scorer.scene.metrics import OUTCOME_ORDER
from world4scorer.scene.observation import Observation
from world4scorer.scene.scene import Scene
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings

TRUTH = ("score", *OUTCOME_ORDER)  # The last axis of `true_v1` and `true_v2`.


class Selection(NamedTuple):
    """How a reported score chooses its plan."""

    metric: str  # It gives the selection weights, and scores the choice.
    rerank: bool


SELECTIONS = {
    "pdms": Selection("v1", rerank=False),
    "epdms": Selection("v2", rerank=True),
    "epdms_framewise": Selection("v2", rerank=False),
    "pdms_reranked": Selection("v1", rerank=True),
}
BASELINE_SCORES = ("pdms", "epdms")  # A baseline has one plan for each metric, and so nothing to re-rank.


class LoadedRun(NamedTuple):
    """A run as loaded for evaluation."""

    folder: Path
    planner: Planner
    digest: str  # Of its weights.
    record: Mapping[str, Any]  # Its run.json.
    precision: str
    caveats: Caveats = NO_CAVEATS  # Known once `for_scenes` has been called.

    @classmethod
    def load(cls, folder: Path, exact: bool = False) -> LoadedRun:
        """`exact` keeps the whole network in float32."""
        record = read_run(folder)[1]
        # The weights are hashed before they are loaded. If training replaces them meanwhile, the pools then get a key
        # that never comes up again.
        weights = weights_digest(folder)
        planner = Planner.load(folder, exact=exact)
        return cls(folder, planner, weights, record, _precision(planner.network, exact))

    @property
    def uses_cameras(self) -> bool:
        return self.planner.settings.preset.encoder_kind.has_cameras

    def for_scenes(self, store: SceneStore, tokens: Sequence[str], allow_photographs: bool) -> LoadedRun:
        """Ready for these scenes, with the caveats that hold on them."""
        planner = self.planner
        observations = (observe_for(planner.settings, store[token]) for token in tokens)
        photographs = False
        if planner.drawings_only and store.source["cameras"] != "drawn":
            if allow_photographs:
                photographs = any(are_photographs(observation.images) for observation in observations)
                planner = Planner(planner.network, planner.settings, caveats=planner.caveats)
            else:  # The first scene usually tells, before the output folder is touched. Planning checks the others.
                planner.check_pictures([next(observations)])
        data = self.record["data"]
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
    run: LoadedRun, store: SceneStore, tokens: Sequence[str], pictures: str | None, metrics: Sequence[str], folder: Path
) -> dict[str, np.ndarray]:
    """Arrays (scenes, candidates, ...): `candidates`, `logits`, `states`, and `true_<metric>` with log replay."""
    settings = run.planner.settings
    key = pools_key(run.digest, settings, store, tokens, *pool_conditions(pictures, run.precision, run.caveats))
    chunk = 8 if settings.preset.encoder_kind.is_large else 64
    load = partial(_observe, settings, store, tokens)
    work = partial(_pool, run.planner, metrics)
    return fill_arrays(folder, key, len(tokens), work, f"Planning with {run.folder.name}", chunk, load=load)


def choose_all(
    settings: Settings, store: SceneStore, tokens: Sequence[str], pools: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Each selection's candidate (scenes,), chosen as the `Planner` does: frame by frame, in order."""
    selectors = {name: Selector(settings, metric, rerank) for name, (metric, rerank) in SELECTIONS.items()}
    choices = {name: np.empty(len(tokens), np.int64) for name in SELECTIONS}
    for row, token in enumerate(tokens):
        observation = observe_for(settings, store[token], images=False)
        for name, selector in selectors.items():
            choices[name][row] = selector.choose(observation, pools["candidates"][row], pools["logits"][row]).index
    return choices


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
