"""Tell photographs from our drawings, by their colours."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from world4scorer.cameras.draw import SKY

_SAMPLES = 24  # Along each side of a picture.
_SKY_LEVELS = 8  # How far JPEG compression may move the drawn sky's colour.
# In the town's pictures the sky covers over 0.33 and the commonest colours over 0.48, down to JPEG quality 20.
# In recorded frames those shares stay under 0.09 and 0.37.
_DRAWN_SKY_SHARE = 0.2
_FLAT_COLOURS, _FLAT_SHARE = 8, 0.42


def are_photographs(images: Sequence[np.ndarray]) -> bool:
    """Whether one frame's uint8 RGB images have neither the drawn sky nor the few, flat colours of a drawing.

    A drawing keeps its sky when it is scaled or compressed, and its flat colours when a lorry hides the sky.
    """
    sky_share, flat_share = colour_shares(images)
    return sky_share < _DRAWN_SKY_SHARE and flat_share < _FLAT_SHARE


def colour_shares(images: Sequence[np.ndarray]) -> tuple[float, float]:
    """The share of pixels that have the drawn sky's colour, and the share that the commonest colours cover."""
    pixels = np.concatenate([_sample(np.asarray(image)) for image in images]).astype(np.int32)
    is_sky = (np.abs(pixels - SKY) <= _SKY_LEVELS).all(axis=1)
    _, counts = np.unique(pixels @ (1 << 16, 1 << 8, 1), return_counts=True)
    return float(is_sky.mean()), float(np.sort(counts)[-_FLAT_COLOURS:].sum() / len(pixels))


def _sample(image: np.ndarray) -> np.ndarray:
    rows, columns = (np.arange(_SAMPLES) * size // _SAMPLES for size in image.shape[:2])
    return image[rows[:, None], columns].reshape(-1, 3)
