"""From an `Observation` to the network's inputs: the one path that training, evaluation and driving share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from world4scorer.cameras.resize import resize
from world4scorer.cameras.views import Drawings, observe
from world4scorer.errors import InputError
from world4scorer.jobs.workers import map_in_threads
from world4scorer.scene.observation import CAMERAS, Observation
from world4scorer.scene.scene import Scene
from world4scorer.settings import Preset, Settings


def observe_for(settings: Settings, scene: Scene, images: bool = True) -> Observation:
    preset = settings.preset
    return observe(scene, preset.image_size, settings.recipe.route_point_m, images and preset.encoder_kind.has_cameras)


def network_inputs(observations: Sequence[Observation], settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """A batch of `input_images`, and one of `Observation.status`."""
    images = np.stack(map_in_threads(lambda frame: input_images(frame, settings.preset), observations))
    return images, np.stack([frame.status(settings.recipe.route_point_m > 0) for frame in observations])


def input_images(observation: Observation, preset: Preset) -> np.ndarray:
    """uint8 (camera, height, width, 3), resized without regard to aspect and cropped; empty for a blind planner."""
    if not preset.encoder_kind.has_cameras:
        return np.zeros((len(CAMERAS), 1, 1, 3), np.uint8)
    given = observation.images
    if isinstance(given, Drawings):
        given = given.at(preset.image_size)
    images = [np.asarray(image) for image in given]
    are_rgb = all(image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size for image in images)
    if len(images) != len(CAMERAS) or not are_rgb:
        shapes = ", ".join(f"{image.dtype} {image.shape}" for image in images) or "none"
        raise InputError(f"Expected uint8 RGB images (height, width, 3) for {', '.join(CAMERAS)}; got {shapes}.")
    if all(image.shape[1::-1] == preset.image_size for image in images):
        return np.stack([image[preset.crop_top :] for image in images])
    return np.stack(map_in_threads(lambda image: resize(image, preset.image_size)[preset.crop_top :], images))
