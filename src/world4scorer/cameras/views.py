"""From a `Scene` to what a planner may see of it."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from world4scorer.cameras.draw import draw_views
from world4scorer.cameras.rig import standard_rig
from world4scorer.errors import InputError
from world4scorer.jobs.workers import map_in_threads
from world4scorer.scene.log import UNDRAWABLE
from world4scorer.scene.observation import Observation
from world4scorer.scene.route import route_point
from world4scorer.scene.scene import Scene

DRAWN_SIZE = (960, 540)
Painter = Callable[[tuple[int, int]], list[np.ndarray]]  # Draws one frame at a width and height.


class Drawings(list[np.ndarray]):
    """Drawn pictures that can be drawn again at another size.

    A planner is trained and evaluated on pictures drawn at its own size, which differ from larger ones scaled down.
    """

    _painter: Painter | None = None
    _checksums: Sequence[int] = ()

    @classmethod
    def by(cls, painter: Painter) -> Drawings:
        drawings = cls(painter(DRAWN_SIZE))
        drawings._painter = painter
        drawings._checksums = _checksums(drawings)
        return drawings

    def at(self, size: tuple[int, int]) -> list[np.ndarray]:
        """The pictures drawn at that size. If the caller has changed them, they stay as they are."""
        if self._painter is None or _checksums(self) != self._checksums:
            return self
        return self._painter(size)


def _checksums(pictures: Sequence[np.ndarray]) -> list[int]:
    return [zlib.crc32(np.ascontiguousarray(picture).data) for picture in pictures]


def rig_of(scene: Scene) -> np.ndarray:
    return scene.log.cameras if len(scene.log.cameras) else standard_rig()


def views(
    scene: Scene, drawn_size: tuple[int, int] = DRAWN_SIZE, ahead: int = 0, cameras: slice = slice(None)
) -> list[np.ndarray]:
    """The pictures of a frame: files at their own size, or drawn at `drawn_size` (width, height)."""
    if scene.image_root is None:
        return _painter(scene, ahead, cameras)(drawn_size)
    paths = scene.image_paths(ahead)[cameras]
    if None in paths:
        raise InputError(f"The log names no image for scene {scene.token}. Prepare it with --draw-cameras.")
    return read_images([path for path in paths if path])


def _painter(scene: Scene, ahead: int = 0, cameras: slice = slice(None)) -> Painter:
    """It holds the map and copies of that one frame's boxes and lights, and so nothing of later frames."""
    frame = scene.frame(ahead)
    if scene.log.string(frame["images"]) == UNDRAWABLE:
        raise InputError(f"Scene {scene.token} came from a metric cache and has no cameras. Prepare it from the logs.")
    present = (frame["pose"].copy(), scene.boxes(ahead).copy(), scene.lights(ahead).copy())
    return partial(draw_views, scene.map, rig_of(scene)[cameras], *present)


def read_images(paths: Sequence[Path]) -> list[np.ndarray]:
    return map_in_threads(read_image, paths)


def read_image(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as image:
            return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}") from error


def observe(
    scene: Scene, drawn_size: tuple[int, int] | None = None, route_point_m: float = 0.0, images: bool = True
) -> Observation:
    """The scene's present. With `route_point_m`, it includes the point of the route that far ahead.

    Unless `drawn_size` fixes their size, drawn pictures are `Drawings`, which a planner takes at its own size.
    """
    point = route_point(scene.centerline(), scene.pose, route_point_m) if route_point_m else None
    if not images:
        pictures = list[np.ndarray]()
    elif scene.image_root is None and drawn_size is None:
        pictures = Drawings.by(_painter(scene))
    else:
        pictures = views(scene, drawn_size or DRAWN_SIZE)
    return Observation(pictures, scene.ego, scene.command, scene.drive, point, scene.vehicle)
