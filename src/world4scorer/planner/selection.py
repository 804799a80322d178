"""Choosing among candidates: the utility of their predicted outcomes, and inertial re-ranking."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from world4scorer.errors import InputError
from world4scorer.pdm.comfort import MAX_FRAME_GAP_US, extended_comfort, follows
from world4scorer.pdm.rollout import track_plans
from world4scorer.scene.observation import NO_TIME, Observation
from world4scorer.settings import MULTIPLIERS

ABRUPT_COST = -math.log(0.01)  # What failing extended comfort takes off a candidate's utility.
MOST_DRIVES = 4096  # How many drives are remembered at once.


def utility(logits: np.ndarray, heads: Sequence[str], weights: Mapping[str, float]) -> np.ndarray:
    """Σ w·ln p over the multipliers, plus ln Σ w·p over the other heads, from logits (..., heads)."""
    log_p = -np.logaddexp(0.0, -logits.astype(np.float64))
    used = [(head, weight, log_p[..., heads.index(head)]) for head, weight in weights.items() if weight]
    total = np.zeros(logits.shape[:-1]) + sum(weight * log for head, weight, log in used if head in MULTIPLIERS)
    terms = [math.log(weight) + log for head, weight, log in used if head not in MULTIPLIERS]
    return total + np.logaddexp.reduce(terms) if terms else total


def rerank(utilities: np.ndarray, smooth: np.ndarray, weight: float) -> int:
    """The best candidate, once those that would fail extended comfort have paid for it."""
    return int((utilities - weight * ABRUPT_COST * ~smooth).argmax())


class _Chosen(NamedTuple):
    time_us: int
    rollout: np.ndarray  # ROLLOUT (1,)


class InertialReranker:
    """Prefers candidates whose rollout carries on smoothly from the plan chosen one frame earlier in the same drive.

    It simulates the ego alone, so it knows nothing that the planner does not.
    """

    def __init__(self, weight: float) -> None:
        self.weight = weight
        self._recent: OrderedDict[str, list[_Chosen]] = OrderedDict()  # By drive; the latest drive and plan last.

    def reset(self) -> None:
        self._recent.clear()

    def choose(self, observation: Observation, candidates: np.ndarray, utilities: np.ndarray) -> int:
        ego, choice = observation.ego, int(utilities.argmax())
        if not self.weight:
            return choice
        motion, vehicle = np.array(ego[:4], dtype=np.float64), np.array(observation.vehicle, dtype=np.float64)
        if vehicle.shape != (4,) or not all(0 < size < math.inf for size in observation.vehicle) or len(motion) != 4:
            raise InputError(f"Expected an EgoState and a Vehicle's four positive sizes; got {ego} and {vehicle}.")
        now_us = 0 if ego.time_us == NO_TIME else int(ego.time_us)

        def roll_out(indices: np.ndarray) -> np.ndarray:
            return track_plans(candidates[indices].astype(np.float64), motion, now_us, vehicle)

        recent = self._recent.pop(observation.drive, [])
        recent = [chosen for chosen in recent if 0 < now_us - chosen.time_us <= MAX_FRAME_GAP_US]
        # At 20 Hz and above, the latest plan is too recent to be compared with, so an earlier one is.
        previous = next((chosen for chosen in reversed(recent) if follows(now_us - chosen.time_us)), None)
        rollout = roll_out(np.array([choice]))
        # Mostly the best candidate is smooth. If not, only those within its cost can overtake it.
        if previous and not extended_comfort(previous.rollout, rollout, now_us - previous.time_us)[0]:
            rivals = np.flatnonzero(utilities >= utilities[choice] - self.weight * ABRUPT_COST)
            rollouts = roll_out(rivals)
            smooth = extended_comfort(previous.rollout, rollouts, now_us - previous.time_us)
            best = rerank(utilities[rivals], smooth, self.weight)
            choice, rollout = int(rivals[best]), rollouts[best : best + 1].copy()
        self._recent[observation.drive] = [*recent, _Chosen(now_us, rollout)]
        if len(self._recent) > MOST_DRIVES:
            self._recent.popitem(last=False)
        return choice
