"""Files of plans as people have them: each gets the right score, or is refused with the likely cause."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from roads import straight
from scipy.interpolate import interp1d

import world4scorer as w4s
from world4scorer.evaluation.conventions import heading_mistake, likely_mistake
from world4scorer.evaluation.plans import usable_plans
from world4scorer.evaluation.sampling import path_headings
from world4scorer.formats.navsim_results import read_results
from world4scorer.formats.navsim_submission import TEAM_FIELDS, Trajectory
from world4scorer.formats.plan_files import read_plan_file, read_plans, write_plans
from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import Options


@pytest.fixture(scope="module")
def store(mini, tmp_path_factory):
    """The three scenes that the plans in `cases` are for. Their recorded drive scores 99.28."""
    return prepare(mini, tmp_path_factory.mktemp("scenes"), Options(logs=["2021.10.15.12.08.52_veh-43_00000_00008"]))


@pytest.fixture
def score(store, cases, w4s_command):
    return lambda name, *options: w4s_command("score", cases / "plans" / name, store.path, "--metric", "v1", *options)


@pytest.fixture
def submit(store, cases, tmp_path, w4s_command):
    """Writes s.pkl."""
    (tmp_path / "team.json").write_text(json.dumps(dict.fromkeys(TEAM_FIELDS, "x")))
    rest = (store.path, "--team", tmp_path / "team.json", "--out", tmp_path / "s.pkl")
    return lambda names, *options: w4s_command("submit", *(cases / "plans" / name for name in names), *rest, *options)


@pytest.mark.parametrize("name", ["right.json", "five_seconds.pkl", "dict.pkl", "records.json"])
def test_containers_give_the_same_score(score, name):
    assert score(name) == score("right.json")
    assert "v1.1: 99.28\n" in score(name)[1]


@pytest.mark.parametrize(
    ("name", "cause", "as_given"),
    [
        ("one_hz.json", "about 1 Hz", "13.89"),
        ("starts_at_origin.json", "first pose is probably at 0 s", "97.04"),
        ("x_right_y_forward.json", "x probably points right and y forward", "31.95"),
    ],
)
def test_a_wrong_convention_is_refused_unless_insisted_on(
    score, submit, store, tmp_path, w4s_command, name, cause, as_given
):
    assert cause in score(name)[0]
    assert cause in submit([name])[0]
    assert f"v1.1: {as_given}\n" in score(name, "--as-given", "--out", tmp_path / "a.csv")[1]
    assert cause in w4s_command("compare", tmp_path / "a.csv", tmp_path / "a.csv")[1]
    submit([name], "--as-given")
    error, text = w4s_command("check", tmp_path / "s.pkl", store.path)
    assert (error, cause in text) == (0, True)

    # The same plans in a submission of someone else's making.
    (tmp_path / "s.pkl").write_bytes((tmp_path / "s.pkl").read_bytes().replace(b"world4scorer", b"another tool"))
    assert cause in w4s_command("check", tmp_path / "s.pkl", store.path)[0]


MISTAKES = {
    "degrees": lambda plan: plan * (1, 1, 180 / np.pi),
    "heading is zero": lambda plan: plan * (1, 1, 0),
    "against the direction of travel": lambda plan: plan * (1, -1, 1),
    "the opposite way": lambda plan: plan * (1, -1, -1),
    "swapped": lambda plan: plan[:, (1, 0, 2)],
    "x probably points backward": lambda plan: plan * (-1, -1, 1),
    "not in metres": lambda plan: plan * (3.28, 3.28, 1),
    "about 10 Hz": lambda plan: plan[0] * np.arange(1, 9)[:, None] / 5,
    "steps instead of positions": lambda plan: np.diff(plan, axis=0, prepend=0),
    "the car's centre": lambda plan: plan + 1.461 * np.c_[np.cos(plan[:, 2]), np.sin(plan[:, 2]), np.zeros(8)],
    "start far from the ego": lambda plan: np.add(plan, (300, 200, 1)),
    "headings do not follow": lambda plan: np.add(plan, (0, 0, np.pi / 2)),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_each_mistake_is_named(official, cause):
    scenes = official[0]
    plans = {token: MISTAKES[cause](scene.human_future()[:8]) for token, scene in scenes.items()}
    assert cause in likely_mistake(plans, scenes)


def test_plans_that_are_only_poor_are_taken(official):
    scenes, rng = official[0], np.random.default_rng(0)
    for planner in (
        lambda scene: scene.human_future()[:8],
        lambda scene: scene.human_future()[:8] + rng.normal(0, (0.5, 0.3, 0.05), (8, 3)),
        lambda scene: scene.reference_plan("v1"),
        lambda scene: straight(scene.ego.vx_mps),
        lambda scene: straight(abs(scene.ego.vx_mps), -4),
        lambda scene: straight(scene.ego.vx_mps, 2.5),
        lambda scene: straight(5),
        lambda scene: straight(0),
    ):
        assert likely_mistake({token: planner(scene) for token, scene in scenes.items()}, scenes) == ""


def test_jerky_plans_are_taken(generated):
    scenes, arrays = generated[0], dict(np.load(generated[1].parent / "trajectories.npz"))
    plans = arrays["trajectories"][arrays["kinds"] == "jerky"].astype(float)
    assert likely_mistake(dict(zip(arrays["tokens"], plans)), scenes) == ""


def test_no_plan_of_a_published_planner_is_doubted(shared):
    plans = np.load(shared("real/navsim_results/v1_small_run_trajectories.npz"))["poses"].astype(float)
    assert {heading_mistake(plan[None]) for plan in plans} == {""}


@given(st.sampled_from([0.05, 0.1, 0.2, 0.25, 0.3, 0.5, 0.7, 1.0, 2.0, 4.0]), st.integers(0, 5), st.integers(0, 99))
def test_any_sampling_is_read_as_the_devkit_interpolates_it(interval_s, extra, seed):
    times_s = interval_s * np.arange(np.ceil(4 / interval_s) + extra + 1)
    knots = np.cumsum([(0, 0, 0), *np.random.default_rng(seed).uniform(0, 2, (len(times_s) - 1, 3))], axis=0)
    wrapped = np.c_[knots[1:, :2], np.angle(np.exp(1j * knots[1:, 2]))]
    (plan,) = usable_plans({"t": Trajectory(wrapped, interval_s)}).pools["t"]
    error = plan - interp1d(times_s, knots, axis=0)(np.arange(1, len(plan) + 1) * 4 / len(plan))
    np.testing.assert_allclose([*error.T[:2], np.sin(error[:, 2] / 2)], 0, atol=1e-9)
    assert len(plan) == (8 if interval_s == 0.5 else 40)


def test_a_rate_is_never_guessed(score, cases, tmp_path):
    plans = read_plans(cases / "plans/five_seconds.pkl")
    write_plans(tmp_path / "ten.npz", plans)
    assert "without --interval" in score(tmp_path / "ten.npz")[0]
    assert "does not cover 4 s" in score(tmp_path / "ten.npz", "--interval", 0.1)[0]
    assert "stored with poses 0.5 s apart" in score("five_seconds.pkl", "--interval", 0.4)[0]
    assert score(tmp_path / "ten.npz", "--interval", 0.5) == score("right.json")
    np.savez(tmp_path / "timed.npz", tokens=list(plans), poses=list(plans.values()), interval_s=0.5)
    assert score(tmp_path / "timed.npz") == score("right.json")
    write_plans(tmp_path / "nine.npz", {token: np.r_[[(0, 0, 0)], plan[:8]] for token, plan in plans.items()})
    assert score(tmp_path / "nine.npz") == score("right.json")


def test_a_submission_may_reach_beyond_4_s(store, cases, w4s_command):
    assert w4s_command("check", cases / "plans/five_seconds.pkl", store.path)[0] == 0


def test_each_seed_is_scored_and_their_mean(score, store, cases, tmp_path):
    seeds = [
        [w4s.score(store[token], plan.poses, "v1").score[0] for token, plan in seed.items()]
        for seed in read_plan_file(cases / "plans/three_seeds.pkl").seeds
    ]
    each = [f"{100 * np.mean(scores):.2f}" for scores in seeds]
    _, text = score("three_seeds.pkl", "--out", tmp_path / "mean.csv")
    assert f"v1.1: {100 * np.mean(seeds):.2f}\n" in text
    assert f"3 seeds: 99.28, {each[1]}, {each[2]}\n" in text
    np.testing.assert_allclose(read_results(tmp_path / "mean.csv").values["score"], np.mean(seeds, axis=0))
    assert f"v1.1: {each[2]}\n" in score("three_seeds.pkl", "--seed", 3)[1]
    assert "no seed 4" in score("three_seeds.pkl", "--seed", 4)[0]


def test_several_files_are_submitted_as_seeds(score, submit, store, tmp_path, w4s_command):
    assert "in each of 4 seeds" in submit(["right.json", "three_seeds.pkl"])[1]
    assert w4s_command("check", tmp_path / "s.pkl", store.path)[0] == 0
    assert "4 seeds: 99.28, 99.28, " in score(tmp_path / "s.pkl")[1]


def test_the_two_stage_leaderboard_takes_one_seed(two_stage, mini, tmp_path, w4s_command):
    (tmp_path / "team.json").write_text(json.dumps(dict.fromkeys(TEAM_FIELDS, "x")))
    plans, rest = mini / "golden/submission_v2.pkl", ("--team", tmp_path / "team.json", "--out", tmp_path / "s.pkl")
    assert "takes one seed" in w4s_command("submit", plans, plans, two_stage.path, *rest)[0]


def test_a_submission_of_2024_is_scored_and_fails_the_check(score, store, cases, tmp_path, w4s_command):
    content = {**dict.fromkeys(TEAM_FIELDS, "x"), "predictions": read_plans(cases / "plans/right.json")}
    (tmp_path / "s.pkl").write_bytes(pickle.dumps(content))
    assert score(tmp_path / "s.pkl") == score("right.json")
    error, _ = w4s_command("check", tmp_path / "s.pkl", store.path)
    assert "one dictionary, as in the 2024 challenge" in error
    assert "not a navsim Trajectory" in error


def test_derived_headings_are_said_wherever_the_plans_go(score, submit, store, tmp_path, w4s_command):
    printed = [
        score("xy.json", "--out", tmp_path / "a.csv"),
        w4s_command("compare", tmp_path / "a.csv", tmp_path / "a.csv"),
        submit(["xy.json"]),
        w4s_command("check", tmp_path / "s.pkl", store.path),
        score(tmp_path / "s.pkl"),
    ]
    assert [(error, "DERIVED HEADINGS" in text) for error, text in printed] == [(0, True)] * 5
    assert read_results(tmp_path / "a.csv").total == pytest.approx(0.9928, abs=0.001)


def test_derived_headings_are_near_the_recorded_ones(official):
    plans = np.array([scene.human_future()[:8] for scene in official[0].values()])
    assert np.abs(path_headings(plans[..., :2], 0.5) - plans[..., 2]).mean() < 0.01


def test_a_car_keeps_its_heading_while_it_stands_or_reverses():
    jitter = np.random.default_rng(0).normal(0, 0.02, (8, 2))
    np.testing.assert_allclose(path_headings(np.array([jitter, straight(-2)[:, :2]]), 0.5), 0, atol=1e-9)


def test_a_pool_gives_its_first_plans_score_and_its_best(score, store, cases):
    pools = read_plans(cases / "plans/top5.npz")
    best = 100 * np.mean([w4s.score(store[token], pool, "v1").score.max() for token, pool in pools.items()])
    _, text = score("top5.npz")
    assert "v1.1: 99.28\n" in text
    assert f"Best of 5, by the true score: {best:.2f}" in text
    assert best > 99.3


def test_all_bad_plans_are_named_or_counted_as_missing(score):
    error, _ = score("one_malformed.json")
    for part in ("2 of 3 plans", "30bd85c43acb9bd7 has shape (7, 3)", "6f2623394883e7c0 is not an array"):
        assert part in error
    assert "PARTIAL: 2 scenes" in score("one_malformed.json", "--partial")[1]


@pytest.mark.parametrize("value", ['"2.522"', '"n/a"', "null", "NaN", "Infinity", "2,522"])
def test_a_value_that_is_no_number_is_never_scored(score, cases, tmp_path, value):
    (tmp_path / "a.json").write_text((cases / "plans/right.json").read_text().replace("2.522", value))
    assert "1 of 3 plans cannot be used: the plan for fdb35806fe6c1ad0" in score(tmp_path / "a.json")[0]


def test_explain_names_zero_headings(prepared, cases, w4s_command):
    _, text = w4s_command("explain", cases / "plans/zero_headings.json", prepared("generated").path, "3b4925cedd1b2f0a")
    for part in ("off the drivable area", "headings are all zero", "ends 0.8 m from the plan"):
        assert part in text
