"""Whether the scenes' image files are there and whole, before a long job needs them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from world4scorer.errors import InputError
from world4scorer.progress import note, track
from world4scorer.scene.observation import CAMERAS
from world4scorer.scene.scene import Scene
from world4scorer.scene.store import SceneStore

_SOME_MISSING = "Restore the files, or pass --partial to leave those scenes out."
_ALL_MISSING = (
    "If the data has moved, run `w4s prepare` again with its new place, or with --images. "
    "If it has no images, prepare it with --draw-cameras."
)


def image_fault(path: Path | None) -> str | None:
    """Why a file cannot be used, as far as its two ends tell."""
    try:
        if path is None:
            return "not named in the log"
        with path.open("rb") as file:
            start = file.read(4)
            file.seek(max(file.seek(0, 2) - 64, 0))
            kinds, end = ((b"\xff\xd8\xff", b"\xff\xd9"), (b"\x89PNG", b"IEND")), file.read()
            whole = any(start.startswith(first) and last in end for first, last in kinds)
    except OSError:
        return "missing"
    return None if whole else "cut off or not an image"


def has_view(scene: Scene, ahead: int) -> bool:
    """Whether the front camera's picture of a later frame can be had."""
    if ahead > min(scene.record["human"], scene.record["future"]):
        return False
    return scene.image_root is None or image_fault(scene.image_paths(ahead)[0]) is None


def with_images(store: SceneStore, tokens: Sequence[str], partial: bool) -> list[str]:
    """The tokens whose four images are in order. Any other fails the job, unless a partial one was asked for."""
    if store.source["cameras"] == "none":
        raise InputError(f"{store.path} came from a metric cache, which has no cameras. Prepare it from the logs.")
    faults, usable, example = Counter[tuple[str, str]](), [], None
    for token in track(tokens, "Checking images"):
        scene = store[token]
        paths: Iterable[Path | None] = scene.image_paths() if scene.image_root else ()
        found = [(camera, fault, path) for camera, path in zip(CAMERAS, paths) if (fault := image_fault(path))]
        faults.update((camera, fault) for camera, fault, _ in found)
        example = example or (found and found[0][2])
        if not found:
            usable.append(token)
    if faults:
        counts = "; ".join(f"{camera}: {count} {fault}" for (camera, fault), count in sorted(faults.items()))
        message = f"{len(tokens) - len(usable)} of {len(tokens)} scenes lack an image ({counts}), such as {example}."
        if not (partial and usable):
            raise InputError(f"{message} {_SOME_MISSING if usable else _ALL_MISSING}")
        note(f"{message} They are left out.")
    return usable
