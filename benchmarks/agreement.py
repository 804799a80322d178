"""How far the fast path and an exported file stray from plain float32, for a trained run on some scenes."""

import argparse
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import world4scorer as w4s
from world4scorer.planner.inputs import observe_for


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--every", type=int, default=1, help="use every n-th scene")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [Path(sys.executable).with_name("w4s"), "export", args.run, f"{folder}/planner.onnx"], check=True
        )
        planners = {"plain": w4s.Planner.load(args.run, "v1", exact=True), "fast": w4s.Planner.load(args.run, "v1")}
        planners["ONNX"] = w4s.Planner.load(f"{folder}/planner.onnx", "v1")
    scenes, logits, scores = list(w4s.open_scenes(args.scenes).values())[:: args.every], {}, {}
    for name, planner in planners.items():
        for scene in scenes:
            observation = observe_for(planner.settings, scene)
            pools = planner.propose([observation])
            plan = planner.choose(observation, pools.candidates[0], pools.logits[0])
            logits.setdefault(name, []).append(pools.logits[0])
            scores.setdefault(name, []).append(100 * w4s.score(scene, plan.poses, "v1").score[0])
        error = np.abs(np.subtract(logits[name], logits["plain"])).max()
        print(f"{name}: PDMS {np.mean(scores[name]):.3f} on {len(scenes)} scenes; logits within {error:.1e} of plain")


if __name__ == "__main__":
    main()
