"""The closed loop's speed, and whether a run drives the same paths through the CARLA agent as in the town's own loop.

The second part needs `make .venv-carla/installed`. The cameras stay the town's, since the run was trained on them.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import world4scorer as w4s
from world4scorer.bench2drive.server import write_agent
from world4scorer.bench2drive.summary import summarise
from world4scorer.cli.text import driving
from world4scorer.closed_loop.episode import Episode
from world4scorer.closed_loop.folder import read_drive
from world4scorer.closed_loop.pilot import Pilot
from world4scorer.formats.carla import LINCOLN
from world4scorer.model.precision import torch_threads
from world4scorer.planner.driver import DriverOptions
from world4scorer.scene.map import nearest_vertex

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from carla_loop import through_agent
from scripted import follower


def speed(run, folder, routes):
    start = time.perf_counter()
    command = [sys.executable, "-m", "world4scorer", "drive", run, "--out", folder, "--routes", str(routes)]
    subprocess.run([*command, "--towns", "validation"], check=True, capture_output=True)
    seconds, metas = time.perf_counter() - start, [r["meta"] for r in read_drive(folder)["_checkpoint"]["records"]]
    driven_s, looping_s = (sum(meta[key] for meta in metas) for key in ("duration_game", "duration_system"))
    print(f"{routes} routes, {driven_s:.0f} s of driving in {seconds:.1f} s: {driven_s / seconds:.0f}x real time.")
    print(f"Without start-up and building the towns, one core runs at {driven_s / looping_s:.0f}x.")


def path_of(episode, world, step):
    path = []
    record, _ = episode.drive(world, lambda: path.append(world.car.pose) or step())
    return np.array(path), record["scores"]["score_composed"]


def agreement(run, folder, number):
    episode, planner = Episode("validation", 0, number), w4s.Planner.load(run)
    with episode.world(LINCOLN) as world, torch_threads(1):
        own, score = path_of(episode, world, Pilot(world, planner, DriverOptions()).step)
    with episode.world(LINCOLN) as world, torch_threads(1):
        world.car.pose[:2] += 1e-3
        others = {
            "the town's loop again, 1 mm aside": path_of(episode, world, Pilot(world, planner, DriverOptions()).step)
        }
    for noise, what in ((0.0, "the agent, exact GNSS"), (5e-6, "the agent, noisy GNSS")):
        with (
            episode.world(LINCOLN) as world,
            through_agent(world, folder / "agent.py", run, folder, noise) as (step, _),
        ):
            others[what] = path_of(episode, world, step)
    for what, (path, other) in others.items():
        apart_m = [np.hypot(*(own[nearest_vertex(own, pose), :2] - pose[:2])) for pose in path]
        turned = " and ".join(f"{np.degrees(poses[-1, 2] - poses[0, 2]):+.0f}°" for poses in (own, path))
        print(
            f"Route {number}, {what}: {np.mean(apart_m):.3f} m apart on average and {max(apart_m):.3f} m at most; "
            f"turned {turned}; scored {score:.0f} and {other:.0f}"
        )


def heedless(routes):
    """What following the route is worth on its own."""
    records = {}
    for episode in (Episode("test", 0, number) for number in range(routes)):
        with episode.world() as world:
            records[episode.town] = episode.drive(world, Pilot(world, follower(), DriverOptions()).step)[0]
    print("Following the route at 5 m/s, whatever is in the way:")
    print(driving(summarise(records, dict.fromkeys(records, ""))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--routes", type=int, default=20)
    parser.add_argument("--through-agent", type=int, default=5)
    parser.add_argument(
        "--heedless", type=int, default=0, help="Routes for a driver that sees nothing and never stops."
    )
    arguments = parser.parse_args()
    if arguments.heedless:
        heedless(arguments.heedless)
    with tempfile.TemporaryDirectory() as name:
        if arguments.routes:
            speed(arguments.run, Path(name, "drive"), arguments.routes)
        write_agent(Path(name, "agent.py"))
        for number in range(arguments.through_agent):
            agreement(arguments.run, Path(name), number)


if __name__ == "__main__":
    main()
