"""The scene-matched trajectory bank: plans that fit a scene, good and bad, with their true outcomes.

The paper takes its bank from another project, whose generator is unpublished. Ours crosses sideways offsets from the
centre line and from the human's path with speed profiles that start at the ego's speed.
"""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from world4scorer.formats.clover_bank import ROWS
from world4scorer.pdm.scorer import Judge
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.map import ARC, HEADING, measure_line, nearest_vertex
from world4scorer.scene.scene import Scene

_TRIED, _MOST_UNSAFE = 128, 24
_DT_S, _STEPS = 0.25, 16


def make_bank(scene: Scene, metric: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Plans (64, 8, 3) and their VERDICTs: up to 24 unsafe ones, and more only where safe ones run out."""
    rng = np.random.default_rng([seed, zlib.crc32(scene.token.encode())])
    travelled_m = _speed_profiles(scene.ego.vx_mps, rng)
    halves = zip((_route(scene), _human_path(scene)), np.split(travelled_m, 2))
    plans = np.concatenate([_follow(line, distances_m, rng) for line, distances_m in halves])
    plans = rng.permutation(plans).astype(np.float32)
    verdicts = Judge(scene, metric).verdicts(plans.astype(np.float64))
    bad = unsafe(verdicts)
    priority = np.where(bad, np.where(np.cumsum(bad) <= _MOST_UNSAFE, 0, 2), 1)
    kept = np.argsort(priority, kind="stable")[:ROWS]
    return plans[kept], verdicts[kept]


def unsafe(verdicts: Any) -> np.ndarray:
    return (verdicts["nc"] < 0.5) | (verdicts["dac"] < 0.5)


def sample_rows(bad: np.ndarray, valid: np.ndarray, count: int, draws: np.ndarray) -> np.ndarray:
    """Rows (scenes, count): half of them unsafe where possible, the rest from all that remain.

    Rows repeat only if too few are `valid`. `draws` (2, scenes, 64) are uniform random numbers.
    """
    chosen = bad & (np.where(bad, draws[0], np.inf).argsort(axis=1).argsort(axis=1) < count // 2)
    order = np.where(chosen, -1.0, np.where(valid, draws[1], np.inf)).argsort(axis=1)
    counts, places = valid.sum(axis=1, keepdims=True), np.arange(count)
    again = (draws[0][:, ROWS - 1 - places] * counts).astype(int)
    return np.take_along_axis(order, np.where(places < counts, places, again), axis=1)


def _speed_profiles(start_mps: float, rng: np.random.Generator) -> np.ndarray:
    """Distances (n, 8): hold, speed up, brake or stop, and in a third of them a change of mind."""
    first, second = rng.choice([0.0, 0.5, 1.2, 2.2, -0.7, -1.8, -4.0], (2, _TRIED, 1)) * rng.uniform(
        0.6, 1.3, (2, _TRIED, 1)
    )
    switch = np.where(rng.random((_TRIED, 1)) < 1 / 3, rng.integers(3, _STEPS - 3, (_TRIED, 1)), _STEPS)
    speeds = max(start_mps, 0.0) + np.cumsum(np.where(np.arange(_STEPS) < switch, first, second), axis=1) * _DT_S
    speeds -= np.minimum(np.minimum.accumulate(speeds, axis=1), 0.0)  # Braking ends at rest.
    before = np.column_stack([np.full(_TRIED, max(start_mps, 0.0)), speeds[:, :-1]])
    return np.cumsum((before + speeds) / 2 * _DT_S, axis=1)[:, 1::2]


def _route(scene: Scene) -> np.ndarray:
    line = scene.centerline()
    poses = ego_from_world(line[nearest_vertex(line, scene.pose) :, :ARC], scene.pose)
    return _extended(poses)


def _human_path(scene: Scene) -> np.ndarray:
    poses = np.concatenate([np.zeros((1, 3)), scene.human_future()])
    return _extended(poses[np.concatenate([[True], np.hypot(*np.diff(poses[:, :2], axis=0).T) > 0.2])])


def _extended(poses: np.ndarray) -> np.ndarray:
    """A line through poses that then runs straight on."""
    x, y, heading = poses[-1]
    poses = np.concatenate([poses, [(x + 300 * np.cos(heading), y + 300 * np.sin(heading), heading)]])
    return measure_line(poses[:, :HEADING], np.unwrap(poses[:, HEADING]))


def _follow(line: np.ndarray, distances_m: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Plans that ease from where the ego is to a random offset beside a line."""
    count, (x0, y0, heading0) = len(distances_m), line[0, :ARC]
    behind_m, start_m = -x0 * np.cos(heading0) - y0 * np.sin(heading0), x0 * np.sin(heading0) - y0 * np.cos(heading0)
    x, y, heading = (np.interp(distances_m + behind_m, line[:, ARC], line[:, column]) for column in range(ARC))
    goal_m = rng.normal(0, 1, (count, 1)) * rng.choice([0.0, 0.5, 1.5, 4.0], (count, 1))
    over_m = np.maximum(distances_m[:, -1:] * rng.uniform(0.5, 1.2, (count, 1)), 8.0)
    share = np.minimum(distances_m / over_m, 1.0)
    offset_m = start_m + (goal_m - start_m) * share**2 * (3 - 2 * share)
    slope = (goal_m - start_m) * 6 * share * (1 - share) / over_m
    return np.stack(
        [x - offset_m * np.sin(heading), y + offset_m * np.cos(heading), heading + np.arctan(slope)], axis=-1
    )
