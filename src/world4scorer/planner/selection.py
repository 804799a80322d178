"""Choosing among candidates: the utility of their predicted outcomes, and inertial re-ranking."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from world4scorer.errors import InputError
from world4scorer.pdm.comfort import extended_comfort, follows
from world4scorer.pdm.rollout import track_plans
from world4scorer.scene.observation import Observation
from world4scorer.settings import MULTIPLIERS

ABRUPT_COST = -math.log(0.01)  # What failing extended comfort takes off a candidate's utility.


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


class InertialReranker:
    """Prefers candidates whose rollout carries on smoothly from the plan chosen one frame earlier.

    It simulates the ego alone, so it knows nothing that the planner does not.
    """

    def __init__(self, weight: float) -> None:
        self.weight = weight
        self._previous: tuple[str, int, np.ndarray] | None = None

    def reset(self) -> None:
        self._previous = None

    def choose(self, observation: Observation, candidates: np.ndarray, utilities: np.ndarray) -> int:
        ego, choice = observation.ego, int(utilities.argmax())
        if not self.weight:
            return choice
        motion, vehicle = np.array(ego[:4], dtype=np.float64), np.array(observation.vehicle, dtype=np.float64)
        if vehicle.shape != (4,) or not all(0 < size < math.inf for size in observation.vehicle) or len(motion) != 4:
            raise InputError(f"Expected an EgoState and a Vehicle's four positive sizes; got {ego} and {vehicle}.")

        def roll_out(indices: np.ndarray) -> np.ndarray:
            return track_plans(candidates[indices].astype(np.float64), motion, int(ego.time_us), vehicle)

        rollout, previous = roll_out(np.array([choice])), self._previous
        paired = previous and previous[0] == observation.drive and follows(gap_us := ego.time_us - previous[1])
        # Mostly the best candidate is smooth. If not, only those within its cost can overtake it.
        if previous and paired and not extended_comfort(previous[2], rollout, gap_us)[0]:
            rivals = np.flatnonzero(utilities >= utilities[choice] - self.weight * ABRUPT_COST)
            rollouts = roll_out(rivals)
            best = rerank(utilities[rivals], extended_comfort(previous[2], rollouts, gap_us), self.weight)
            choice, rollout = int(rivals[best]), rollouts[best : best + 1]
        self._previous = observation.drive, ego.time_us, rollout
        return choice
