"""From a `Scene` to what a planner may see of it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from world4scorer.cameras.draw import draw_views
from world4scorer.cameras.rig import standard_rig
from world4scorer.errors import InputError
from world4scorer.scene.observation import Observation
from world4scorer.scene.route import route_point
from world4scorer.scene.scene import Scene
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
    return Observation(pictures, scene.ego, scene.command, scene.drive, point, scene.vehicle)
