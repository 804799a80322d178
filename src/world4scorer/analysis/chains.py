"""One pass through the drives in time order, choosing plans under several rules that differ only in their history."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from world4scorer.analysis.finding import Lacking
from world4scorer.analysis.pool import Pool
from world4scorer.evaluation.baselines import constant_velocity, human
from world4scorer.jobs.progress import track
from world4scorer.pdm.comfort import extended_comfort, follows
from world4scorer.pdm.scorer import Judge
from world4scorer.planner.selection import rerank
from world4scorer.scene.frames import ego_from_world, world_from_ego

WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0)  # Of re-ranking, as multiples of the recipe's own.
FRAMEWISE, RERANKED = WEIGHTS.index(0.0), WEIGHTS.index(1.0)


class Chains(NamedTuple):
    """Arrays by scene. A scene is `paired` if the one before it is the same drive's previous frame."""

    paired: np.ndarray
    choices: np.ndarray  # (WEIGHTS, scenes)
    smooth: np.ndarray  # bool (WEIGHTS, scenes, n): extended comfort against that weight's previous choice.
    stale: np.ndarray  # The choice when the check is given the plan of two frames ago,
    foreign: np.ndarray | None  # and a plan from another log, if there is one.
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
    pool.true("v2")
    scenes, utility = [pool.store[token] for token in pool.tokens], pool.utility["v2"]
    gaps_us = np.diff([scene.ego.time_us for scene in scenes], prepend=0).tolist()
    drives = [scene.drive for scene in scenes]
    paired = np.array([row > 0 and drives[row - 1] == drives[row] and follows(gap) for row, gap in enumerate(gaps_us)])
    if not paired.any():
        raise Lacking("no two scenes are adjacent frames. Prepare a split with frame_interval 1, and evaluate on it.")
    logged = np.array([human(scene, "v2") if scene.has_human else scene.reference_plan("v2") for scene in scenes])
    choices = np.tile(utility.argmax(axis=1), (len(WEIGHTS) + 1, 1))  # The last row has the stale history.
    smooth, passed = np.ones((len(WEIGHTS), *utility.shape), bool), np.full(len(scenes), np.nan)
    own = (pool.settings and pool.settings.recipe.inertia) or 1.0
    count, recent = utility.shape[1], list[np.ndarray]()

    def roll_out(row: int) -> np.ndarray:
        return Judge(scenes[row], "v2").roll_out(np.concatenate([pool.candidates[row], logged[row : row + 1]]))

    for row in track(range(len(scenes)), "Following the drives"):
        recent = [*recent[-2:], roll_out(row)]
        if paired[row]:
            after = cache(lambda k, row=row, now=recent: extended_comfort(now[-2][k : k + 1], now[-1], gaps_us[row]))
            for rule, weight in enumerate(WEIGHTS):
                smooth[rule, row] = after(choices[rule, row - 1])[:count]
                choices[rule, row] = rerank(utility[row], smooth[rule, row], weight * own)
            passed[row] = after(count)[count] if scenes[row].has_human and scenes[row - 1].has_human else np.nan
            back = 2 if paired[row - 1] else 1
            old = recent[-1 - back][choices[-1, row - back]][None]
            choices[-1, row] = rerank(utility[row], extended_comfort(old, recent[-1][:count], gaps_us[row]), own)

    foreign, logs, rng = choices[FRAMEWISE].copy(), pool.mean.logs, np.random.default_rng(0)
    for row in np.flatnonzero(paired).tolist() if (several := len(set(logs)) > 1) else ():
        other = row
        while logs[other] == logs[row]:
            other = int(rng.integers(len(logs)))
        old = Judge(scenes[other], "v2").roll_out(pool.candidates[other, choices[RERANKED, other]][None].astype(float))
        foreign[row] = rerank(utility[row], extended_comfort(old, roll_out(row)[:count], gaps_us[row]), own)
    coasting = np.array([constant_velocity(scene, "v2")[-1, :2] for scene in scenes])
    change_m = np.hypot(*(logged[:, -1, :2] - coasting).T)
    dynamic, poses = paired & (change_m >= np.percentile(change_m[paired], 75)), np.array([s.pose for s in scenes])
    return Chains(
        paired, choices[:-1], smooth, choices[-1], foreign if several else None, passed, dynamic, poses, logged
    )
