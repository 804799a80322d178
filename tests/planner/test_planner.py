import shutil
from dataclasses import replace

import numpy as np
import pytest
from roads import straight

import world4scorer as w4s
from world4scorer.pdm.pairs import extended_comfort
from world4scorer.pdm.rollout import track_plans
from world4scorer.planner.inertial_reranking import InertialReranker
from world4scorer.planner.selection import utility
from world4scorer.settings import Recipe, make_settings

HEADS = Recipe().heads


class Fixed:
    """Its first candidate brakes and its second cruises. The sideways speed says how much it prefers the first."""

    def predict(self, images, status):
        logits = np.full((1, 2, 6), 20.0)
        logits[0, :, HEADS.index("nc")] = {10: (0, 20), 11: (20, 3), 12: (20, -1)}[int(status[0, 3] + status[0, 4])]
        return np.array([[straight(10, -2), straight()]]), logits, np.zeros((1, 2, 1))


def frame(time_s, preference, drive="a"):
    return w4s.Observation([], w4s.EgoState(10.0, preference, time_us=int(time_s * 1e6)), "straight", drive)


def test_utility_is_the_papers_formula_and_survives_certain_failure():
    logits = np.random.default_rng(0).normal(0, 3, (9, 6))
    p = dict(zip(HEADS, 1 / (1 + np.exp(-logits.T))))
    v2 = np.log(p["nc"] ** 10 * p["dac"] ** 13 * p["ddc"] ** 6 * (14 * p["ttc"] + 15 * p["ep"] + 2.1 * p["comfort"]))
    np.testing.assert_allclose(utility(logits, HEADS, Recipe().v2_weights), v2)
    logits[:, HEADS.index("ddc")] = -np.inf
    v1 = np.log(p["nc"] * p["dac"] * (5 * p["ttc"] + 5 * p["ep"] + 2 * p["comfort"]))
    np.testing.assert_allclose(utility(logits, HEADS, Recipe().v1_weights), v1)


@pytest.mark.parametrize(
    ("second", "options", "index"),
    [
        (frame(0.5, 1), {}, 1),  # It keeps cruising, although braking looks a little better.
        (frame(0.5, 2), {}, 0),  # Much better.
        (frame(0.6, 1), {}, 0),
        (frame(0.5, 1, "another drive"), {}, 0),
        (frame(0.5, 1), {"rerank": False}, 0),
        (frame(0.5, 1), {"metric": "v1"}, 0),
    ],
)
def test_inertial_re_ranking(second, options, index):
    planner = w4s.Planner(Fixed(), make_settings("tiny", encoder="none"), **options)
    assert planner.plan(frame(0, 0)).index == 1
    assert planner.plan(second).index == index
    planner.plan(frame(9, 0))
    planner.reset()
    assert planner.plan(frame(9.5, 1)).index == 0


def blind_planner(**options):
    return w4s.Planner(Fixed(), make_settings("tiny", encoder="none"), **options)


def test_drives_that_alternate_are_each_re_ranked():
    planner = blind_planner()
    frames = [frame(0, 0, "a"), frame(70, 2, "b"), frame(0.5, 1, "a"), frame(70.5, 1, "b")]
    assert [planner.plan(one).index for one in frames] == [1, 0, 1, 0]


@pytest.mark.parametrize("step_s", [0.0, 0.02, 0.05, 0.1])
def test_re_ranking_holds_at_any_rate_and_for_a_frame_planned_twice(step_s):
    planner = blind_planner()
    planner.plan(frame(0, 0))
    assert [planner.plan(frame(0.5 + k * step_s, 1)).index for k in range(20)] == [1] * 20


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([0.0, 0.5], "seconds or milliseconds"),
        ([1_700_000_000, 1_700_000_001], "seconds or milliseconds"),
        ([0, 500], "seconds or milliseconds"),
        ([0, 500_000_000, 1_001_000_000], "nanoseconds"),
        ([1_700_000_000 * 10**9], "nanoseconds"),
        ([np.nan], "it is nan"),
    ],
)
def test_times_in_other_units_are_refused(times, message):
    frames = [w4s.Observation([], w4s.EgoState(10.0, time_us=time)) for time in times]
    with pytest.raises(w4s.InputError, match=message):
        list(map(blind_planner().plan, frames))
    assert [plan.index for plan in map(blind_planner(rerank=False).plan, frames)] == [1] * len(times)


def test_a_second_frame_without_a_time_is_refused():
    planner, (first, second) = blind_planner(), (w4s.Observation([], w4s.EgoState(speed)) for speed in (10.0, 11.0))
    assert planner.plan(first).index == planner.plan(first).index
    with pytest.raises(w4s.InputError, match="a frame of this drive has none"):
        planner.plan(second)
    planner.reset()
    assert planner.plan(second).index == 0


def test_misshapen_arrays_never_reach_the_tracker():
    planner = w4s.Planner(Fixed(), make_settings("tiny", encoder="none"))
    for shape in ((2, 80, 3), (2, 8, 2), (3, 8, 3)):
        with pytest.raises(w4s.InputError, match="Expected candidates"):
            planner.choose(frame(0, 0), np.zeros(shape), np.zeros((2, 6)))
    for vehicle in ((2.0, 4.0, 1.0), w4s.Vehicle(wheelbase_m=0), w4s.Vehicle(np.nan)):
        with pytest.raises(w4s.InputError, match="four positive sizes"):
            planner.plan(replace(frame(0, 0), vehicle=vehicle))


def test_a_planner_takes_images_of_any_size_and_refuses_bad_ones(run, town_scenes):
    planner, observation = w4s.Planner.load(run), w4s.observe(next(iter(town_scenes.values())))
    plan = planner.plan(observation)
    assert (plan.candidates.shape, set(plan.scores)) == ((64, 8, 3), set(HEADS))
    large = [image.repeat(3, axis=0).repeat(3, axis=1) for image in observation.images]
    np.testing.assert_allclose(planner.plan(replace(observation, images=large)).candidates, plan.candidates, atol=0.3)
    for change in ({"images": large[:3]}, {"images": [image / 255 for image in large]}, {"command": "up"}):
        with pytest.raises(w4s.InputError, match=r"Expected uint8|choose from left"):
            planner.plan(replace(observation, **change))


def test_a_damaged_checkpoint_is_named(run, tmp_path):
    weights = shutil.copytree(run, tmp_path / "run") / "planner.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(w4s.InputError, match=r"Cannot read the checkpoint .*planner\.safetensors"):
        w4s.Planner.load(tmp_path / "run")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("widht=3", "Did you mean width"),
        ("width=wide", "expected something like 64"),
        ('heads=["lk"]', "no v1 head 'lk'"),
        ("batch=0", "batch is 0.* >= 1"),
    ],
)
def test_bad_settings(change, message):
    with pytest.raises(w4s.InputError, match=message):
        make_settings("tiny", None, [change])


def test_lazy_re_ranking_chooses_as_testing_every_candidate_would():
    rng, reranker, previous, changed = np.random.default_rng(0), InertialReranker(1.0), None, 0
    for step in range(60):
        candidates, utilities = np.array([straight(10, a) for a in rng.normal(0, 1, 64)]), rng.normal(0, 6, 64)
        rollouts = track_plans(candidates, np.array([10.0, 0, 0, 0]), step * 500_000, np.array(w4s.Vehicle()))
        smooth = np.ones(64) if previous is None else extended_comfort(previous, rollouts, 500_000)
        best = (utilities + np.log(0.01 + 0.99 * smooth)).argmax()
        assert reranker.choose(frame(step / 2, 0), candidates, utilities) == best
        previous, changed = rollouts[best : best + 1], changed + (best != utilities.argmax())
    assert 5 < changed < 55
