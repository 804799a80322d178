"""A run knows its inputs by content, and touches no file of the user's."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import world4scorer as w4s
from world4scorer.cameras import audit
from world4scorer.formats.navsim_results import COLUMNS
from world4scorer.planner.run_files import write_run
from world4scorer.prepare.prepare import prepare
from world4scorer.settings import make_settings
from world4scorer.training import data
from world4scorer.training.run import train

SHORT = make_settings("tiny", steps=2, checks=1, batch=4)


@pytest.fixture
def own_scenes(town, tmp_path):
    return prepare(shutil.copytree(town, tmp_path / "town"), tmp_path / "scenes")


def blacken(store):
    path = store[data.divide(store, "v1")[0][0]].image_paths()[1]
    Image.new("RGB", Image.open(path).size).save(path)


def test_other_pictures_make_another_run(own_scenes, tmp_path):
    train(own_scenes, tmp_path / "run", SHORT)
    blacken(own_scenes)
    with pytest.raises(w4s.InputError, match="made with other pictures"):
        train(own_scenes, tmp_path / "run", SHORT)
    train(own_scenes, tmp_path / "run", SHORT, overwrite=True)
    train(own_scenes, tmp_path / "fresh", SHORT)
    again, fresh = ((tmp_path / name / "planner.safetensors").read_bytes() for name in ("run", "fresh"))
    assert again == fresh


def test_a_finished_run_does_not_pass_for_one_in_another_precision(town_scenes, tmp_path):
    full = make_settings("tiny", steps=2, checks=1, batch=4, mixed_precision=False)
    train(town_scenes, tmp_path, SHORT)
    with pytest.raises(w4s.InputError, match="other precision"):
        train(town_scenes, tmp_path, full)
    assert train(town_scenes, tmp_path, full, overwrite=True)["hardware"]["precision"] == "float32"


def test_a_users_files_are_refused_or_left_alone(town_scenes, tmp_path):
    mine = [tmp_path / "replaced/notes.txt", tmp_path / "curves/sketch.png"]
    for path in mine:
        path.parent.mkdir()
        path.write_text("mine")
    with pytest.raises(w4s.InputError, match="not empty"):
        train(town_scenes, tmp_path, SHORT)
    for seed in (0, 1):
        train(town_scenes, tmp_path, make_settings("tiny", steps=2, checks=1, batch=4, seed=seed), overwrite=True)
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    with pytest.raises(w4s.InputError, match="is read by this command"):
        train(town_scenes, town_scenes.path, SHORT, overwrite=True)


def test_a_run_of_release_0_1_is_still_found_trained(run, town_scenes, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns(".job.json"))
    record = json.loads((folder / "run.json").read_text())
    del record["data"]["pictures"], record["settings"]["recipe"]["future_file"]
    (folder / "run.json").write_text(json.dumps(record))
    assert train(town_scenes, folder, make_settings("tiny", steps=30, checks=3, batch=16))["losses"] == record["losses"]
    assert (folder / "planner.safetensors").stat().st_mtime == (run / "planner.safetensors").stat().st_mtime


def test_a_resumed_run_checks_a_sample_of_its_images_and_all_if_that_differs(own_scenes, tmp_path, monkeypatch):
    kept, real, opened = tmp_path / "check.json", audit.check_image, []
    first = data.choose_data(own_scenes, SHORT)
    data.keep_image_check(first, kept)
    monkeypatch.setattr(audit, "check_image", lambda path: opened.append(path) or real(path))
    monkeypatch.setattr(data, "LARGE_SET", 10)
    monkeypatch.setattr(data, "RECHECKED_SCENES", 10)
    assert data.choose_data(own_scenes, SHORT, kept=kept).digests == first.digests
    assert len(opened) == 10 * 5
    for token in first.tokens:
        Image.new("RGB", (8, 8)).save(own_scenes[token].image_paths()[1])
    assert data.choose_data(own_scenes, SHORT, kept=kept).digests != first.digests


def test_a_passing_disk_error_fails_the_check_instead_of_dropping_a_scene(town_scenes, monkeypatch):
    def unreachable(*_, **__):
        raise OSError(116, "Stale file handle")

    monkeypatch.setattr(Path, "open", unreachable)
    with pytest.raises(OSError, match="Stale"):
        data.choose_data(town_scenes, SHORT, partial=True)


def test_a_two_stage_run_spares_the_users_files_and_a_later_start_is_remembered(run, town_scenes, tmp_path):
    staged = make_settings("tiny", steps=2, checks=1, batch=4, route_blind_first=True, route_point_m=20)
    train(town_scenes, tmp_path, staged)
    (tmp_path / "route-blind/mine.txt").write_text("mine")
    train(town_scenes, tmp_path, staged, start=run, overwrite=True)
    written = (tmp_path / "planner.safetensors").stat().st_mtime_ns
    train(town_scenes, tmp_path, staged, start=run)
    assert (tmp_path / "planner.safetensors").stat().st_mtime_ns == written
    with pytest.raises(w4s.InputError, match="other starting weights"):
        train(town_scenes, tmp_path, staged)
    train(town_scenes, tmp_path, SHORT, overwrite=True)
    assert [path.name for path in (tmp_path / "route-blind").iterdir()] == ["mine.txt"]


def test_a_run_of_release_0_1_does_not_pass_for_one_with_another_bank(town_scenes, tmp_path):
    def with_bank(name, x_m):
        scores = [dict.fromkeys(COLUMNS["v1"].values(), 1)]
        scene = {"trajectories_relative": np.full((1, 8, 3), x_m), "scores": scores}
        (tmp_path / name).write_bytes(pickle.dumps([{**scene, "token": token} for token in town_scenes]))
        return make_settings("tiny", steps=2, checks=1, batch=4, bank_file=str(tmp_path / name))

    record = train(town_scenes, tmp_path / "run", with_bank("one.pkl", 1.0))
    del record["data"]["pictures"], record["data"]["bank"]
    write_run(tmp_path / "run", record)
    (tmp_path / "run/.job.json").unlink()
    with pytest.raises(w4s.InputError, match="other bank"):
        train(town_scenes, tmp_path / "run", with_bank("two.pkl", 2.0))
    assert train(town_scenes, tmp_path / "run", with_bank("one.pkl", 1.0))["losses"] == record["losses"]
