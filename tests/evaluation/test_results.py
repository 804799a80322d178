import json

import numpy as np
import pytest
from roads import road, straight, swerve

import world4scorer as w4s
from world4scorer.errors import PlanWarning
from world4scorer.evaluation.compare import compare
from world4scorer.evaluation.intervals import interval
from world4scorer.evaluation.plans import load_plans
from world4scorer.evaluation.results import score_split
from world4scorer.readers.plan_files import write_plans
from world4scorer.readers.submission import TEAM_FIELDS, V1_KEY, Submission, write_submission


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
    assert "No pairs" in text
    summary = json.loads((tmp_path / "out.summary.json").read_text())
    assert "human-filter fix" in summary["protocol"]
    assert (summary["score"], summary["left_out"], summary["source"]["kind"]) == (pytest.approx(100), 2, "own data")


@pytest.mark.parametrize(("plan", "message"), [(straight() * np.nan, "holds nan"), (straight()[:6], "(6, 3)")])
def test_one_bad_plan_fails_the_run_and_leaves_the_earlier_file(store, tmp_path, w4s_command, plan, message):
    np.savez(tmp_path / "plans.npz", **{**dict.fromkeys(store, straight()), "c": plan})
    (tmp_path / "out.csv").write_text("earlier")
    error, _ = w4s_command("score", tmp_path / "plans.npz", store.path, "--out", tmp_path / "out.csv")
    assert f"plan for c in {tmp_path / 'plans.npz'}" in error
    assert message in error
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_a_mirrored_file_draws_a_warning(tmp_path):
    store = w4s.save_scenes([road(token=str(k), human=swerve(3 + k / 9)) for k in range(6)], tmp_path / "scenes")
    write_plans(tmp_path / "plans.npz", dict.fromkeys(store, swerve(-3)))
    with pytest.warns(PlanWarning, match="y probably points right"):
        load_plans(tmp_path / "plans.npz", store, list(store))


def test_the_check_names_all_that_is_wrong_with_a_submission(store, tmp_path, w4s_command):
    plans = {"a": straight(), "b": straight()[:4], "c": straight() * np.nan}
    write_submission(tmp_path / "s.pkl", Submission(dict.fromkeys(TEAM_FIELDS[:-1], "x"), {V1_KEY: [plans]}))
    error, _ = w4s_command("check", tmp_path / "s.pkl", store.path)
    for fault in ("'country / region' is missing", "lacks 2 of 5 tokens: d, e", "b (4, 3)", "finite numbers: c"):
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
