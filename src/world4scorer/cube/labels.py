"""Labels for the outcome head: replay, from a snapshot of the physics, candidates that the search really meets."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from world4scorer.cube.episodes import Episodes, Task
from world4scorer.cube.protocol import actions_of, fill_by_playing, play, world_for
from world4scorer.cube.search import Search
from world4scorer.cube.settings import PLAN_STEPS, PLANS
from world4scorer.cube.simulator import simulator
from world4scorer.errors import InputError
from world4scorer.jobs.arrays import Arrays, fill_arrays


class _Attempt(NamedTuple):
    """One call of the planner. Each field becomes an array of the folder `candidates`."""

    latents: np.ndarray  # (2, latent): the present and the goal.
    plans: np.ndarray  # (groups, candidates, 5, 25)
    snapshot: np.ndarray  # The state of the physics.
    made: bool  # False for the padding of a task that its first plan solved.


def label(folder: Path, key: str, search: Search, episodes: Episodes, training: np.ndarray) -> Arrays:
    """One row per plan of the baseline, on tasks from the training episodes that do not start solved.

    `start` (rows,) is the task, `latents` (rows, 2, latent) the present and the goal, and `plans` (rows, groups,
    candidates, 5, 25) what was tried. `places_m` (rows, groups, candidates, 26, 6) is where the cube and the hand then
    were, at first and after each step.
    """
    settings = search.settings
    starts = episodes.starts(training, PLAN_STEPS)
    starts = starts[episodes.unsolved(starts)]
    starts = np.random.default_rng(settings.seed).permutation(starts)[: settings.label_tasks]
    if not len(starts):
        raise InputError("The cube never moves in the training episodes, so there is nothing to label.")
    work = partial(_candidates, search, [episodes.task(start) for start in starts])
    tried = fill_by_playing(folder / "candidates", key, len(starts), work, "Planning for labels", 4, settings)
    made = tried["made"].ravel()
    tried = {name: array.reshape(-1, *array.shape[2:])[made] for name, array in tried.items()}
    work = partial(_replay, tried["snapshot"], actions_of(search, torch.from_numpy(tried["plans"])))
    chunk = max(50 // (settings.label_groups * settings.label_candidates), 1)
    replays = fill_arrays(folder / "replays", key, int(made.sum()), work, "Replaying candidates", chunk)
    return {"start": np.repeat(starts, PLANS)[made], "latents": tried["latents"], "plans": tried["plans"], **replays}


def _candidates(search: Search, tasks: list[Task], rows: range) -> Arrays:
    settings = search.settings
    attempts: list[_Attempt] = []

    def policy(frames: np.ndarray, seed: int) -> np.ndarray:
        latents = search.latents(frames)
        plan, tried = search.plan(latents, seed)
        rounds = np.sort(np.random.default_rng(seed).permutation(settings.iterations)[: settings.label_groups])
        plans = tried[rounds, : settings.label_candidates].cpu().numpy()
        attempts.append(_Attempt(latents.cpu().numpy(), plans, world_for(settings).snapshot(), made=True))
        return actions_of(search, plan)

    for row in rows:
        play(policy, tasks[row], settings.seed, settings)
        while len(attempts) % PLANS:
            attempts.append(attempts[-1]._replace(made=False))
    columns = {name: np.stack(values) for name, values in zip(_Attempt._fields, zip(*attempts))}
    return {name: column.reshape(len(rows), PLANS, *column.shape[1:]) for name, column in columns.items()}


def _replay(snapshots: np.ndarray, actions: np.ndarray, rows: range) -> Arrays:
    world = simulator()
    places_m = []
    for row in rows:
        for plan in actions[row].reshape(-1, *actions.shape[-2:]):
            world.restore(snapshots[row])
            places_m.append(world.places_m)
            for action in plan:
                world.step(action)
                places_m.append(world.places_m)
    return {"places_m": np.array(places_m, np.float32).reshape(len(rows), *actions.shape[1:3], PLAN_STEPS + 1, -1)}
