"""A stand-in network with known behaviour. Run as a script, it serves the CARLA agent as `w4s serve` does."""

import sys

import numpy as np

from world4scorer.planner.planner import Planner
from world4scorer.settings import make_settings

TIMES_S = np.arange(1, 9) / 2
SETTINGS = make_settings("tiny", "driving", route_point_m=7.0)


def arc(curvature, travel_m):
    turn = (curvature or 1e-9) * travel_m
    return np.column_stack([np.sin(turn), 1 - np.cos(turn), turn]) / (curvature or 1e-9, curvature or 1e-9, 1)


def travel(speed, goal):
    speeds = speed + np.clip(goal - speed, -4 * TIMES_S, 1.5 * TIMES_S)
    return np.cumsum(speeds + np.append(speed, speeds[:-1])) / 4


class RouteFollower:
    """Steers at the route point, and moves only under a blue sky, so that swapped colours would stop it."""

    def predict(self, images, status):
        (x, y), (red, _, blue) = status[0, 11:], images[0, 0, 0].mean(axis=0)
        plan = arc(2 * y / (x * x + y * y), travel(status[0, 3], 5.0 if blue > red else 0.0))
        return plan[None, None].astype(np.float32), np.full((1, 1, 7), 5, np.float32), np.zeros((1, 1, 1), np.float32)


def follower():
    return Planner(RouteFollower(), SETTINGS)


if __name__ == "__main__":
    from world4scorer.bench2drive.server import serve

    serve(follower(), sys.stdin.buffer, sys.stdout.buffer)
