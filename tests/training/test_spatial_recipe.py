import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from examples_of import examples_of
from roads import car, road, straight, swerve

import world4scorer as w4s
from world4scorer.cameras.rig import project, standard_rig
from world4scorer.closed_loop.drive import visit_towns
from world4scorer.objective.batch import mirror_poses
from world4scorer.planner.inputs import network_inputs
from world4scorer.settings import HEADS, make_settings
from world4scorer.spatial import bev
from world4scorer.spatial.layout import PATH_POINTS, sample_along
from world4scorer.spatial.layout_target import layout_target
from world4scorer.spatial.network import without_reversing
from world4scorer.training.batches import Batches
from world4scorer.training.labeller import Labeller
from world4scorer.training.run import train

SPATIAL = make_settings("tiny", "spatial")


@pytest.fixture(scope="module")
def spatial(town_scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spatial")
    train(town_scenes, folder, make_settings("tiny", "spatial", steps=45, checks=3, batch=16), threads=1)
    return folder


@pytest.fixture(scope="module")
def examples(town_scenes, tmp_path_factory):
    return examples_of(town_scenes, 32, SPATIAL, tmp_path_factory.mktemp("examples"))


def read(layout, plan):
    """(PATH_POINTS, channels), as shares."""
    poses = torch.tensor(plan[None, None], dtype=torch.float32)
    return 2 * sample_along(torch.as_tensor(layout)[None] / 255, poses).view(PATH_POINTS, -1).numpy()


def test_it_is_the_default_of_the_town_preset_and_of_no_other():
    recipes = {preset: make_settings(preset).recipe.name for preset in ("paper", "fast", "tiny", "town")}
    assert recipes == {"paper": "paper", "fast": "paper", "tiny": "paper", "town": "spatial"}


def test_it_learns_keeps_its_last_weights_and_exports(spatial, town_scenes, tmp_path, w4s_command):
    record = json.loads((spatial / "run.json").read_text())
    for name in ("imitation", "score", "mined", "layout", "bank"):
        assert np.mean([point[name] for point in record["losses"][-5:]]) < 0.9 * record["losses"][0][name]
    assert record["chosen_step"] == 45
    assert w4s_command("export", spatial, tmp_path / "spatial.onnx")[0] == 0
    seen = [w4s.observe(scene) for scene in list(town_scenes.values())[:3]]
    for ours, exported in zip(*(w4s.Planner.load(path).propose(seen) for path in (spatial, tmp_path / "spatial.onnx"))):
        np.testing.assert_allclose(exported, ours, atol=1e-3)


def test_adding_a_candidate_changes_no_other_score_unlike_in_the_paper(spatial, run):
    def change(folder):
        network = w4s.Planner.load(folder).network
        seen = network.encode(torch.randint(256, (1, 4, 48, 112, 3), dtype=torch.uint8), torch.rand(1, 11))
        plans = network.generate(seen)
        few, many = (network.logits(network.states(seen, own), seen)[:, :3] for own in (plans[:, :3], plans))
        return (few - many).abs().max()

    assert change(spatial) < 1e-5 < 1e-3 < change(run)


def test_no_candidate_reverses_but_a_u_turn_stays(spatial):
    turn = np.arange(1, 9) * 0.5
    u_turn = torch.tensor(np.column_stack([4 * np.sin(turn), 4 - 4 * np.cos(turn), turn]))
    torch.testing.assert_close(without_reversing(u_turn), u_turn)
    dither = torch.tensor([[x, 0.0, 0.0] for x in (1, 2, 1, 0, -1, 0, 1, 1)])
    assert without_reversing(dither)[:, 0].tolist() == [1, 2, 2, 2, 2, 3, 4, 4]
    backing = w4s.Observation(np.zeros((4, 64, 112, 3), np.uint8), w4s.EgoState(-3.0))
    assert w4s.Planner.load(spatial).plan(backing).candidates[..., 0].min() > -0.5


def test_a_plan_reads_what_will_be_in_its_way():
    layout = layout_target(road(tracks=[car("ahead", 13.0, speed=5.0), car("left", 43.0, y=4.0)]))
    seen = read(
        layout, straight()
    )  # The bumper is at 8, 13, ... m, and the car ahead at 13, 18, 23, ... m each second.
    assert seen[:8, bev.DRIVABLE].min() > 0.9
    assert seen[:6, bev.ROUTE].min() > 0.7
    assert seen[:, bev.OCCUPIED :].argmax(axis=0).tolist() == [1, 2, 3, 4, 5]
    assert seen[7, bev.OCCUPIED] < 0.3 < 0.7 < read(layout, swerve(4.0))[7, bev.OCCUPIED]
    assert read(layout, swerve(-6.0))[5:8, bev.DRIVABLE].max() < 0.1


def test_the_grids_bearings_line_up_with_the_cameras_columns():
    points = np.pad(bev.cell_centres()[:, 12], ((0, 0), (0, 1))).reshape(3, bev.BEARINGS, 3)
    for camera, own in zip(standard_rig()[list(bev.FORWARD_CAMERAS)], points):
        np.testing.assert_allclose(project(camera, own)[:, 0] * bev.BEARINGS, np.arange(bev.BEARINGS) + 0.5, atol=0.7)


def test_images_and_layout_are_mirrored_together(examples):
    batch, plain = Batches(examples, 32)[0], examples[np.arange(32)]
    for row in (np.flatnonzero(batch.mirrored)[0], np.flatnonzero(~batch.mirrored)[0]):
        source = batch.rows[row]
        camera, direction = (3, -1) if batch.mirrored[row] else (2, 1)
        np.testing.assert_array_equal(batch.images[row, 2], plain.images[source, camera, :, ::direction])
        np.testing.assert_array_equal(batch.layout[row], plain.extra["layout"][source, :, ::direction])


def test_labels_are_v2s_with_v1s_near_misses_for_candidates_and_bank_alike(examples):
    batch, labeller = Batches(examples, 32)[0], Labeller(examples, 1)
    plans = examples.objective.plans_to_label(batch.bank.plans.repeat(1, 8, 1, 1), batch)
    labels, (plain,) = labeller.start(plans, batch).result(), np.nonzero(~batch.mirrored)
    scenes = examples.scenes(batch.rows[plain].tolist())
    v1, v2 = (w4s.score_batch(scenes, plans[plain], metric) for metric in ("v1", "v2"))
    assert plans.shape[1] == 16
    assert (v1.ttc < v2.ttc).any()
    expected = np.stack([getattr(v2._replace(ttc=v1.ttc), head) for head in HEADS], -1)
    np.testing.assert_allclose(labels[plain], expected, atol=1e-6)
    np.testing.assert_allclose(batch.bank.labels, labeller.start(batch.bank.plans, batch).result(), atol=1e-6)


def test_mined_targets_score_well_in_mirrored_samples_too(examples):
    batch = Batches(examples, 32)[0]
    mined = batch.mined.plans.numpy()
    mirror_poses(mined, batch.mirrored)
    assert w4s.score_batch(examples.scenes(batch.rows), mined).score.mean(axis=1)[batch.mirrored].mean() > 0.8


def test_smoothness_cannot_outweigh_a_real_risk():
    class Two:
        """Carrying on, at some risk of a collision, or braking hard at none."""

        def predict(self, _images, _status):
            logits = np.full((1, 2, 8), 9.0)
            logits[0, 0, 0] = np.log((1 - risk) / risk)
            return np.array([[straight(), straight(acceleration=-3.0)]]), logits, logits

    chosen = {}
    for recipe in ("paper", "spatial"):
        settings = make_settings("tiny", recipe, encoder="none")
        for later in (0.03, 0.1):
            planner = w4s.Planner(Two(), replace(settings, recipe=replace(settings.recipe, heads=HEADS, labels="v2")))
            for step, risk in enumerate((1e-9, later)):  # noqa: B007
                chosen[recipe, later] = planner.plan(
                    w4s.Observation([], w4s.EgoState(10.0, time_us=500_000 * step))
                ).index
    assert chosen == {("paper", 0.03): 0, ("paper", 0.1): 0, ("spatial", 0.03): 0, ("spatial", 0.1): 1}


@pytest.mark.parametrize("encoder", ["dinov2", "none"])
def test_it_trains_with_the_other_encoders(town_scenes, tmp_path, monkeypatch, encoder):
    monkeypatch.setattr("world4scorer.training.examples.CACHE_BYTES", 0)
    small = {"image_size": (140, 42), "hidden": 32, "checks": 1, "batch": 2, "route_point_m": 20}
    if encoder == "dinov2":
        small["pretrained"] = False
    train(town_scenes, tmp_path, make_settings("paper", "spatial", steps=2, encoder=encoder, **small), ["none"])
    planner, scenes = w4s.Planner.load(tmp_path), list(town_scenes.values())
    first, other = (w4s.observe(scene, route_point_m=20) for scene in (scenes[0], scenes[40]))
    images, status = map(
        torch.from_numpy, network_inputs([first, replace(first, images=other.images)], planner.settings)
    )
    layout = planner.network.encode(images, status).layout
    assert ((layout[0] - layout[1]).abs().max() > 1e-5) == (encoder == "dinov2")


def test_it_says_nothing_of_future_targets_which_it_does_not_use(town_scenes, tmp_path, capsys):
    train(town_scenes, tmp_path, make_settings("tiny", "spatial", steps=1, batch=2), ["none"])
    assert "uture" not in capsys.readouterr().err.replace(str(tmp_path), "")


def test_a_run_cannot_start_from_another_kind_of_network(town_scenes, spatial, tmp_path):
    with pytest.raises(w4s.InputError, match="driving cannot start from"):
        train(town_scenes, tmp_path / "new", make_settings("tiny", "driving"), start=spatial)


def test_it_learns_to_drive_from_visited_states(spatial, tmp_path, w4s_command):
    visited = visit_towns("expert", tmp_path / "visited", 1)
    options = ["--preset=tiny", "--recipe=spatial", "--task=driving", "--steps=2", "--set=batch=8", "--set=checks=1"]
    assert (
        w4s_command("train", visited.path, tmp_path / "run", *options, "--validation=none", "--start", spatial)[0] == 0
    )
    before, after = (w4s.Planner.load(folder) for folder in (spatial, tmp_path / "run"))
    assert after.settings.recipe == replace(before.settings.recipe, route_point_m=20)
    torch.testing.assert_close(after.network.layout.position, before.network.layout.position, atol=0.01, rtol=0)
    scene = next(iter(visited.values()))
    near, far = (after.plan(w4s.observe(scene, route_point_m=ahead_m)).candidates for ahead_m in (5, 20))
    assert np.abs(near - far).max() > 0
