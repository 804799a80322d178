"""The five analyses of pools, on small cases whose answers are known."""

import json
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from roads import car, road, straight
from scipy.stats import somersd

import world4scorer as w4s
from world4scorer.analysis.analyze import analyze
from world4scorer.analysis.chains import RERANKED, follow
from world4scorer.analysis.finding import Claim, Estimator, Row
from world4scorer.analysis.history import history
from world4scorer.analysis.neighbours import neighbours
from world4scorer.analysis.objectives import objectives, split_gap
from world4scorer.analysis.ordering import ordered_pairs
from world4scorer.analysis.pool import from_evaluation, from_file, pick
from world4scorer.analysis.reassignment import derangements, reassignment
from world4scorer.analysis.taxonomy import classify, taxonomy
from world4scorer.evaluation.evaluate import evaluate
from world4scorer.evaluation.results import score_split
from world4scorer.formats.plan_files import read_plans
from world4scorer.model.network import EncodedScene
from world4scorer.pdm.outcomes import epdms
from world4scorer.scene.metrics import OUTCOME_ORDER

CRUISE, BRAKE, OFF_ROAD = straight(10), straight(10, -2), straight(10) + np.array([0, -6, 0])


def values(finding):
    return {row.label: row.value for row in finding.rows}


def drives(folder, frames, gap_us=500_000, **changes):
    """Two logs of a car that keeps to 10 m/s."""
    scenes = [
        road(
            token=f"{log}{k}",
            log_name=log,
            pose=(5 * k, 0, 0),
            time_us=k * gap_us,
            human=CRUISE + np.array([5 * k, 0, 0]),
            **changes,
        )
        for log in "ab"
        for k in range(frames)
    ]
    return w4s.save_scenes(scenes, folder / "scenes")


def pool_of(store, candidates, utility, **more):
    """The frames of both logs get the same pools."""
    shape = (len(store), np.shape(utility)[-1])
    arrays = {"candidates": np.resize(candidates, (*shape, 8, 3)), "utility": np.resize(utility, shape), **more}
    np.savez(store.path.parent / "pool.npz", tokens=list(store), **arrays)
    return from_file(store.path.parent / "pool.npz", store, store.path.parent / "cache")


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=3, max_size=12))
def test_ordering_accuracy_is_somers_d(points):
    utility, truth = np.array([*points, (0, 0), (1, 1)]).T
    right, pairs = ordered_pairs(utility[None], truth[None])
    assert 2 * right / pairs - 1 == pytest.approx(somersd(truth, utility).statistic)


def test_verdicts_and_intervals():
    verdicts = [Row("", 0, bounds, "", Claim("", 0)).verdict for bounds in ([1, 2], [-2, -1], [-1, 1], [0, 0], None)]
    assert verdicts == ["held", "did not hold", *["could not be told apart"] * 3]
    mean, alike = Estimator(np.repeat(np.arange(100), 9)), np.repeat(np.tile([1.0, -1.0], 50), 9)
    assert mean("", alike).interval == pytest.approx([-0.196, 0.196], abs=0.03)  # 100 logs, not 900 scenes.
    assert mean("", np.outer([0, 3, 6], np.ones(900))).interval == pytest.approx([-4.452, 10.452], abs=1e-3)
    assert mean("", alike[None]).interval is None  # One seed.
    assert mean("", 3 * (alike + 2), per=alike + 2)[1:3] == (3, [3, 3])
    assert mean("", alike, where=alike > 5).value is None


def test_permuting_two_states_swaps_the_good_plan_for_the_bad(tmp_path):
    found = values(reassignment(pool_of(drives(tmp_path, 1), [OFF_ROAD, CRUISE], [0, 1])))
    assert [found[f"PDMS, {how}"] for how in ("own states", "permuted states", "the mean state")] == pytest.approx(
        [100, 0, 0], abs=1e-3
    )
    assert (found["Ordering accuracy, own, %"], found["Ordering accuracy, permuted, %"]) == (100, 0)
    counts = np.unique(derangements(np.random.default_rng(0), 9000, 4), axis=0, return_counts=True)[1]
    assert counts == pytest.approx([1000] * 9, rel=0.1)  # Four things have nine derangements.


def test_moving_states_moves_their_logits(run):
    network, states, seen = w4s.Planner.load(run).network, torch.randn(1, 64, 64), EncodedScene(None, torch.rand(1, 11))
    order = derangements(np.random.default_rng(0), 1, 64)[0]
    torch.testing.assert_close(network.logits(states[:, order], seen), network.logits(states, seen)[:, order])


def test_extended_comfort_alone_parts_the_objectives(tmp_path):
    """After a slight braking, cruising on is best for v1, but for v2 it is abrupt."""
    slowing = straight(10, -1.0)
    found = values(objectives(pool_of(drives(tmp_path, 2, acceleration_mps2=(-1, 0)), [CRUISE, slowing], [0, 1])))
    assert (found["No candidate is best for both, %"], found["Without extended comfort, %"]) == (100, 0)
    assert (found["Rank correlation"], found["Rank correlation without it"]) == pytest.approx((-1, 1))
    assert found["The v2 optimum's gain in extended comfort"] == 100
    assert found["The gap, in EPDMS"] == pytest.approx((200 + 5 * found["Its gain in progress"]) / 16, abs=1e-4)
    assert found["Share of extended comfort, %"] == pytest.approx(100 * 12.5 / found["The gap, in EPDMS"])
    assert found["Share of driving direction, %"] == 0


@given(st.lists(st.floats(0, 1), min_size=18, max_size=18))
def test_the_terms_add_up_to_the_gap(numbers):
    first, second = (dict(zip((*OUTCOME_ORDER, "ec"), part)) for part in np.reshape(numbers, (2, 9, 1)))
    assert sum(split_gap(first, second).values()) == pytest.approx(epdms(second) - epdms(first), abs=1e-12)


def test_states_that_encode_the_outcome_have_neighbours_that_share_it(tmp_path):
    """Plans alternate between ending just short of a parked car and just inside it."""
    store = drives(tmp_path, 1, tracks=[car("parked", 30)])
    plans, hits = [straight(10, -2.6 + 0.002 * k + 1.4 * (k % 2)) for k in range(12)], np.arange(12) % 2
    for states, expected in ((hits, 100), (np.arange(12), 100 * 2 / 5)):
        found = values(neighbours(pool_of(store, plans, np.zeros(12), states=np.resize(states, (2, 12, 1)))))
        assert (found["By state, %"], found["By trajectory, %"]) == pytest.approx((expected, 100), abs=1e-6)
        assert found["Shuffled labels, %"] < 65


def test_failures_are_classed_and_repaired(tmp_path):
    smooth = np.array([[True, False], [False, True], [False, True], [False, False]])
    assert classify(np.array([[0, -1], [0, -1], [0, -0.05], [0, -1]]), smooth, np.zeros(4, int)).tolist() == [
        -1,
        0,
        1,
        2,
    ]

    # It cruises, then prefers to brake by a little, and then has only plans that brake, all of them abruptly.
    pools = [[CRUISE, BRAKE], [CRUISE, BRAKE], [BRAKE, BRAKE]]
    found = values(taxonomy(pool_of(drives(tmp_path, 3), pools, [[0, -1], [-1, 0], [0, -1]])))
    assert [found[key] for key in ("Pairs of frames", "Framewise failures, %", "Of them conflict, %")] == [4, 100, 50]
    assert (found["Pairs repaired"], found["Pairs broken"], found["Logged plans that pass, %"]) == (2, 0, 100)
    assert found["Re-ranked failures that are pool-limited, %"] == 100
    assert found["Changed plans' move from the log, m"] == pytest.approx(-np.mean(CRUISE[:, 0] - BRAKE[:, 0]))


def test_the_weight_decides_when_continuity_outweighs_a_margin(tmp_path):
    """Failing costs 4.6 times the weight, and the abrupt plan leads by 3."""
    pool = pool_of(drives(tmp_path, 2), [CRUISE, BRAKE], [[0, -3], [-3, 0]])
    found = values(history(pool))
    assert (found["EPDMS, re-ranked"], found["Weight 2 less weight 1"]) == pytest.approx((100, 0), abs=1e-3)
    assert found["Weight 0.5 less weight 1"] == -found["Re-ranked less framewise"] < -12.5 / 2
    assert found["Repeating less framewise"] == pytest.approx(found["Re-ranked less framewise"])
    np.testing.assert_allclose(follow(pool).carried(np.array([CRUISE, BRAKE] * 2))[1], CRUISE, atol=1e-9)


def test_a_wrong_history_gives_the_wrong_choice(tmp_path):
    pool = pool_of(
        drives(tmp_path, 3, acceleration_mps2=(-2, 0)), [CRUISE, BRAKE], [[0, -9], [-9, 0], [0, -1], *[[0, -9]] * 3]
    )
    chains = follow(pool)
    assert (chains.choices[RERANKED, 2], chains.stale[2], chains.foreign[2]) == (1, 0, 0)


def test_an_evaluations_analyses_agree_with_it_and_reach_its_report(run, town_scenes, tmp_path, w4s_command):
    entry = evaluate([run], town_scenes, tmp_path)["planners"]["world4scorer"]
    code, printed = w4s_command("analyze", tmp_path, "--only", "pools")
    rows = {row["label"]: row["value"] for found in analyze(tmp_path, ["pools"]).values() for row in found["rows"]}
    assert (code, "94.19" in printed) == (0, True)
    ours = [rows["PDMS, own states"], rows["EPDMS, framewise"], rows["EPDMS, re-ranked"]]
    assert ours == pytest.approx([entry[key] for key in ("pdms", "epdms_framewise", "epdms")], abs=1e-4)

    pool = from_evaluation(tmp_path)
    chains, official = follow(pool), score_split(town_scenes, read_plans(tmp_path / "world4scorer/epdms.npz"), "v2")
    terms = {name: pick(pool.true("v2", name), chains.choices[RERANKED]) for name in OUTCOME_ORDER}
    terms["ec"] = pick(chains.smooth[RERANKED], chains.choices[RERANKED])
    np.testing.assert_array_equal(np.where(chains.paired, terms["ec"], np.nan), official.values["ec"])
    np.testing.assert_allclose(epdms(terms)[chains.paired], official.values["score"][chains.paired], atol=1e-6)

    def shown():
        assert w4s_command("report", tmp_path, "--token", pool.tokens[0])[0] == 0
        return (tmp_path / "report.html").read_text(encoding="utf-8").count('class="card analysis"')

    assert shown() == 5
    index = tmp_path / "world4scorer/pools/arrays.json"
    index.write_text(json.dumps({**json.loads(index.read_text()), "key": "other weights"}))
    assert shown() == 0


def test_another_planners_dump_is_reranked_and_what_is_lacking_is_said(tmp_path, w4s_command):
    store, utilities = drives(tmp_path, 2), np.array([[0, -1], [-1, 0]] * 2, np.float32)
    dump = {token: {"proposals": np.array([CRUISE, BRAKE]), "pdm_score": row} for token, row in zip(store, utilities)}
    (tmp_path / "dump.pkl").write_bytes(pickle.dumps(dict(reversed(dump.items()))))

    def run(scenes, *options):
        return w4s_command(
            "analyze", tmp_path / "dump.pkl", "--scenes", scenes.path, "--out", scenes.path.parent / "out", *options
        )

    code, printed = run(store)
    assert (code, "no states are saved" in printed, "has no model" in printed) == (0, True, True)
    assert all((plan == CRUISE).all() for plan in read_plans(tmp_path / "out/reranked.npz").values())
    assert "add `states`" in run(store, "--only", "neighbours")[0]
    assert "frame_interval 1" in run(drives(tmp_path / "sparse", 2, 2_000_000), "--only", "taxonomy")[0]
    assert "no pool for 2 scenes" in run(drives(tmp_path / "longer", 3))[0]
    assert "no analysis 'state'" in run(store, "--only", "state")[0]
