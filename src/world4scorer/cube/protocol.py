"""One episode: at most two plans, each executed whole, until the cube is within 4 cm of its target."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from world4scorer.cube.episodes import Task
from world4scorer.cube.search import Search
from world4scorer.cube.settings import ACTION, CUBE, PLAN_STEPS, PLANS, SUCCESS_M, CubeSettings
from world4scorer.cube.simulator import Simulator, simulator
from world4scorer.jobs.arrays import Arrays, fill_arrays
from world4scorer.model.precision import torch_threads

# From the present and the goal (2, ...) as the model sees them, and a seed, to actions (25, 5).
Policy = Callable[[np.ndarray, int], np.ndarray]
Work = Callable[[range], Arrays]


class Played(NamedTuple):
    success: bool
    qpos: np.ndarray  # (steps + 1, 21)


def do_nothing(_frames: np.ndarray, _seed: int) -> np.ndarray:
    return np.zeros((PLAN_STEPS, ACTION))


def at_random(_frames: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).uniform(-1, 1, (PLAN_STEPS, ACTION))


def planner(search: Search) -> Policy:
    return partial(_planned, search)


def _planned(search: Search, frames: np.ndarray, seed: int) -> np.ndarray:
    plan, _ = search.plan(search.latents(frames), seed)
    return actions_of(search, plan)


def actions_of(search: Search, plans: torch.Tensor) -> np.ndarray:
    return search.model.actions_of(plans.to(search.model.positions.device)).cpu().numpy()


def fill_by_playing(
    folder: Path, key: str, count: int, work: Work, what: str, chunk: int, settings: CubeSettings
) -> Arrays:
    """`fill_arrays`, with each core playing its own episodes. A large model takes the GPU or all the cores instead."""
    if not settings.has_small_predictor:
        return fill_arrays(folder, key, count, work, what, chunk, workers=1)
    # Graphics do not survive a fork.
    return fill_arrays(folder, key, count, partial(_on_one_thread, work), what, chunk, spawn=settings.image_size > 0)


def _on_one_thread(work: Work, rows: range) -> Arrays:
    with torch_threads(1):
        return work(rows)


def world_for(settings: CubeSettings) -> Simulator:
    return simulator(painted=bool(settings.image_size))


def play(policy: Policy, task: Task, seed: int, settings: CubeSettings) -> Played:
    """The noise depends on the seed, the task and the plan's number alone, so every arm meets the same."""
    world = world_for(settings)
    world.place(task.qpos, task.qvel)
    frames = task.frames.copy()
    poses = [world.qpos]
    for number in range(PLANS):
        if number:
            size = settings.image_size
            frames[0] = world.picture(size, settings.plain_pictures) if size else world.observation()
        plan_seed = int(np.random.SeedSequence([seed, task.start, number]).generate_state(1)[0])
        for action in policy(frames, plan_seed):
            world.step(action)
            poses.append(world.qpos)
            if np.linalg.norm(poses[-1][CUBE] - task.target_m) <= SUCCESS_M:
                return Played(True, np.stack(poses))
    return Played(False, np.stack(poses))
