"""Time and memory through `w4s` itself: from 1,000 to 10,000 scenes, on a city-size map, and on a cold start.

The larger inputs are copies of a small data set in the NAVSIM layout, under new names. Linux only.
"""

import argparse
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import shapely
from scorer import preparing

import world4scorer as w4s
from world4scorer.formats import nuplan_map
from world4scorer.formats.pickles import load_pickle
from world4scorer.formats.plan_files import write_plans
from world4scorer.scene.map import LANE
from world4scorer.town.navsim_files import _ForOldNumpy, map_rows, write_map

CITY_LANES = 20_000


def command(*arguments, **environment):
    """Seconds, and the process's peak MB of memory of its own (mapped files aside) and in all."""
    start, peaks = time.perf_counter(), {"RssAnon": 0, "VmHWM": 0}
    program = [Path(sys.executable).with_name("w4s"), *map(str, arguments)]
    with subprocess.Popen(
        program, env={**os.environ, **environment}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as job:
        while job.poll() is None:
            for name, _, value in (
                line.partition(":") for line in Path(f"/proc/{job.pid}/status").read_text().splitlines()
            ):
                if name in peaks:
                    peaks[name] = max(peaks[name], int(value.split()[0]) // 1024)
            time.sleep(0.02)
    if job.returncode:
        raise SystemExit(f"Failed: {program}")
    return f"{time.perf_counter() - start:.1f} s, {peaks['RssAnon']} MB ({peaks['VmHWM']} MB with mapped files)"


def human_plans(scenes, path):
    write_plans(path, {token: scene.human_future()[:8] for token, scene in w4s.open_scenes(scenes).items()})
    return path


def copy_logs(data, root, copies):
    (root / "navsim_logs/test").mkdir(parents=True)
    (root / "maps").symlink_to(data / "maps")
    for log in data.glob("navsim_logs/test/*.pkl"):
        frames = load_pickle(log)
        for copy in range(copies):
            with (root / f"navsim_logs/test/{copy}-{log.name}").open("wb") as file:
                _ForOldNumpy(file, pickle.HIGHEST_PROTOCOL).dump(
                    [{**f, "token": f"{copy}-{f['token']}"} for f in frames]
                )


def grow_map(source, target):
    """Surround a map with copies of itself until it has the lanes of a city."""
    with sqlite3.connect(f"{source.as_uri()}?immutable=1", uri=True) as database:
        package = nuplan_map._Package(database)
        roads = nuplan_map._road_features(package)
        features = roads + nuplan_map._drawn_features(package, roads, source)
        epsg = int(dict(database.execute("SELECT key, value FROM meta"))["projectedCoordSystem"].split(":")[1])
    left, bottom, right, top = shapely.total_bounds([feature.shape for feature in features])
    copies = -(-CITY_LANES // sum(feature.layer == LANE for feature in features))

    def moved(feature, copy):
        shift = (copy % 14 * (right - left + 150), copy // 14 * (top - bottom + 150))
        ids = {name: getattr(feature, name) for name in ("id", "block", "before", "after")}
        return feature._replace(
            shape=shapely.transform(feature.shape, lambda points: points + shift),
            baseline=None if feature.baseline is None else feature.baseline + shift,
            **{name: value + copy * 1_000_000 for name, value in ids.items() if value is not None},
        )

    target.unlink()
    write_map(
        target, epsg, (row for copy in range(copies) for row in map_rows((moved(f, copy) for f in features), epsg))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a small data set in the NAVSIM layout, with the data split `test`")
    data = parser.parse_args().data.resolve()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        cold = {"NUMBA_CACHE_DIR": str(work / "cold")}
        print("First `w4s prepare`, compiling:", command("prepare", data, work / "small", **cold))
        small, plans = w4s.open_scenes(work / "small"), human_plans(work / "small", work / "small.npz")
        print(
            "First `w4s score`, compiling all it needs:",
            command("score", plans, small.path, NUMBA_CACHE_DIR=str(work / "colder")),
        )
        command("score", plans, small.path)
        print(f"`w4s score`, {len(small)} scenes:", command("score", plans, small.path, "--out", work / "small.csv"))
        for count in (1_000, 10_000):
            root, scenes = work / f"data{count}", work / f"scenes{count}"
            copy_logs(data, root, -(-count // len(small)))
            print(f"`w4s prepare`, {count:,} scenes:", command("prepare", root, scenes))
            size = sum(path.stat().st_size for path in scenes.rglob("*")) / len(w4s.open_scenes(scenes))
            print(f"  {size / 1000:.1f} kB a scene, maps included")
            plans = human_plans(scenes, work / "plans.npz")
            print(f"`w4s score`, {count:,} scenes:", command("score", plans, scenes, "--out", work / "out.csv"))

        log = small.logs[0]
        maps = shutil.copytree(data / "maps", work / "city", copy_function=shutil.copyfile)
        name = load_pickle(data / f"navsim_logs/test/{log.name}.pkl")[0]["map_location"]
        nuplan_map.map_file(maps, name).parent.chmod(0o755)
        grow_map(nuplan_map.map_file(data / "maps", name), nuplan_map.map_file(maps, name))
        print("`w4s prepare` with one city-size map:", command("prepare", data, work / "in-city", "--maps", maps))
        for store in (small, w4s.open_scenes(work / "in-city")):
            scene = store[log.tokens[0]]
            w4s.score(scene, scene.reference_plan("v2"))  # Loads the kernels.
            lanes, start = (scene.map.polygons["layer"] == LANE).sum(), time.process_time()
            for _ in range(1000):
                w4s.score(scene, scene.reference_plan("v2"))
            scoring_us = (time.process_time() - start) * 1e3
            preparing_ms = preparing(data, store, log.tokens) * 1e3
            print(f"  {lanes:,} lanes: {preparing_ms:.1f} ms to prepare a scene, {scoring_us:.0f} µs to score a plan")


if __name__ == "__main__":
    main()
