"""`w4s train` itself: start-up on 100,000 scenes (copies of a store's), and memory over 2,000 steps. Linux only."""

import argparse
import dataclasses
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import world4scorer as w4s


def own_memory_mb(pid):
    """Of a process and its loader workers, without mapped files."""
    family = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    lines = [line for member in family for line in Path(f"/proc/{member}/smaps_rollup").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss_Anon")) // 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path, help="a store with images, such as the demo's training-scenes")
    store = w4s.open_scenes(parser.parse_args().scenes)
    with tempfile.TemporaryDirectory() as folder:
        copies = range(-(-100_000 // len(store)))
        renamed = (
            dataclasses.replace(s, token=f"{k}{s.token}", log_name=f"{k}{s.log_name}")
            for k in copies
            for s in store.values()
        )
        large = w4s.save_scenes(renamed, Path(folder, "scenes"))
        command = [
            Path(sys.executable).with_name("w4s"),
            "train",
            large.path,
            f"{folder}/run",
            "--preset=tiny",
            "--steps=2000",
        ]
        command += ["--set=batch=8", "--set=checks=10", "--validation=none"]
        start, step, memory = time.perf_counter(), 0, {}
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
            for line in job.stderr:
                if not step and line.startswith("Training run"):
                    step = 1
                    print(f"{len(large):,} scenes: training starts after {time.perf_counter() - start:.1f} s")
                if line.startswith("Step") and (step := int(line.split()[1].strip(":").replace(",", ""))) < 2000:
                    memory[step] = own_memory_mb(job.pid)
        print("MB by step:", json.dumps(memory))
        raise SystemExit(job.returncode)


if __name__ == "__main__":
    main()
