"""One pass through the drives in time order, choosing plans under several rules that differ only in their history."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from world4scorer.analysis.finding import Lacking
from world4scorer.analysis.pool import Pool
from world4scorer.evaluation.baselines import constant_velocity, human
from world4scorer.jobs.progress import track
from world4scorer.pdm.pairs import Frame, FrameRollouts, paired_with_previous
from world4scorer.pdm.scorer import Judge
from world4scorer.planner.inertial_reranking import rerank
from world4scorer.scene.frames import ego_from_world, world_from_ego
from world4scorer.scene.scene import Scene

WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0)  # Of re-ranking, as multiples of the recipe's.
FRAMEWISE, RERANKED = WEIGHTS.index(0.0), WEIGHTS.index(1.0)


class Chains(NamedTuple):
    """Arrays by scene. A scene is `paired` if the one before it is the same drive's previous frame."""

    paired: np.ndarray
    choices: np.ndarray  # (WEIGHTS, scenes)
    smooth: np.ndarray  # bool (WEIGHTS, scenes, n): extended comfort against that weight's previous choice.
    stale: np.ndarray  # The choice when the check is given the plan of two frames ago.
    foreign: np.ndarray | None  # The choice when it is given another log's plan; None with a single log.
    human: np.ndarray  # The logged plan's extended comfort; NaN without one.
    dynamic: np.ndarray  # bool: the quarter of the paired scenes whose logged plan ends furthest from coasting.
    poses: np.ndarray  # (scenes, 3) in the world frame
    logged: np.ndarray  # (scenes, 8, 3): the human's plan, or PDM-Closed's where there is none.

    def carried(self, plans: np.ndarray) -> np.ndarray:
        """The previous frame's plans (scenes, 8, 3) as they go on from now: 7 poses, and one more at the same pace."""
        moved = plans.astype(np.float64)
        for row in np.flatnonzero(self.paired).tolist():
            before = plans[row - 1].astype(np.float64)
            last = world_from_ego(ego_from_world(before[-1], before[-2]), before[-1])
            moved[row] = ego_from_world(world_from_ego([*before[1:], last], self.poses[row - 1]), self.poses[row])
        return moved


@lru_cache(1)
def follow(pool: Pool) -> Chains:
    """Follow the pool's drives. Three analyses share the result, so the latest is kept."""
    pool.true("v2")  # It raises if the scenes cannot be scored in v2.
    drives = _Drives(pool)
    choices = np.tile(drives.framewise, (len(WEIGHTS), 1))
    stale = drives.framewise.copy()
    smooth = np.ones((len(WEIGHTS), *drives.utility.shape), bool)
    human_passes = np.full(len(drives.scenes), np.nan)

    recent: deque[FrameRollouts] = deque(maxlen=3)
    for row in track(range(len(drives.scenes)), "Following the drives"):
        recent.append(drives.roll_out(row))
        if not drives.paired[row]:
            continue
        previous, present = recent[-2], recent[-1]
        # The weights mostly agree on the previous choice, so each one is checked only once.
        smooth_after = {index: present.smooth_after(previous.only(index))[:-1] for index in set(choices[:, row - 1])}
        for rule, weight in enumerate(WEIGHTS):
            smooth[rule, row] = smooth_after[choices[rule, row - 1]]
            choices[rule, row] = rerank(drives.utility[row], smooth[rule, row], weight * drives.inertia)
        if drives.scenes[row].has_human and drives.scenes[row - 1].has_human:
            logged = len(present.rollouts) - 1
            human_passes[row] = present.only(logged).smooth_after(previous.only(logged))[0]
        back = 2 if drives.paired[row - 1] else 1
        stale[row] = drives.choose_after(recent[-1 - back].only(stale[row - back]), row, present)

    return Chains(
        paired=drives.paired,
        choices=choices,
        smooth=smooth,
        stale=stale,
        foreign=_foreign_choices(drives, pool.mean.logs, choices[RERANKED]),
        human=human_passes,
        dynamic=_dynamic_quarter(drives.scenes, drives.logged, drives.paired),
        poses=np.array([scene.pose for scene in drives.scenes]),
        logged=drives.logged,
    )


class _Drives:
    """A pool's scenes as frames of drives."""

    def __init__(self, pool: Pool) -> None:
        self.scenes = [pool.store[token] for token in pool.tokens]
        self.frames = [Frame(scene.drive, scene.ego.time_us) for scene in self.scenes]
        self.paired = paired_with_previous(self.frames)
        if not self.paired.any():
            raise Lacking(
                "no two scenes are adjacent frames. Prepare a split with frame_interval 1, and evaluate on it."
            )
        self.candidates = pool.candidates
        self.utility = pool.utility["v2"]
        self.framewise = self.utility.argmax(axis=1)
        self.logged = np.array([_logged_plan(scene) for scene in self.scenes])
        # A pool file has no recipe, and a recipe may not re-rank. Both get the paper's weight.
        self.inertia = (pool.settings and pool.settings.recipe.inertia) or 1.0

    def roll_out(self, row: int, only: int | None = None) -> FrameRollouts:
        """A scene's candidates followed by its logged plan, or `only` one candidate."""
        plans = np.concatenate([self.candidates[row], self.logged[row : row + 1]])
        if only is not None:
            plans = plans[[only]]
        return FrameRollouts(self.frames[row], Judge(self.scenes[row], "v2").roll_out(plans))

    def choose_after(self, impostor: FrameRollouts, row: int, present: FrameRollouts) -> int:
        """The re-ranked choice in a scene, if a rollout from elsewhere is passed off as the previous frame's."""
        previous = impostor._replace(frame=self.frames[row - 1])
        return rerank(self.utility[row], present.smooth_after(previous)[:-1], self.inertia)


def _logged_plan(scene: Scene) -> np.ndarray:
    return human(scene, "v2") if scene.has_human else scene.reference_plan("v2")


def _foreign_choices(drives: _Drives, logs: np.ndarray, reranked: np.ndarray) -> np.ndarray | None:
    """Each scene's choice when its previous plan is that of a random scene of another log."""
    if len(set(logs)) < 2:
        return None
    choices = drives.framewise.copy()
    rng = np.random.default_rng(0)
    for row in np.flatnonzero(drives.paired).tolist():
        other = row
        while logs[other] == logs[row]:
            other = int(rng.integers(len(logs)))
        choices[row] = drives.choose_after(drives.roll_out(other, only=reranked[other]), row, drives.roll_out(row))
    return choices


def _dynamic_quarter(scenes: Sequence[Scene], logged: np.ndarray, paired: np.ndarray) -> np.ndarray:
    coasting_ends = np.array([constant_velocity(scene, "v2")[-1, :2] for scene in scenes])
    change_m = np.hypot(*(logged[:, -1, :2] - coasting_ends).T)
    return paired & (change_m >= np.percentile(change_m[paired], 75))
