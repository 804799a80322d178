import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import spec_lewm
import torch

from world4scorer.errors import InputError

pytest.importorskip("ogbench", reason="needs the extra `cube`")
import h5py
import hdf5plugin

from world4scorer.cli.text import manipulation
from world4scorer.cube.episodes import collect, split
from world4scorer.cube.experiment import run_cube
from world4scorer.cube.lewm import LeWM
from world4scorer.cube.pretraining import Clips
from world4scorer.cube.protocol import Played, do_nothing, planner, play
from world4scorer.cube.released import read_dataset
from world4scorer.cube.search import Search
from world4scorer.cube.settings import CUBE, cube_settings
from world4scorer.cube.simulator import Simulator, simulator
from world4scorer.jobs.arrays import open_arrays
from world4scorer.model.checkpoint import load_tensors

SMALL = [
    *("episodes=8", "tuning_episodes=1", "report_episodes=2", "steps=20", "batch=16", "samples=12", "elites=4"),
    *("iterations=2", "label_tasks=8", "label_groups=1", "label_candidates=3", "head_epochs=2", "weights=[0.5]"),
    *("tasks=3", "tuning_seeds=[200]", "report_seeds=[0,1]"),
]
SETTINGS, OPTIONS = cube_settings("cpu", SMALL), [f"--set={change}" for change in SMALL]
MAIN = "from world4scorer.cli import main; main()"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The whole command, in a process that has no graphics."""
    out = tmp_path_factory.mktemp("cube")
    command, environment = (
        [sys.executable, "-c", MAIN, "cube", "--out", out, *OPTIONS],
        {**os.environ, "MUJOCO_GL": "disable"},
    )
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "The report has no clip" in done.stderr
    return out


@pytest.fixture(scope="module")
def episodes(finished):
    return collect(finished, SETTINGS)


@pytest.fixture(scope="module")
def graphics():
    try:
        Simulator().picture(16)
    except InputError as error:
        pytest.skip(str(error))


def write_dataset(path, episodes, **changes):
    columns = {"ep_len": episodes.lengths, "ep_offset": episodes.first, "observation": episodes.frames}
    columns.update(action=episodes.action, qpos=episodes.qpos, qvel=episodes.qvel)
    with h5py.File(path, "w") as file:
        for name, values in {**columns, **changes}.items():
            if values is not None:
                file.create_dataset(name, data=values, **hdf5plugin.Blosc())
    return path


def test_our_steps_and_observations_are_the_environments(episodes):
    import gymnasium

    env, world = gymnasium.make("cube-single-v0", mode="data_collection", terminate_at_goal=False), simulator()
    env.reset(seed=0)
    env.unwrapped.data.qacc_warmstart[:] = 0
    env.unwrapped.set_state(episodes.qpos[0], episodes.qvel[0])
    world.place(episodes.qpos[0], episodes.qvel[0])
    for action in episodes.action[:45]:
        world.step(action)
        np.testing.assert_allclose(world.observation(), env.step(action.astype(float))[0], atol=1e-3)
    assert world.places_m[2] > 0.05  # The cube is in the air by then, so the contact has been compared.


def test_the_recorded_actions_solve_tasks_that_doing_nothing_does_not(episodes):
    starts = episodes.starts(np.arange(3), 25)
    starts = starts[np.linalg.norm(episodes.qpos[starts, CUBE] - episodes.target_m(starts), axis=1) > 0.15][::25]
    for start in starts.tolist():
        assert play(
            lambda *_, start=start: episodes.action[start : start + 25], episodes.task(start), 0, SETTINGS
        ).success
        idle = play(do_nothing, episodes.task(start), 0, SETTINGS)
        assert (idle.success, len(idle.qpos)) == (False, 51)
    assert len(starts) > 3


def test_a_label_is_what_the_candidate_does_in_the_tasks_own_episode(finished, episodes):
    (model := LeWM(SETTINGS)).load_state_dict(load_tensors(finished / "world-model.safetensors"))
    tried, places_m = open_arrays(finished / "candidates"), open_arrays(finished / "replays")["places_m"]
    (start,) = np.flatnonzero((episodes.qpos == tried["snapshot"][0, 0, 1:22]).all(axis=1))
    actions = model.actions_of(torch.tensor(tried["plans"][0, 0, 0, 2])).numpy()
    cube_m = play(lambda *_: actions, episodes.task(start), 0, SETTINGS).qpos[:26, CUBE]
    np.testing.assert_allclose(places_m[0, 0, 2, : len(cube_m), :3], cube_m, atol=1e-4)


@pytest.mark.parametrize("reserved", [(1, 2), (0, 0)])
def test_no_episode_with_a_task_reaches_training(episodes, reserved):
    settings = replace(SETTINGS, tuning_episodes=reserved[0], report_episodes=reserved[1], tasks=2)
    tasks = split(episodes, settings)
    with_tasks = {*(tasks.tuning // 201).flat, *(tasks.report // 201).flat}
    assert with_tasks.isdisjoint(Clips(episodes, tasks.training, settings).starts // 201)
    assert (tasks.report % 201 <= 175).all()
    if reserved == (0, 0):  # The paper's draw.
        drawn = np.sort(np.random.default_rng(1).choice(8 * 176 - 1, 2, replace=False))
        assert tasks.report[1].tolist() == (drawn // 176 * 201 + drawn % 176).tolist()


def test_labels_come_from_training_episodes_alone(finished, episodes):
    starts = open_arrays(finished / "candidates")["snapshot"][:, 0, 1:22]
    rows = [np.flatnonzero((episodes.qpos == qpos).all(axis=1))[0] for qpos in starts]
    assert len(rows) == 8
    assert min(rows) >= 3 * 201
    mean = load_tensors(finished / "world-model.safetensors")["action_mean"]  # The world model's data, too.
    np.testing.assert_allclose(mean, np.nanmean(episodes.action[3 * 201 :], axis=0, dtype=float), atol=1e-6)


def test_each_arm_gets_its_own_verdicts_and_the_earliest_best_weight_wins(finished, episodes, tmp_path, monkeypatch):
    def verdict(policy, _task, seed, _settings):
        weight = policy.args[0].weight if hasattr(policy, "args") else None
        success = {None: policy is do_nothing, 0.0: seed == 1, 0.5: False, 1.0: True, 2.0: True}[weight]
        return Played(success, np.zeros((1, 21)))

    monkeypatch.setattr("world4scorer.cube.experiment.play", verdict)
    monkeypatch.setattr("world4scorer.cube.experiment.write_clip", lambda *_: None)
    out, settings = shutil.copytree(finished, tmp_path / "cube"), replace(SETTINGS, weights=(0.5, 1, 2))
    kept = {name: (out / name).stat().st_mtime_ns for name in ("world-model.safetensors", "replays/places_m.npy")}
    found = run_cube(out, settings, overwrite=True)
    assert [found[name] for name in ("weight", "baseline", "outcome", "do_nothing", "random")] == [1, 50, 100, 100, 0]
    assert [own["baseline"] for own in found["seeds"]] == [0, 100]
    unsolved = episodes.unsolved(split(episodes, SETTINGS).report)
    assert found["unsolved"]["tasks"] == unsolved.sum() < unsolved.size
    assert found["unsolved"]["baseline"] == pytest.approx(100 * unsolved[1].sum() / unsolved.sum())
    assert re.search(r"do nothing +random.*\nall +6 +100.00 +0.00.*\nnot solved at the start", manipulation(found))
    assert kept == {name: (out / name).stat().st_mtime_ns for name in kept}


def test_the_command_resumes_after_any_stage_with_the_same_result(finished, tmp_path, w4s_command):
    results, page = (json.loads((finished / "results.json").read_text()), (finished / "report.html").read_text())
    assert results["outcome"] - results["baseline"] == pytest.approx(results["gain"])
    assert (results["tasks"], "Not solved at the start" in page) == (6, True)
    out = shutil.copytree(finished, tmp_path / "cube")
    for name in ("replays", "tuning", "report"):
        shutil.rmtree(out / name)
    for name in ("head.safetensors", "results.json"):
        (out / name).unlink()
    assert w4s_command("cube", "--out", out, *OPTIONS)[0] == 0
    assert json.loads((out / "results.json").read_text()) == results
    assert (out / "head.safetensors").read_bytes() == (finished / "head.safetensors").read_bytes()
    assert "made with other seed" in w4s_command("cube", "--out", out, *OPTIONS, "--seed=1")[0]


def test_other_settings_give_a_fresh_runs_results_and_spare_the_users_files(finished, tmp_path):
    out, settings = shutil.copytree(finished, tmp_path / "cube"), replace(SETTINGS, steps=10)
    mine = [out / "head.txt", out / "report/notes.npy", out / "world-model.md"]
    for path in mine:
        path.write_text("mine")
    assert run_cube(out, settings, overwrite=True) == run_cube(tmp_path / "fresh", settings)
    assert (out / "head.safetensors").read_bytes() == (tmp_path / "fresh/head.safetensors").read_bytes()
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_without_the_extra_the_command_names_it(tmp_path):
    code = f"import sys; sys.modules['ogbench'] = sys.modules['mujoco'] = None; {MAIN}"
    done = subprocess.run(
        [sys.executable, "-c", code, "cube", "--out", tmp_path / "out"], capture_output=True, text=True
    )
    assert (done.returncode, "Install the extra `cube`" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])


def test_a_data_set_is_read_and_its_faults_are_named(episodes, tmp_path):
    rows = np.array([[205, 3], [3, 1607]])
    np.testing.assert_array_equal(
        read_dataset(write_dataset(tmp_path / "a.h5", episodes), SETTINGS).frames_at(rows), episodes.frames[rows]
    )
    broken = episodes.action.copy()
    broken[7] = np.nan
    faults = {
        "lacks the columns qvel": {"qvel": None},
        "end to end": {"ep_offset": episodes.first + 1},
        r"qpos as \(1608, 20\)": {"qpos": episodes.qvel},
        "action that is not finite, in row 7": {"action": broken},
    }
    for message, change in faults.items():
        with pytest.raises(InputError, match=message):
            read_dataset(write_dataset(tmp_path / "b.h5", episodes, **change), SETTINGS)
    (tmp_path / "c.h5").write_bytes((tmp_path / "a.h5").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"Cannot read the data set .*c\.h5"):
        read_dataset(tmp_path / "c.h5", SETTINGS)


def test_released_files_plan_from_pixels_and_the_page_has_a_clip(graphics, episodes, tmp_path, w4s_command):
    torch.save(spec_lewm.random_weights(), tmp_path / "weights.pt")
    (tmp_path / "config.json").write_text(json.dumps(spec_lewm.CONFIG))
    pixels = np.random.default_rng(0).integers(256, size=(1608, 28, 28, 3), dtype=np.uint8)
    files = ["--checkpoint", tmp_path, "--dataset", write_dataset(tmp_path / "cube.h5", episodes, pixels=pixels)]
    fewer = ["--set=tasks=1", "--set=plain_pictures=true", "--set=label_tasks=5"]
    assert w4s_command("cube", "--preset=paper", "--out", tmp_path / "out", *files, *OPTIONS, *fewer)[0] == 0
    assert "data:image/webp;base64,Ukl" in (tmp_path / "out" / "report.html").read_text()
    assert open_arrays(tmp_path / "out" / "candidates")["latents"].shape == (5, 2, 2, 192)


def test_a_world_model_trains_on_drawn_pictures_and_plans_from_new_ones(graphics, tmp_path):
    from world4scorer.cube.pretraining import train_world_model

    settings = cube_settings(
        "pixels",
        ["episodes=2", "tuning_episodes=0", "report_episodes=0", "image_size=24", "steps=3", "batch=4", "samples=30"],
    )
    episodes, world = collect(tmp_path, settings), simulator(painted=True)
    world.place(episodes.qpos[35])
    np.testing.assert_array_equal(episodes.frames_at(np.array([35]))[0], world.picture(24, plain=True))
    model = train_world_model(episodes, np.arange(1), settings, tmp_path / "model", "cpu")
    assert model.blocks[0].modulation.weight.any()
    policy, seen = planner(Search(model, settings)), []
    played = play(
        lambda frames, seed: seen.append(frames.copy()) or policy(frames, seed), episodes.task(30), 0, settings
    )
    world.place(played.qpos[25])
    assert np.abs(seen[1][0].astype(int) - world.picture(24, plain=True)).mean() < 0.5
    np.testing.assert_array_equal(seen[1][1], episodes.frames[11])
