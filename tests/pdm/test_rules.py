"""Each rule, and its explanation, in a scene where the answer is plain."""

import numpy as np
import pytest
from roads import TIMES_S, car, road, straight, strip, swerve

import world4scorer as w4s


def failures(scene, plan, *protocol):
    return {failure.rule: failure for failure in w4s.explain(scene, plan, *protocol).failures}


@pytest.mark.parametrize("metric", ["v1", "v2"])
def test_an_empty_road(metric):
    outcomes = w4s.score(road(), [straight(), straight(10, -2)], metric)
    assert outcomes.score[0] == pytest.approx(1)
    assert 0.5 < outcomes.ep[1] < 0.7
    assert (outcomes.tlc is None) == (metric == "v1")


def test_hitting_a_parked_car_names_it_and_the_moment():
    scene = road(tracks=[car("far", 90), car("parked", 26.5)])
    found = failures(scene, straight())
    assert (found["nc"].value, found["nc"].track, found["nc"].time_s) == (0, "parked", 2.1)  # 20.2 m at 10 m/s.
    assert (found["ttc"].track, found["ttc"].time_s) == ("parked", 1.2)
    assert w4s.score(scene, straight(10, -3.5)).nc == 1


def test_a_static_object_costs_half():
    assert w4s.score(road(tracks=[car("cone", 25, kind="traffic_cone")]), straight()).nc == 0.5


def test_being_run_into_from_behind_is_no_fault_unless_the_other_stood_at_first():
    chaser = car("chaser", -12, speed=16)
    assert w4s.score(road(tracks=[chaser]), straight()).nc == 1
    assert w4s.score(road(tracks=[chaser._replace(velocity_mps=np.zeros((11, 2)))]), straight()).nc == 0


def test_an_object_seen_once_is_there_throughout():
    poses = np.full((11, 3), np.nan)
    poses[7] = 15, 0, 0
    assert w4s.score(road(tracks=[car("once", 0)._replace(poses=poses)]), straight()).nc == 0


def test_only_v2_forgets_what_overlaps_the_ego_at_the_start():
    scene = road(tracks=[car("ghost", 3)])
    assert [w4s.score(scene, straight(), metric).nc[0] for metric in ("v1", "v2")] == [0, 1]


def test_leaving_the_road_names_the_corner():
    assert failures(road(), swerve(-3))["dac"].corner == "front-right"
    assert failures(road(), swerve(7))["dac"].corner == "front-left"


def test_the_next_lane_is_off_the_route_and_off_the_centre_line():
    assert {"ddc", "lk"} <= failures(road(), swerve(3.5)).keys()
    assert not {"ddc", "lk"} & failures(road(intersections=[strip(5, 60, -3, 7)]), swerve(3.5)).keys()


def test_red_lights_count_only_while_red():
    connector = strip(25, 40, -2, 2)
    assert failures(road(red_lights=[(connector, True)]), straight())["tlc"].time_s == 2.1
    assert w4s.score(road(red_lights=[(connector, np.arange(11) < 4)]), straight()).tlc == 1


def test_hard_braking_is_uncomfortable():
    assert "longitudinal" in failures(road(20), straight(20, -9))["comfort"].reason


def test_v2_forgives_what_the_human_fails_too():
    scene = road(human=swerve(-3))
    assert [w4s.score(scene, swerve(-3.5), metric).dac[0] for metric in ("v1", "v2")] == [0, 1]
    assert failures(scene, swerve(-3.5))["dac"].forgiven


def test_another_car_is_a_setting():
    narrow = {"drivable": [strip(-50, 300, -1, 1)]}
    assert w4s.score(road(**narrow), straight()).dac == 0
    assert w4s.score(road(**narrow, vehicle=w4s.Vehicle(1.8, 3.5, 0.9, 2.7)), straight()).dac == 1


def test_seams_between_the_users_polygons_are_road():
    halves = [strip(-50, 300, -3, 2.297 / 2), strip(-50, 300, 2.297 / 2, 7)]
    assert w4s.score(road(drivable=halves), straight()).dac == 1


def test_the_world_frame_does_not_matter():
    turn, shift = np.array([[0.6, 0.8], [-0.8, 0.6]]), np.array([6e5, 4e6])
    moved = w4s.make_scene(
        "moved",
        drivable=[np.array(strip(-50, 300, -3, 7)) @ turn + shift],
        centerline=np.array([(-50, 0), (300, 0)]) @ turn + shift,
        pose=(*shift, np.arctan2(0.8, 0.6)),
        velocity_mps=(10, 0),
        speed_limit_mps=10,
    )
    plans = [swerve(left) for left in np.linspace(-4, 8, 13)] + [straight(10, -1)]
    np.testing.assert_allclose(w4s.score(moved, plans), w4s.score(road(), plans), atol=1e-8)


def test_the_picture_shows_the_failure(tmp_path):
    from PIL import Image

    def red_pixels(plan):
        w4s.draw_explanation(w4s.explain(road(tracks=[car("$parked$", 26)]), plan), tmp_path / "why.png")
        red, green, _ = np.moveaxis(np.asarray(Image.open(tmp_path / "why.png").convert("RGB"), int), -1, 0)
        return (red - green > 100).sum()

    assert red_pixels(straight()) > 500
    assert red_pixels(np.column_stack([10 * (1 - np.exp(-TIMES_S)), np.zeros((8, 2))])) == 0


def test_the_picture_sets_the_tracked_box_against_the_plan(tmp_path, monkeypatch):
    figures, plan = [], swerve(-6, over_s=1)
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda self, path, **_: figures.append(self) or path.touch()
    )
    why = w4s.explain(road(), plan)
    w4s.draw_explanation(why, tmp_path / "why.png")
    drawn = dict(zip(*figures[0].axes[0].get_legend_handles_labels()[::-1]))
    failure = next(failure for failure in why.failures if failure.rule == "dac")
    np.testing.assert_array_equal(drawn["plan"].get_xydata(), plan[:, :2])
    assert np.abs(drawn["tracked rear axle"].get_xydata()[5::5] - plan[:, :2]).max() > 1
    # The box is drawn at the first step at which it crosses the kerb, y = -3.
    assert -3.6 < drawn[f"tracked box at {failure.time_s:.1f} s"].get_xy()[:, 1].min() < -3
    assert drawn[f"{failure.corner} corner"].get_ydata() < -3
