"""The candidate pools under analysis, from an evaluation or from another planner's file."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from world4scorer.analysis.finding import Estimator, Lacking
from world4scorer.cameras.audit import pictures_digest
from world4scorer.errors import InputError
from world4scorer.evaluation.evaluate import common_metrics
from world4scorer.evaluation.folder import CHOICES, POOLS, open_evaluated_scenes, read_evaluation
from world4scorer.evaluation.pools import TRUTH, pool_conditions, pools_key, true_outcomes
from world4scorer.formats.pool_files import read_pool
from world4scorer.jobs.arrays import fill_arrays, key_of, open_arrays
from world4scorer.planner.run_files import WEIGHTS, read_run, weights_digest
from world4scorer.planner.selection import utility
from world4scorer.scene.caveats import NO_CAVEATS, Caveats, planner_caveats
from world4scorer.scene.log import METRICS
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings


@dataclass(frozen=True, eq=False)
class Pool:
    """Arrays (scenes, candidates, ...), with the scenes in log and time order."""

    store: SceneStore
    tokens: list[str]
    key: str  # Changes whenever the arrays do.
    candidates: np.ndarray
    utility: dict[str, np.ndarray]  # With each metric's weights.
    truth: dict[str, np.ndarray]  # (..., TRUTH) for each metric that the scenes support.
    states: np.ndarray | None = None
    settings: Settings | None = None
    run: Path | None = None  # Only while it still has the weights that made these pools.
    pictures: str | None = None  # The digest of those that the run saw.
    caveats: Caveats = NO_CAVEATS

    @cached_property
    def _has_its_pictures(self) -> bool:
        return self.pictures is None or self.pictures == pictures_digest(self.store, self.tokens)

    @cached_property
    def mean(self) -> Estimator:
        return Estimator(np.array([self.store.entry(token).name for token in self.tokens]))

    def true(self, metric: str, name: str = "score") -> np.ndarray:
        """The scorer's outcome (scenes, candidates) for the score, or for one sub-score."""
        if metric not in self.truth:
            raise Lacking(f"the scenes of {self.store.path} cannot be scored in {metric}. Prepare them from logs.")
        return self.truth[metric][..., TRUTH.index(name)]

    def at_least(self, count: int) -> None:
        if self.candidates.shape[1] < count:
            raise Lacking(f"it needs {count} candidates a scene or more. Use a planner with a larger pool.")

    def model_with_readout(self) -> tuple[Path, Settings]:
        run, settings = self.model()
        # An imported checkpoint has no record of its coverage.
        if not (settings.recipe.future_weight and read_run(run)[1].get("coverage", {"future": 1})["future"]):
            advice = "with future images" if settings.recipe.future_weight else "with --recipe paper"
            raise Lacking(f"the run never had a future target, so its readout means nothing. Train {advice}.")
        return run, settings

    def model(self) -> tuple[Path, Settings]:
        """The run that made the pools, provided that it would make them again."""
        if not self.settings:
            raise Lacking("a pool file has no model. Analyze a folder from `w4s evaluate RUN SCENES`.")
        if not self.run:
            raise Lacking("the run, or the release, has changed since the evaluation. Run `w4s evaluate` again.")
        if not self._has_its_pictures:
            raise Lacking("the pictures have changed since the evaluation. Run `w4s evaluate` again.")
        return self.run, self.settings


def pick(values: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """Each scene's value for its chosen candidate."""
    return values[np.arange(len(choices)), choices]


def from_evaluation(folder: Path, scenes: Path | None = None) -> Pool:
    """The pools of its first run."""
    results = read_evaluation(folder)
    runs = results["inputs"]["runs"]
    if not runs:
        raise InputError(f"{folder} has only baselines, which have no pools. Run `w4s evaluate` with a trained run.")
    name = next(iter(runs))
    planner = results["planners"][name]
    store = open_evaluated_scenes(folder, results, scenes)
    pools_folder = folder / name / POOLS
    arrays = open_arrays(pools_folder)
    key = key_of(pools_folder)
    settings = Settings.from_json(planner["settings"])
    with np.load(folder / name / CHOICES) as choices:
        tokens = choices["tokens"].tolist()
    _in_store(tokens, store, folder)
    shape = (len(tokens), settings.preset.candidates)
    if arrays["candidates"].shape != (*shape, 8, 3) or any(array.shape[:2] != shape for array in arrays.values()):
        raise InputError(f"{pools_folder} is damaged. Run `w4s evaluate` again with --overwrite.")

    pictures = results.get("pictures_digest")
    caveats = planner_caveats(results)[name]
    conditions = []
    if "precision" in planner:  # The keys of release 0.1 have no conditions.
        conditions = pool_conditions(pictures, planner["precision"], caveats)
    run = Path(runs[name])
    same = (run / WEIGHTS).is_file() and pools_key(weights_digest(run), settings, store, tokens, *conditions) == key
    recipe = settings.recipe
    return Pool(
        store=store,
        tokens=tokens,
        key=key,
        candidates=arrays["candidates"],
        utility={metric: utility(arrays["logits"], recipe.heads, recipe.weights(metric)) for metric in METRICS},
        truth={metric: arrays[f"true_{metric}"] for metric in METRICS if f"true_{metric}" in arrays},
        states=arrays.get("states"),
        settings=settings,
        run=run if same else None,
        pictures=pictures,
        caveats=caveats,
    )


def file_key(path: Path, store: SceneStore) -> str:
    """The `key` of a pool file's pools."""
    return hashlib.sha256(path.read_bytes() + store.digest.encode()).hexdigest()


def from_file(path: Path, store: SceneStore, cache: Path) -> Pool:
    """Its candidates are scored once, into `cache`."""
    file = read_pool(path)
    _in_store(file.tokens, store, path)
    rows = {token: row for row, token in enumerate(file.tokens)}
    if missing := [token for token in store if token not in rows]:
        raise InputError(f"{path} has no pool for {len(missing)} scenes of {store.path}, such as {missing[0]}.")
    tokens = list(store)
    order = [rows[token] for token in tokens]
    candidates = file.candidates[order]
    scores = file.utility[order]
    metrics = common_metrics(store, tokens)
    key = file_key(path, store)

    def score(part: range) -> dict[str, np.ndarray]:
        return true_outcomes([store[tokens[row]] for row in part], candidates[part], metrics)

    truth = fill_arrays(cache, key, len(tokens), score, "Scoring the candidates", workers=1)
    states = None if file.states is None else file.states[order]
    caveats = Caveats.of_source(store.source)
    return Pool(store, tokens, key, candidates, {"v1": scores, "v2": scores}, truth, states, caveats=caveats)


def _in_store(tokens: list[str], store: SceneStore, source: Path) -> None:
    if unknown := [token for token in tokens if token not in store]:
        raise InputError(f"{len(unknown)} scenes of {source}, such as {unknown[0]}, are not in {store.path}.")
