"""Stopping a run on a scheduler's signal: the step under way ends, the run is saved, and every process exits."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# SLURM sends SIGTERM at the time limit or on preemption, and SIGUSR1 ahead of it if the job asks for that.
STOP_SIGNALS = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name))


@contextmanager
def on_stop_signals(handler: Callable[[], Any]) -> Iterator[None]:
    """Call `handler` on each, until the block ends. Python allows that only on the main thread."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: handler()) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


class LoaderShield:
    """A `worker_init_fn` that lets loader processes outlive those signals, until it is lowered.

    Schedulers signal every process of a job, and the step under way needs its loader. Afterwards the loaders must die
    of SIGTERM again: a failed run sends it as it exits, and would otherwise wait for them for ever.
    """

    def __init__(self) -> None:
        self._lowered = multiprocessing.RawValue("b", False)

    def __call__(self, _worker: int) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, self._handle)

    def _handle(self, *_: Any) -> None:
        if self._lowered.value:
            os._exit(0)

    def lower(self) -> None:
        self._lowered.value = True
