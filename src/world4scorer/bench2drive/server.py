"""`w4s serve`: the driver's end of the CARLA agent's pipe.

Each message is a line of JSON, followed by the BGRA bytes of the images whose shapes it lists, and gets a line in
answer. The first message is the route. Everything on the pipe is in CARLA's conventions.
"""

from __future__ import annotations

import json
import math
import os
import sys
from pathlib import Path
from typing import Any, BinaryIO, TypedDict

import numpy as np

from world4scorer.bench2drive.locator import Locator
from world4scorer.errors import InputError
from world4scorer.formats.carla import AXLE_M, IMAGE_SIZE, LINCOLN, MANOEUVRES, MOUNT_HEIGHT_M, MOUNTS, ego_motion
from world4scorer.jobs.files import atomic
from world4scorer.planner.controller import TICK_US
from world4scorer.planner.driver import Driver
from world4scorer.planner.planner import Planner
from world4scorer.scene.map import HEADING
from world4scorer.scene.observation import EgoState
from world4scorer.scene.route import Route

Sensor = dict[str, "str | float"]  # One entry of the leaderboard's list of sensors.


class _RouteMessage(TypedDict):
    nodes: list[tuple[float, float, int]]  # Each node's x, y and RoadOption.
    first_fix: list[float]  # The first node's latitude and longitude.


class _TickMessage(TypedDict):
    gnss: list[float]  # Latitude, longitude and altitude.
    imu: list[float]  # Three accelerations, three angular velocities and the compass.
    time_s: float
    speed: float | None
    shapes: list[list[int]]  # One for each image that follows.


def write_agent(path: Path) -> None:
    """A copy of the agent that starts this very installation."""
    source = Path(__file__).with_name("carla_agent.py").read_text(encoding="utf-8")
    if path.suffix != ".py" or not path.stem.isidentifier():
        raise InputError(f"The leaderboard imports the agent by its name, so {path.name} must be like w4s_agent.py.")
    if path.exists() and source.partition("\n")[0].encode() not in path.read_bytes():
        raise InputError(f"{path} is some other file. Choose another name.")
    command = ascii([sys.executable, "-m", "world4scorer"])
    with atomic(path) as temporary:
        temporary.write_text(source.replace('COMMAND = ["w4s"]', f"COMMAND = {command}"), encoding="utf-8")


def sensors() -> list[Sensor]:
    width, height = IMAGE_SIZE
    level: Sensor = {"roll": 0.0, "pitch": 0.0}
    camera: Sensor = {"type": "sensor.camera.rgb", **level, "z": MOUNT_HEIGHT_M, "width": width, "height": height}
    on_axle: Sensor = {**level, "yaw": 0.0, "x": -AXLE_M, "y": 0.0, "z": 0.0}
    return [
        *({**camera, "id": name, "x": x, "y": y, "yaw": yaw, "fov": fov} for name, (x, y, yaw, fov) in MOUNTS.items()),
        {"type": "sensor.other.gnss", "id": "gnss", **on_axle},
        {"type": "sensor.other.imu", "id": "imu", **on_axle},
        {"type": "sensor.speedometer", "id": "speed", "reading_frequency": 1e6 / TICK_US},
    ]


def main(run: Path) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not end up among the answers.
    serve(Planner.load(run), sys.stdin.buffer, answers)


def serve(planner: Planner, questions: BinaryIO, answers: BinaryIO) -> None:
    def answer(**message: Any) -> None:
        answers.write(json.dumps(message, allow_nan=False).encode() + b"\n")
        answers.flush()

    given: _RouteMessage = json.loads(questions.readline())
    points = [(x, -y) for x, y, _ in given["nodes"]]
    route = Route(points, [MANOEUVRES.get(option, "") for _, _, option in given["nodes"]])
    driver = Driver(planner, route, LINCOLN)
    locator = Locator(given["first_fix"], points[0], route.line[0, HEADING])
    answer(sensors=sensors())
    for line in questions:
        tick: _TickMessage = json.loads(line)
        images = [_read_image(questions, shape) for shape in tick["shapes"]]
        vx, vy, ax, ay = ego_motion(tick["speed"], tick["imu"])
        ego = EgoState(vx, vy, ax, ay, round(tick["time_s"] * 1e6))
        pose = locator.update(tick["time_s"], tick["gnss"], tick["imu"][6], vx)
        # Should the simulator skip a tick, a plan falls due without images, and waits for the next.
        control = driver.step(pose, ego, images.copy) if images else driver.controller.control(pose, ego)
        look_next = bool(driver.due(ego.time_us + TICK_US))
        answer(steer=-control.steer, throttle=control.throttle, brake=control.brake, look_next=look_next)


def _read_image(pipe: BinaryIO, shape: list[int]) -> np.ndarray:
    """RGB, from the pipe's BGRA bytes."""
    bgra = np.frombuffer(pipe.read(math.prod(shape)), np.uint8).reshape(shape)
    return np.ascontiguousarray(bgra[..., 2::-1])
