"""Spread work over the cores."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any, TypeVar

from world4scorer.jobs.progress import track

T = TypeVar("T")
R = TypeVar("R")
_THREADS = "world4scorer"  # Names our threads, which start no more of their own.
_DISK_THREADS = 64
_job: Callable[..., Any]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_processes(
    job: Callable[[T], R], items: Sequence[T], workers: int | None = None, spawn: bool = False
) -> Iterator[R]:
    """`map`, in order. The first item is done here, so that the workers find the kernels compiled.

    With `spawn` the workers are new processes, for a job whose libraries do not survive a fork.
    """
    workers = min(workers or usable_cores(), len(items) - 1)
    yield from map(job, items[: 1 if workers > 1 else len(items)])
    if workers > 1:
        forks = sys.platform == "linux" and not spawn
        context = multiprocessing.get_context("fork" if forks else "spawn")
        # Given as bytes, a job is read at once. Otherwise each worker's imports would hold up the start of the next.
        start: Any = (_start, (job,)) if forks else (_start_pickled, (pickle.dumps(job),))
        try:
            with ProcessPoolExecutor(workers, context, *start) as pool:
                yield from pool.map(_run, items[1:])
        except BrokenProcessPool as error:
            raise OSError(
                "A worker was killed, perhaps for lack of memory. Run the command again to resume."
            ) from error


def map_with_progress(
    job: Callable[[T], R], items: Sequence[T], what: str, workers: int | None = None, spawn: bool = False
) -> Iterator[R]:
    """`map_in_processes` under a progress bar: the loop of every job that does each of its items once.

    Such a job resumes because `job` saves an item's result as its last step, and returns a saved one as it is.
    """
    return track(map_in_processes(job, items, workers, spawn), what, len(items))


def map_in_threads(job: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """For work that releases the GIL, such as decoding and resizing images."""
    if min(len(items), usable_cores()) < 2 or threading.current_thread().name.startswith(_THREADS):
        return list(map(job, items))
    with ThreadPoolExecutor(usable_cores(), _THREADS) as pool:
        return list(pool.map(job, items))


def map_over_disk(job: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map`, in order, for work that waits for a disk. A network disk answers many requests in the time of one."""
    pool = ThreadPoolExecutor(_DISK_THREADS, _THREADS)
    try:
        yield from pool.map(job, items)
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(load: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map`, in order, with the next item loaded on a thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        pending = [pool.submit(load, item) for item in items[:1]]
        for item in items[1:]:
            loaded = pending.pop().result()
            pending.append(pool.submit(load, item))
            yield loaded
        yield from (last.result() for last in pending)


@contextmanager
def head_start(job: Callable[[], Any]) -> Iterator[None]:
    """Run a resumable job quietly in another process while the block runs, and wait for it.

    The caller then runs the job itself, which finds the work done or meets the same error and reports it.
    """
    process = multiprocessing.get_context("spawn").Process(target=_run_quietly, args=(job,))
    process.start()
    try:
        yield
        process.join()
    finally:
        process.kill()


def _run_quietly(job: Callable[[], Any]) -> None:
    _start(job)
    with open(os.devnull, "w") as nowhere, redirect_stderr(nowhere), suppress(Exception, KeyboardInterrupt):  # noqa: PTH123
        job()


def _start_pickled(job: bytes) -> None:
    _start(pickle.loads(job))


def _start(job: Callable[..., Any]) -> None:
    global _job
    _job = job
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()


def _end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _run(item: Any) -> Any:
    return _job(item)
