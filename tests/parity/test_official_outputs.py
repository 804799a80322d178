"""From raw logs and maps to the official devkits' stored outputs."""

import numpy as np
import pytest

import world4scorer as w4s
from world4scorer.pdm.scorer import Judge
from world4scorer.scene.frames import world_from_ego, wrap
from world4scorer.scene.log import METRICS

DISCRETE = {
    "nc": "no_at_fault_collisions",
    "dac": "drivable_area_compliance",
    "ddc": "driving_direction_compliance",
    "ttc": "time_to_collision_within_bound",
}
COLUMNS = {
    "v1": {**DISCRETE, "comfort": "comfort"},
    "v2": {**DISCRETE, "comfort": "history_comfort", "tlc": "traffic_light_compliance", "lk": "lane_keeping"},
}


def assert_official(scenes, golden, metric, traffic="replay"):
    golden = dict(golden)
    assert any(token in scenes for token in golden["tokens"])
    for row, token in enumerate(golden["tokens"]):
        if token not in scenes:
            continue
        outcomes = w4s.score(scenes[token], golden["trajectories"][row], metric, traffic)
        for ours, theirs in COLUMNS[metric].items():
            np.testing.assert_array_equal(getattr(outcomes, ours), golden[theirs][row], f"{ours} in {token}")
        np.testing.assert_allclose(outcomes.ep, golden["ego_progress"][row], 0, 1e-6, err_msg=token)
        total = golden["score" if metric == "v1" else "score_without_ec"][row]
        np.testing.assert_allclose(outcomes.score, total, 0, 1e-6, err_msg=token)


@pytest.mark.parametrize("metric", METRICS)
def test_log_replay(official, metric):
    scenes, folder = official
    golden = np.load(folder / f"{metric}.npz")
    assert set(scenes) == set(golden["tokens"])
    assert_official(scenes, golden, metric)


def test_reactive_traffic(generated):
    scenes, folder = generated
    assert_official(scenes, np.load(folder / "v2_reactive.npz"), "v2", "reactive")


def test_reactive_vehicles_move_as_the_devkits(generated):
    scenes, folder = generated
    golden, debug = np.load(folder / "v2_reactive.npz"), np.load(folder / "v2_reactive_debug.npz")
    errors_m = []
    for token, plans in zip(golden["tokens"], golden["trajectories"]):
        if f"{token}/idm_tokens" not in debug:
            continue
        scene = scenes[token]
        judge = Judge(scene, "v2", "reactive")
        tracks = judge.traffic(judge.roll_out(plans[:1].astype(float)))
        ours = {scene.log.string(scene.log.boxes["track"][track["row"]]): track for track in tracks}
        for name, theirs in zip(debug[f"{token}/idm_tokens"], debug[f"{token}/idm_states"].swapaxes(0, 1)):
            points = world_from_ego(np.column_stack([ours[name]["x"], ours[name]["y"]])[:41], scene.pose)
            np.testing.assert_array_equal(np.isnan(points), np.isnan(theirs[:, :2]))
            errors_m.append(np.nanmax(np.abs(points - theirs[:, :2])))
    assert len(errors_m) > 500 * len(scenes) / 64
    # One vehicle overlaps two leaders at once, and GEOS breaks that tie by the order of its index.
    assert sorted(errors_m)[-2] < 0.002


@pytest.mark.parametrize("metric", METRICS)
def test_routes_and_reference_plans(official, metric):
    scenes, folder = official
    debug = np.load(folder / f"{metric}_debug.npz")
    for token, scene in scenes.items():
        ids = scene.map.polygons["id"].astype(str)
        assert list(ids[scene.polygons("route")]) == list(debug[f"{token}/route_lane_ids"])
        assert list(ids[scene.polygons("nearby")]) == list(debug[f"{token}/drivable_ids"])
        np.testing.assert_allclose(scene.centerline()[:, :2], debug[f"{token}/centerline"], 0, 1e-7)
        reference = world_from_ego(scene.record["reference"][METRICS.index(metric)], scene.pose)
        np.testing.assert_allclose(reference[:, :2], debug[f"{token}/pdm_closed"][:41, :2], 0, 1e-6, err_msg=token)


def test_rollouts(official):
    scenes, folder = official
    golden = np.load(folder / "v1.npz")
    for token, plans, final in zip(golden["tokens"], golden["trajectories"], golden["final_state"]):
        ends = Judge(scenes[token], "v1").roll_out(plans.astype(float))
        poses = world_from_ego(
            np.column_stack([ends[name][:, -1] for name in ("x", "y", "heading")]), scenes[token].pose
        )
        np.testing.assert_allclose(poses[:, :2], final[:, :2], 0, 1e-6)
        np.testing.assert_allclose(wrap(poses[:, 2] - final[:, 2]), 0, 0, 1e-6)
        np.testing.assert_allclose(ends["speed_mps"][:, -1], np.abs(final[:, 3]), 0, 1e-6)
