"""Which frames are adjacent, and whether a plan carries on smoothly from the adjacent frame's: extended comfort."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from world4scorer.pdm.comfort import compare_rollouts

MIN_GAP_US = 50_000  # Frames this near would be compared without a shift, since rollouts have steps of 0.1 s.
MAX_GAP_US = 550_000
_STEP_US = 100_000


class Frame(NamedTuple):
    """The moment of a drive at which a plan is made."""

    drive: str
    time_us: int

    def follows(self, earlier: Frame) -> bool:
        """Whether the two frames are a pair for extended comfort."""
        return self.drive == earlier.drive and is_adjacent(self.time_us - earlier.time_us)


class FrameRollouts(NamedTuple):
    """The rollouts of plans that were made in one frame."""

    frame: Frame
    rollouts: np.ndarray  # ROLLOUT (n,)

    def only(self, index: int) -> FrameRollouts:
        """One of the rollouts, as a copy that does not keep the others in memory."""
        return FrameRollouts(self.frame, self.rollouts[index : index + 1].copy())

    def smooth_after(self, previous: FrameRollouts) -> np.ndarray:
        """Whether each rollout passes extended comfort against the one rollout of an adjacent, earlier frame."""
        return extended_comfort(previous.rollouts, self.rollouts, self.frame.time_us - previous.frame.time_us)


def is_adjacent(gap_us: int) -> bool:
    """Whether two frames of one drive, this far apart, are a pair."""
    return MIN_GAP_US < gap_us <= MAX_GAP_US


def paired_with_previous(frames: Sequence[Frame]) -> np.ndarray:
    """For frames in the order of their drives and times, whether each follows the one before it."""
    return np.array([row > 0 and frame.follows(frames[row - 1]) for row, frame in enumerate(frames)], bool)


def extended_comfort(previous: np.ndarray, rollouts: np.ndarray, gap_us: int) -> np.ndarray:
    """Whether each ROLLOUT (n,) carries on smoothly from `previous` (1,), planned `gap_us` earlier."""
    if not is_adjacent(gap_us):
        raise ValueError(f"Frames {gap_us} µs apart are not a pair.")
    return compare_rollouts(previous, rollouts, round(gap_us / _STEP_US))
