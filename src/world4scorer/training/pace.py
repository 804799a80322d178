"""How fast a run goes, and for what share of the time its device stands idle."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any, NamedTuple

import torch


class Pace(NamedTuple):
    samples_per_s: float
    labels: float  # The share of the time spent waiting for labels.
    data: float  # The share spent waiting for data.


class Stopwatch:
    """Times laps on the device's own clock.

    The host runs ahead of a GPU, so a pause of the host costs nothing for as long as the GPU has work queued. Two CUDA
    events with no work between them are apart by exactly the time that the GPU stood idle.
    """

    def __init__(self, device: str) -> None:
        self._on_gpu = device.startswith("cuda")
        self._marks: list[tuple[str, Any]] = []
        self._seconds: Counter[str] = Counter()
        self._samples = 0

    def lap(self, kind: str) -> None:
        """End a lap of "work", or of waiting for "labels" or "data". A lap of another kind does not count."""
        if self._on_gpu:
            mark: Any = torch.cuda.Event(enable_timing=True)
            mark.record()
        else:
            mark = time.perf_counter()
        self._marks.append((kind, mark))

    def end_step(self, samples: int) -> None:
        self._samples += samples
        if self._on_gpu:
            self._marks[-1][1].synchronize()
        for (_, start), (kind, end) in zip(self._marks, self._marks[1:]):
            self._seconds[kind] += start.elapsed_time(end) / 1e3 if self._on_gpu else end - start
        del self._marks[:-1]

    def read(self) -> Pace:
        """The pace of the steps since the last reading. There must have been one."""
        total_s = sum(self._seconds[kind] for kind in ("work", "labels", "data"))
        pace = Pace(self._samples / total_s, self._seconds["labels"] / total_s, self._seconds["data"] / total_s)
        self._seconds.clear()
        self._samples = 0
        return pace
