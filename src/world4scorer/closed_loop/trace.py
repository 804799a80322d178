"""What is kept of a drive besides its record: the benchmark's comfort log, and a picture from above."""

from __future__ import annotations

import json
import math
from pathlib import Path

import numpy as np
import shapely

from world4scorer.closed_loop.folder import RoutePicture
from world4scorer.closed_loop.referee import Referee
from world4scorer.closed_loop.world import World
from world4scorer.jobs.files import atomic
from world4scorer.scene.map import INTERSECTION, ROADBLOCK

_MARGIN_M = 18.0


class Trace:
    def __init__(self, world: World) -> None:
        self._world = world
        self._ticks: list[tuple[float, ...]] = []

    def note(self) -> None:
        """Add this tick's row: the centre's x and y, the heading, the accelerations and the yaw rate."""
        car = self._world.car
        ax, ay = car.ego[2:4]
        self._ticks.append((*car.centre, float(car.pose[2]), ax, ay, car.yaw_rate))

    def write_comfort_log(self, path: Path) -> None:
        """Write it as a CARLA agent would, with left-handed world vectors and angles in degrees."""
        steps = {}
        for tick, (x, y, heading, ax, ay, yaw_rate) in enumerate(self._ticks):
            cos, sin = math.cos(heading), math.sin(heading)
            vectors = {
                "acceleration": (ax * cos - ay * sin, -ax * sin - ay * cos, 0),
                "angular_velocity": (0, 0, -math.degrees(yaw_rate)),
                "forward_vector": (cos, -sin, 0),
                "right_vector": (sin, cos, 0),
                "location": (x, -y, 0),
                "rotation": (0, 0, -math.degrees(heading)),
            }
            steps[tick] = {name: [round(value, 4) for value in vector] for name, vector in vectors.items()}
        with atomic(path) as temporary:
            temporary.write_text(json.dumps(steps, separators=(",", ":")))

    def picture(self, referee: Referee) -> RoutePicture:
        path = np.array(self._ticks)[::10, :2]
        shown = np.concatenate([path, referee.line[:, :2]])
        x, y = (shown.min(axis=0) + shown.max(axis=0)) / 2
        half_side_m = np.ptp(shown, axis=0).max() / 2 + _MARGIN_M
        router = self._world.course.router
        near = router.map.near(x, y, half_side_m)
        paved = near[np.isin(router.map.polygons["layer"][near], (INTERSECTION, ROADBLOCK))]
        outlines = shapely.simplify(router.shapes[paved], 0.3)
        return {
            "square": np.round([x - half_side_m, y - half_side_m, 2 * half_side_m], 1).tolist(),
            "roads": [shapely.get_coordinates(outline).round(1).tolist() for outline in outlines],
            "route": referee.line[::3, :2].round(1).tolist(),
            "path": np.concatenate([path, [self._world.car.centre]]).round(1).tolist(),
            "marks": referee.marks,
        }
