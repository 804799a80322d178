"""The frozen teacher whose summary of a future front view is the readout's target."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from world4scorer.model.encoder import make_backbone, normalise
from world4scorer.settings import Preset
from world4scorer.workers import map_in_threads

TARGET_WIDTH = 384
_THUMBNAIL = (24, 16)


class Teacher:
    """Turns RGB images into targets (n, 384).

    "dinov2" is the paper's: the mean of all output tokens for the image's central square. "thumbnail" is a grey
    24 x 16 picture less its mean, which costs nothing and needs no download.
    """

    def __init__(self, preset: Preset, device: str = "cpu") -> None:
        self._side, self._device = preset.teacher_size, device
        self._backbone = None
        if preset.teacher == "dinov2":
            self._backbone = make_backbone((self._side, self._side), True).eval().to(device)

    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        pictures = [Image.fromarray(image) for image in images]
        if self._backbone is None:
            small = [np.asarray(picture.convert("L").resize(_THUMBNAIL, Image.Resampling.BOX)) for picture in pictures]
            grey = np.reshape(small, (len(small), TARGET_WIDTH)).astype(np.float32) / 255
            return grey - grey.mean(axis=1, keepdims=True)
        squares = torch.from_numpy(np.stack(map_in_threads(self._square, pictures))).to(self._device)
        with torch.no_grad():
            return self._backbone.forward_features(normalise(squares)).mean(dim=1).cpu().numpy()

    def _square(self, picture: Image.Image) -> np.ndarray:
        width, height = (side * self._side // min(picture.size) for side in picture.size)
        left, top = round((width - self._side) / 2), round((height - self._side) / 2)
        resized = picture.resize((width, height), Image.Resampling.BICUBIC)
        return np.asarray(resized)[top : top + self._side, left : left + self._side]
