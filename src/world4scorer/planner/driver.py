"""Follow a route: plan every 0.5 s, and control on every tick."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import Image

from world4scorer.planner.controller import Control, Controller
from world4scorer.planner.planner import Planner
from world4scorer.planner.route_reranking import ROUTE_M
from world4scorer.planner.selection import Selector
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.log import FRAME_US
from world4scorer.scene.observation import EgoState, Observation, Vehicle
from world4scorer.scene.route import Route

_JITTER_US = 20_000  # A simulator's clock is a sum of rounded steps.


class DriverOptions(NamedTuple):
    """What the driver adds to the planner. The route point is the planner's own setting."""

    command_retention: bool = True
    route_reranking: bool = True
    inertial_reranking: bool = True


class Driver:
    """Poses are the rear axle's, in the route's world frame. The car moves only when the chosen plan does."""

    def __init__(self, planner: Planner, route: Route, vehicle: Vehicle, options: DriverOptions | None = None) -> None:
        self.route = route
        self.controller = Controller(vehicle)
        self._planner = planner
        self._vehicle = vehicle
        self._options = options or DriverOptions()
        # It selects by the metric that labelled its training. For the paper's recipe that is v1, as in the paper.
        metric = planner.settings.recipe.labels
        self._selector = Selector(planner.settings, metric, rerank=self._options.inertial_reranking, safety_mask=True)
        self._next_us = -np.inf

    def due(self, time_us: int) -> bool:
        """Whether `step` will plan, and so look."""
        return time_us >= self._next_us

    def step(self, pose: np.ndarray, ego: EgoState, look: Callable[[], Sequence[np.ndarray]]) -> Control:
        """`look` gives the images of an `Observation`."""
        if self.due(ego.time_us):
            self.controller.follow(self.plan(pose, ego, look), pose, ego.time_us)
            self._next_us = ego.time_us + FRAME_US - _JITTER_US
        return self.controller.control(pose, ego)

    def plan(self, pose: np.ndarray, ego: EgoState, look: Callable[[], Sequence[np.ndarray]]) -> np.ndarray:
        """The chosen poses (8, 3), in the ego frame."""
        self.route.advance(pose)
        observation = self._observe(pose, ego, look)
        pools = self._planner.propose([observation])
        route_ahead = None
        if self._options.route_reranking:
            route_ahead = ego_from_world(self.route.ahead(ROUTE_M + 10)[:, :2], pose)
        return self._selector.choose(observation, pools.candidates[0], pools.logits[0], route_ahead).poses

    def _observe(self, pose: np.ndarray, ego: EgoState, look: Callable[[], Sequence[np.ndarray]]) -> Observation:
        route = self.route
        preset, recipe = self._planner.settings.preset, self._planner.settings.recipe
        images = []
        if preset.encoder_kind.has_cameras:
            images = [_as_stored(image, preset.jpeg_quality) for image in look()]
        point = route.point(pose, recipe.route_point_m) if recipe.route_point_m else None
        command = route.command(pose, self._options.command_retention)
        return Observation(images, ego, command, route_point_m=point, vehicle=self._vehicle)


def _as_stored(image: np.ndarray, quality: int) -> np.ndarray:
    """A live frame with the artefacts of the JPEG files that the planner was trained on."""
    if not quality:
        return image
    encoded = BytesIO()
    Image.fromarray(image).save(encoded, "JPEG", quality=quality)
    return np.asarray(Image.open(encoded))
