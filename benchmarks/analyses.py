"""Time `w4s analyze --only pools` at navtest's size, on copies of an evaluation's scenes and pools."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

import numpy as np

import world4scorer as w4s
from world4scorer.analysis.pool import from_evaluation

PAPER_WIDTH = 256


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("evaluation", type=Path)
    parser.add_argument("--scenes", type=int, default=12_146)
    arguments = parser.parse_args()
    pool = from_evaluation(arguments.evaluation)
    copies, rows = zip(*islice(product(range(10**4), range(len(pool.tokens))), arguments.scenes))
    originals = [pool.store[pool.tokens[row]] for row in rows]
    scenes = [replace(s, token=f"{k}-{s.token}", log_name=f"{k}-{s.log_name}") for k, s in zip(copies, originals)]
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), list(rows)
        w4s.save_scenes(scenes, folder / "scenes")
        states = np.tile(pool.states[rows], -(-PAPER_WIDTH // pool.states.shape[-1]))[..., :PAPER_WIDTH]
        arrays = {"candidates": pool.candidates[rows], "utility": pool.utility["v2"][rows], "states": states}
        np.savez(folder / "pool.npz", tokens=[scene.token for scene in scenes], **arrays)
        command = [sys.executable, "-m", "world4scorer", "analyze", folder / "pool.npz", "--only", "pools"]
        for what in ("scoring every candidate in both metrics first", "with those scores saved, as in an evaluation"):
            start = time.perf_counter()
            child = subprocess.Popen(
                [*command, "--scenes", folder / "scenes", "--out", folder / "out"], stdout=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(child.pid, 0)
            assert status == 0
            seconds, cpu_s = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
            print(f"{len(scenes):,} scenes, {what}: {seconds:.1f} s, {cpu_s:.1f} CPU s, {usage.ru_maxrss / 1e6:.2f} GB")
            for finding in (folder / "out").glob("[!.]*.json"):
                finding.unlink()


if __name__ == "__main__":
    main()
