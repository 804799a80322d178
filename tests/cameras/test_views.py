import dataclasses

import numpy as np
import pytest
from roads import car, road, straight

import world4scorer as w4s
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


def test_projection_agrees_with_another_renderers_pictures(shared, prepared):
    """navsim_mini's JPEGs are pinhole drawings of the same scenes: the sky must end where ours does."""
    from PIL import Image

    scene = prepared("generated")["fdb35806fe6c1ad0"]
    on_disk = dataclasses.replace(scene, image_root=shared("navsim_mini/sensor_blobs/test"))
    for path, camera in zip(on_disk.image_paths(), scene.log.cameras.copy()):
        camera["distortion"] = 0
        horizon = camera["translation_m"] + 1e6 * camera["rotation"][:, 2] * (1, 1, 0)
        row, picture = int(project(camera, horizon)[1] * 1080), np.asarray(Image.open(path), int)
        sky = np.abs(picture[:, 800:1120] - picture[0, 960]).sum(axis=-1).min(axis=1)
        assert np.abs(np.diff(sky[row - 60 : row + 60])).argmax() == pytest.approx(60, abs=6)


def test_an_observation_holds_nothing_from_the_future():
    def scene(speed, red, human):
        light = [([(25, -2), (40, -2), (40, 2), (25, 2)], [False] + [red] * 10)]
        late = car("late", 12, 4)._replace(poses=[(np.nan,) * 3] + [(12, 4 * red, 0)] * 10)
        return road(tracks=[car("lead", 20, speed=speed), late], red_lights=light, human=straight(human))

    scenes = scene(0, True, 3), scene(12, False, 10)
    assert w4s.score(scenes[0], straight(), "v1").score != w4s.score(scenes[1], straight(), "v1").score
    a, b = (dataclasses.asdict(w4s.observe(one, (112, 64), route_point_m=20)) for one in scenes)
    np.testing.assert_equal(a, b)
    assert set(a) == {"images", "ego", "command", "drive", "route_point_m", "vehicle"}
