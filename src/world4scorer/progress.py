"""Progress bars and notes, on standard error. Of several launched processes, only the first shows them."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

from world4scorer.cluster import place

T = TypeVar("T")


def track(items: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, with a bar and the time left once the job has taken a second."""
    yield from tqdm(items, desc=what, total=total, delay=1.0, mininterval=1.0, smoothing=0.05, disable=place().rank > 0)


def note(message: str) -> None:
    if place().rank == 0:
        tqdm.write(message, file=sys.stderr)
