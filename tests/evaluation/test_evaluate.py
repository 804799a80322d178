import json
import shutil

import numpy as np
import pytest

import world4scorer as w4s
from world4scorer.evaluation.evaluate import evaluate
from world4scorer.formats.plan_files import read_plans
from world4scorer.jobs.arrays import open_arrays
from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import Options


def test_an_evaluation_is_what_the_planner_and_the_scorer_give(run, town_scenes, tmp_path, w4s_command):
    assert w4s_command("evaluate", run, town_scenes.path, "--out", tmp_path)[0] == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert list(results["planners"]) == ["world4scorer", "human", "constant_velocity", "pdm_closed"]
    ours, planner = results["planners"]["world4scorer"], w4s.Planner.load(run, "v1")
    plans = [planner.plan(w4s.observe(scene)) for scene in town_scenes.values()]
    scores = np.array(
        [w4s.score(scene, plan.candidates, "v1").score for scene, plan in zip(town_scenes.values(), plans)]
    )
    assert ours["best_in_pool_v1"] == pytest.approx(100 * scores.max(axis=1).mean(), abs=0.01)
    assert ours["pdms"] == pytest.approx(100 * np.mean([row[p.index] for row, p in zip(scores, plans)]), abs=1)
    assert (ours["caveats"], results["source"]["kind"]) == ({"seen_in_training": 80}, "the built-in town")
    assert open_arrays(tmp_path / "world4scorer/pools")["candidates"].shape == (120, 64, 8, 3)

    planner, reranked = w4s.Planner.load(run), read_plans(tmp_path / "world4scorer/epdms.npz")
    same = [np.allclose(planner.plan(w4s.observe(s)).poses, reranked[t], atol=1e-3) for t, s in town_scenes.items()]
    assert np.mean(same) > 0.95  # Near-ties may fall the other way in a batch.
    assert (
        "made with other pictures and runs" in w4s_command("evaluate", "human", town_scenes.path, "--out", tmp_path)[0]
    )


def test_the_human_baseline_matches_the_devkit(prepared, tmp_path):
    human = evaluate(["human"], prepared("recorded"), tmp_path)["planners"]["human"]
    assert (human["pdms"], human["epdms"]) == pytest.approx((92.4830, 93.6947), abs=1e-3)


def test_the_main_job_runs_from_recorded_logs_to_a_report(run, prepared, tmp_path, w4s_command):
    assert w4s_command("evaluate", run, prepared("recorded").path, "--out", tmp_path)[0] == 0
    assert w4s_command("report", tmp_path)[0] == 0
    assert "92.5" in (tmp_path / "report.html").read_text()  # The human's PDMS.


def test_two_stage_splits(run, two_stage, tmp_path):
    planners = evaluate([run], two_stage, tmp_path)["planners"]
    assert planners["constant_velocity"]["epdms"] == pytest.approx(41.4677, abs=1e-3)  # The devkit's own agent.
    assert "two-stage, reactive" in planners["world4scorer"]["details"]["epdms"]["protocol"]
    assert "human" not in planners


def test_missing_images_are_counted_and_give_no_score_unasked(run, town, tmp_path, w4s_command):
    store = prepare(shutil.copytree(town, tmp_path / "town"), tmp_path / "scenes", Options("town_test"))
    first, second = (store[token].image_paths() for token in list(store)[:2])
    first[1].unlink()
    second[2].write_bytes(second[2].read_bytes()[:400])
    error, printed = w4s_command("evaluate", run, store.path, "--out", tmp_path / "out")
    assert not printed
    assert "2 of 40 scenes lack an image (back: 1 missing; left: 1 cut off" in error
    assert not (tmp_path / "out/results.json").exists()
    assert "PARTIAL: 2 scenes" in w4s_command("evaluate", run, store.path, "--out", tmp_path / "out", "--partial")[1]


def test_moved_data_is_named_and_linked_again_without_preparing(run, town, tmp_path, w4s_command, monkeypatch):
    before = prepare(shutil.copytree(town, tmp_path / "town"), tmp_path / "scenes", Options("town_test"))
    (tmp_path / "town").rename(moved := tmp_path / "other disk é")
    command = ("evaluate", run, before.path, "--out", tmp_path / "out")
    assert "If the data has moved, run `w4s prepare` again" in w4s_command(*command)[0]
    monkeypatch.setattr("world4scorer.prepare.parts.read_log", None)
    assert w4s_command("prepare", moved, before.path, "--split", "town_test")[0] == 0
    assert w4s.open_scenes(before.path).digest == before.digest
    assert w4s_command(*command)[0] == 0
    next(moved.glob("navsim_logs/test/*")).touch()
    assert "holds other scenes" in w4s_command("prepare", moved, before.path, "--split", "town_test")[0]


def test_relinking_keeps_each_split_with_its_images_and_never_drops_a_working_folder(town, tmp_path):
    prepare(copy := shutil.copytree(town, tmp_path / "town"), tmp_path / "scenes", Options(images=tmp_path / "wrong"))
    store = prepare(copy, tmp_path / "scenes")
    assert all(scene.image_paths()[0].is_file() for scene in store.values())
    with pytest.raises(w4s.InputError, match="has its images in"):
        prepare(copy, store.path, Options(images=tmp_path / "wrong"))


def test_an_interrupted_evaluation_still_guards_its_folder(run, town_scenes, tmp_path, monkeypatch):
    evaluate(["human"], town_scenes, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("world4scorer.evaluation.evaluate.score_split", None)
        evaluate(["human"], town_scenes, tmp_path)
    with pytest.raises(w4s.InputError, match="already holds other results"):
        evaluate([run], town_scenes, tmp_path)
