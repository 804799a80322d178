"""What earlier releases stored must keep opening. Never rewrite a sample: add a folder for each new format version."""

import json
from pathlib import Path

import numpy as np
import pytest

import world4scorer as w4s
from world4scorer.jobs.arrays import open_arrays


def test_scenes_score_as_they_did(stored):
    scenes, pools = w4s.open_scenes("scenes"), open_arrays(Path("evaluation/world4scorer/pools"))
    for metric in ("v1", "v2"):
        scores = w4s.score_batch(list(scenes.values()), pools["candidates"], metric).score
        np.testing.assert_allclose(scores, pools[f"true_{metric}"][..., 0], atol=1e-6)
        assert np.ptp(scores) > 0.1


@pytest.mark.parametrize(
    ("planner", "logits"),
    [
        ("run", "evaluation/world4scorer/pools/logits.npy"),
        ("planner.onnx", "evaluation/world4scorer/pools/logits.npy"),
        ("spatial-run", "spatial-run-logits.npy"),
        ("driving-run", "driving-run-logits.npy"),
    ],
)
def test_planners_predict_as_they_did(stored, planner, logits):
    seen = [w4s.observe(scene, (32, 32), route_point_m=20) for scene in w4s.open_scenes("scenes").values()]
    np.testing.assert_allclose(w4s.Planner.load(planner).propose(seen).logits, np.load(logits), atol=1e-4)


@pytest.mark.parametrize(
    ("folder", "shown"), [("evaluation", "State reassignment"), ("drive", "RouteScenario_0"), ("cube", "Do nothing")]
)
def test_results_make_their_page(stored, w4s_command, folder, shown):
    assert w4s_command("report", folder)[0] == 0
    assert shown in Path(folder, "report.html").read_text()


def test_an_evaluation_still_knows_its_run(stored, w4s_command):
    assert w4s_command("analyze", "evaluation", "--only", "jacobians")[0] == 0


@pytest.mark.parametrize(
    ("index", "command"),
    [
        ("scenes/store.json", "evaluate human scenes --out new"),
        ("run/run.json", "evaluate run scenes --out new"),
        ("evaluation/results.json", "report evaluation"),
        ("drive/results.json", "report drive"),
        ("cube/results.json", "report cube"),
    ],
)
def test_a_later_version_is_refused_by_name(stored, w4s_command, index, command):
    Path(index).write_text(json.dumps({**json.loads(Path(index).read_text()), "version": 99}))
    error = w4s_command(*command.split())[0]
    assert str(Path(index)) in error
    assert "format version 99" in error
