"""All that training needs of each scene and can work out beforehand, cached in the run's folder."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from world4scorer.arrays import fill_arrays
from world4scorer.bank import make_bank, unsafe
from world4scorer.cameras.views import image_fault, views
from world4scorer.model.teacher import TARGET_WIDTH, Teacher
from world4scorer.planner.inputs import input_images, observe_for
from world4scorer.scene.scene import Scene
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings
from world4scorer.workers import map_in_threads

IMAGE_CACHE_BYTES = 8 << 30  # Larger sets are decoded as they are used.
# The second imitation target squeezes 5 s of driving into 4 s: a spline through the 10 logged poses, sampled here.
_LONG_SAMPLES = np.array([k + (k + 1) * (k + 2) / 36 for k in range(8)])
_LONG_WEIGHTS = CubicSpline(np.arange(10), np.eye(10))(_LONG_SAMPLES)


def long_target(future: np.ndarray) -> np.ndarray:
    if len(future) < 10:
        return future[:8]
    return _LONG_WEIGHTS @ np.column_stack([future[:, :2], np.unwrap(future[:, 2])])


def make_examples(
    store: SceneStore, tokens: Sequence[str], training: int, settings: Settings, folder: Path, device: str
) -> dict[str, np.ndarray]:
    """Arrays with one row per token (`_describe`), or per each of the first `training` (`_future_targets`)."""
    preset, recipe = settings.preset, settings.recipe
    # Each cache is keyed by what it depends on, so that changing the batch, say, keeps both.
    scenes = store.digest, hashlib.sha256(repr(list(tokens)).encode()).hexdigest(), preset.image_size
    key = repr(
        (*scenes, preset.crop_top, preset.encoder, preset.seed, recipe.heads, recipe.labels, recipe.route_point_m)
    )
    cache_images = len(tokens) * 12 * np.prod(preset.input_shape) <= IMAGE_CACHE_BYTES
    describe = partial(_describe, store, tokens, settings, bool(cache_images))
    examples = fill_arrays(folder / "examples", key, len(tokens), describe, "Making the bank")
    if recipe.future_weight:
        targets = partial(_future_targets, store, tokens, settings, Teacher(preset, device))
        # A network uses the cores, or the GPU, from one process.
        chunk, workers = (16, 1) if preset.teacher == "dinov2" else (256, None)
        key = repr((*scenes, training, preset.teacher, preset.teacher_size, recipe.future_frames))
        examples.update(fill_arrays(folder / "future", key, training, targets, "Future targets", chunk, workers))
    return examples


def _describe(
    store: SceneStore, tokens: Sequence[str], settings: Settings, images: bool, rows: range
) -> dict[str, np.ndarray]:
    recipe, found = settings.recipe, []
    for scene in (store[tokens[row]] for row in rows):
        observation, future = observe_for(settings, scene, images), scene.human_future()
        bank, verdicts = make_bank(scene, recipe.labels, settings.preset.seed)
        example = {
            "status": observation.status(recipe.route_point_m > 0),
            "targets": np.array([future[:8], long_target(future)], np.float32),  # (2, 8, 3)
            "bank": bank,
            "bank_labels": np.array([verdicts[head] for head in recipe.heads], np.float32).T,
            "bank_unsafe": unsafe(verdicts),
        }
        found.append({**example, "images": input_images(observation, settings.preset)} if images else example)
    return {name: np.stack([example[name] for example in found]) for name in found[0]}


def _has_view(scene: Scene, ahead: int) -> bool:
    if ahead > min(scene.record["human"], scene.record["future"]):
        return False
    return scene.image_root is None or image_fault(scene.image_paths(ahead)[0]) is None


def _future_targets(
    store: SceneStore, tokens: Sequence[str], settings: Settings, teacher: Teacher, rows: range
) -> dict[str, np.ndarray]:
    """The teacher's view of the future front image wherever that is on disk, and a mask of where."""
    scenes, ahead, preset = [store[tokens[row]] for row in rows], settings.recipe.future_frames, settings.preset
    present = np.array([_has_view(scene, ahead) for scene in scenes])
    size = (preset.teacher_size * 16 // 9, preset.teacher_size) if preset.teacher == "dinov2" else preset.image_size
    targets = np.zeros((len(scenes), TARGET_WIDTH), np.float16)
    if present.any():
        seen = [scene for scene, has in zip(scenes, present) if has]
        targets[present] = teacher(map_in_threads(lambda scene: views(scene, size, ahead, slice(1))[0], seen))
    return {"future": targets, "has_future": present}
