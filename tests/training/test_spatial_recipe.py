import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from examples_of import examples_of
from roads import car, road, straight, swerve

import world4scorer as w4s
from world4scorer.cameras.rig import project, standard_rig
from world4scorer.model.network import Seen, World4Scorer, without_reversing
from world4scorer.planner.inputs import network_inputs
from world4scorer.settings import HEADS, make_settings
from world4scorer.spatial import fan
from world4scorer.spatial.layout import GLANCES, glance
from world4scorer.spatial.layout_target import layout_target
from world4scorer.training import losses
from world4scorer.training.batches import MIRROR, Batches
from world4scorer.training.module import Training
from world4scorer.training.run import train

SPATIAL = make_settings("tiny", "spatial")


@pytest.fixture(scope="module")
def spatial(town_scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spatial")
    train(town_scenes, folder, make_settings("tiny", "spatial", steps=30, checks=3, batch=16), threads=1)
    return folder


@pytest.fixture(scope="module")
def examples(town_scenes, tmp_path_factory):
    return examples_of(town_scenes, 32, SPATIAL, tmp_path_factory.mktemp("examples"))


def read(layout, plan, slide=0.0):
    """(GLANCES, channels), as shares."""
    poses = torch.tensor(plan[None, None], dtype=torch.float32)
    return 2 * glance(torch.as_tensor(layout)[None] / 255, poses, slide).view(GLANCES, -1).numpy()


def test_it_is_the_default_of_the_town_preset_and_of_no_other():
    recipes = {preset: make_settings(preset).recipe.name for preset in ("paper", "fast", "tiny", "town")}
    assert recipes == {"paper": "paper", "fast": "paper", "tiny": "paper", "town": "spatial"}


def test_it_learns_keeps_its_last_weights_and_exports(spatial, town_scenes, tmp_path, w4s_command):
    record = json.loads((spatial / "run.json").read_text())
    for name in ("imitation", "score", "mined", "layout", "timing"):
        assert np.mean([point[name] for point in record["losses"][-5:]]) < 0.9 * record["losses"][0][name]
    assert record["chosen_step"] == 30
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
    assert seen[:8, fan.DRIVABLE].min() > 0.9
    assert seen[:6, fan.ROUTE].min() > 0.7
    assert seen[:, fan.OCCUPIED :].argmax(axis=0).tolist() == [1, 2, 3, 4, 5]
    assert seen[7, fan.OCCUPIED] < 0.3 < 0.7 < read(layout, swerve(4.0))[7, fan.OCCUPIED]
    assert read(layout, swerve(-6.0))[5:8, fan.DRIVABLE].max() < 0.1


def test_the_fans_bearings_line_up_with_the_cameras_columns():
    points = np.pad(fan.fan_points()[:, 12], ((0, 0), (0, 1))).reshape(3, fan.BEARINGS, 3)
    for camera, own in zip(standard_rig()[list(fan.FORWARD_CAMERAS)], points):
        np.testing.assert_allclose(project(camera, own)[:, 0] * fan.BEARINGS, np.arange(fan.BEARINGS) + 0.5, atol=0.7)


def test_images_target_and_glance_all_slide_the_same_way(examples):
    batch, plain = Batches(examples, 32)[0], examples[np.arange(32)]
    row = np.flatnonzero((batch["view"][:, 1] > 0.03) & batch["mirrored"])[0]
    source, slide = batch["rows"][row], batch["view"][row, 1]
    assert slide * 112 == pytest.approx(4)  # One bearing of the fan.
    np.testing.assert_array_equal(batch["images"][row, 2, :, 4:], plain["images"][source, 3, :, :3:-1])
    np.testing.assert_array_equal(batch["layout"][row], plain["layout"][source, :, ::-1])

    target = torch.tensor(batch["layout"][row : row + 1])
    logits = torch.zeros(target.shape, requires_grad=True)
    losses.layout_loss(logits, target, torch.tensor([slide])).backward()
    wanted = 255 * (0.5 - logits.grad[0] * logits.numel())  # The gradient of a cross-entropy gives its target away.
    np.testing.assert_allclose(wanted[:, 29:56], target[0, :, 28:55], atol=0.01)
    np.testing.assert_allclose(read(wanted, swerve(2.0), float(slide)), read(target[0], swerve(2.0)), atol=1e-3)
    layout, plan = torch.rand(1, 12, 84, 20), torch.tensor(swerve(2.0)).float()[None, None]
    still = Seen(None, torch.zeros(1, 11), layout)
    slid = still._replace(layout=layout.roll(1, 2), view=torch.tensor([[0, slide]]))
    torch.testing.assert_close(
        *(World4Scorer(SPATIAL).predictor_inputs(own, plan)[0] for own in (still, slid)), atol=1e-4, rtol=0
    )


def test_labels_are_v2s_with_v1s_near_misses_and_their_times(examples):
    batches = Batches(examples, 32)
    batch = {name: torch.from_numpy(value) for name, value in batches[0].items()}
    training = Training(World4Scorer(SPATIAL), batches, 1, 1)
    plans = training.plans_to_label(batch["mined"].repeat(1, 8, 1, 1), batch)
    labels, (own,) = training.start_labelling(plans, batch).result(), np.nonzero(~batch["mirrored"].numpy())
    scenes, ttc = examples.scenes(batch["rows"][own].tolist()), HEADS.index("ttc")
    v1, v2 = (w4s.score_batch(scenes, plans[own], metric) for metric in ("v1", "v2"))
    assert plans.shape[1] == 16 + 8 + 8
    assert (v1.ttc < v2.ttc).any()
    np.testing.assert_allclose(
        labels[own, :, :8], np.stack([getattr(v2._replace(ttc=v1.ttc), h) for h in HEADS], -1), atol=1e-6
    )
    still_safe = labels[own, :, 8:16]
    assert (np.diff(still_safe) <= 0).all()
    assert still_safe[..., 3].sum() - still_safe[..., 7].sum() > 0
    np.testing.assert_array_equal(still_safe[..., 7], labels[own, :, ttc])


def test_mined_targets_score_well_and_fresh_plans_fall_on_both_sides(examples):
    batch = Batches(examples, 32)[0]
    for name in ("mined", "targets", "bank"):
        batch[name][batch["mirrored"]] *= MIRROR
    scenes = examples.scenes(batch["rows"])
    assert w4s.score_batch(scenes, batch["mined"]).score.mean(axis=1)[batch["mirrored"]].mean() > 0.8
    parts = (torch.from_numpy(part) for part in (batch["targets"][:, :1], batch["bank"], batch["fresh_draws"]))
    assert 0.1 < (w4s.score_batch(scenes, losses.fresh_plans(*parts), "v1").ttc == 0).mean() < 0.6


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
    small = {"image_size": (140, 42), "pretrained": False, "hidden": 32, "checks": 1, "batch": 2, "route_point_m": 20}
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
