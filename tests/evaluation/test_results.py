import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from roads import road, straight, swerve

import world4scorer as w4s
from world4scorer.evaluation.compare import compare
from world4scorer.evaluation.intervals import interval
from world4scorer.evaluation.results import score_split
from world4scorer.formats.navsim_submission import TEAM_FIELDS, V1_KEY, Submission, Trajectory, write_submission
from world4scorer.formats.plan_files import write_plans
from world4scorer.scene.caveats import Caveats


@pytest.fixture
def store(tmp_path):
    """Frames a, b and c follow each other; d comes after a gap, and e is in another log."""
    times = {"a": 0, "b": 500_000, "c": 1_000_000, "d": 1_600_000, "e": 2_100_000}
    scenes = [road(token=token, log_name="xy"[token == "e"], time_us=time) for token, time in times.items()]
    return w4s.save_scenes(scenes, tmp_path / "scenes")


def test_extended_comfort_pairs_adjacent_frames_only(store):
    results = score_split(store, {**dict.fromkeys(store, straight()), "c": straight(10, -2)}, "v2")
    np.testing.assert_array_equal(results.values["ec"], [np.nan, 1, 0, np.nan, np.nan])
    assert results.values["score"][2] == pytest.approx((5 * results.values["ep"][2] + 5 + 2 + 2) / 16)


def test_no_pairs_is_reported_and_the_protocol_is_named(store, tmp_path, w4s_command):
    write_plans(tmp_path / "plans.npz", dict.fromkeys("ade", straight()))
    _, text = w4s_command("score", tmp_path / "plans.npz", store.path, "--partial", "--out", tmp_path / "out.csv")
    assert "no pairs of adjacent frames" in text
    summary = json.loads((tmp_path / "out.summary.json").read_text())
    assert "human-filter fix" in summary["protocol"]
    assert (summary["score"], summary["source"]["kind"]) == (pytest.approx(100), "own data")
    assert summary["caveats"]["missing_scenes"] == 2


@pytest.mark.parametrize(("plan", "message"), [(straight() * np.nan, "holds nan"), (straight()[:6], "(6, 3)")])
def test_one_bad_plan_fails_the_run_and_leaves_the_earlier_file(store, tmp_path, w4s_command, plan, message):
    np.savez(tmp_path / "plans.npz", **{**dict.fromkeys(store, straight()), "c": plan})
    (tmp_path / "out.csv").write_text("earlier")
    error, _ = w4s_command("score", tmp_path / "plans.npz", store.path, "--out", tmp_path / "out.csv")
    assert f"In {tmp_path / 'plans.npz'}, 1 of 5 plans cannot be used: the plan for c" in error
    assert message in error
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_the_check_names_all_that_is_wrong_with_a_submission(store, tmp_path, w4s_command):
    plans = {"a": straight(), "b": straight()[:4], "c": straight() * np.nan}
    plans = {token: Trajectory(poses, 0.5) for token, poses in plans.items()}
    write_submission(tmp_path / "s.pkl", Submission(dict.fromkeys(TEAM_FIELDS[:-1], "x"), {V1_KEY: [plans]}))
    error, _ = w4s_command("check", tmp_path / "s.pkl", store.path)
    for fault in ("'country / region' is missing", "lacks 2 of 5 tokens: d, e", "b has shape (4, 3)", "c holds nan"):
        assert fault in error


def test_intervals_resample_logs_not_scenes():
    per_log = np.random.default_rng(0).normal(size=100)
    low, high = interval(np.repeat(per_log, 50), np.repeat(np.arange(100), 50))
    assert (high - low) / 2 == pytest.approx(1.96 * per_log.std() / 10, rel=0.1)
    assert interval(per_log, ["one"] * 100) is None


def test_comparing_our_own_files(store, tmp_path):
    plans = dict.fromkeys(store, straight())
    for name, metric, changed in (("a", "v1", {}), ("b", "v1", {"d": swerve(-4)}), ("c", "v2", {})):
        score_split(store, {**plans, **changed}, metric).write(tmp_path / f"{name}.csv", {})
    found = compare(tmp_path / "a.csv", tmp_path / "b.csv")
    assert found.means["all scenes"].difference == pytest.approx(-20)
    assert found.by_log
    assert [(token, "dac" in why) for token, _, _, why in found.moved] == [("d", True)]
    with pytest.raises(w4s.InputError, match="different protocols"):
        compare(tmp_path / "a.csv", tmp_path / "c.csv")


def test_comparing_published_files(shared):
    folder, logs = shared("real/navsim_results"), shared("real/navsim_audit/human_replay_two_sided_reactive.csv.gz")
    with pytest.warns(UserWarning, match="before NAVSIM's human-filter fix") as caught:
        found = compare(folder / "v2_navtest_ltf_sim.csv", folder / "v2_navtest_gtrs_dense_vov_sim_reward.csv", logs)
    assert ["1466 scores" in str(caught[0].message), "1393 scores" in str(caught[1].message)] == [True, True]
    mean = found.means["all scenes"]
    assert (mean.scenes, mean.first, mean.second) == (12_146, pytest.approx(84.38240744), pytest.approx(84.80214261))
    assert mean.interval[0] < mean.difference < mean.interval[1]
    with pytest.raises(w4s.InputError, match=r"invalid.*d34d0398de585e6c"):
        compare(folder / "v1_navtest_onevl.csv", folder / "v1_navtest_onevl.csv")


def test_two_stage_files_are_compared_by_their_own_rows(cases, tmp_path):
    first, second = cases / "results/two_stage_a.csv", cases / "results/two_stage_b.csv"
    means = compare(first, second).means
    figures = {name: (round(mean.first), round(mean.second)) for name, mean in means.items()}
    assert figures == {"stage one": (100, 100), "stage two": (90, 10), "two-stage score": (90, 10)}
    assert (means["stage two"].interval, means["stage two"].sub_scores["nc"]) == (None, pytest.approx(-80))

    # Without those rows, or where they cover different scenes, a plain mean is all that is left.
    lines = second.read_text().splitlines()
    for kept in (lines[:-3], lines[:1] + lines[2:]):
        (tmp_path / "cut.csv").write_text("\n".join(kept))
        means = compare(first, tmp_path / "cut.csv", partial=True).means
        assert list(means) == ["plain mean of first-stage scenes", "plain mean of second-stage scenes"]
        assert means["plain mean of second-stage scenes"].difference == 50


def test_the_old_filter_is_charged_to_stage_one(cases):
    with pytest.warns(UserWarning, match=r"old_filter.csv .* 50.00 points of stage one") as caught:
        means = compare(cases / "results/old_filter.csv", cases / "results/new_filter.csv").means
    assert (len(caught), means["stage one"].difference, means["stage two"].difference) == (1, 50, 0)


def test_rounding_noise_is_no_difference(cases, w4s_command):
    _, text = w4s_command("compare", cases / "results/same_a.csv", cases / "results/same_b.csv")
    assert "No scene differs" in text
    assert "moved most" not in text
    assert "-0.00" not in text


def test_a_failed_run_and_empty_logs_are_refused(cases, w4s_command):
    folder = cases / "results"
    assert "all its 2 scenes are invalid" in w4s_command("compare", folder / "all_failed.csv", folder / "same_a.csv")[0]
    error, _ = w4s_command("compare", folder / "same_a.csv", folder / "same_b.csv", "--logs", folder / "empty_logs.csv")
    assert "empty_logs.csv does not give the log of 2 scenes" in error


def test_a_two_stage_score_shows_each_stage_as_the_devkit_does(two_stage, mini, w4s_command):
    _, text = w4s_command("score", mini / "navhard_two_stage/trajectories.npz", two_stage.path)
    total, one, two = text.splitlines()[1:]
    assert ": 70.37 [" in total
    assert (one[:15], one[-8:]) == ("stage one 87.39", "ec 33.33")
    assert (two[:25], two[-8:]) == ("stage two 79.79: nc 97.22", "ec 11.11")


def test_a_comparison_repeats_every_caveat_of_its_files(store, tmp_path, w4s_command):
    caveats = Caveats(2, 1, True, 3, True, True, True, True, "they are odd")
    results = score_split(store, dict.fromkeys("ade", straight()), "v2")
    assert results.caveats == Caveats(missing_scenes=2, no_extended_comfort=True)
    results.write(tmp_path / "a.csv", {})
    results.with_caveats(caveats).write(tmp_path / "b.csv", {})
    _, text = w4s_command("compare", tmp_path / "a.csv", tmp_path / "b.csv")
    assert "a.csv: PARTIAL: 2 scenes" in text
    assert [line.partition("b.csv: ")[2] for line in text.splitlines() if "b.csv" in line] == caveats.lines()
    assert len(caveats.lines()) == 9


def test_the_first_releases_results_keep_their_caveats(tmp_path):
    stored = Path(__file__).parents[1] / "stored/version-1/evaluation/human"
    table = shutil.copytree(stored, tmp_path / "human") / "epdms.csv"
    assert compare(table, table).caveats[0] == Caveats()
    summary = json.loads(table.with_suffix(".summary.json").read_text())
    summary["source"].update(missing_scenes=3, missing_logs=1)
    table.with_suffix(".summary.json").write_text(json.dumps({**summary, "left_out": 2, "extended_comfort_scenes": 0}))
    assert compare(table, table).caveats[0] == Caveats(missing_scenes=5, missing_logs=1, no_extended_comfort=True)


@pytest.mark.parametrize("gap", [{"missing_scenes": 1}, {"missing_logs": 1}, {"subset": True}])
def test_an_incomplete_split_makes_no_submission(store, tmp_path, w4s_command, gap):
    index = json.loads((store.path / "store.json").read_text())
    (store.path / "store.json").write_text(json.dumps({**index, "source": {**index["source"], **gap}}))
    write_plans(tmp_path / "plans.npz", dict.fromkeys(store, straight()))
    (tmp_path / "team.json").write_text(json.dumps(dict.fromkeys(TEAM_FIELDS, "x")))
    options = ("--team", tmp_path / "team.json", "--out", tmp_path / "s.pkl")
    assert "needs every scene" in w4s_command("submit", tmp_path / "plans.npz", store.path, *options)[0]
    assert not (tmp_path / "s.pkl").exists()
