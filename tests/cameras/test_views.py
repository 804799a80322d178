import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from roads import car, road, straight

import world4scorer as w4s
from world4scorer.cameras.resize import resize
from world4scorer.cameras.rig import project, standard_rig


@pytest.mark.parametrize(("camera", "place"), [(0, (20, 4)), (1, (-15, 3)), (2, (9, 14)), (3, (12, -9))])
def test_a_box_appears_where_the_calibration_puts_it(camera, place):
    empty = w4s.observe(road(), (960, 540)).images
    views = w4s.observe(
        road(tracks=[w4s.Track("p", "pedestrian", 0.5, 0.5, (*place, 0), height_m=2)]), (960, 540)
    ).images
    changed = [np.argwhere((a != b).any(axis=-1)) for a, b in zip(empty, views)]
    assert [len(pixels) > 0 for pixels in changed] == [k == camera for k in range(4)]
    expected = project(standard_rig()[camera], np.array([*place, 1.0])) * (960, 540)
    np.testing.assert_allclose(changed[camera].mean(axis=0)[::-1], expected, atol=2)


def test_projection_follows_the_formats_definition():
    camera, point = standard_rig()[2], np.array([8.0, 9.0, 0.4])
    x, y, z = camera["rotation"].T @ (point - camera["translation_m"])
    r2 = (x * x + y * y) / z**2
    bent = np.array([x, y]) / z * (1 - 0.356 * r2 + 0.173 * r2**2 - 0.052 * r2**3)
    np.testing.assert_allclose(project(camera, point) * (1920, 1080), 1545 * bent + (960, 560))
    assert np.isnan(project(camera, -point)).all()


def test_an_observation_holds_nothing_from_the_future():
    def scene(speed, red, human):
        light = [([(25, -2), (40, -2), (40, 2), (25, 2)], [False] + [red] * 10)]
        late = car("late", 12, 4)._replace(poses=[(np.nan,) * 3] + [(12, 4 * red, 0)] * 10)
        return road(tracks=[car("lead", 20, speed=speed), late], red_lights=light, human=straight(10, human))

    scenes = scene(0, False, -3), scene(12, True, 0)
    assert w4s.score(scenes[0], straight(), "v1").score != w4s.score(scenes[1], straight(), "v1").score
    a, b = (dataclasses.asdict(w4s.observe(one, (112, 64), route_point_m=20)) for one in scenes)
    np.testing.assert_equal(a, b)
    assert set(a) == {"images", "ego", "command", "drive", "route_point_m", "vehicle"}


@given(st.integers(0, 2**32))
def test_resizing_is_pillows_bit_for_bit(seed):
    rng = np.random.default_rng(seed)
    (height, width), size = rng.integers(1, 150, 2), tuple(rng.integers(1, 150, 2).tolist())
    image = rng.choice(np.array([0, 255, 90, 91], np.uint8), (height, width, 3))[:, ::-1]
    # In two calls, since recent Pillow swaps the passes for some shapes.
    np.testing.assert_array_equal(resize(image, size), Image.fromarray(image).resize((size[0], height)).resize(size))


def test_a_real_frame_is_resized_as_the_authors_do_it(shared):
    with Image.open(next(shared("real/openscene_sequences").rglob("CAM_F0.jpg"))) as frame:
        np.testing.assert_array_equal(resize(np.asarray(frame), (1148, 672)), frame.resize((1148, 672)))
