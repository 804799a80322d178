import numpy as np
import pytest

import world4scorer as w4s
from world4scorer.evaluation.evaluate import evaluate
from world4scorer.prepare.prepare import prepare
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.log import KINDS
from world4scorer.scene.map import LANE
from world4scorer.town import dataset
from world4scorer.town.dataset import TownPlan, make_towns


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("[!.]*/**/*") if path.is_file()}


def test_the_same_seed_gives_the_same_files_even_after_an_interruption(town, tmp_path, monkeypatch):
    real = dataset.write_log

    def interrupted(path, *rest):
        if "test" in path.name:
            raise KeyboardInterrupt
        real(path, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(dataset, "write_log", interrupted)
        make_towns(tmp_path / "again", TownPlan(60, 20, 40), workers=1)
    with pytest.raises(w4s.InputError, match="unfinished"):
        prepare(tmp_path / "again", tmp_path / "scenes")
    with pytest.raises(w4s.InputError, match="other settings"):
        make_towns(tmp_path / "again", TownPlan(60, 20, 40, seed=1))
    make_towns(tmp_path / "again", TownPlan(60, 20, 40), workers=1)
    assert files(tmp_path / "again") == files(town)


def test_the_town_is_demanding_and_its_expert_obeys_the_lights(town_scenes, tmp_path):
    planners = evaluate(["human"], town_scenes, tmp_path)["planners"]
    assert planners["human"]["pdms"] >= 90
    assert planners["constant_velocity"]["pdms"] <= 50
    assert any(scene.lights()["red"].any() for scene in town_scenes.values())
    for scene in town_scenes.values():
        # NAVSIM also blames a car that is still in the junction when the light turns, so look at entering only.
        for failure in w4s.explain(scene, scene.human_future()[:8]).failures:
            assert failure.rule != "tlc" or failure.time_s % 0.5 == 0


def test_parts_lie_in_different_towns_with_all_kinds_of_road_user(town_scenes):
    assert len({(entry.name.split("_")[1], entry.map) for entry in town_scenes.logs}) == 3
    assert len({entry.map for entry in town_scenes.logs}) == 3
    kinds = {KINDS[kind] for scene in town_scenes.values() for kind in scene.boxes()["kind"]}
    assert kinds == {"vehicle", "pedestrian", "bicycle", "traffic_cone"}


@pytest.mark.parametrize("left_hand", [False, True])
def test_oncoming_lanes_are_on_the_right_side(tmp_path, left_hand):
    make_towns(tmp_path / "town", TownPlan(1, 1, 30, left_hand=left_hand), workers=1)
    sides = []
    for scene in prepare(tmp_path / "town", tmp_path / "scenes").values():
        lanes = [lane for lane in scene.polygons("nearby") if scene.map.polygons["layer"][lane] == LANE]
        x, y, heading = ego_from_world(
            np.concatenate([scene.map.baseline(lane)[:, :3] for lane in lanes]), scene.pose
        ).T
        sides += y[(np.abs(x) < 1) & (np.abs(y) < 9) & (np.abs(heading) > 3)].tolist()
    assert np.mean(np.array(sides) < 0) == pytest.approx(float(left_hand), abs=0.05)


@pytest.mark.parametrize("name", ["berlin", "braunschweig"])
def test_real_street_networks_yield_scenes(tmp_path, name):
    network = dataset.real_network(tmp_path, name)
    drives = dataset._drives(dataset.Roads(network, (0, 0), 1), network, name, 1, np.random.default_rng(0))
    assert sum(len(next(drives).scenes) for _ in range(10)) > 10
