"""A few steps of each recipe with each encoder. `make test-old` runs this on the oldest torch, Lightning and timm."""

import numpy as np
import pytest

import world4scorer as w4s
from world4scorer.doctor.sample import unpack_sample
from world4scorer.settings import make_settings
from world4scorer.training.run import train

SMALL_VIT = {"encoder": "dinov2", "image_size": (56, 44), "muon_rate": 0.0}


@pytest.mark.parametrize(("recipe", "size"), [("paper", {}), ("spatial", {}), ("driving", {}), ("spatial", SMALL_VIT)])
def test_a_run_trains_validates_and_plans(tmp_path, recipe, size):
    store, _ = unpack_sample(tmp_path)
    settings = make_settings("tiny", recipe, steps=4, checks=2, batch=2, clip_gradient=5.0, **size)
    record = train(store, tmp_path / "run", settings, threads=1)
    assert (len(record["losses"]), len(record["validation"]), record["skipped_steps"]) == (4, 2, 0)
    observation = w4s.observe(next(iter(store.values())), route_point_m=20)
    assert np.isfinite(w4s.Planner.load(tmp_path / "run").plan(observation).poses).all()
