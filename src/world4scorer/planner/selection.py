"""Choosing among candidates. The one chain is: utility, safety mask, route cost, inertial re-ranking."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from world4scorer.errors import InputError
from world4scorer.planner.inertial_reranking import InertialReranker
from world4scorer.planner.route_reranking import route_cost
from world4scorer.scene.metrics import MULTIPLIERS
from world4scorer.scene.observation import Observation
from world4scorer.settings import Settings

SAFETY_HEADS = ("nc", "dac", "tlc")
SAFETY_SLACK = 0.01


@dataclass(frozen=True, eq=False)
class Plan:
    """The chosen trajectory, and the pool that it was chosen from."""

    poses: np.ndarray  # (8, 3): x, y and heading in the ego frame, every 0.5 s
    index: int  # Which candidate that is.
    candidates: np.ndarray  # (n, 8, 3)
    scores: dict[str, np.ndarray]  # Each head's predicted outcome (n,), from 0 to 1.
    utility: np.ndarray  # (n,), before re-ranking


class Selector:
    """Chooses each frame's plan, with the selection weights of `metric`. Frames must come in order to be re-ranked.

    With `safety_mask`, no re-ranking may choose a candidate that is less safe than the one of highest utility.
    """

    def __init__(self, settings: Settings, metric: str, rerank: bool, safety_mask: bool = False) -> None:
        recipe = settings.recipe
        self._heads = recipe.heads
        self._weights = recipe.weights(metric)
        self._safety_mask = safety_mask
        self._reranker = InertialReranker(recipe.inertia if rerank else 0.0)

    @property
    def reranks(self) -> bool:
        """Whether a choice depends on the previous frame's."""
        return bool(self._reranker.weight)

    def reset(self) -> None:
        self._reranker.reset()

    def choose(
        self, observation: Observation, candidates: np.ndarray, logits: np.ndarray, route: np.ndarray | None = None
    ) -> Plan:
        """Pick from candidates (n, 8, 3) by their logits (n, heads). `route` is points (m, 2) in the ego frame."""
        self._check(observation, candidates, logits)
        scores = dict(zip(self._heads, probabilities(logits.T)))
        utilities = utility(logits, self._heads, self._weights)

        ranking = utilities
        if self._safety_mask:
            ranking = np.where(as_safe(scores, int(utilities.argmax())), ranking, -np.inf)
        if route is not None:
            ranking = ranking - route_cost(candidates, route)
        index = self._reranker.choose(observation, candidates, ranking)
        return Plan(candidates[index], index, candidates, scores, utilities)

    def _check(self, observation: Observation, candidates: np.ndarray, logits: np.ndarray) -> None:
        if not (np.isfinite(candidates).all() and np.isfinite(logits).all()):
            raise InputError(
                f"The network's output is not finite at {observation.ego.time_us} µs of {observation.drive}."
            )
        heads = len(self._heads)
        if candidates.shape[1:] != (8, 3) or logits.shape != (len(candidates), heads) or not len(candidates):
            shapes = f"candidates {candidates.shape} and logits {logits.shape}"
            raise InputError(f"Expected candidates (n, 8, 3) and logits (n, {heads}); got {shapes}.")


def probabilities(logits: np.ndarray) -> np.ndarray:
    """The sigmoid, in a form that cannot overflow."""
    return np.exp(-np.logaddexp(0.0, -logits))


def utility(logits: np.ndarray, heads: Sequence[str], weights: Mapping[str, float]) -> np.ndarray:
    """Σ w·ln p over the multipliers, plus ln Σ w·p over the other heads, from logits (..., heads)."""
    log_p = -np.logaddexp(0.0, -logits.astype(np.float64))
    used = [(head, weight, log_p[..., heads.index(head)]) for head, weight in weights.items() if weight]
    total = np.zeros(logits.shape[:-1]) + sum(weight * log for head, weight, log in used if head in MULTIPLIERS)
    terms = [math.log(weight) + log for head, weight, log in used if head not in MULTIPLIERS]
    return total + np.logaddexp.reduce(terms) if terms else total


def as_safe(scores: Mapping[str, np.ndarray], best: int) -> np.ndarray:
    """Which candidates are predicted to collide, leave the road and run a red light no more than `best` does."""
    by_head = [scores[head] >= scores[head][best] - SAFETY_SLACK for head in SAFETY_HEADS if head in scores]
    return np.all(by_head, axis=0)
