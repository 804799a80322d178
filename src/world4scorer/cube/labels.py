"""Labels for the outcome head: replay, from a snapshot of the physics, candidates that the search really meets."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from world4scorer.cube.episodes import Episodes, Task
from world4scorer.cube.protocol import actions_of, fill_by_playing, play, world_for
from world4scorer.cube.search import Search
from world4scorer.cube.settings import PLAN_STEPS, PLANS
from world4scorer.cube.simulator import simulator
from world4scorer.errors import InputError
from world4scorer.jobs.arrays import Arrays, fill_arrays


def label(folder: Path, key: str, search: Search, episodes: Episodes, training: np.ndarray) -> Arrays:
    """One row per plan of the baseline, on tasks from the training episodes that do not start solved.

    `start` (rows,) is the task, `latents` (rows, 2, latent) the present and the goal, and `plans` (rows, groups,
    candidates, 5, 25) what was tried. `places_m` (rows, groups, candidates, 26, 6) is where the cube and the hand then
    were, at first and after each step.
    """
    settings, starts = search.settings, episodes.starts(training, PLAN_STEPS)
    starts = np.random.default_rng(settings.seed).permutation(starts[episodes.unsolved(starts)])[: settings.label_tasks]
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
    settings, found = search.settings, list[dict[str, Any]]()

    def policy(frames: np.ndarray, seed: int) -> np.ndarray:
        latents = search.latents(frames)
        plan, tried = search.plan(latents, seed)
        rounds = np.sort(np.random.default_rng(seed).permutation(settings.iterations)[: settings.label_groups])
        plans = tried[rounds, : settings.label_candidates].cpu().numpy()
        found.append(
            {
                "latents": latents.cpu().numpy(),
                "plans": plans,
                "snapshot": world_for(settings).snapshot(),
                "made": np.True_,
            }
        )
        return actions_of(search, plan)

    for row in rows:
        play(policy, tasks[row], settings.seed, settings)
        found += [{**found[-1], "made": np.False_}] * (-len(found) % PLANS)  # The first plan was enough.
    return {
        name: np.stack([own[name] for own in found]).reshape(len(rows), PLANS, *value.shape)
        for name, value in found[0].items()
    }


def _replay(snapshots: np.ndarray, actions: np.ndarray, rows: range) -> Arrays:
    world, places_m = simulator(), list[np.ndarray]()
    for row in rows:
        for plan in actions[row].reshape(-1, *actions.shape[-2:]):
            world.restore(snapshots[row])
            places_m.append(world.places_m)
            for action in plan:
                world.step(action)
                places_m.append(world.places_m)
    return {"places_m": np.array(places_m, np.float32).reshape(len(rows), *actions.shape[1:3], PLAN_STEPS + 1, -1)}
