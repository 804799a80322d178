"""The readout's targets: the teacher's summary of each training scene's later front view, or the authors' file."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from world4scorer.errors import InputError
from world4scorer.formats.torch_files import read_state_dict
from world4scorer.jobs.arrays import fill_arrays
from world4scorer.jobs.files import digest
from world4scorer.settings import Settings
from world4scorer.training.data import TrainingData
from world4scorer.training.teacher import TARGET_WIDTH, Teacher

_CHUNK = 64


class FutureTargets:
    """float16 (rows, 384) for rows of `data.tokens`, and zero where `present` is false."""

    def __init__(self, data: TrainingData, settings: Settings, folder: Path, device: str) -> None:
        preset, recipe = settings.preset, settings.recipe
        self._store = data.store
        self._tokens = data.tokens
        self._ahead = recipe.future_frames
        self.present = np.array(data.has_later_view)
        self._teacher: Teacher | None = None
        self._targets: np.ndarray | None = None
        if recipe.future_file:
            self._targets, self.present = _read_file(Path(recipe.future_file), data)
        elif self.present.any():
            self._teacher = Teacher(preset, device)
        if self._teacher and preset.teacher == "dinov2":
            # A network needs the GPU, or all the cores, so it cannot run in the loader. Its targets are made first.
            key = digest(data.digests, self.present.tolist(), preset.teacher_size, self._ahead)
            cache = folder / f"future-{key[:8]}"
            arrays = fill_arrays(cache, key, len(data.tokens), self._teach, "Future targets", _CHUNK, load=self._load)
            self._targets = arrays["future"]
            self._teacher = None

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if self._targets is None:
            return self._teach(self._load(rows))["future"]
        return self._targets[rows]

    def _load(self, rows: range | np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Which of the rows have a target, and the images of those."""
        present = self.present[rows]
        scenes = [self._store[self._tokens[row]] for row in np.asarray(rows)[present]]
        images = self._teacher.load(scenes, self._ahead) if self._teacher else []
        return present, images

    def _teach(self, loaded: tuple[np.ndarray, list[np.ndarray]]) -> dict[str, np.ndarray]:
        present, images = loaded
        targets = np.zeros((len(present), TARGET_WIDTH), np.float16)
        if self._teacher and images:
            targets[present] = self._teacher(images)
        return {"future": targets}


def _read_file(path: Path, data: TrainingData) -> tuple[np.ndarray, np.ndarray]:
    """The authors' file is a torch dictionary from each token to its target. Returns the targets and `present`."""
    by_token = read_state_dict(path)
    targets = np.zeros((len(data.tokens), TARGET_WIDTH), np.float16)
    present = np.zeros(len(data.tokens), bool)
    for row, token in enumerate(data.tokens[: data.training]):
        if token in by_token:
            if by_token[token].shape != (TARGET_WIDTH,):
                raise InputError(f"{path} has a target of shape {by_token[token].shape} for {token}; expected (384,).")
            targets[row] = by_token[token]
            present[row] = True
    if not present.any():
        raise InputError(f"{path} has no target for any training scene of {data.store.path}.")
    if not np.isfinite(targets).all():
        raise InputError(f"{path} has targets that are not finite.")
    return targets, present
