"""Small scenes built by hand: a straight road along x, 10 m wide, with the ego at the origin."""

import numpy as np

import world4scorer as w4s

TIMES_S = np.arange(1, 9) / 2


def strip(x0, x1, y0, y1):
    return [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]


def road(speed=10.0, token="road", **changes):
    layout = {"drivable": [strip(-50, 300, -3, 7)], "centerline": [(-50, 0), (300, 0)], "speed_limit_mps": 10.0}
    return w4s.make_scene(token, **{"pose": (0, 0, 0), "velocity_mps": (speed, 0), **layout, **changes})


def straight(speed=10.0, acceleration=0.0):
    times = np.minimum(TIMES_S, speed / -acceleration) if acceleration < 0 else TIMES_S
    return np.column_stack([speed * times + acceleration * times**2 / 2, np.zeros((8, 2))])


def swerve(left_m, speed=10.0, over_s=2.0):
    share = np.minimum(TIMES_S / over_s, 1)
    slope = left_m * 6 * share * (1 - share) / (over_s * speed)
    return np.column_stack([speed * TIMES_S, left_m * share**2 * (3 - 2 * share), np.arctan(slope)])


def car(name, x, y=0.0, speed=0.0, kind="vehicle"):
    return w4s.Track(name, kind, 4.5, 2.0, [(x + speed * k / 2, y, 0.0) for k in range(11)])
