"""Film a drive from behind the car, with its plan on the road and the front camera in a corner."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from world4scorer.cameras.rig import project, standard_rig
from world4scorer.closed_loop.world import World
from world4scorer.jobs.files import atomic
from world4scorer.planner.controller import TICK_S
from world4scorer.scene.drive import make_boxes
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.log import VEHICLE

SIZE = (640, 360)
INSET = (160, 90)  # The size of the front camera's picture.
TICKS_PER_PICTURE = 2
_PITCH_RAD = 0.36


def _chase_camera() -> np.ndarray:
    cos, sin = np.cos(_PITCH_RAD), np.sin(_PITCH_RAD)
    rig = standard_rig()[:1]
    rig["rotation"] = [[0, -sin, cos], [-1, 0, 0], [0, -cos, -sin]]
    rig["translation_m"] = (-11.0, 0.0, 8.0)
    rig["intrinsics"] = [[1250, 0, 960], [0, 1250, 540], [0, 0, 1]]
    rig["distortion"] = 0.0
    return rig


@contextmanager
def filming(world: World, path: Path, title: str) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function to call on every tick, with the world poses of the plan being followed."""
    car = world.car
    chase = _chase_camera()
    front = standard_rig()[:1]
    size_m = np.array([[car.vehicle.length_m, car.vehicle.width_m, 1.6]])

    def film(plan: np.ndarray) -> None:
        if car.ticks % TICKS_PER_PICTURE:
            return
        body = make_boxes(np.array([[*car.centre, car.pose[2]]]), size_m, np.zeros((1, 2)), [VEHICLE])
        picture = Image.fromarray(world.draw(SIZE, chase, body)[0])
        picture.paste(Image.fromarray(world.draw(INSET, front)[0]), (SIZE[0] - INSET[0], 0))
        pen = ImageDraw.Draw(picture)
        on_road = ego_from_world(plan, car.pose) * (1, 1, 0)  # A height of zero replaces the heading.
        points = project(chase[0], on_road[on_road[:, 0] > car.vehicle.front_m]) * SIZE
        for x, y in points[np.isfinite(points).all(axis=1)].tolist():
            pen.ellipse((x - 3, y - 2, x + 3, y + 2), fill=(255, 255, 255))
        pen.text((8, 6), f"{title}  {car.ticks * TICK_S:.1f} s  {3.6 * car.speed_mps:.0f} km/h", fill=(0, 0, 0))
        container.mux(stream.encode(av.VideoFrame.from_image(picture)))

    with atomic(path) as temporary, av.open(str(temporary), "w") as container:
        rate = round(1 / (TICK_S * TICKS_PER_PICTURE))
        stream = container.add_stream("libx264", rate, options={"preset": "veryfast"})
        codec = stream.codec_context
        codec.width, codec.height = SIZE
        codec.pix_fmt = "yuv420p"
        yield film
        container.mux(stream.encode())
