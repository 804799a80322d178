"""Spread work over the cores."""

from __future__ import annotations

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")
_job: Callable[[Any], Any]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_processes(job: Callable[[T], R], items: Sequence[T], workers: int | None = None) -> Iterator[R]:
    """`map`, in order. The first item is done here, so that the workers find the kernels compiled."""
    workers = min(workers or usable_cores(), len(items) - 1)
    yield from map(job, items[: 1 if workers > 1 else len(items)])
    if workers > 1:
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        with ProcessPoolExecutor(workers, context, _start, (job,)) as pool:
            yield from pool.map(_run, items[1:])


def _start(job: Callable[[Any], Any]) -> None:
    global _job
    _job = job


def _run(item: Any) -> Any:
    return _job(item)
