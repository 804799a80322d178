"""The calls that users make: what they accept, and what never changes an outcome."""

import multiprocessing
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from roads import car, road, straight, swerve

import world4scorer as w4s
from world4scorer.pdm.scorer import Judge

pytestmark = pytest.mark.filterwarnings("ignore::world4scorer.errors.PlanWarning")


@pytest.fixture(scope="module")
def scene():
    return road(tracks=[car("lead", 30, speed=4), car("beside", 5, 3.5, 9)])


def many(count, seed=0):
    rng = np.random.default_rng(seed)
    return np.array([swerve(rng.normal(0, 2), rng.uniform(3, 14)) for _ in range(count)])


@pytest.mark.parametrize("metric", ["v1", "v2"])
def test_a_plan_scores_the_same_alone_and_among_thousands(scene, metric):
    def row(outcomes, index):
        return [value[index].tolist() for value in outcomes if value is not None]

    plans = np.tile(many(128), (128, 1, 1))
    together = w4s.score(scene, plans, metric)
    assert len(np.unique(together.score)) > 10
    for index in (*range(128), 16_383):
        alone = w4s.score(scene, plans[index], metric)
        assert row(alone, 0) == row(together, index)
    assert row(w4s.score(scene, plans[:64], metric), slice(64)) == row(together, slice(64))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_batch_equals_its_scenes(scene, threads):
    scenes, plans = [scene, road(4), scene, road(0)], many(40).reshape(4, 10, 8, 3)
    batch = w4s.score_batch(scenes, plans, threads=threads)
    np.testing.assert_array_equal(batch, np.stack([w4s.score(*pair) for pair in zip(scenes, plans)], axis=1))
    plans[2, 3, 0, 0] = np.nan
    with pytest.raises(w4s.InputError, match="Plan 3 of the plans for scene road holds nan"):
        w4s.score_batch(scenes, plans, threads=threads)


def test_a_mask_in_a_batch_is_refused(scene):
    with pytest.raises(w4s.InputError, match="masked"):
        w4s.score_batch([scene], np.ma.masked_greater([[straight()]], 30))


def test_a_path_or_token_is_not_a_scene(scene, tmp_path):
    store = w4s.save_scenes([scene], tmp_path)
    for wrong in ("road", tmp_path, store):
        for call in (w4s.score, w4s.explain):
            with pytest.raises(w4s.InputError, match=r"open_scenes\(path\)\[token\]"):
                call(wrong, straight())
    for wrong in (["road"], store, scene, tmp_path):
        with pytest.raises(w4s.InputError, match=r"Expected a Scene|list of scenes"):
            w4s.score_batch(wrong, [[straight()]])


def test_ctrl_c_does_not_wait_for_the_batch(scene, monkeypatch):
    real, interrupted, started = Judge.verdicts, threading.Event(), []

    def verdicts(judge, plans):
        if threading.current_thread() is threading.main_thread():
            interrupted.set()
            raise KeyboardInterrupt
        started.append(judge)
        interrupted.wait()
        time.sleep(0.01)
        return real(judge, plans)

    monkeypatch.setattr(Judge, "verdicts", verdicts)
    with pytest.raises(KeyboardInterrupt):
        w4s.score_batch([scene] * 300, np.tile(straight(), (300, 1, 1, 1)), threads=3)
    assert len(started) < 100


def score_in_worker(store):
    return w4s.score_batch([store["road"]] * 2, many(8).reshape(2, 4, 8, 3), threads=2).score


@pytest.mark.skipif(sys.platform != "linux", reason="loader workers fork on Linux only")
def test_it_is_safe_in_forked_workers(scene, tmp_path):
    store = w4s.save_scenes([scene], tmp_path)
    expected = score_in_worker(store)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        np.testing.assert_array_equal(pool.map_async(score_in_worker, [store] * 2).get(60), [expected] * 2)


def test_any_array_like_and_10_hz_plans(scene):
    plans = many(6).astype(np.float16)
    expected = w4s.score(scene, plans.astype(float))
    frozen = np.asfortranarray(plans, ">f4")
    frozen.flags.writeable = False
    for form in (plans, plans.tolist(), frozen, list(plans), np.ma.masked_invalid(plans)):
        np.testing.assert_array_equal(w4s.score(scene, form), expected)
    dense = [[np.interp(np.arange(1, 41) / 5, range(9), [0, *column]) for column in plan.T] for plan in plans]
    np.testing.assert_allclose(w4s.score(scene, np.swapaxes(dense, 1, 2)), expected, atol=1e-5)
    assert w4s.score(scene, np.empty((0, 8, 3))).score.shape == (0,)


@given(st.integers(0, 2**32), st.sampled_from([0.0, 1e-9, 1.0, 100.0, 1e4]), st.sampled_from(["v1", "v2"]))
def test_wild_plans_get_scores_in_range(scene, seed, scale, metric):
    outcomes = np.array(w4s.score(scene, np.random.default_rng(seed).uniform(-scale, scale, (9, 8, 3)), metric)[:7])
    assert ((outcomes >= 0) & (outcomes <= 1)).all()


@pytest.mark.parametrize(
    ("plans", "message"),
    [
        (np.zeros((2, 8, 2)), r"shape \(2, 8, 2\)"),
        (np.zeros((2, 3, 8)), r"expected \(n, 8, 3\)"),
        ([straight(), np.full((8, 3), np.inf)], "Plan 1 of plans holds inf"),
        (straight() * 1e5, "within ±10000"),
        ([[1, 2], [3]], "array of numbers"),
        (straight().astype(str), "array of numbers"),
        (np.ma.masked_greater(straight(), 30), "masked"),
        ([straight(), np.ma.masked_greater(straight(), 30)], "masked"),
    ],
)
@pytest.mark.filterwarnings("ignore:Creating an ndarray from ragged")
def test_bad_plans(scene, plans, message):
    with pytest.raises(w4s.InputError, match=message):
        w4s.score(scene, plans)


@pytest.mark.parametrize("protocol", [("v3", "replay"), ("v1", "reactive"), ("v2", "idm"), ("v2", "reactive")])
def test_bad_protocols(scene, protocol):
    with pytest.raises(w4s.InputError, match=f"{protocol[0]}|needs the map's lanes"):
        w4s.score(scene, straight(), *protocol)


@pytest.mark.parametrize(
    ("factors", "cause"),
    [((1, 1, 180 / np.pi), "degrees"), ((1, 1, 0), "zero"), ((1, -1, 1), "y probably points right")],
)
def test_other_conventions_draw_a_warning(scene, factors, cause):
    angles = np.arange(1, 9) / 10
    turn = np.column_stack([30 * np.sin(angles), 30 * (1 - np.cos(angles)), angles])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        w4s.score(scene, [turn, straight(), *many(20)])
    with pytest.warns(w4s.PlanWarning, match=cause):
        w4s.score(scene, turn * factors)


def test_scoring_and_planning_parts_import_without_torch_or_sumo():
    blocked = "import sys; sys.modules.update(torch=None, libsumo=None, sumo=None, sumolib=None)"
    parts = "import world4scorer as w, world4scorer.training.bank, world4scorer.evaluation.evaluate; w.score, w.Planner"
    subprocess.run([sys.executable, "-c", f"{blocked}; {parts}"], check=True)
