"""One episode: at most two plans, each executed whole, until the cube is within 4 cm of its target."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from world4scorer.cube.episodes import Episodes
from world4scorer.cube.search import Search
from world4scorer.cube.settings import ACTION, CUBE, PLAN_STEPS, PLANS, SUCCESS_M, CubeSettings
from world4scorer.cube.simulator import Simulator, simulator

# From the present and the goal (2, ...) as the model sees them, and a seed, to actions (25, 5).
Policy = Callable[[np.ndarray, int], np.ndarray]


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
    return actions_of(search, search.plan(search.latents(frames), seed)[0])


def actions_of(search: Search, plans: torch.Tensor) -> np.ndarray:
    return search.model.actions_of(plans.to(search.model.positions.device)).cpu().numpy()


def workers_for(settings: CubeSettings) -> int | None:
    """On states, each core plays its own episodes. Pixels need graphics and perhaps a GPU, which survive no fork."""
    return 1 if settings.image_size else None


def threads_for(settings: CubeSettings) -> int | None:
    return None if settings.image_size else 1


def world_for(settings: CubeSettings) -> Simulator:
    return simulator(painted=bool(settings.image_size))


def play(policy: Policy, episodes: Episodes, start: int, seed: int, settings: CubeSettings) -> Played:
    """The noise depends on the seed, the task and the plan's number alone, so every arm meets the same."""
    world, target_m = world_for(settings), episodes.target_m(start)
    world.place(episodes.qpos[start], episodes.qvel[start])
    frames, poses = episodes.seen(np.array([start, start + PLAN_STEPS])), [world.qpos]
    for number in range(PLANS):
        if number:
            size = settings.image_size
            frames[0] = world.picture(size, settings.plain_pictures) if size else world.observation()
        for action in policy(frames, int(np.random.SeedSequence([seed, start, number]).generate_state(1)[0])):
            world.step(action)
            poses.append(world.qpos)
            if np.linalg.norm(poses[-1][CUBE] - target_m) <= SUCCESS_M:
                return Played(True, np.stack(poses))
    return Played(False, np.stack(poses))
