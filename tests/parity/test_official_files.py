"""Whole runs of the devkit's scripts: its CSVs, its submissions and its metric caches."""

import csv
import lzma
import pickletools
import shutil

import numpy as np
import pytest
from parity.test_official_outputs import assert_official

from world4scorer.errors import InputError
from world4scorer.formats.navsim_submission import TEAM_FIELDS, read_submission, write_submission
from world4scorer.formats.plan_files import read_plans, write_plans
from world4scorer.pdm import rollout
from world4scorer.prepare.cache_check import check_crawling, check_reference
from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import Options
from world4scorer.scene.store import open_scenes


def assert_same_table(ours, theirs, tokens=None):
    """With `tokens`, the official run had more logs than ours, so its average is taken again over these scenes."""
    tables = [list(csv.reader(path.read_text().splitlines())) for path in (ours, theirs)]
    assert tables[0][0] == tables[1][0]
    assert tables[0][-1][1:3] == tables[1][-1][1:3]
    assert [row[0] for row in tables[0][1:]] == [row[0] for row in tables[1][1 : len(tables[0])]]
    rows = [{row[1]: [float(cell or "nan") for cell in row[3:]] for row in table[1:]} for table in tables]
    if tokens and len(tokens) < len(rows[1]) - 1:
        rows[1] = {token: rows[1][token] for token in tokens}
        rows[1][tables[1][-1][1]] = np.nanmean(list(rows[1].values()), axis=0)
    assert rows[0].keys() == rows[1].keys()
    for token, values in rows[1].items():
        np.testing.assert_allclose(rows[0][token], values, 0, 1e-6, err_msg=token)


def chosen_plans(dataset, path, tokens=None):
    given = np.load(dataset / "trajectories.npz")
    chosen = zip(given["tokens"], given["trajectories"], given["chosen"])
    write_plans(path, {token: plans[index] for token, plans, index in chosen if tokens is None or token in tokens})
    return path


@pytest.mark.parametrize(("metric", "name"), [("v1", "v1_pdms"), ("v2", "v2_one_stage")])
def test_one_stage_runs(official, w4s_command, tmp_path, metric, name):
    scenes, golden = official
    plans = chosen_plans(golden.parent, tmp_path / "plans.npz")
    assert w4s_command("score", plans, scenes.path, "--metric", metric, "--out", tmp_path / "ours.csv")[0] == 0
    assert_same_table(tmp_path / "ours.csv", golden / f"{name}.csv", list(scenes))


def test_reactive_run_on_a_subset(prepared, mini, w4s_command, tmp_path):
    theirs = mini / "golden/v2_one_stage_reactive.csv"
    tokens = {row["token"] for row in csv.DictReader(theirs.read_text().splitlines())}
    command = ["score", chosen_plans(mini, tmp_path / "plans.npz", tokens), prepared("generated").path]
    command += ["--traffic", "reactive", "--out", tmp_path / "ours.csv"]
    assert "no plan for 16 of 24" in w4s_command(*command)[0]
    assert "PARTIAL: 16 scenes" in w4s_command(*command, "--partial")[1]
    assert_same_table(tmp_path / "ours.csv", theirs)


@pytest.mark.parametrize(
    ("plans", "name"),
    [("navhard_two_stage/trajectories.npz", "v2_two_stage"), ("golden/submission_v2.pkl", "submission_v2")],
)
def test_two_stage_runs(two_stage, mini, w4s_command, tmp_path, plans, name):
    assert w4s_command("score", mini / f"{plans}", two_stage.path, "--out", tmp_path / "ours.csv")[0] == 0
    assert_same_table(tmp_path / "ours.csv", mini / f"golden/{name}.csv")


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_our_submissions_name_only_what_the_devkit_has(mini, tmp_path, version):
    theirs = mini / f"golden/submission_{version}.pkl"
    write_submission(tmp_path / "ours.pkl", read_submission(theirs)._replace(team=dict.fromkeys(TEAM_FIELDS, "Zoë")))
    names = {name for op, name, _ in pickletools.genops((tmp_path / "ours.pkl").read_bytes()) if op.name == "GLOBAL"}
    for module, name in (name.split() for name in names - {"numpy array"}):
        assert module.encode() in theirs.read_bytes()
        assert name.encode() in theirs.read_bytes()
    ours, original = read_plans(tmp_path / "ours.pkl"), read_plans(theirs)
    assert list(ours) == list(original)
    np.testing.assert_array_equal(list(ours.values()), list(original.values()))


@pytest.mark.parametrize("metric", ["v1", "v2"])
def test_imported_caches_without_maps(generated, tmp_path, metric):
    golden = generated[1]
    moved = shutil.copytree(golden.parent / "metric_cache" / metric, tmp_path / "a/b/cache")
    scenes = prepare(moved, tmp_path / "scenes")
    assert set(scenes) == {path.parent.name for path in moved.rglob("metric_cache.pkl")}
    assert all(scene.metrics == (metric,) for scene in scenes.values())
    assert_official(scenes, np.load(golden / f"{metric}.npz"), metric)
    with pytest.raises(InputError, match=r"needs the map's lanes|only in v1"):
        assert_official(scenes, np.load(golden / "v2_reactive.npz"), "v2", "reactive")


def test_imported_caches_with_maps_serve_reactive_traffic(generated, tmp_path):
    golden = generated[1]
    cache = golden.parent / "metric_cache/v2"
    scenes = prepare(cache, tmp_path)
    assert set(scenes) == {path.parent.name for path in cache.rglob("metric_cache.pkl")}
    assert_official(scenes, np.load(golden / "v2.npz"), "v2")
    assert_official(scenes, np.load(golden / "v2_reactive.npz"), "v2", "reactive")


def test_a_cache_is_refused_with_the_wrong_maps_or_cut_off(mini, other_maps, tmp_path):
    with pytest.raises(InputError, match="made with another map"):
        prepare(mini / "metric_cache/v2", tmp_path / "x", Options(maps=other_maps))
    moved = shutil.copytree(mini / "metric_cache/v1", tmp_path / "cache", copy_function=shutil.copyfile)
    victim = next(moved.rglob("metric_cache.pkl"))
    victim.write_bytes(lzma.compress(lzma.decompress(victim.read_bytes())[:9999]))
    with pytest.raises(InputError, match=f"{victim.parent.name}.*cut off"):
        prepare(moved, tmp_path / "y")


def test_implausible_references_are_refused(official, tmp_path):
    scenes = open_scenes(official[0].path)  # A private copy, since it is altered below.
    check_crawling([check_reference(scene, tmp_path) for scene in scenes.values()], tmp_path)
    for scene in scenes.values():  # What a faulty tracker leaves: a slow proposal, whatever the road.
        speeds = np.maximum(scene.ego.vx_mps - 0.3 * np.arange(41), 2.2)
        poses, length = scene.record["reference"][0], np.hypot(*np.diff(scene.record["reference"][0, :, :2], axis=0).T)
        poses[:, :2] = np.transpose(
            [np.interp(speeds.cumsum() / 10, np.r_[0, length.cumsum()], c) for c in poses.T[:2]]
        )
    with pytest.raises(InputError, match="settles at a crawl"):
        check_crawling([check_reference(scene, tmp_path) for scene in scenes.values()], tmp_path)
    scene.record["reference"][0, 20:, 1] += 40
    with pytest.raises(InputError, match="implausible: it strays"):
        check_reference(scene, tmp_path)


@pytest.mark.parametrize(
    ("limits", "message"),
    [({"MAX_OFFSET_M": -1}, "it strays"), ({"FEWEST_JUDGED": 1, "MAX_CRAWLING_SHARE": -1}, "settles at a crawl")],
)
def test_importing_a_cache_applies_those_checks(mini, tmp_path, monkeypatch, w4s_command, limits, message):
    for name, value in limits.items():
        monkeypatch.setattr(f"world4scorer.prepare.cache_check.{name}", value)
    assert message in w4s_command("prepare", mini / "metric_cache/v1", tmp_path)[0]
    assert not (tmp_path / "store.json").exists()


def test_the_system_that_one_numpy_build_gets_wrong(shared):
    audit = np.load(shared("real/navsim_audit/canonical_input.npz"))
    work = np.zeros(1, rollout._WORK).view(np.recarray)[0]  # Called from Python, a helper runs uncompiled.
    work.goal_x[1:41, 0], work.goal_y[1:41, 0] = audit["xy_disp"][0].cumsum(axis=0).T
    work.goal_heading[:40, 0] = audit["heading_prof"][0]
    rollout._fit_speeds(work, 1)
    assert work.goal_speed[0, 0] == pytest.approx(12.533835468246, abs=1e-9)
