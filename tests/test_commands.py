"""The demo, the examples and the help, end to end."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import world4scorer as w4s
from world4scorer.cli import app
from world4scorer.evaluation.evaluate import evaluate

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_demo_runs_and_finds_its_work_done_even_after_a_move(tmp_path, w4s_command):
    tmp_path, moved = tmp_path / "demo", tmp_path / "moved"
    command = ("demo", "--out", tmp_path, "--scenes", 100, "--steps", 4, "--set", "checks=1")
    assert "not on NAVSIM" in w4s_command(*command)[1]
    results, trained = (tmp_path / "results.json").read_text(), (tmp_path / "run/planner.safetensors").stat()
    assert {"world4scorer", "blind", "constant_velocity", "human"} <= json.loads(results)["planners"].keys()
    assert len(w4s.open_scenes(tmp_path / "scenes")) == 10
    assert "recipe spatial" in (tmp_path / "report.html").read_text()
    assert "made with other recipe" in w4s_command(*command, "--recipe", "paper")[0]
    assert (tmp_path / "report.html").stat().st_size > 50_000
    assert w4s_command(*command)[0] == 0
    assert (tmp_path / "results.json").read_text() == results
    assert (tmp_path / "run/planner.safetensors").stat().st_mtime_ns == trained.st_mtime_ns
    assert w4s_command("demo", "--out", tmp_path.rename(moved), *command[3:])[0] == 0
    assert (moved / "results.json").read_text() == results.replace(str(tmp_path), str(moved))


def test_the_argoverse_example(shared, tmp_path, w4s_command):
    subprocess.run(
        [sys.executable, EXAMPLES / "argoverse2.py", shared("real/av2/sensor/val"), tmp_path / "av2"], check=True
    )
    human = evaluate(["human"], w4s.open_scenes(tmp_path / "av2"), tmp_path / "out")["planners"]["human"]
    assert human["details"]["pdms"]["scenes"] == 57
    assert human["pdms"] == pytest.approx(92.48, abs=3)  # The devkit's score for these logs in NAVSIM's format.
    assert w4s_command("train", tmp_path / "av2", tmp_path / "run", "--preset", "tiny", "--steps", 2)[0] == 0


def test_the_label_example_gives_the_devkits_labels(official):
    scenes, golden = official[0], np.load(official[1] / "v1.npz")
    proposals = torch.from_numpy(golden["trajectories"]).requires_grad_()
    labels = runpy.run_path(EXAMPLES / "training_labels.py")["labels"](scenes, golden["tokens"], proposals)
    np.testing.assert_allclose(labels[..., 2], golden["ego_progress"], atol=1e-6)
    np.testing.assert_allclose(labels[..., 6], golden["score"], atol=1e-6)


def test_tensors_in_lists_and_in_files(prepared, tmp_path, w4s_command):
    store = prepared("generated")
    scenes = list(store.values())[:2]
    plans = torch.tensor(np.array([[scene.human_future()[:8]] * 3 for scene in scenes]), requires_grad=True)
    expected = w4s.score_batch(scenes, plans.detach().numpy(), "v1").score
    np.testing.assert_array_equal(w4s.score(scenes[0], list(plans[0]), "v1").score, expected[0])
    np.testing.assert_array_equal(w4s.score_batch(scenes, [list(row) for row in plans], "v1").score, expected)
    torch.save({scene.token: row[0] for scene, row in zip(scenes, plans)}, tmp_path / "plans.pt")
    _, text = w4s_command("score", tmp_path / "plans.pt", store.path, "--metric", "v1", "--partial")
    assert f"v1.1: {100 * expected.mean():.2f}" in text


def test_help_has_examples_and_imports_nothing_heavy(w4s_command):
    for name in (command.name for command in app.registered_commands):
        assert f"Example: w4s {name}" in w4s_command(name, "--help")[1]
    check = "import sys, world4scorer.cli; assert not {'numpy', 'torch'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)
