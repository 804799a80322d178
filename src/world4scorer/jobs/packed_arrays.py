"""A few arrays in one scratch file: their sizes, their bytes, and a checksum.

Such a file is not synced, since checking it on resume is cheaper than syncing thousands of files.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from world4scorer.jobs.files import atomic, checksum

_SIZE = np.dtype("<i8")
_ALIGNMENT_BYTES = 8
_CHECKSUM_BYTES = 4


def save_packed(path: Path, arrays: Sequence[np.ndarray]) -> None:
    sizes = np.array([array.nbytes for array in arrays], _SIZE)
    pieces = [sizes.tobytes()]
    pieces += [array.tobytes() + bytes(_padding(array.nbytes)) for array in arrays]
    with atomic(path, durable=False) as temporary, temporary.open("wb") as file:
        file.writelines(pieces)
        file.write(checksum(pieces).to_bytes(_CHECKSUM_BYTES, "little"))


def is_whole(path: Path) -> bool:
    """Whether the file exists and passes its checksum."""
    if not path.exists():
        return False
    content = memoryview(path.read_bytes())
    body = content[:-_CHECKSUM_BYTES]
    return len(body) > 0 and checksum([body]) == int.from_bytes(content[-_CHECKSUM_BYTES:], "little")


def load_packed(path: Path, dtypes: Sequence[DTypeLike]) -> list[np.ndarray]:
    """Map the arrays of a file that is known to be whole. They come back flat."""
    content = np.asarray(np.memmap(path, mode="c"))
    start = _SIZE.itemsize * len(dtypes)
    sizes = content[:start].view(_SIZE).tolist()
    arrays = []
    for dtype, size in zip(dtypes, sizes):
        arrays.append(np.frombuffer(content[start : start + size], dtype))
        start += size + _padding(size)
    return arrays


def save_packed_json(path: Path, content: Any) -> None:
    save_packed(path, [np.frombuffer(json.dumps(content).encode(), np.uint8)])


def load_packed_json(path: Path) -> Any:
    """What `save_packed_json` was given, or None if the file is absent or damaged."""
    if not is_whole(path):
        return None
    (text,) = load_packed(path, [np.uint8])
    return json.loads(text.tobytes())


def _padding(size: int) -> int:
    return -size % _ALIGNMENT_BYTES
