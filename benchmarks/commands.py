"""Every command and public call on towns of several sizes, up to navtrain's. Linux only.

python benchmarks/commands.py WORK 1033 10329 103288
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from scale import command

import world4scorer as w4s

TEAM = dict.fromkeys(("team_name", "authors", "email", "institution", "country / region"), "a")


def commands(work, count):
    def timed(*arguments):
        print(f"  w4s {arguments[0]}: {command(*arguments)}", flush=True)

    scenes, run, out = work / "scenes", work / "run", work / "evaluation"
    plans = out / "world4scorer/epdms.npz"
    timed("town", work / "town", "--scenes", count, "--seed", 7)
    timed("prepare", work / "town", scenes)
    timed("train", scenes, run, "--preset=tiny", "--recipe=spatial", "--steps=100", "--set=checks=1")
    timed("evaluate", run, scenes, "--out", out)
    timed("score", plans, scenes, "--out", work / "scores.csv")
    timed("explain", plans, scenes, next(iter(w4s.open_scenes(scenes))), "--out", work / "why.png")
    timed("compare", out / "human/epdms.csv", work / "scores.csv")
    (work / "team.json").write_text(json.dumps(TEAM))
    timed("submit", plans, scenes, "--team", work / "team.json", "--out", work / "submission.pkl")
    timed("check", work / "submission.pkl", scenes)
    timed("analyze", out, "--only", "pools")
    timed("report", out)


def calls(work):
    def timed(name, call, items):
        call(items[0])  # Loads the kernels.
        start = time.perf_counter()
        for item in items:
            call(item)
        print(f"  {name}: {(time.perf_counter() - start) / len(items) * 1e3:,.3f} ms")

    store, planner = w4s.open_scenes(work / "scenes"), w4s.Planner.load(work / "run")
    tokens = np.random.default_rng(0).choice(list(store), 128).tolist()
    timed("open_scenes", w4s.open_scenes, [store.path])
    timed("scenes[token], first use", store.__getitem__, tokens)
    scenes = [store[token] for token in tokens]
    timed("observe", w4s.observe, scenes)
    seen = [w4s.observe(scene) for scene in scenes]
    timed("Planner.load", w4s.Planner.load, [work / "run"])
    timed("Planner.plan", planner.plan, seen)
    pools = planner.propose(seen).candidates
    timed("score, 64 plans", lambda row: w4s.score(scenes[row], pools[row]), range(len(scenes)))
    timed("score_batch, 128 x 64", lambda plans: w4s.score_batch(scenes, plans), [pools] * 3)
    timed("explain", lambda row: w4s.explain(scenes[row], pools[row, 0]), range(len(scenes)))
    timed("save_scenes, all", lambda path: w4s.save_scenes(store.values(), path, overwrite=True), [work / "saved"])
    road = {"drivable": [[(-50, -3), (200, -3), (200, 7), (-50, 7)]], "centerline": [(-50, 0), (200, 0)]}
    timed("make_scene", lambda token: w4s.make_scene(token, **road, pose=(0, 0, 0), velocity_mps=(10, 0)), tokens)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new folder; 103,288 scenes need about 8 GB")
    parser.add_argument("scenes", type=int, nargs="+")
    args = parser.parse_args()
    for count in args.scenes:
        print(f"{count:,} scenes")
        commands(args.work / str(count), count)
        calls(args.work / str(count))
