"""Inertial re-ranking: prefer the candidates that carry on smoothly from the previous frame's plan."""

from __future__ import annotations

import math
from collections import OrderedDict

import numpy as np

from world4scorer.errors import InputError
from world4scorer.pdm.pairs import MAX_GAP_US, Frame, FrameRollouts
from world4scorer.pdm.rollout import track_plans
from world4scorer.scene.observation import NO_TIME, Observation

ABRUPT_COST = -math.log(0.01)  # What failing extended comfort takes off a candidate's utility.
MOST_DRIVES = 4096  # How many drives are remembered at once.


def rerank(utilities: np.ndarray, smooth: np.ndarray, weight: float) -> int:
    """The best candidate, once those that would fail extended comfort have paid for it."""
    return int((utilities - weight * ABRUPT_COST * ~smooth).argmax())


class InertialReranker:
    """Remembers the plans that it chose in each drive, and re-ranks by them.

    It simulates the ego alone, so it knows nothing that the planner does not.
    """

    def __init__(self, weight: float) -> None:
        self.weight = weight
        # Each drive's recent choices. The latest drive comes last, and so does the latest choice.
        self._recent: OrderedDict[str, list[FrameRollouts]] = OrderedDict()

    def reset(self) -> None:
        self._recent.clear()

    def choose(self, observation: Observation, candidates: np.ndarray, utilities: np.ndarray) -> int:
        choice = int(utilities.argmax())
        if not self.weight:
            return choice
        chosen = _roll_out(observation, candidates[[choice]])
        frame = chosen.frame
        recent = self._take_recent(frame)
        # At 20 Hz and above, the latest plan is too recent to be compared with, so an earlier one is.
        previous = next((earlier for earlier in reversed(recent) if frame.follows(earlier.frame)), None)
        # Mostly the best candidate is smooth. If it is not, only those within its cost can overtake it.
        if previous and not chosen.smooth_after(previous)[0]:
            rivals = np.flatnonzero(utilities >= utilities[choice] - self.weight * ABRUPT_COST)
            rollouts = _roll_out(observation, candidates[rivals])
            best = rerank(utilities[rivals], rollouts.smooth_after(previous), self.weight)
            choice = int(rivals[best])
            chosen = rollouts.only(best)
        self._recent[frame.drive] = [*recent, chosen]
        if len(self._recent) > MOST_DRIVES:
            self._recent.popitem(last=False)
        return choice

    def _take_recent(self, frame: Frame) -> list[FrameRollouts]:
        """Remove the drive's choices from memory, and return those that this frame or a later one may follow."""
        choices = self._recent.pop(frame.drive, [])
        return [earlier for earlier in choices if 0 < frame.time_us - earlier.frame.time_us <= MAX_GAP_US]


def _roll_out(observation: Observation, plans: np.ndarray) -> FrameRollouts:
    ego = observation.ego
    motion = np.array(ego[:4], dtype=np.float64)
    vehicle = np.array(observation.vehicle, dtype=np.float64)
    # The compiled tracker checks no bounds.
    if vehicle.shape != (4,) or not all(0 < size < math.inf for size in observation.vehicle) or len(motion) != 4:
        raise InputError(f"Expected an EgoState and a Vehicle's four positive sizes; got {ego} and {vehicle}.")
    time_us = 0 if ego.time_us == NO_TIME else int(ego.time_us)
    rollouts = track_plans(plans.astype(np.float64), motion, time_us, vehicle)
    return FrameRollouts(Frame(observation.drive, time_us), rollouts)
