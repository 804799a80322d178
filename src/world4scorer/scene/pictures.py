"""A name for the content of the scenes' pictures, by which results know what they were made from."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path

from world4scorer.files import digest
from world4scorer.progress import track
from world4scorer.scene.store import SceneStore
from world4scorer.workers import map_over_disk

_END_BYTES = 4096
_SCENES_PER_TASK = 16


def pictures_digest(store: SceneStore, tokens: Sequence[str], ahead: int = 0, cameras: slice = slice(None)) -> str:
    """Changes with the pictures of a frame of these scenes, but not when they are moved or copied.

    Reading all of navtrain's pictures would take an hour, so a file counts by its size and its first and last 4 kB.
    In a compressed picture, a change anywhere shifts all that follows it. Only a file damaged in place goes unnoticed.
    Drawn pictures follow from the scenes, and count for nothing here.
    """

    def sample(part: Sequence[str]) -> str:
        found = hashlib.sha256()
        for token in part:
            for path in store[token].image_paths(ahead)[cameras]:
                found.update(_sample_file(path))
        return found.hexdigest()

    tokens = [token for token in tokens if store.entry(token).image_root]
    parts = [tokens[first : first + _SCENES_PER_TASK] for first in range(0, len(tokens), _SCENES_PER_TASK)]
    return digest(*track(map_over_disk(sample, parts), "Identifying the pictures", len(parts)))


def _sample_file(path: Path | None) -> bytes:
    """Any error but a missing file is raised: a passing one must not give the pictures another name."""
    if path is None:
        return b"unnamed"
    try:
        with path.open("rb", buffering=0) as file:
            start = file.read(_END_BYTES)
            size = file.seek(0, 2)
            file.seek(max(size - _END_BYTES, len(start)))
            return b"%d:%b%b" % (size, start, file.read(_END_BYTES))
    except (FileNotFoundError, NotADirectoryError):
        return b"missing"
