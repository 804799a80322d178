"""Let a trained planner drive a world's car."""

from __future__ import annotations

import numpy as np

from world4scorer.closed_loop.world import World
from world4scorer.planner.controller import Control
from world4scorer.planner.driver import Driver, DriverOptions
from world4scorer.planner.planner import Planner


class Pilot:
    """A `Driver` that sees the world through drawn cameras, with the methods of the `Expert`."""

    def __init__(self, world: World, planner: Planner, driver_options: DriverOptions) -> None:
        self._car = world.car
        self._look = lambda: world.draw(planner.settings.preset.image_size)
        self._driver = Driver(planner, world.course.route(), world.car.vehicle, driver_options)
        self.controller = self._driver.controller
        self.route = self._driver.route

    def step(self) -> Control:
        return self._driver.step(self._car.pose, self._car.ego, self._look)

    def plan(self) -> np.ndarray:
        return self._driver.plan(self._car.pose, self._car.ego, self._look)
