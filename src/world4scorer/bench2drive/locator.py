"""Where the car is, from GNSS, compass and speedometer: dead reckoning, pulled gently towards the noisy fixes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

_EARTH_M = 6378137.0
_LEAST_GAIN = 0.02  # At 20 Hz this averages 2.5 s of fixes, which cuts their 0.56 m of noise to a tenth.


def _mercator(latitude_deg: float, longitude_deg: float) -> np.ndarray:
    return _EARTH_M * np.array([math.radians(longitude_deg), math.asinh(math.tan(math.radians(latitude_deg)))])


class Locator:
    """CARLA projects its world by Mercator, true to scale at the map's origin. One known fix ties the two together."""

    def __init__(self, fix: Sequence[float], place: Sequence[float], heading: float) -> None:
        self._anchor = _mercator(*fix)
        self._anchor_place = np.array(place)
        # The scale is the cosine of the origin's latitude. Finding that latitude needs the scale, so we iterate.
        self._scale = 1.0
        for _ in range(20):
            self._scale = 1 / math.cosh((self._anchor[1] - place[1] / self._scale) / _EARTH_M)
        self._pose = np.array([*place, heading])
        self._fixes = 0
        self._time_s = 0.0

    def update(self, time_s: float, fix: Sequence[float], compass_rad: float, speed_mps: float) -> np.ndarray:
        """The world pose of the sensors. A reading that is NaN, as the compass's can be, is passed over."""
        x, y, heading = self._pose
        step_m = speed_mps * (time_s - self._time_s) if self._fixes else 0.0
        place = np.array([x + step_m * math.cos(heading), y + step_m * math.sin(heading)])
        if np.isfinite(fix[:2]).all():
            self._fixes += 1
            measured = self._anchor_place + self._scale * (_mercator(*fix[:2]) - self._anchor)
            place += max(1 / self._fixes, _LEAST_GAIN) * (measured - place)
        if math.isfinite(compass_rad):
            heading = math.pi / 2 - compass_rad
        self._pose = np.array([*place, heading])
        self._time_s = time_s
        return self._pose
