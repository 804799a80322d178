"""The frozen teacher whose summary of a future front view is the readout's target."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from world4scorer.cameras.resize import resize
from world4scorer.cameras.views import views
from world4scorer.jobs.workers import map_in_threads
from world4scorer.model.encoder import make_backbone, normalise
from world4scorer.model.network import TARGET_WIDTH
from world4scorer.model.precision import half_precision
from world4scorer.scene.scene import Scene
from world4scorer.settings import Preset

_THUMBNAIL = (24, 16)


class Teacher:
    """Turns RGB images into targets (n, 384).

    "dinov2" is the paper's: the mean of all output tokens for the image's central square. "thumbnail" is a grey
    24 x 16 picture less its mean, which costs nothing and needs no download.
    """

    def __init__(self, preset: Preset, device: str = "cpu") -> None:
        self._side = preset.teacher_size
        self._device = device
        self._backbone = None
        self._drawn_size = preset.image_size
        if preset.teacher == "dinov2":
            self._backbone = make_backbone((self._side, self._side), True).eval().to(device)
            self._drawn_size = (self._side * 16 // 9, self._side)

    def of(self, scenes: Sequence[Scene], ahead: int) -> np.ndarray:
        """The targets for the scenes' front views, so many frames on."""
        return self(self.load(scenes, ahead))

    def load(self, scenes: Sequence[Scene], ahead: int) -> list[np.ndarray]:
        """Those views, as the teacher wants them. This is all the work that the device has no part in."""

        def load_one(scene: Scene) -> np.ndarray:
            (image,) = views(scene, self._drawn_size, ahead, slice(1))
            return image if self._backbone is None else self._square(image)

        return map_in_threads(load_one, scenes)

    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        if self._backbone is None:
            pictures = [Image.fromarray(image) for image in images]
            small = [np.asarray(picture.convert("L").resize(_THUMBNAIL, Image.Resampling.BOX)) for picture in pictures]
            grey = np.reshape(small, (len(small), TARGET_WIDTH)).astype(np.float32) / 255
            return grey - grey.mean(axis=1, keepdims=True)
        squares = torch.from_numpy(np.stack([self._square(image) for image in images])).to(self._device)
        with torch.no_grad(), half_precision(self._device, self._device != "cpu"):
            return self._backbone.forward_features(normalise(squares)).float().mean(dim=1).cpu().numpy()

    def _square(self, image: np.ndarray) -> np.ndarray:
        """The central square, once the shorter side is the teacher's."""
        width, height = (side * self._side // min(image.shape[:2]) for side in image.shape[1::-1])
        left = round((width - self._side) / 2)
        top = round((height - self._side) / 2)
        return resize(image, (width, height))[top : top + self._side, left : left + self._side]
