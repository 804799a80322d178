"""Kill each long command, fill its disk and start it twice; its files must still end up as an undisturbed run's.

python benchmarks/faults.py --small-disk /mnt/small   # An empty file system of a few hundred MB, which is filled
"""

import argparse
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CUBE = (
    "episodes=16 tuning_episodes=2 report_episodes=2 steps=200 samples=40 elites=5 iterations=3 label_tasks=24 "
    "head_epochs=4 tasks=4 weights=[1] tuning_seeds=[1] report_seeds=[2]"
)
# Each command, and the files that hold its result. {town} and so on are the undisturbed outputs of those before it.
JOBS = {
    "town": ("town {out} --scenes 500", ["navsim_logs/*/*", "sensor_blobs/*/*/*", "config/*/*"]),
    "prepare": ("prepare {town} {out}", ["arrays-*/*"]),
    "train": ("train {prepare} {out} --preset tiny --recipe spatial --steps 120 --set batch=8", ["*.safetensors"]),
    "evaluate": ("evaluate {train} {prepare} --out {out}", ["results.json", "*/*.csv", "*/pools/*.npy"]),
    "analyze": ("analyze {evaluate} --out {out} --only pools", ["*.csv"]),
    "drive": ("drive expert --out {out} --routes 5", ["results.json"]),
    "visit": ("visit expert {out} --routes 4", ["arrays-*/*"]),
    "cube": ("cube --out {out} --set " + " --set ".join(CUBE.split()), ["results.json"]),
    "demo": ("demo --out {out} --scenes 100 --steps 30 --set checks=3", ["*/*.safetensors", "evaluation/*/*.csv"]),
}
NEEDED = ("town", "prepare", "train", "evaluate")


class Job:
    def __init__(self, name, work):
        self.line, self.patterns = JOBS[name]
        self.clean = {other: work / other for other in JOBS}
        start = time.perf_counter()
        self.finish(self.clean[name])
        self.seconds, self.wanted = time.perf_counter() - start, self.result(self.clean[name])
        self.bytes = sum(path.stat().st_blocks * 512 for path in self.clean[name].rglob("*"))
        assert self.wanted

    def start(self, out):
        words = [word.format(out=out, **self.clean) for word in self.line.split()]
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        return subprocess.Popen([sys.executable, "-m", "world4scorer", *words], **options)

    def finish(self, out):
        said = (process := self.start(out)).communicate()[1]
        assert process.returncode == 0, said

    def result(self, out):
        paths = [path for pattern in self.patterns for path in out.glob(pattern)]
        return sorted((path.name, re.sub(rb'"duration_system": .*', b"", path.read_bytes())) for path in paths)

    def verify(self, out):
        self.finish(out)
        assert self.result(out) == self.wanted, f"{out} differs from the undisturbed run."
        assert not (left := list(out.rglob(".*.[0-9]*.part*"))), f"Left behind: {left}"
        shutil.rmtree(out)


def stopped(process):
    """Whether it failed, which it must do with a message."""
    said = process.communicate()[1]
    assert process.returncode == 0 or (process.returncode == 1 and "Error: " in said and "Traceback" not in said), said
    return process.returncode != 0


def kills(job, out, rng, rounds):
    """Each comes a random while after the output first changes, since imports take most of a small job's time."""

    def state():
        return sorted((folder, sorted(files)) for folder, _, files in os.walk(out))

    count = 0
    for _ in range(rounds):
        before, process = state(), job.start(out)
        while state() == before and process.poll() is None:
            time.sleep(0.05)
        try:
            process.communicate(timeout=rng.uniform(0, job.seconds / 3))
        except subprocess.TimeoutExpired:
            rng.choice([os.kill, os.killpg])(process.pid, signal.SIGKILL)  # Alone, or with its workers.
            process.communicate()
            count += 1
    job.verify(out)
    return count


def full_disks(job, disk, rng, rounds):
    count, out = 0, disk / "out"
    for _ in range(rounds):
        with (disk / "ballast").open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(disk).free - rng.randrange(job.bytes * 2 // 3))
        count += stopped(job.start(out))
        (disk / "ballast").unlink()
    job.verify(out)
    return count


def twice(job, out):
    refused = sum(map(stopped, [job.start(out), job.start(out)]))
    job.verify(out)
    return refused


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small-disk", type=Path, help="Without it, no disk is filled.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    disk = args.small_disk
    if disk and (shutil.disk_usage(disk).total > 1 << 30 or any(disk.iterdir())):
        raise SystemExit(f"{disk} must be an empty file system of at most 1 GB.")
    rng = random.Random(args.seed)
    with tempfile.TemporaryDirectory() as folder:
        for name in JOBS:
            if name in args.only or (name in NEEDED and set(args.only) & {*NEEDED, "analyze"}):
                job, out = Job(name, Path(folder)), Path(folder, "out")
            if name in args.only:
                found = kills(job, out, rng, args.rounds), full_disks(job, disk, rng, args.rounds) if disk else 0
                print(f"{name}: {found[0]} kills, {found[1]} full disks, {twice(job, out)} of 2 refused", flush=True)


if __name__ == "__main__":
    main()
