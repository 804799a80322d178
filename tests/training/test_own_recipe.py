"""A new loss or input is a local change, and cannot be left unweighted, unlogged or unmirrored."""

import json
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from examples_of import examples_of

import world4scorer as w4s
from world4scorer.objective.batch import POSE_SIGNS, Batch, mirror_poses, mirrored_by
from world4scorer.objective.paper import PaperObjective
from world4scorer.planner.run_files import read_run
from world4scorer.settings import Recipe, make_settings
from world4scorer.training.batches import Batches
from world4scorer.training.objectives import OBJECTIVES
from world4scorer.training.run import train

EXAMPLE = Path(__file__).parents[2] / "examples/smooth_recipe.py"
SHORT = ["steps=3", "checks=1", "batch=4"]


@dataclass(frozen=True)
class OwnRecipe(Recipe):
    name: str = "own"


def test_the_example_weights_logs_and_records_its_loss(town_scenes, tmp_path, monkeypatch):
    def run_example(folder, weight):
        monkeypatch.setattr(sys, "argv", ["", str(town_scenes.path), str(folder), *SHORT, f"jerk_weight={weight}"])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        return json.loads((folder / "run.json").read_text())

    off, on = run_example(tmp_path / "off", 0), run_example(tmp_path / "on", 50)
    assert on["settings"]["recipe"]["jerk_weight"] == 50
    assert on["losses"][0] == off["losses"][0]
    assert on["losses"][-1]["jerk"] < off["losses"][-1]["jerk"]
    train(town_scenes, tmp_path / "paper", make_settings("tiny", None, SHORT))
    assert (tmp_path / "off/planner.safetensors").read_bytes() == (tmp_path / "paper/planner.safetensors").read_bytes()
    with pytest.raises(w4s.InputError, match="other settings"):
        run_example(tmp_path / "on", 1)

    # The run plans without the example, but its settings cannot be trained without it.
    assert w4s.Planner.load(tmp_path / "on").plan(w4s.observe(next(iter(town_scenes.values())))).poses.shape == (8, 3)
    with pytest.raises(w4s.InputError, match=r"Recipe smooth .* has no objective"):
        train(town_scenes, tmp_path / "again", read_run(tmp_path / "on")[0])


def test_a_recipe_without_an_objective_is_refused(town_scenes, tmp_path):
    with pytest.raises(w4s.InputError, match=r"Recipe own .* has no objective"):
        train(town_scenes, tmp_path, make_settings("tiny", OwnRecipe()))


def test_a_new_target_is_mirrored_or_refused(town_scenes, tmp_path, monkeypatch):
    @dataclass(frozen=True, eq=False)
    class Declared(Batch):
        goal: torch.Tensor = mirrored_by(mirror_poses)

    @dataclass(frozen=True, eq=False)
    class Undeclared(Batch):
        goal: torch.Tensor

    class WithGoal(PaperObjective):
        kind = Declared

        def extra_targets(self, scene):
            return {"goal": scene.human_future()[-1]}

        def extend_batch(self, batch, examples, draws):
            return self.kind(**vars(batch), goal=torch.from_numpy(examples.extra["goal"]))

    monkeypatch.setitem(OBJECTIVES, OwnRecipe, WithGoal)
    batches = Batches(examples_of(town_scenes, 8, make_settings("tiny", OwnRecipe(), batch=8), tmp_path), 8)
    batch = batches[0]
    goals = np.array([scene.human_future()[-1] for scene in batches.examples.scenes(batch.rows)])
    assert 0 < batch.mirrored.sum() < 8
    np.testing.assert_array_equal(batch.goal, np.where(batch.mirrored[:, None], goals * POSE_SIGNS, goals))
    WithGoal.kind = Undeclared
    with pytest.raises(TypeError, match=r"Say how Undeclared\.goal is mirrored"):
        batches[0]
