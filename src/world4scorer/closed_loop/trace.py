"""What is kept of a drive besides its record: the benchmark's comfort log, and a picture from above."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from world4scorer.closed_loop.referee import Referee
from world4scorer.closed_loop.world import World
from world4scorer.jobs.files import atomic
from world4scorer.scene.map import INTERSECTION, ROADBLOCK

_MARGIN_M = 18.0


class Trace:
    def __init__(self, world: World) -> None:
        self._world, self._ticks = world, list[tuple[float, ...]]()

    def note(self) -> None:
        car = self._world.car
        self._ticks.append((*car.centre, float(car.pose[2]), *car.ego[2:4], car.yaw_rate))

    def write_comfort_log(self, path: Path) -> None:
        """As a CARLA agent would: left-handed world vectors, and angles in degrees."""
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

    def picture(self, referee: Referee) -> dict[str, Any]:
        """World points of the roads, the route, the path driven and the hazard, inside a square (x, y, side)."""
        course, path = self._world.course, np.array(self._ticks)[::10, :2]
        both = np.concatenate([path, referee.line[:, :2]])
        (x, y), half_m = (both.min(axis=0) + both.max(axis=0)) / 2, np.ptp(both, axis=0).max() / 2 + _MARGIN_M
        near = course.router.map.near(x, y, half_m)
        paved = near[np.isin(course.router.map.polygons["layer"][near], (INTERSECTION, ROADBLOCK))]
        lines = {"route": referee.line[::3, :2], "path": np.concatenate([path, [self._world.car.centre]])}
        return {
            "square": np.round([x - half_m, y - half_m, 2 * half_m], 1).tolist(),
            "roads": [
                shapely.get_coordinates(shape).round(1).tolist()
                for shape in shapely.simplify(course.router.shapes[paved], 0.3)
            ],
            **{name: points.round(1).tolist() for name, points in lines.items()},
            "marks": referee.marks,
        }
