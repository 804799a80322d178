"""The boxes of a town's road users: one each, but five for a row of cones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from world4scorer.scene.drive import make_boxes
from world4scorer.town.traffic import TYPES

SIGHT_M = 65.0  # Boxes and lights further off are neither logged nor drawn.
_CONES = np.array([(-0.4, -0.8), (-2.2, 0.8), (-4.0, 0.8), (-5.8, 0.0), (-7.6, -0.8)])  # From a closure's front.


class Bodies:
    """`owners` gives each box's user, and `parts` which of that user's boxes it is."""

    def __init__(self, types: Sequence[str]) -> None:
        rows = []
        for user, name in enumerate(types):
            kind, length_m, width_m, height_m = TYPES[name][0]
            size = (0.45, 0.45, height_m) if name == "cones" else (length_m, width_m, height_m)
            offsets = _CONES if name == "cones" else [(-length_m / 2, 0.0)]
            rows += [(user, part, kind, size, offset) for part, offset in enumerate(offsets)]
        self.owners, self.parts, self._kinds, self._sizes, self._offsets = map(np.array, zip(*rows))

    def boxes(self, fronts: np.ndarray, speeds_mps: np.ndarray) -> np.ndarray:
        """BOX records (steps, boxes) from the fields of a `Recording`. An absent user's pose is NaN."""
        (x, y, heading), (along_m, across_m) = np.moveaxis(fronts[:, self.owners], -1, 0), self._offsets.T
        cos, sin, speeds = np.cos(heading), np.sin(heading), speeds_mps[:, self.owners]
        velocities = np.stack([speeds * cos, speeds * sin], axis=-1).reshape(-1, 2)
        sizes, kinds = np.tile(self._sizes, (len(x), 1)), np.tile(self._kinds, len(x))
        boxes = make_boxes(np.zeros((x.size, 3)), sizes, velocities, kinds.tolist()).reshape(x.shape)
        boxes["pose"] = np.stack([x + along_m * cos - across_m * sin, y + along_m * sin + across_m * cos, heading], -1)
        return boxes
