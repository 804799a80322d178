"""Run a job of devkit_side.py in the official devkit's environment."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import Options


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a data set in the NAVSIM layout, with the data split `test`")
    parser.add_argument("--env", type=Path, required=True, help="the devkit's Python environment")
    parser.add_argument("--v1", required=True, help="PYTHONPATH for the v1.1 devkit (and nuplan, if not installed)")
    parser.add_argument("--v2", required=True, help="the same for v2")
    return parser


def prepare_test_split(data, folder, workers=None):
    return prepare(data / "navsim_logs/test", Path(folder), Options(draw_cameras=True), True, workers)


def run_devkit(args, metric, job, plans, traffic="replay"):
    """`plans` maps tokens to (n, 8, 3). "score" gives each token's sub-scores, "measure" mean CPU seconds."""
    with tempfile.TemporaryDirectory() as work:
        np.savez(Path(work, "plans.npz"), **plans)
        files = {
            "data": str(args.data.resolve()),
            "work": work,
            "plans": f"{work}/plans.npz",
            "out": f"{work}/out.json",
        }
        Path(work, "job.json").write_text(json.dumps({"job": job, "traffic": traffic, **files}))
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        command = [args.env / "bin/python", Path(__file__).with_name("devkit_side.py"), f"{work}/job.json"]
        environment = {**os.environ, **threads, "PYTHONPATH": getattr(args, metric)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"The {metric} devkit failed:\n{done.stderr[-3000:]}")
        return json.loads(Path(files["out"]).read_text())
