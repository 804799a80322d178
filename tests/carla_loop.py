"""Drive a town route through the CARLA agent. CARLA's conventions are written out here, apart from the product's."""

import math
import os
import pickle
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from world4scorer.planner.controller import Control

PYTHON = Path(__file__).parents[1] / ".venv-carla/bin/python"
SAVE_NAME = "RouteScenario_7_rep0_Town12"
OPTIONS = {"left": 1, "right": 2, "straight": 3, "": 4}
CAMERAS = ("rgb_front", "rgb_back", "rgb_front_left", "rgb_front_right")
SHIFT = (3000.0, -4000.0)  # The town lies far from the map's origin, as in Town12.


def gnss(x, y):
    """CARLA's projection, about 42° N, 2° E."""
    radius = 6378137.0 * math.cos(math.radians(42))
    north = math.log(math.tan(math.radians(90 + 42) / 2)) - y / radius
    return 2 * math.degrees(math.atan(math.exp(north))) - 90, 2 + math.degrees(x / radius)


@contextmanager
def through_agent(world, agent, run, saved, noise=0.0):
    """Yields the function that gives each tick's control, and the sensors that the agent declared."""
    command = [PYTHON, Path(__file__).with_name("leaderboard_mock.py"), agent, f"{run}+RouteScenario_1+{SAVE_NAME}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    rng, car, route = np.random.default_rng(0), world.car, world.course.route()

    with subprocess.Popen(command, env={**os.environ, "SAVE_PATH": str(saved)}, **pipes) as leaderboard:

        def ask(message):
            pickle.dump(message, leaderboard.stdin, 4)
            leaderboard.stdin.flush()
            if not leaderboard.stdout.peek(1):
                raise ChildProcessError(leaderboard.stderr.read().decode())
            return pickle.load(leaderboard.stdout)

        def step(**more):
            (x, y, heading), ego = car.pose.tolist(), car.ego
            fix = np.add(gnss(x + SHIFT[0], -y + SHIFT[1]), noise * rng.normal(size=2)).tolist()
            compass = (math.pi / 2 - heading) % math.tau if car.ticks or not noise else math.nan
            imu = [float(ego.ax_mps2), -float(ego.ay_mps2), 9.81, 0.0, 0.0, -car.yaw_rate, compass]
            bgra = [bytearray(np.dstack([rgb[..., ::-1], rgb[..., 0] | 255])) for rgb in world.draw((112, 64))]
            readings = {"gnss": [*fix, 0.0], "imu": imu, "speed": {"speed": float(ego.vx_mps)}}
            steer, throttle, brake = ask((0.05 + car.ticks / 20, {**readings, **dict(zip(CAMERAS, bgra)), **more}))
            return Control(-steer, throttle, brake)

        places = (route.line[:, :2] * (1, -1) + SHIFT).tolist()
        yield step, ask([(x, y, *gnss(x, y), OPTIONS[turn]) for (x, y), turn in zip(places, route.manoeuvres)])
        leaderboard.communicate(pickle.dumps(None, 4))
