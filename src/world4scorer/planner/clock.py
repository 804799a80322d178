"""Refuse a caller's times if, by being absent or in other units, they would switch re-ranking off unnoticed."""

from __future__ import annotations

import math
import zlib
from collections import OrderedDict
from typing import NamedTuple

from world4scorer.errors import InputError
from world4scorer.planner.inertial_reranking import MOST_DRIVES
from world4scorer.scene.observation import LATEST_US, NO_TIME, Observation

_SHORTEST_GAP_US = 2000  # Frames that are up to 2 s apart come nearer than this in milliseconds.
_USUAL_GAPS_NS = [1e9 / hertz for hertz in (2, 4, 5, 10, 12, 15, 20, 30)]
_ADVICE = "If the frames do not follow each other, call reset() between them, or load the planner with rerank=False."


class _Tick(NamedTuple):
    time_us: float
    gap_us: float  # Since the drive's frame before it, or 0.
    checksum: int  # Of the network's output.


class Clock:
    """Follows the times of each drive's frames."""

    def __init__(self) -> None:
        self._latest: OrderedDict[str, _Tick] = OrderedDict()

    def reset(self) -> None:
        self._latest.clear()

    def check(self, observation: Observation, output: bytes) -> None:
        """`output` is the network's. It tells a frame that is planned again from a new one."""
        time_us = observation.ego.time_us
        drive = observation.drive
        before = self._latest.get(drive)
        gap_us = time_us - before.time_us if before else 0
        tick = _Tick(time_us, gap_us, zlib.crc32(output))
        if fault := _fault(before, tick):
            raise InputError(f"Re-ranking needs each frame's `time_us`, in microseconds, but {fault}. {_ADVICE}")
        self._latest[drive] = tick
        self._latest.move_to_end(drive)
        if len(self._latest) > MOST_DRIVES:
            self._latest.popitem(last=False)


def _fault(before: _Tick | None, now: _Tick) -> str | None:
    if not abs(now.time_us) < LATEST_US:
        return f"it is {now.time_us}, which may be nanoseconds"
    if before is None:
        return None
    if NO_TIME in (before.time_us, now.time_us):
        repeated = before.time_us == now.time_us and before.checksum == now.checksum
        return None if repeated else "a frame of this drive has none"
    if 0 < now.gap_us < _SHORTEST_GAP_US:
        return f"two frames are {now.gap_us} apart, which looks like seconds or milliseconds"
    # One long gap is a pause. The same one twice, at a thousand times a usual rate, is a clock in nanoseconds.
    if any(_is_near(now.gap_us, gap_ns) and _is_near(before.gap_us, gap_ns) for gap_ns in _USUAL_GAPS_NS):
        return f"frames keep coming {now.gap_us} apart, which looks like nanoseconds"
    return None


def _is_near(gap: float, usual: float) -> bool:
    return math.isclose(gap, usual, rel_tol=0.02)
