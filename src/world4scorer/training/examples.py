"""What training needs of each scene: inputs, imitation targets, bank, future target and layout."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from world4scorer.errors import InputError
from world4scorer.formats.clover_bank import LABELS, read_bank
from world4scorer.jobs.arrays import fill_arrays, open_arrays
from world4scorer.jobs.files import digest
from world4scorer.jobs.workers import map_in_threads
from world4scorer.pdm.scorer import score
from world4scorer.planner.inputs import network_inputs, observe_for
from world4scorer.scene.observation import CAMERAS
from world4scorer.scene.scene import Scene
from world4scorer.settings import Settings
from world4scorer.spatial.layout_target import layout_target
from world4scorer.training.bank import make_bank, unsafe
from world4scorer.training.data import TrainingData
from world4scorer.training.future_targets import FutureTargets

# Examples that fit are made once, beforehand. The loader makes larger sets as it goes, so training starts at once.
CACHE_BYTES = 4 << 30
# The second imitation target squeezes 5 s of driving into 4 s: a spline through the 10 logged poses, sampled here.
_LONG_SAMPLES = np.array([k + (k + 1) * (k + 2) / 36 for k in range(8)])
_LONG_WEIGHTS = CubicSpline(np.arange(10), np.eye(10))(_LONG_SAMPLES)
Arrays = dict[str, np.ndarray]


def long_target(future: np.ndarray) -> np.ndarray:
    if len(future) < 10:
        return future[:8]
    return _LONG_WEIGHTS @ np.column_stack([future[:, :2], np.unwrap(future[:, 2])])


def fit_the_cache(scenes: int, settings: Settings) -> bool:
    return scenes * len(CAMERAS) * 3 * math.prod(settings.preset.input_shape) <= CACHE_BYTES


class Examples:
    """Rows are those of `data.tokens`. Caches go in `folder`, or the teacher's in `teacher_folder` if it is given."""

    def __init__(
        self,
        data: TrainingData,
        settings: Settings,
        folder: Path,
        device: str = "cpu",
        teacher_folder: Path | None = None,
        use_cache: bool = True,
    ) -> None:
        self.store, self.tokens, self.training, self.settings = data.store, data.tokens, data.training, settings
        self.validation = range(len(data.tokens) - data.validation, len(data.tokens))
        preset, recipe = settings.preset, settings.recipe
        self._bank = bank = read_bank(Path(recipe.bank_file)) if recipe.bank_file else None
        if bank and not set(recipe.heads) <= set(LABELS):
            raise InputError(f"The bank file has labels for {', '.join(LABELS)} only.")
        self.has_bank = np.array([not bank or (t in bank.rows and bank.valid[bank.rows[t]].any()) for t in self.tokens])
        if not self.has_bank.any():
            raise InputError(f"{recipe.bank_file} has no rows for any scene of {self.store.path}.")
        self._futures = FutureTargets(data, settings, teacher_folder or folder, device)
        self.has_future = self._futures.present

        self.cached = use_cache and fit_the_cache(len(data.tokens), settings)
        self._cache = folder / "examples"
        self._arrays: Arrays = {}
        if self.cached:
            # The key holds only what the examples depend on, so that changing the batch, say, keeps them.
            looks = (preset.image_size, preset.crop_top, preset.encoder, preset.teacher, preset.teacher_size)
            key = digest(data.digests, data.training, looks, preset.seed, asdict(recipe))
            fill_arrays(self._cache, key, len(self.tokens), self._make, "Making the examples")
        self._open()

    def _open(self) -> None:
        # `fill_arrays` has just checked them.
        self._arrays = open_arrays(self._cache, check=False) if self.cached else {}

    def __getstate__(self) -> dict[str, Any]:  # Spawned workers map the files again instead of copying them.
        return {**self.__dict__, "_arrays": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._open()

    def __getitem__(self, rows: np.ndarray) -> Arrays:
        return {name: array[rows] for name, array in self._arrays.items()} if self.cached else self._make(rows)

    def inputs(self, rows: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
        """Images and statuses."""
        if "images" in self._arrays:
            return self._arrays["images"][list(rows)], self._arrays["status"][list(rows)]

        def load(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
            return network_inputs([observe_for(self.settings, scene)], self.settings)

        images, statuses = zip(*map_in_threads(load, self.scenes(rows)))
        return np.concatenate(images), np.concatenate(statuses)

    def scenes(self, rows: Iterable[int]) -> list[Scene]:
        return [self.store[self.tokens[row]] for row in rows]

    def _make(self, rows: Any) -> Arrays:
        found = []
        for scene in self.scenes(rows):
            future = scene.human_future()
            found.append({"targets": np.array([future[:8], long_target(future)], np.float32), **self._bank_of(scene)})
            if self.settings.recipe.layout_weight:
                found[-1]["layout"] = layout_target(scene)
        arrays = {name: np.stack([example[name] for example in found]) for name in found[0]}
        arrays["images"], arrays["status"] = self.inputs(rows)
        if self.has_future.any():
            arrays["future"] = self._futures[np.asarray(rows)]
        return arrays

    def _bank_of(self, scene: Scene) -> Arrays:
        recipe, file = self.settings.recipe, self._bank
        if file:
            row = file.rows.get(scene.token, 0)
            plans, valid = file.plans[row], file.valid[row] & (scene.token in file.rows)
            verdicts: Any = dict(zip(LABELS, file.labels[row].T))
        else:
            plans, verdicts = make_bank(scene, recipe.labels, self.settings.preset.seed)
            valid = np.ones(len(plans), bool)
            if recipe.strict_ttc and not recipe.fresh_samples:  # Otherwise its rows are labelled as they are used.
                verdicts["ttc"] = score(scene, plans, "v1").ttc
        labels = np.array([verdicts[head] for head in recipe.heads], np.float32).T
        bank = {"bank": plans, "bank_labels": labels, "bank_valid": valid, "bank_unsafe": unsafe(verdicts) & valid}
        return {**bank, "bank_scores": verdicts["score"].astype(np.float32)} if recipe.mined_weight else bank
