"""Whether the scenes' image files are there and whole, and a name for their content, before a long job needs them.

Reading all of navtrain's pictures would take an hour, so a file counts by its size and its first and last 4 kB. In a
compressed picture, a change anywhere shifts all that follows it. Only a file damaged in place goes unnoticed.
"""

from __future__ import annotations

import os
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from world4scorer.errors import InputError
from world4scorer.jobs.files import digest
from world4scorer.jobs.progress import note, track
from world4scorer.jobs.workers import map_over_disk
from world4scorer.scene.observation import CAMERAS
from world4scorer.scene.scene import Scene
from world4scorer.scene.store import SceneStore

_END_BYTES = 4096
_TRAILER_BYTES = 64  # How near its end a file must have its closing mark.
_SIGNATURES = ((b"\xff\xd8\xff", b"\xff\xd9"), (b"\x89PNG", b"IEND"))  # How a JPEG and a PNG begin and end.
_CHUNK = 16  # Scenes that one thread checks in a row.
_SOME_MISSING = "Restore the files, or pass --partial to leave those scenes out."
_ALL_MISSING = (
    "If the data has moved, run `w4s prepare` again with its new place, or with --images. "
    "If it has no images, prepare it with --draw-cameras."
)


class ImageCheck(NamedTuple):
    fault: str | None  # Why the file cannot be used.
    stamp: int = 0  # A checksum of its length and its two ends, which changes with the picture.


class SceneCheck(NamedTuple):
    faults: tuple[tuple[str, str], ...]  # Each of the present cameras that is not in order, and why.
    has_later_view: bool
    stamp: int  # A checksum of all these files' stamps.


def check_image(path: Path | None) -> ImageCheck:
    """Judge a file by its two ends. A missing file is a fault, but a disk's error may pass, and is raised."""
    if path is None:
        return ImageCheck("not named in the log")
    try:
        with path.open("rb", buffering=0) as file:
            start = file.read(_END_BYTES)
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - _END_BYTES, 0))
            end = file.read(_END_BYTES)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return ImageCheck("missing")
    if not any(start.startswith(first) and last in end[-_TRAILER_BYTES:] for first, last in _SIGNATURES):
        return ImageCheck("cut off or not an image")
    return ImageCheck(None, zlib.crc32(start + end, size))


def image_fault(path: Path | None) -> str | None:
    return check_image(path).fault


def _check_later_view(scene: Scene, ahead: int) -> ImageCheck:
    if ahead > min(scene.record["human"], scene.record["future"]):
        return ImageCheck("beyond the log")
    return check_image(scene.image_paths(ahead)[0]) if scene.image_root else ImageCheck(None)


def has_view(scene: Scene, ahead: int) -> bool:
    """Whether the front camera's picture of a later frame can be had."""
    return _check_later_view(scene, ahead).fault is None


def check_scenes(
    store: SceneStore, tokens: Sequence[str], present: bool = True, ahead: int | None = None
) -> list[SceneCheck]:
    """Check each scene's four `present` images, and its front image so many frames `ahead`."""

    def check(scene: Scene) -> SceneCheck:
        now = [check_image(path) for path in scene.image_paths()] if present and scene.image_root else []
        later = ImageCheck("not wanted") if ahead is None else _check_later_view(scene, ahead)
        faults = tuple((camera, image.fault) for camera, image in zip(CAMERAS, now) if image.fault)
        stamp = zlib.crc32(repr([image.stamp for image in (*now, later)]).encode())
        return SceneCheck(faults, later.fault is None, stamp)

    chunks = [tokens[first : first + _CHUNK] for first in range(0, len(tokens), _CHUNK)]
    checked = map_over_disk(lambda chunk: [check(store[token]) for token in chunk], chunks)
    return list(track(chain.from_iterable(checked), "Checking images", len(tokens)))


def usable_tokens(store: SceneStore, tokens: Sequence[str], checks: Sequence[SceneCheck], partial: bool) -> list[str]:
    """The tokens whose four images are in order. Any other fails the job, unless a partial one was asked for."""
    usable = [token for token, check in zip(tokens, checks) if not check.faults]
    if len(usable) == len(tokens):
        return usable
    faults = Counter(fault for check in checks for fault in check.faults)
    counts = "; ".join(f"{camera}: {count} {fault}" for (camera, fault), count in sorted(faults.items()))
    token, camera = next((token, check.faults[0][0]) for token, check in zip(tokens, checks) if check.faults)
    example = store[token].image_paths()[CAMERAS.index(camera)] or f"scene {token}"
    message = f"{len(tokens) - len(usable)} of {len(tokens)} scenes lack an image ({counts}), such as {example}."
    if not (partial and usable):
        raise InputError(f"{message} {_SOME_MISSING if usable else _ALL_MISSING}")
    note(f"{message} They are left out.")
    return usable


def require_cameras(store: SceneStore) -> None:
    if store.source["cameras"] == "none":
        raise InputError(f"{store.path} came from a metric cache, which has no cameras. Prepare it from the logs.")


def digest_checks(checks: Iterable[SceneCheck]) -> str:
    """A name that changes with the image files, but not when they are moved or copied."""
    return digest([check.stamp for check in checks])


def pictures_digest(store: SceneStore, tokens: Sequence[str]) -> str:
    return digest_checks(check_scenes(store, tokens))


def with_images(store: SceneStore, tokens: Sequence[str], partial: bool) -> tuple[list[str], str]:
    """The `usable_tokens`, and their `pictures_digest`."""
    require_cameras(store)
    checks = check_scenes(store, tokens)
    return usable_tokens(store, tokens, checks, partial), digest_checks(check for check in checks if not check.faults)
