"""Progress bars and notes, on standard error. Of several launched processes, only the first shows them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

from world4scorer.jobs.cluster import place

T = TypeVar("T")
_LOG_EVERY_S = 30.0


class _LogBar(tqdm):
    """For a file or a pipe, where a bar cannot be redrawn: each update is a line of its own."""

    @staticmethod
    def status_printer(file: Any) -> Callable[[str], None]:
        def show(line: str) -> None:
            if line:
                print(line, file=file, flush=True)

        return show

    def clear(self, nolock: bool = False) -> None:
        pass

    def moveto(self, n: int) -> None:
        pass


def progress_bar(items: Iterable[T] | None = None, **options: Any) -> tqdm:
    """A tqdm bar, shown once the job has taken a second. A log file gets a line every half minute instead."""
    options = {"smoothing": 0.05, "disable": place().rank > 0, **options}
    if sys.stderr.isatty():
        return tqdm(items, delay=1.0, mininterval=1.0, **options)
    return _LogBar(items, delay=_LOG_EVERY_S, mininterval=_LOG_EVERY_S, maxinterval=math.inf, position=0, **options)


def track(items: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, with a bar and the time left."""
    yield from progress_bar(items, desc=what, total=total)


def note(message: str) -> None:
    if place().rank > 0:
        return
    if sys.stderr.isatty():
        tqdm.write(message, file=sys.stderr)
    else:
        print(message, file=sys.stderr, flush=True)
