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

_TRIED = 128
_MOST_UNSAFE = 24
_DT_S = 0.25
_STEPS = 16
_ACCELERATIONS_MPS2 = (0.0, 0.5, 1.2, 2.2, -0.7, -1.8, -4.0)


def make_bank(scene: Scene, metric: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Plans (64, 8, 3) and their VERDICTs: up to 24 unsafe ones, and more only where safe ones run out."""
    rng = np.random.default_rng([seed, zlib.crc32(scene.token.encode())])
    along_route_m, along_human_m = np.split(_speed_profiles(scene.ego.vx_mps, rng), 2)
    plans = np.concatenate(
        [_follow(_route(scene), along_route_m, rng), _follow(_human_path(scene), along_human_m, rng)]
    )
    plans = rng.permutation(plans).astype(np.float32)
    verdicts = Judge(scene, metric).verdicts(plans.astype(np.float64))
    is_unsafe = unsafe(verdicts)
    # The first unsafe plans are kept before all others, then the safe ones, and last the further unsafe ones.
    priority = np.where(is_unsafe, 2, 1)
    priority[is_unsafe & (np.cumsum(is_unsafe) <= _MOST_UNSAFE)] = 0
    kept = np.argsort(priority, kind="stable")[:ROWS]
    return plans[kept], verdicts[kept]


def unsafe(verdicts: Any) -> np.ndarray:
    return (verdicts["nc"] < 0.5) | (verdicts["dac"] < 0.5)


def sample_rows(is_unsafe: np.ndarray, valid: np.ndarray, count: int, draws: np.ndarray) -> np.ndarray:
    """Rows (scenes, count): half of them unsafe where possible, the rest from all that remain.

    Rows repeat only if too few are `valid`. `draws` (2, scenes, 64) are uniform random numbers.
    """
    rank_among_unsafe = np.where(is_unsafe, draws[0], np.inf).argsort(axis=1).argsort(axis=1)
    reserved = is_unsafe & (rank_among_unsafe < count // 2)
    # The reserved rows sort first, then the other valid ones at random, and the invalid ones last.
    sort_keys = np.where(valid, draws[1], np.inf)
    sort_keys[reserved] = -1.0
    order = sort_keys.argsort(axis=1)

    places = np.arange(count)
    valid_counts = valid.sum(axis=1, keepdims=True)
    repeats = (draws[0][:, ROWS - 1 - places] * valid_counts).astype(int)
    return np.take_along_axis(order, np.where(places < valid_counts, places, repeats), axis=1)


def _speed_profiles(start_mps: float, rng: np.random.Generator) -> np.ndarray:
    """Distances (n, 8): hold, speed up, brake or stop, and in a third of them a change of mind."""
    start_mps = max(start_mps, 0.0)
    shape = (2, _TRIED, 1)
    first_mps2, second_mps2 = rng.choice(_ACCELERATIONS_MPS2, shape) * rng.uniform(0.6, 1.3, shape)
    changes_mind = rng.random((_TRIED, 1)) < 1 / 3
    switch_step = np.where(changes_mind, rng.integers(3, _STEPS - 3, (_TRIED, 1)), _STEPS)
    accelerations = np.where(np.arange(_STEPS) < switch_step, first_mps2, second_mps2)
    speeds = start_mps + np.cumsum(accelerations, axis=1) * _DT_S
    speeds -= np.minimum(np.minimum.accumulate(speeds, axis=1), 0.0)  # Braking ends at rest.
    speeds_before = np.column_stack([np.full(_TRIED, start_mps), speeds[:, :-1]])
    return np.cumsum((speeds_before + speeds) / 2 * _DT_S, axis=1)[:, 1::2]


def _route(scene: Scene) -> np.ndarray:
    line = scene.centerline()
    poses = ego_from_world(line[nearest_vertex(line, scene.pose) :, :ARC], scene.pose)
    return _extended(poses)


def _human_path(scene: Scene) -> np.ndarray:
    poses = np.concatenate([np.zeros((1, 3)), scene.human_future()])
    steps_m = np.hypot(*np.diff(poses[:, :2], axis=0).T)
    has_moved = np.concatenate([[True], steps_m > 0.2])
    return _extended(poses[has_moved])


def _extended(poses: np.ndarray) -> np.ndarray:
    """A line through poses that then runs straight on."""
    x, y, heading = poses[-1]
    poses = np.concatenate([poses, [(x + 300 * np.cos(heading), y + 300 * np.sin(heading), heading)]])
    return measure_line(poses[:, :HEADING], np.unwrap(poses[:, HEADING]))


def _follow(line: np.ndarray, distances_m: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Plans that ease from where the ego is to a random offset beside a line."""
    count = len(distances_m)
    x0, y0, heading0 = line[0, :ARC]
    # The ego is so far along the line from its first vertex, and so far to its left.
    behind_m = -x0 * np.cos(heading0) - y0 * np.sin(heading0)
    start_m = x0 * np.sin(heading0) - y0 * np.cos(heading0)
    x, y, heading = (np.interp(distances_m + behind_m, line[:, ARC], line[:, column]) for column in range(ARC))
    goal_m = rng.normal(0, 1, (count, 1)) * rng.choice([0.0, 0.5, 1.5, 4.0], (count, 1))
    over_m = np.maximum(distances_m[:, -1:] * rng.uniform(0.5, 1.2, (count, 1)), 8.0)
    share = np.minimum(distances_m / over_m, 1.0)
    offset_m = start_m + (goal_m - start_m) * share**2 * (3 - 2 * share)
    slope = (goal_m - start_m) * 6 * share * (1 - share) / over_m
    return np.stack(
        [x - offset_m * np.sin(heading), y + offset_m * np.cos(heading), heading + np.arctan(slope)], axis=-1
    )
