"""Preset `paper` with the pretrained backbone on real frames: it plans, and its future targets behave as the paper's.

`real` holds openscene_sequences/<drive>/frame_<n>/<camera>.jpg, and JPEGs under navtest_run/ and navtrain_frames/.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import world4scorer as w4s
from world4scorer.cameras.views import read_image
from world4scorer.formats.navsim_logs import CAMERA_NAMES
from world4scorer.model.network import World4Scorer
from world4scorer.settings import make_settings
from world4scorer.training.teacher import Teacher


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", type=Path)
    real, settings = parser.parse_args().real, make_settings("paper")
    drives = [sorted(drive.iterdir()) for drive in sorted((real / "openscene_sequences").iterdir())]

    planner, pools = w4s.Planner(World4Scorer(settings, pretrained=True).eval(), settings, rerank=False), []
    for drive in drives:
        images, start = [read_image(drive[0] / f"{camera}.jpg") for camera in CAMERA_NAMES], time.perf_counter()
        plan = planner.plan(w4s.Observation(images, w4s.EgoState(5.0), "straight"))
        pools.append(plan.candidates)
        print(f"Planned in {time.perf_counter() - start:.1f} s: candidates {plan.candidates.shape}, chose {plan.index}")
    print(f"Untrained, its candidates differ by up to {np.abs(pools[0] - pools[1]).max():.3f} between the drives.")

    teacher = Teacher(settings.preset)

    def directions(paths):
        targets = np.concatenate([teacher([read_image(path)]) for path in paths])
        return targets / np.linalg.norm(targets, axis=1, keepdims=True)

    def listed(folder):
        return [folder / json.loads(line)["image"] for line in (folder / "frames.jsonl").read_text().splitlines()]

    runs = [directions(frame / "CAM_F0.jpg" for frame in drive) for drive in drives] + [
        directions(listed(real / "navtest_run"))
    ]
    futures = [(run[:-4] * run[4:]).sum(axis=1) for run in runs]
    means = [round(float(cosines.mean()), 3) for cosines in futures]
    others = directions(listed(real / "navtrain_frames"))
    true, false = np.concatenate(futures), (others @ others.T)[np.triu_indices(len(others), 1)]
    print(f"Now against +2 s: {true.mean():.3f} over {len(true)} pairs; by drive {means}")
    print(f"Across scenes: {false.mean():.3f} over {len(false)} pairs. AUC {(true[:, None] > false).mean():.3f}")


if __name__ == "__main__":
    main()
