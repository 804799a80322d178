"""What training needs of each scene: inputs, imitation targets, bank, future target and the objective's own targets."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from world4scorer.jobs.arrays import fill_arrays, open_arrays
from world4scorer.jobs.files import digest
from world4scorer.jobs.workers import map_in_threads
from world4scorer.objective.examples import Bank, ExampleRows
from world4scorer.planner.inputs import network_inputs, observe_for
from world4scorer.scene.observation import CAMERAS
from world4scorer.scene.scene import Scene
from world4scorer.settings import Settings
from world4scorer.training.bank_labels import Banks
from world4scorer.training.data import TrainingData
from world4scorer.training.future_targets import FutureTargets
from world4scorer.training.objectives import make_objective

# Examples that fit are made once, beforehand. The loader makes larger sets as it goes, so training starts at once.
CACHE_BYTES = 4 << 30
# The second imitation target squeezes 5 s of driving into 4 s: a spline through the 10 logged poses, sampled here.
_LONG_SAMPLES = np.array([k + (k + 1) * (k + 2) / 36 for k in range(8)])
_LONG_WEIGHTS = CubicSpline(np.arange(10), np.eye(10))(_LONG_SAMPLES)
# In the cache, arrays are files. These prefixes keep their names apart.
_BANK = "bank_"
_EXTRA = "extra_"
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
        self.settings = settings
        self.objective = make_objective(settings)
        self.store = data.store
        self.tokens = data.tokens
        self.training = data.training
        self.validation = range(len(data.tokens) - data.validation, len(data.tokens))
        self._banks = Banks(data, settings)
        self.has_bank = self._banks.present
        self._futures = FutureTargets(data, settings, teacher_folder or folder, device)
        self.has_future = self._futures.present

        self.cached = use_cache and fit_the_cache(len(data.tokens), settings)
        self._cache = folder / "examples"
        self._arrays: Arrays = {}
        if self.cached:
            fill_arrays(self._cache, _cache_key(data, settings), len(self.tokens), self._make, "Making the examples")
        self._open()

    def _open(self) -> None:
        # `fill_arrays` has just checked them.
        self._arrays = open_arrays(self._cache, check=False) if self.cached else {}

    def __getstate__(self) -> dict[str, object]:
        """Spawned workers map the files again instead of copying them."""
        return {**self.__dict__, "_arrays": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        self._open()

    def __getitem__(self, rows: np.ndarray) -> ExampleRows:
        """The arrays are copies, which the caller may change."""
        arrays = {name: array[rows] for name, array in self._arrays.items()} if self.cached else self._make(rows)
        return ExampleRows(
            images=arrays["images"],
            status=arrays["status"],
            targets=arrays["targets"],
            bank=Bank(*(arrays[_BANK + name] for name in Bank._fields)),
            future=arrays.get("future"),
            extra={name.removeprefix(_EXTRA): array for name, array in arrays.items() if name.startswith(_EXTRA)},
        )

    def inputs(self, rows: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
        """Images and statuses."""
        if self._arrays:
            return self._arrays["images"][list(rows)], self._arrays["status"][list(rows)]

        def load(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
            return network_inputs([observe_for(self.settings, scene)], self.settings)

        images, statuses = zip(*map_in_threads(load, self.scenes(rows)))
        return np.concatenate(images), np.concatenate(statuses)

    def scenes(self, rows: Iterable[int]) -> list[Scene]:
        return [self.store[self.tokens[row]] for row in rows]

    def _make(self, rows: Sequence[int] | np.ndarray) -> Arrays:
        by_scene = [self._targets_of(scene) for scene in self.scenes(rows)]
        arrays = {name: np.stack([targets[name] for targets in by_scene]) for name in by_scene[0]}
        arrays["images"], arrays["status"] = self.inputs(rows)
        if self.has_future.any():
            arrays["future"] = self._futures[np.asarray(rows)]
        return arrays

    def _targets_of(self, scene: Scene) -> Arrays:
        future = scene.human_future()
        return {
            "targets": np.array([future[:8], long_target(future)], np.float32),
            **{_BANK + name: array for name, array in self._banks.of(scene)._asdict().items()},
            **{_EXTRA + name: array for name, array in self.objective.extra_targets(scene).items()},
        }


def _cache_key(data: TrainingData, settings: Settings) -> str:
    """It holds only what the examples depend on, so that changing the batch, say, keeps them."""
    preset = settings.preset
    pictures = (preset.image_size, preset.crop_top, preset.encoder, preset.teacher, preset.teacher_size)
    return digest(data.digests, data.training, pictures, preset.seed, asdict(settings.recipe))
