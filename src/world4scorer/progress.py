"""Progress bars and notes, on standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def track(items: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, with a bar and the time left once the job has taken a second."""
    yield from tqdm(items, desc=what, total=total, delay=1.0, mininterval=1.0, smoothing=0.05)


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
