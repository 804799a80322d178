"""Arrays of the right shape in the wrong frame, unit or rate are refused, with the likely cause."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from roads import car, road, straight, strip, swerve

import world4scorer as w4s
from world4scorer.scene.frames import world_from_ego

LIGHT = strip(20, 30, -2, 2)
IN_DEGREES = {
    "drivable": [np.array(strip(-50, 300, -3, 7)) / 1e5 + (-71.04, 42.35)],
    "centerline": [(-71.0405, 42.35), (-71.037, 42.35)],
    "pose": (-71.04, 42.35, 0),
}
TURNED = {"drivable": [strip(-300, 300, -300, 300)], "centerline": [(0, -50), (0, 300)], "pose": (0, 0, np.pi / 2)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pose": (100, 0, 0), "human": swerve(-6)}, "human is in the ego frame"),
        ({**TURNED, "human": straight()}, "human is in the ego frame"),
        ({"human": np.outer(np.arange(1, 41), (1, 0, 0))}, "human has 40 poses"),
        ({"human": straight(10 / 5)}, "seem to be 0.1 s apart"),
        ({"speed": 2.0, "human": straight(2 / 5)}, "seem to be 0.1 s apart"),
        ({"human": np.outer(np.arange(9), (5, 0, 0))}, "does not begin where"),
        ({"pose": (100, 0, 0), "history": np.outer([-3, -2, -1], (5, 0, 0, 0, 0))}, "history does not end where"),
        ({"history": np.outer([-1, -2, -3], (5, 0, 0, 0, 0))}, "history does not end where"),
        (IN_DEGREES, "not longitude and latitude"),
        ({"drivable": [strip(500, 600, 0, 9)]}, "drivable area is 500 m from the ego"),
        ({"centerline": [(300, 0), (-50, 0)]}, "runs against the ego's heading"),
        ({"centerline": [(-50, 90), (300, 90)]}, "centerline is 90 m from the ego"),
        ({"centerline": [(-50, 0), (20, 0)]}, "ends 20 m ahead.*52 m"),
        ({"speed": 0.0, "centerline": [(-50, 0), (20, 0)]}, "ends 20 m ahead"),
        ({**TURNED, "velocity_mps": (0, 10)}, "not the world's axes"),
        ({"tracks": [w4s.Track("a", "vehicle", 4, 2, (26, 0, np.nan))]}, "track a has a pose that is partly NaN"),
        ({"tracks": [car("a", 26)._replace(velocity_mps=np.full((11, 2), np.nan))]}, "velocity of a is NaN"),
        ({"tracks": [car(1, 26), car("1", 40)]}, "same name"),
        ({"red_lights": [(LIGHT, "green")]}, "flag is 'green'"),
        ({"red_lights": [(LIGHT, 2)]}, "flag is 2"),
        ({"red_lights": [(LIGHT, [None] * 11)]}, "flag is"),
        ({"token": 7}, "token must be text"),
        ({"token": "a "}, "space at one end"),
        ({"token": "a\nb"}, "control character"),
        ({"token": "average"}, "summary row"),
        ({"log_name": 7}, "log_name must be text"),
        ({"time_us": 0.5}, "whole microseconds"),
        ({"time_us": 1_700_000_000 * 10**9}, "whole microseconds"),
        ({"images": "abcd"}, "four files"),
    ],
)
def test_what_would_be_misread_is_refused(changes, message):
    with pytest.raises(w4s.InputError, match=message):
        road(**changes)


@given(st.floats(0, 35), st.floats(-9, 4), st.floats(-1, 1), st.floats(-7, 7))
def test_any_drive_that_a_car_can_make_is_taken(speed, acceleration, steering, heading):
    times_s = np.arange(500) / 100
    speeds = np.maximum(speed + acceleration * times_s, 0)
    yaw_rates = steering * np.minimum(speeds / 5, 5 / np.maximum(speeds, 0.1))
    headings = np.cumsum(yaw_rates) / 100
    path = np.column_stack([np.cumsum(speeds * f(headings)) / 100 for f in (np.cos, np.sin)] + [headings])
    pose = (330_000, 4_500_000, heading)
    layout = {"drivable": [world_from_ego(strip(-20, 20, -5, 5), pose)], "pose": pose}
    line = world_from_ego([(0, 0), (160, 0)], pose)
    scene = road(speed, **layout, centerline=line, human=world_from_ego(path[49::50], pose))
    np.testing.assert_allclose(scene.human_future()[:, :2], path[49::50, :2], atol=1e-6)


def test_a_route_may_turn_back_past_the_ego():
    scene = road(pose=(0, 2.2, 0), centerline=[(-50, 0), (60, 0), (62, 2), (60, 4), (-100, 4)])
    assert scene.metrics == ("v1", "v2")
