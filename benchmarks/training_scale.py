"""`w4s train` itself at navtrain's size: how soon it starts and resumes on a slow disk, and its memory. Linux only.

The scenes are copies of a store's. Every file that Python opens takes a delay longer, by default even its own modules.
"""

import argparse
import dataclasses
import itertools
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import world4scorer as w4s

NAVTRAIN = 103_288
# It reports each batch, so that the first can be timed.
SLOW_W4S = """
import sys, time
sys.addaudithook(lambda event, file: event == "open" and not str(file[0]).endswith({spared}) and time.sleep({delay_s}))
from world4scorer.training.module import Training
step = Training.training_step
Training.training_step = lambda *arguments: print("batch", flush=True) or step(*arguments)
from world4scorer.cli import main
main()
"""


def own_memory_mb(pid):
    """Of a process and its loader workers, without mapped files."""
    family = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    lines = [line for member in family for line in Path(f"/proc/{member}/smaps_rollup").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss_Anon")) // 1024


def copies(store):
    for copy in itertools.count():
        for scene in store.values():
            yield dataclasses.replace(scene, token=f"{copy}{scene.token}", log_name=f"{copy}{scene.log_name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path, help="a store with images, such as the demo's training-scenes")
    parser.add_argument("--delay-ms", type=float, default=5.0)
    parser.add_argument("--local-modules", action="store_true", help="only the data is on the slow disk")
    parser.add_argument("--steps", type=int, default=500, help="before each stop")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        large = w4s.save_scenes(
            itertools.islice(copies(w4s.open_scenes(args.scenes)), NAVTRAIN), Path(folder, "scenes")
        )
        program = SLOW_W4S.format(delay_s=args.delay_ms / 1e3, spared=(".pyc", ".py") if args.local_modules else ())
        command = [sys.executable, "-c", program, "train", large.path]
        command += [f"{folder}/run", "--preset=tiny", "--steps=100000", "--set=batch=8", "--validation=none"]
        for name in ("starts", "resumes"):
            start = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
                for step, _ in enumerate(job.stdout):
                    if step == 0:
                        print(f"{len(large):,} scenes: training {name} after {time.perf_counter() - start:.1f} s")
                    if step in (args.steps // 5, args.steps):
                        print(f"  {own_memory_mb(job.pid):,} MB after {step} steps")
                    if step == args.steps:
                        job.send_signal(signal.SIGUSR1)


if __name__ == "__main__":
    main()
