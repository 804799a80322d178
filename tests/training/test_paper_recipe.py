"""Preset `paper` against the paper's training table, and the authors' bank."""

import math
import pickle

import numpy as np
import pytest
import torch
from examples_of import examples_of

from world4scorer.errors import InputError
from world4scorer.formats.clover_bank import read_bank
from world4scorer.formats.navsim_results import COLUMNS
from world4scorer.model.network import World4Scorer
from world4scorer.model.precision import half_type
from world4scorer.settings import make_settings
from world4scorer.training.bank import sample_rows
from world4scorer.training.batches import Batches
from world4scorer.training.optimiser import Optimiser, rate_share
from world4scorer.training.run import train

NAVTRAIN = 103_288


def test_the_training_table():
    settings = make_settings("paper")
    preset, recipe, network = settings.preset, settings.recipe, World4Scorer(settings)
    assert (preset.batch, preset.device_batch, preset.epochs, preset.seed) == (64, 16, 25, 3)
    assert (preset.train_on_validation, preset.checks, preset.grid_mask, preset.mirror) == (True, 25, 0.7, False)
    assert (preset.dropout, preset.drop_path, preset.image_size, preset.teacher_size) == (0.1, 0.2, (1148, 672), 518)
    assert (recipe.labels, recipe.future_frames, recipe.future_weight) == ("v1", 4, 1.0)
    assert (recipe.bank_samples, recipe.bank_weight, preset.mixed_precision, half_type("cuda")) == (
        16,
        0.5,
        True,
        torch.float16,
    )

    (group,) = Optimiser(network, preset).param_groups
    assert (group["peak"], group["betas"], group["eps"], group["weight_decay"], group["muon"]) == (
        2e-4,
        (0.9, 0.999),
        1e-8,
        0.01,
        False,
    )
    assert sum(parameter.numel() for parameter in group["params"]) == 12_477_854
    assert Optimiser(network, make_settings("paper", batch=16).preset).param_groups[0]["peak"] == pytest.approx(1e-4)

    schedule = preset.steps_for(NAVTRAIN, math.ceil)
    assert (schedule, preset.steps_for(NAVTRAIN)) == (40_350, 25 * 1613)
    theirs = torch.optim.SGD([torch.zeros(1)], 1.0)
    schedulers = torch.optim.lr_scheduler
    parts = [schedulers.LinearLR(theirs, 1e-6, total_iters=4035), schedulers.CosineAnnealingLR(theirs, 40_350 - 4035)]
    sequence = schedulers.SequentialLR(theirs, parts, [4035])
    theirs.step()
    for step in range(schedule):
        assert abs(rate_share(step, schedule, preset.warm_up) - theirs.param_groups[0]["lr"]) < 1e-9
        sequence.step()


def test_it_trains_on_the_validation_logs_unless_they_are_held_out(town_scenes, tmp_path, w4s_command):
    small = ["encoder=none", "future_weight=0", "hidden=16", "width=16", "batch=4", "checks=1"]
    record = train(town_scenes, tmp_path / "all", make_settings("paper", None, small, steps=1))
    assert record["data"]["scenes"] == {"training": 80, "validation": 20, "left_out": 0}
    assert any((tmp_path / "all/curves").glob("events.out.tfevents.*"))
    command = ["train", town_scenes.path, tmp_path / "held", "--steps", 1, "--hold-out"]
    assert w4s_command(*command, *(f"--set={change}" for change in small))[0] == 0
    assert '"training": 60' in (tmp_path / "held/run.json").read_text()


def test_an_epoch_sees_each_scene_once_and_drops_its_partial_batch(town_scenes, tmp_path):
    batches = Batches(examples_of(town_scenes, 22, make_settings("tiny", batch=4), tmp_path), 2)
    epochs = np.concatenate([batches[index].rows for index in range(20)]).reshape(2, 20)
    assert [len(set(epoch)) for epoch in epochs] == [20, 20]
    assert set(epochs[0]) != set(epochs[1])


def test_the_authors_bank(town_scenes, tmp_path):
    tokens, names = list(town_scenes)[:4], [*COLUMNS["v1"].values(), "pdm_score"]
    plans = np.arange(70.0)[:, None, None] * np.ones((70, 10, 3))
    plans[1, 0, 0], values = np.nan, {name: np.full(70, (k + 1) / 8) for k, name in enumerate(names)}
    scenes = [
        {"token": tokens[0], "valid": True, "trajectories_relative": plans, "scores": values},
        {
            "token": tokens[1],
            "valid": True,
            "trajectories_relative": plans[5:8],
            "scores": [dict.fromkeys(names, 1)] * 3,
        },
        {"token": tokens[2], "valid": False},
    ]
    (tmp_path / "bank.pkl").write_bytes(pickle.dumps({"data": scenes}))
    bank = read_bank(tmp_path / "bank.pkl")
    assert bank.plans[0, :, 0, 0].tolist() == [0, *range(2, 65)]
    for name, array in {
        "tokens": np.array(tokens[:2], "S64"),
        "bank_candidates": bank.plans,
        "bank_subscores": bank.labels,
        "bank_mask": bank.valid,
    }.items():
        np.save(tmp_path / name, array)
    np.testing.assert_equal(tuple(read_bank(tmp_path)), tuple(bank))

    settings = make_settings("tiny", batch=4, mirror=False, steps=2, checks=1, bank_file=str(tmp_path / "bank.pkl"))
    batch = Batches(examples_of(town_scenes, 4, settings, tmp_path / "cache"), 4)[0]
    first, second, *others = np.argsort(batch.rows)
    assert (batch.bank.labels[first].numpy() * 8 == [1, 2, 6, 4, 3, 5]).all()  # nc, dac, ddc, ttc, ep, comfort
    assert set(batch.bank.plans[second, :, 0, 0].tolist()) == {5, 6, 7}
    assert batch.bank.weights.numpy()[[first, second, *others]].tolist() == [0.5, 0.5, 0, 0]
    np.save(tmp_path / "bank_subscores", bank.labels * 2)
    with pytest.raises(InputError, match="outside 0 to 1"):
        read_bank(tmp_path)


def test_a_short_bank_is_used_whole_before_any_row_repeats():
    valid = np.tile(np.arange(64) % 6 == 0, (50, 1))
    rows = sample_rows(valid & (np.arange(64) < 20), valid, 16, np.random.default_rng(0).random((2, 50, 64)))
    assert all(set(picked) == set(range(0, 64, 6)) for picked in rows)
