import gc
import json
import re
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from examples_of import examples_of
from safetensors.torch import load_file

import world4scorer as w4s
from world4scorer.objective import losses
from world4scorer.objective.augmentation import grid_mask
from world4scorer.objective.batch import POSE_SIGNS
from world4scorer.prepare.prepare import prepare
from world4scorer.settings import HEADS, RECIPES, make_settings
from world4scorer.training.bank import make_bank, sample_rows, unsafe
from world4scorer.training.batches import Batches
from world4scorer.training.data import choose_data
from world4scorer.training.examples import Examples, long_target
from world4scorer.training.labeller import Labeller
from world4scorer.training.module import Training
from world4scorer.training.optimiser import rate_share
from world4scorer.training.run import train
from world4scorer.training.split import divide

SHORT = make_settings("tiny", steps=8, checks=4, batch=8, device_batch=4, dropout=0.1)


def test_a_run_learns_and_keeps_its_best_validation(run):
    record = json.loads((run / "run.json").read_text())
    for name in ("imitation", "score", "bank", "future"):
        assert np.mean([point[name] for point in record["losses"][-5:]]) < 0.9 * record["losses"][0][name]
    assert record["chosen_step"] == max(record["validation"], key=lambda point: point["pdms"])["step"]
    assert record["data"]["scenes"] == {"training": 60, "validation": 20, "left_out": 0}
    assert sorted(path.name for path in run.glob("[!.]*")) == ["curves", "planner.safetensors", "run.json"]


def test_test_logs_never_train_and_validation_logs_are_held_out(town_scenes):
    training, validation = divide(town_scenes, "v1")
    assert {town_scenes[token].log_name.split("_")[1] for token in training} == {"train"}
    assert {town_scenes[token].log_name.split("_")[1] for token in validation} == {"validation"}
    assert divide(town_scenes, "v1", ["none"]) == (training + validation, [])


@pytest.mark.parametrize("recipe", ["paper", "spatial"])
def test_lasting_nans_name_their_scenes_and_the_run_resumes_to_the_same_weights(
    town_scenes, tmp_path, monkeypatch, recipe
):
    short = replace(SHORT, recipe=RECIPES[recipe])
    train(town_scenes, tmp_path / "whole", short, ["none"], threads=1)
    real, poisoned = Batches.__getitem__, {}

    def poison(self, index):
        batch = real(self, index)
        if index >= 8 and index % 2:
            batch.status[2] = np.nan
            poisoned[index] = self.examples.tokens[batch.rows[2]]
        return batch

    with monkeypatch.context() as patch, pytest.raises(w4s.InputError, match="not finite, up to step 5") as caught:
        patch.setattr(Batches, "__getitem__", poison)
        patch.setattr("world4scorer.training.module.MOST_SKIPPED_IN_A_ROW", 2)
        train(town_scenes, tmp_path / "broken", short, ["none"], threads=1)
    assert poisoned[11] in str(caught.value)
    w4s.Planner.load(tmp_path / "broken")
    train(town_scenes, tmp_path / "broken", short, ["none"], threads=1)
    whole, resumed = (load_file(tmp_path / name / "planner.safetensors") for name in ("whole", "broken"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_a_finished_run_is_never_overwritten_unasked(run, town_scenes, w4s_command):
    before = (run / "planner.safetensors").read_bytes()
    assert "made with other settings" in w4s_command("train", town_scenes.path, run, "--preset", "tiny")[0]
    assert (run / "planner.safetensors").read_bytes() == before


def test_other_heads_a_route_point_and_the_papers_encoder_are_settings(town_scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("world4scorer.training.examples.CACHE_BYTES", 0)
    small = {"image_size": (56, 28), "pretrained": False, "teacher": "thumbnail", "hidden": 32, "checks": 1, "batch": 2}
    train(
        town_scenes,
        tmp_path,
        make_settings("paper", steps=2, heads=HEADS, labels="v2", route_point_m=20, **small),
        ["none"],
    )
    planner, scene = w4s.Planner.load(tmp_path), next(iter(town_scenes.values()))
    assert set(planner.plan(w4s.observe(scene, route_point_m=20)).scores) == set(HEADS)
    with pytest.raises(w4s.InputError, match="trained with a route point"):
        planner.plan(w4s.observe(scene))


def test_future_targets_are_masked_where_the_image_is_not_on_disk(town, tmp_path):
    store = prepare(shutil.copytree(town, tmp_path / "town"), tmp_path / "scenes")
    settings = make_settings("tiny", encoder="none")
    store[divide(store, "v1")[0][4]].image_paths(4)[0].unlink()
    examples = Examples(choose_data(store, settings), settings, tmp_path / "cache")
    assert examples.has_future[:5].tolist() == [True] * 4 + [False]
    assert examples[np.arange(5)].future.any(axis=1).tolist() == [True] * 4 + [False]


def test_coverage_and_waiting_are_printed_and_memory_is_flat(town, tmp_path, capsys, monkeypatch):
    store = prepare(shutil.copytree(town, tmp_path / "town"), tmp_path / "scenes")
    tokens, real, held = divide(store, "v1", ["none"])[0], Training.training_step, []
    futures = [store[token].image_paths(4)[0] for token in tokens]
    for path in futures[:20]:
        path.unlink()

    def step(self, batch, index):
        if index in (3, 7):
            gc.collect()
            held.append(sum(type(thing) is torch.Tensor for thing in gc.get_objects()))
        return real(self, batch, index)

    monkeypatch.setattr(Training, "training_step", step)
    train(store, tmp_path / "run", make_settings("tiny", steps=8, checks=1, batch=4, encoder="none"), ["none"])
    printed = capsys.readouterr().err
    assert printed.index("Future targets cover 75% of them") < printed.index("Step 8")
    assert "The authors had one for every scene" in printed
    assert re.search(r"\d+% waiting for labels, \d+% for data", printed)
    assert held[1] <= held[0]


def test_labels_are_the_scorers_in_mirrored_samples_too(town_scenes, tmp_path):
    settings, tokens = make_settings("tiny"), list(town_scenes)[:32]
    batches = Batches(examples_of(town_scenes, 32, settings, tmp_path), 32)
    batch = batches[0]
    labels = Labeller(batches.examples, 1).start(batch.bank.plans, batch).result()
    np.testing.assert_allclose(labels, batch.bank.labels, atol=1e-6)
    row = np.flatnonzero(batch.mirrored)[0]
    scene = town_scenes[tokens[batch.rows[row]]]
    np.testing.assert_allclose(batch.targets[row, 0], scene.human_future()[:8] * POSE_SIGNS, atol=1e-5)
    np.testing.assert_array_equal(batch.images[row, 2], w4s.observe(scene).images[3][settings.preset.crop_top :, ::-1])


def test_the_bank_mixes_good_and_bad_plans(prepared):
    banks = [make_bank(scene, "v1", 0)[1] for scene in prepared("recorded").values()]
    assert np.mean([unsafe(bank).sum() >= 8 for bank in banks]) > 0.8
    assert np.mean([bank["score"].max() for bank in banks]) > 0.9


@pytest.mark.parametrize("bad_rows", [0, 3, 30, 64])
def test_bank_samples_are_half_unsafe_where_possible(bad_rows):
    bad = np.tile(np.arange(64) < bad_rows, (200, 1))
    rows = sample_rows(bad, np.ones_like(bad), 16, np.random.default_rng(0).random((2, *bad.shape)))
    assert all(len(set(picked)) == 16 for picked in rows)
    assert (rows < bad_rows).sum(axis=1).min() >= min(bad_rows, 8)
    assert len(np.unique(rows)) == 64


def test_losses_on_known_values():
    heads, logits, labels = ("nc", "ep"), torch.tensor([[[1.0, 0.0]]]), torch.tensor([[[0.5, 0.75]]])
    failure = np.log1p(np.e)  # Half credit for nc is a failure.
    assert losses.score_loss(logits, labels, heads).item() == pytest.approx(failure + np.log(2))
    assert losses.bank_loss(logits, labels, heads, torch.ones(1)).item() == pytest.approx(0.2 * failure + 0.1 * 0.25)
    candidates, targets = (torch.tensor(v)[None, :, None, None].expand(-1, -1, 8, 3) for v in ([0.0, 5, 9], [1.0, 7.5]))
    assert losses.imitation_loss(candidates, targets).item() == pytest.approx(3 * (1 + 1.5))
    assert losses.future_loss(
        torch.eye(2), torch.ones(2, 2) * torch.tensor([[1], [-1]]), torch.tensor([True, False])
    ) == pytest.approx(1 - 0.5**0.5)


def test_the_long_target_the_schedule_and_grid_mask():
    times_s = long_target(np.outer(np.arange(1, 11) / 2, (1, 0, 0)))[:, 0]
    np.testing.assert_allclose(times_s, [0.528, 1.083, 1.667, 2.278, 2.917, 3.583, 4.278, 5.0], atol=1e-3)
    assert [rate_share(step, 1000, 0.1) for step in (0, 100, 550, 1000)] == pytest.approx([1e-6, 1, 0.5, 0])
    torch.manual_seed(0)
    hidden = np.array([1 - grid_mask(torch.ones(1, 96, 164), 0.7).mean() for _ in range(300)])
    assert (hidden > 0).mean() == pytest.approx(0.7, abs=0.08)
    assert hidden[hidden > 0].mean() == pytest.approx(0.27, abs=0.05)


def test_overwriting_keeps_the_old_planner_until_the_new_one_is_finished(run, town_scenes, tmp_path, monkeypatch):
    folder, real, seen = shutil.copytree(run, tmp_path / "run"), Batches.__getitem__, []

    def terminate(self, index):
        seen.append(index)
        if len(seen) == 6:
            signal.raise_signal(signal.SIGTERM)
        return real(self, index)

    monkeypatch.setattr(Batches, "__getitem__", terminate)
    with pytest.raises(w4s.InputError, match="stopped at step 3"):
        train(town_scenes, folder, SHORT, overwrite=True, threads=1)
    assert not json.loads((folder / "run.json").read_text())["finished"]
    assert (folder / "replaced/planner.safetensors").read_bytes() == (run / "planner.safetensors").read_bytes()
    assert train(town_scenes, folder, SHORT, overwrite=True, threads=1)["finished"]
    assert seen == list(range(16))
    assert not (folder / "replaced").exists()


def test_the_authors_future_targets_stand_in_for_the_teachers(town_scenes, tmp_path):
    tokens, path = divide(town_scenes, "v1")[0], tmp_path / "targets.pt"
    torch.save({tokens[2]: torch.arange(384).half(), "of another split": torch.zeros(384).half()}, path)
    settings = make_settings("tiny", teacher="dinov2", encoder="none", future_file=str(path))
    examples = Examples(choose_data(town_scenes, settings), settings, tmp_path / "cache", use_cache=False)
    assert np.flatnonzero(examples.has_future).tolist() == [2]
    assert examples[np.array([2])].future.tolist() == [list(range(384))]
    torch.save({tokens[2]: torch.zeros(768)}, path)
    with pytest.raises(w4s.InputError, match=r"targets.pt has a target of shape \(768,\)"):
        Examples(choose_data(town_scenes, settings), settings, tmp_path / "cache")
