"""Time the scorer beside the official devkits, on one core, through the Python calls that users make."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from devkit import arguments, prepare_test_split, run_devkit
from differential import random_plans

import world4scorer as w4s
from world4scorer.formats.navsim_logs import read_log
from world4scorer.formats.navsim_splits import Split
from world4scorer.prepare.assemble import assemble
from world4scorer.prepare.route import Router


def seconds(work, items, repeats=7, clock=time.process_time):
    """The median over repeats of the mean time per item."""
    times = []
    for _ in range(repeats):
        start = clock()
        for item in items:
            work(item)
        times.append((clock() - start) / len(items))
    return float(np.median(times))


def first_calls(path, tokens, plans, metric):
    """Opening and scoring in a freshly opened store, in which only the maps have been used."""
    opening, scoring = [], []
    for _ in range(7):
        store = w4s.open_scenes(path)
        for position in {entry.map for entry in store.logs}:
            store._maps[position]
        scenes = []
        opening.append(seconds(lambda token, scenes=scenes, store=store: scenes.append(store[token]), tokens, 1))
        scoring.append(seconds(lambda scene: w4s.score(scene, plans[scene.token], metric), scenes, 1))
    return np.median(opening), np.median(scoring)


def preparing(data, store, tokens):
    """From the log's file to the finished scene, per scene, with the map loaded as it is for the devkit."""
    scenes = [store[token] for token in tokens]
    routers = {id(scene.map): Router(scene.map) for scene in scenes}

    def work(scene):
        routers[id(scene.map)]._search.cache_clear()
        routers[id(scene.map)]._cut.cache_clear()
        drive, _ = read_log(data / f"navsim_logs/test/{scene.log_name}.pkl", Split(tokens=frozenset([scene.token])))
        assemble(drive, routers[id(scene.map)])

    return seconds(work, scenes, 3)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--scenes", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ours-only", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(args.seed)
    with tempfile.TemporaryDirectory() as folder:
        store = prepare_test_split(args.data, folder)
        tokens = rng.permutation(list(store))[: args.scenes].tolist()
        scenes = [store[token] for token in tokens]
        plans = {scene.token: random_plans(scene, 64, rng).astype(np.float32) for scene in scenes}
        w4s.score(scenes[0], plans[tokens[0]], "v2", "reactive")  # Compiles.
        official = {m: {} if args.ours_only else run_devkit(args, m, "measure", plans) for m in ("v1", "v2")}

        def row(name, theirs, ours):
            ratio = (
                f"{theirs * 1e3:.1f} ms | {ours * 1e3:.3f} ms | {theirs / ours:,.0f}x"
                if theirs
                else f"| {ours * 1e3:.3f} ms |"
            )
            print(f"| {name} | {ratio} |")

        def scoring(count, *protocol, repeats=31):
            return seconds(lambda scene: w4s.score(scene, plans[scene.token][:count], *protocol), scenes, repeats)

        print("| Work | Official | Ours | Ratio |\n| --- | --- | --- | --- |")
        for metric, theirs in official.items():
            opening, first = first_calls(folder, tokens, plans, metric)
            row(f"64 plans, {metric}", theirs.get("many"), scoring(64, metric))
            row(f"64 plans, {metric}, a scene's first call", theirs.get("many"), first)
            row(f"one plan, {metric}", theirs.get("one"), scoring(1, metric))
            single = {token: poses[:1] for token, poses in plans.items()}
            row(
                f"one plan, {metric}, a scene's first call",
                theirs.get("one"),
                first_calls(folder, tokens, single, metric)[1],
            )
            row(f"opening a scene, {metric}", theirs.get("open"), opening)
        row("one plan, reactive", official["v2"].get("reactive"), scoring(1, "v2", "reactive"))
        both = sum(theirs.get("prepare", 0) for theirs in official.values())
        row("preparing a scene for both versions", both, preparing(args.data, store, tokens))
        start = time.process_time()
        prepare_test_split(args.data, Path(folder, "again"), workers=1)
        row(
            f"the same in a whole run of {len(store)} scenes, with maps and files",
            both,
            (time.process_time() - start) / len(store),
        )
        many = random_plans(scenes[0], 8192, rng).astype(np.float32)
        for metric in official:
            row(f"8,192 plans in one scene, {metric}", None, seconds(lambda m: w4s.score(scenes[0], many, m), [metric]))

        batch, stacked = scenes * (256 // len(scenes)), np.tile(list(plans.values()), (256 // len(scenes), 1, 1, 1))
        for metric in official:
            one, two = (
                seconds(
                    lambda n, m=metric: w4s.score_batch(batch, stacked, m, threads=n), [threads], 15, time.perf_counter
                )
                for threads in (1, 2)
            )
            print(
                f"\n{len(batch)} scenes, {metric}: {one * 1e3:.0f} ms on one thread, {one / two:.2f}x as fast on two."
            )


if __name__ == "__main__":
    main()
