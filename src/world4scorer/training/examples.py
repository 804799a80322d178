"""What training needs of each scene: inputs, imitation targets, bank, future target and layout."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from world4scorer.arrays import fill_arrays, open_arrays
from world4scorer.bank import make_bank, unsafe
from world4scorer.cameras.audit import has_view
from world4scorer.errors import InputError
from world4scorer.model.teacher import TARGET_WIDTH, Teacher
from world4scorer.pdm.scorer import score
from world4scorer.planner.inputs import network_inputs, observe_for
from world4scorer.readers.bank_files import LABELS, BankFile
from world4scorer.scene.scene import Scene
from world4scorer.scene.store import SceneStore
from world4scorer.scene.tables import checksum
from world4scorer.settings import Settings
from world4scorer.training.layout_target import layout_target
from world4scorer.workers import map_in_threads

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


class Examples:
    """The first `training` tokens train, and the last `validation` validate. Caches go in `folder`."""

    def __init__(
        self,
        store: SceneStore,
        tokens: Sequence[str],
        training: int,
        validation: int,
        settings: Settings,
        folder: Path,
        bank: BankFile | None = None,
        device: str = "cpu",
    ) -> None:
        self.store, self.tokens, self.training, self.settings = store, tokens, training, settings
        self.validation = range(len(tokens) - validation, len(tokens))
        self._bank, self._caches, self._arrays = bank, list[Path](), Arrays()
        preset, recipe = settings.preset, settings.recipe
        if bank and not set(recipe.heads) <= set(LABELS):
            raise InputError(f"The bank file has labels for {', '.join(LABELS)} only.")
        ahead, self.has_future = recipe.future_frames, np.zeros(len(tokens), bool)
        if recipe.future_weight:
            self.has_future[:training] = [has_view(store[token], ahead) for token in tokens[:training]]
        self.has_bank = np.array([not bank or (t in bank.rows and bank.valid[bank.rows[t]].any()) for t in tokens])

        # Each cache is keyed by what it depends on, so that changing the batch, say, keeps both.
        scenes = repr((store.digest, list(tokens), self.has_future.tobytes(), preset.image_size, preset.teacher, ahead))
        key = hashlib.sha256(scenes.encode()).hexdigest()
        self._teacher: Teacher | None = Teacher(preset, device) if self.has_future.any() else None
        if self._teacher and preset.teacher == "dinov2":  # A network uses the GPU, or the cores, from one process.
            fill_arrays(
                folder / "future", f"{key}-{preset.teacher_size}", len(tokens), self._futures, "Future targets", 16, 1
            )
            self._caches.append(folder / "future")
            self._teacher = None
        self.cached = len(tokens) * 12 * np.prod(preset.input_shape) <= CACHE_BYTES
        if self.cached:
            key += repr(
                (
                    preset.crop_top,
                    preset.encoder,
                    preset.seed,
                    recipe,
                    bank and checksum(map(np.ascontiguousarray, bank[1:])),
                )
            )
            fill_arrays(folder / "examples", key, len(tokens), self._make, "Making the examples")
            self._caches.append(folder / "examples")
        self._open()

    def _open(self) -> None:
        self._arrays = {name: array for cache in self._caches for name, array in open_arrays(cache).items()}

    def __getstate__(self) -> dict[str, Any]:  # Spawned workers map the files again instead of copying them.
        return {**self.__dict__, "_arrays": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._open()

    def __getitem__(self, rows: np.ndarray) -> Arrays:
        return {
            **({} if self.cached else self._make(rows)),
            **{name: array[rows] for name, array in self._arrays.items()},
        }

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
        return {**arrays, **(self._futures(rows) if self._teacher else {})}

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

    def _futures(self, rows: Any) -> Arrays:
        """The teacher's view of the future front image wherever that is on disk, and zero elsewhere."""
        ahead, rows = self.settings.recipe.future_frames, np.asarray(rows)
        targets, present = np.zeros((len(rows), TARGET_WIDTH), np.float16), self.has_future[rows]
        if self._teacher and present.any():
            targets[present] = self._teacher.of(self.scenes(rows[present]), ahead)
        return {"future": targets}
