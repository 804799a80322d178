"""The doctor's data: five generated scenes with the official devkits' outputs on them, and generated photographs.

`sample.zip` holds a scene store, whose map is cut down to where the plans go, and `official.npz`. That has `tokens`,
`plans` (scenes, 64, 8, 3), and an array such as `v2.dac` (scenes, 64) for each outcome, from NAVSIM v1.1 and v2.
"""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from world4scorer.pdm.scorer import score_batch
from world4scorer.scene.log import METRICS, pack_strings
from world4scorer.scene.observation import CAMERAS
from world4scorer.scene.scene import Scene
from world4scorer.scene.store import SceneStore, save_scenes
from world4scorer.training.teacher import TARGET_WIDTH

PHOTOGRAPH_SIZE = (1920, 1080)
TOLERANCE = 1e-6


class Exactness(NamedTuple):
    plans: int  # Each counts once for each metric.
    differing: int
    largest_difference: float


def unpack_sample(folder: Path) -> tuple[SceneStore, dict[str, np.ndarray]]:
    with files(__package__).joinpath("sample.zip").open("rb") as file, zipfile.ZipFile(file) as archive:
        archive.extractall(folder)
    with np.load(folder / "official.npz") as official:
        return SceneStore(folder / "scenes"), dict(official)


def check_scorer(store: SceneStore, official: dict[str, np.ndarray]) -> Exactness:
    scenes = [store[token] for token in official["tokens"]]
    worst = []
    for metric in METRICS:
        outcomes = score_batch(scenes, official["plans"], metric)._asdict()
        errors = [abs(ours - official[f"{metric}.{name}"]) for name, ours in outcomes.items() if ours is not None]
        worst.append(np.max(errors, axis=0))
    differences = np.nan_to_num(worst, nan=1.0)
    return Exactness(differences.size, int((differences > TOLERANCE).sum()), float(differences.max()))


def make_photographs(folder: Path) -> list[Path]:
    """One JPEG for each camera: noise at several scales, which takes about 200 kB, as NAVSIM's photographs do."""
    rng = np.random.default_rng(0)
    paths = [folder / f"{camera}.jpg" for camera in CAMERAS]
    for path in paths:
        picture = np.zeros((*PHOTOGRAPH_SIZE[::-1], 3))
        for columns, weight in ((8, 0.6), (60, 0.3), (480, 0.1)):
            noise = Image.fromarray(rng.integers(256, size=(columns * 9 // 16, columns, 3), dtype=np.uint8))
            picture += weight * np.asarray(noise.resize(PHOTOGRAPH_SIZE, Image.Resampling.BICUBIC))
        Image.fromarray(picture.astype(np.uint8)).save(path)
    return paths


def make_future_targets(store: SceneStore, path: Path) -> None:
    """Random ones, in the authors' format. The real teacher would need a download."""
    generator = torch.Generator().manual_seed(0)
    torch.save({token: torch.randn(TARGET_WIDTH, generator=generator).half() for token in store}, path)


def with_photographs(store: SceneStore, paths: Sequence[Path], folder: Path) -> SceneStore:
    """A copy of the store in which every frame's images are these four files, which must share a folder."""

    def relink(scene: Scene) -> Scene:
        strings = [scene.log.string(index) for index in range(len(scene.log.text_starts) - 1)]
        frames = scene.log.frames.copy()
        frames["images"] = len(strings)
        text, starts = pack_strings([*strings, *(path.name for path in paths)])
        log = scene.log._replace(frames=frames, text=text, text_starts=starts)
        return replace(scene, log=log, image_root=paths[0].parent)

    return save_scenes(map(relink, store.values()), folder)
