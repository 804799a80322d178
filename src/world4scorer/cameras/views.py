"""From a `Scene` to what a planner may see of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from world4scorer.cameras.draw import draw_views
from world4scorer.cameras.rig import standard_rig
from world4scorer.errors import InputError
from world4scorer.progress import note, track
from world4scorer.scene.observation import CAMERAS, Observation
from world4scorer.scene.route import route_point
from world4scorer.scene.scene import Scene
from world4scorer.scene.store import SceneStore
from world4scorer.workers import map_in_threads

DRAWN_SIZE = (960, 540)


def rig_of(scene: Scene) -> np.ndarray:
    return scene.log.cameras if len(scene.log.cameras) else standard_rig()


def views(
    scene: Scene, drawn_size: tuple[int, int] = DRAWN_SIZE, ahead: int = 0, cameras: slice = slice(None)
) -> list[np.ndarray]:
    """The pictures of a frame: files at their own size, or drawn at `drawn_size` (width, height)."""
    if scene.image_root is None:
        where = (scene.frame(ahead)["pose"], scene.boxes(ahead), scene.lights(ahead))
        return draw_views(scene.map, rig_of(scene)[cameras], *where, drawn_size)
    paths = scene.image_paths(ahead)[cameras]
    if None in paths:
        raise InputError(f"The log names no image for scene {scene.token}. Prepare it with --draw-cameras.")
    return read_images([path for path in paths if path])


def read_images(paths: Sequence[Path]) -> list[np.ndarray]:
    return map_in_threads(read_image, paths)


def read_image(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as image:
            return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}") from error


def observe(
    scene: Scene, drawn_size: tuple[int, int] = DRAWN_SIZE, route_point_m: float = 0.0, images: bool = True
) -> Observation:
    """The scene's present. With `route_point_m`, it includes the point of the route that far ahead."""
    point = route_point(scene.centerline(), scene.pose, route_point_m) if route_point_m else None
    pictures = views(scene, drawn_size) if images else []
    drive = f"{scene.log_name}/{scene.token}" if scene.synthetic else scene.log_name
    return Observation(pictures, scene.ego, scene.command, drive, point, scene.vehicle)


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
            advice = "or pass --partial to leave those scenes out" if usable else "or prepare with --draw-cameras"
            raise InputError(f"{message} Restore the files, {advice}.")
        note(f"{message} They are left out.")
    return usable
