"""Demonstrations as flat arrays, and the tasks drawn from them."""

from __future__ import annotations

import hashlib
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from world4scorer.cube.settings import BLOCK, CUBE, EPISODE_STEPS, PLAN_STEPS, SUCCESS_M, CubeSettings
from world4scorer.cube.simulator import simulator
from world4scorer.errors import InputError
from world4scorer.jobs.arrays import fill_arrays


class Task(NamedTuple):
    """All that playing needs of a demonstration, so that a worker needs no copy of the others."""

    start: int  # The row.
    qpos: np.ndarray  # (21,)
    qvel: np.ndarray  # (20,)
    frames: np.ndarray  # (2, ...): the start and the goal, as the model sees them
    target_m: np.ndarray  # (3,)


@dataclass(frozen=True, eq=False)
class Episodes:
    """All episodes' rows end to end. Row t's action leads to row t + 1, so an episode's last one is NaN."""

    first: np.ndarray  # (episodes,): each one's first row
    lengths: np.ndarray  # (episodes,)
    action: np.ndarray  # float32 (rows, 5)
    qpos: np.ndarray  # (rows, 21)
    qvel: np.ndarray  # (rows, 20)
    # What the model sees, by lists of indices: float32 (28,) or uint8 (side, side, 3), of every `stride`-th step.
    frames: Any
    stride: int = 1

    def episode_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.first, rows, side="right") - 1

    def frames_at(self, rows: np.ndarray) -> np.ndarray:
        """What the model sees at those rows."""
        counts = -(-self.lengths // self.stride)
        first_frames = np.cumsum(counts) - counts
        episodes = self.episode_of(rows)
        return self.frames[first_frames[episodes] + (rows - self.first[episodes]) // self.stride]

    def starts(self, episodes: np.ndarray, steps: int) -> np.ndarray:
        """The rows of those episodes that have a frame, and so many steps after them."""
        by_episode = [
            np.arange(first, first + length - steps, self.stride)
            for first, length in zip(self.first[episodes], self.lengths[episodes])
        ]
        return np.concatenate([np.empty(0, np.int64), *by_episode])

    def digest(self) -> str:
        """A digest of all the columns, and of up to a thousand frames."""
        starts = self.starts(np.arange(len(self.first)), 0)
        sampled = starts[:: math.ceil(len(starts) / 1000)]
        parts = (self.lengths, self.action, self.qpos, self.qvel, self.frames_at(sampled))
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()

    def target_m(self, starts: np.ndarray | int) -> np.ndarray:
        """A task is a start row. The row a plan later gives its goal."""
        return self.qpos[starts + PLAN_STEPS, CUBE]

    def task(self, start: int) -> Task:
        frames = self.frames_at(np.array([start, start + PLAN_STEPS]))
        return Task(int(start), self.qpos[start], self.qvel[start], frames, self.target_m(start))

    def unsolved(self, starts: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.qpos[starts, CUBE] - self.target_m(starts), axis=-1) > SUCCESS_M


def collect(folder: Path, settings: CubeSettings) -> Episodes:
    count = settings.episodes
    rows = EPISODE_STEPS + 1
    if count < settings.tuning_episodes + settings.report_episodes + 2:
        raise InputError(f"tuning_episodes and report_episodes leave none of the {count} episodes for training.")
    needed = count * (EPISODE_STEPS // BLOCK + 1) * 3 * settings.image_size**2
    if not (folder / "pictures").exists() and needed > shutil.disk_usage(folder).free:
        raise InputError(f"The pictures need {needed / 1e9:.0f} GB, more than is free in {folder}.")
    work = partial(_demonstrate, settings.seed)
    arrays = fill_arrays(folder / "episodes", repr((settings.seed, count)), count, work, "Collecting episodes", 2)
    action, qpos, qvel, observation = (
        np.concatenate(arrays[name]) for name in ("action", "qpos", "qvel", "observation")
    )
    episodes = Episodes(np.arange(count) * rows, np.full(count, rows), action, qpos, qvel, observation)
    if not settings.image_size:
        return episodes
    # The model only ever steps a block at a time, so four frames in five are spared.
    poses = arrays["qpos"][:, ::BLOCK].reshape(-1, qpos.shape[1])
    key = repr((settings.seed, count, settings.image_size, settings.plain_pictures))
    drawn = fill_arrays(folder / "pictures", key, len(poses), partial(_draw, settings, poses), "Drawing", spawn=True)
    return replace(episodes, frames=drawn["pixels"], stride=BLOCK)


def _demonstrate(seed: int, episodes: range) -> dict[str, np.ndarray]:
    seeds = [int(np.random.SeedSequence([seed, episode]).generate_state(1)[0]) for episode in episodes]
    made = [simulator().demonstrate(episode_seed) for episode_seed in seeds]
    return {name: np.stack([episode[name] for episode in made]) for name in made[0]}


def _draw(settings: CubeSettings, poses: np.ndarray, rows: range) -> dict[str, np.ndarray]:
    world = simulator(painted=True)
    pictures = []
    for row in rows:
        world.place(poses[row])
        pictures.append(world.picture(settings.image_size, settings.plain_pictures))
    return {"pixels": np.stack(pictures)}


class Split(NamedTuple):
    """Tasks (seeds, tasks) as start rows, and the episodes that training may use."""

    tuning: np.ndarray
    report: np.ndarray
    training: np.ndarray


def split(episodes: Episodes, settings: CubeSettings) -> Split:
    everything = np.arange(len(episodes.first))
    for_tuning = everything[: settings.tuning_episodes]
    for_report = everything[settings.tuning_episodes :][: settings.report_episodes]
    tuning = _draw_tasks(episodes, for_tuning, settings.tuning_seeds, settings.tasks)
    report = _draw_tasks(episodes, for_report, settings.report_seeds, settings.tasks)
    used = [for_tuning, for_report, episodes.episode_of(tuning.ravel()), episodes.episode_of(report.ravel())]
    training = np.setdiff1d(everything, np.concatenate(used))
    if len(training) < 2:
        raise InputError(f"Tuning and reporting leave {len(training)} of the {len(everything)} episodes for training.")
    return Split(tuning, report, training)


def _draw_tasks(episodes: Episodes, reserved: np.ndarray, seeds: Sequence[int], count: int) -> np.ndarray:
    """Start rows (seeds, count) in the reserved episodes, or in all if none is reserved."""
    offered = reserved if len(reserved) else np.arange(len(episodes.first))
    starts = episodes.starts(offered, PLAN_STEPS)[:-1]  # The paper's draw misses the last.
    if len(starts) < count:
        raise InputError(f"The episodes offer {len(starts)} tasks, and each seed needs {count}.")
    draws = [np.random.default_rng(seed).choice(len(starts), count, replace=False) for seed in seeds]
    return starts[np.sort(draws)]
