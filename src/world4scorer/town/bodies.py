"""The boxes of a town's road users: one each, but five for a row of cones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from world4scorer.scene.drive import make_boxes
from world4scorer.town.traffic import TYPES

SIGHT_M = 65.0  # Boxes and lights further off are neither logged nor drawn.
# Each cone's place, forward and to the left of the closure's front.
_CONES_M = [(-0.4, -0.8), (-2.2, 0.8), (-4.0, 0.8), (-5.8, 0.0), (-7.6, -0.8)]


class Bodies:
    """`owners` gives each box's user, and `parts` which of that user's boxes it is."""

    def __init__(self, types: Sequence[str]) -> None:
        rows = []
        for user, name in enumerate(types):
            kind, length_m, width_m, height_m, *_ = TYPES[name]
            if name == "cones":
                size = (0.45, 0.45, height_m)
                offsets = _CONES_M
            else:
                size = (length_m, width_m, height_m)
                offsets = [(-length_m / 2, 0.0)]
            rows += [(user, part, kind, size, offset) for part, offset in enumerate(offsets)]
        self.owners, self.parts, self._kinds, self._sizes, self._offsets = map(np.array, zip(*rows))

    def boxes(self, fronts: np.ndarray, speeds_mps: np.ndarray) -> np.ndarray:
        """BOX records (steps, boxes) from the fields of a `Recording`. An absent user's pose is NaN."""
        x, y, heading = np.moveaxis(fronts[:, self.owners], -1, 0)
        along_m, across_m = self._offsets.T
        cos, sin = np.cos(heading), np.sin(heading)
        speeds = speeds_mps[:, self.owners]
        velocities = np.stack([speeds * cos, speeds * sin], axis=-1).reshape(-1, 2)
        sizes = np.tile(self._sizes, (len(fronts), 1))
        kinds = np.tile(self._kinds, len(fronts))
        boxes = make_boxes(np.zeros((x.size, 3)), sizes, velocities, kinds.tolist()).reshape(x.shape)
        boxes["pose"] = np.stack([x + along_m * cos - across_m * sin, y + along_m * sin + across_m * cos, heading], -1)
        return boxes
