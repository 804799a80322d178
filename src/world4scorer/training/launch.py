"""One process for each visible GPU, when no launcher has started them."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence

import torch

from world4scorer.jobs.cluster import place
from world4scorer.training.signals import on_stop_signals

_GRACE_S = 30.0  # For the others to report the same error, or to finish saving, once one process has failed.


def processes_to_start(device: str, batch: int) -> int:
    """The most GPUs that the batch divides among, or 1 if this process is not to start any."""
    if place().size > 1 or "RANK" in os.environ or not device.startswith("cuda"):
        return 1
    return max(count for count in range(1, torch.cuda.device_count() + 1) if batch % count == 0)


def launch(arguments: Sequence[str], count: int) -> int:
    """Run `w4s` with those arguments in so many processes, as torchrun would. Returns the exit status.

    torchrun itself would die of the SIGUSR1 that a scheduler sends to have the run saved.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "GROUP_RANK": "0"}
    common.update(WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
    command = [sys.executable, "-m", "world4scorer", *arguments]
    ranks = [
        subprocess.Popen(command, env={**os.environ, **common, "RANK": str(rank), "LOCAL_RANK": str(rank)})
        for rank in range(count)
    ]

    def pass_on() -> None:
        for rank in ranks:
            rank.terminate()

    try:
        with on_stop_signals(pass_on):
            return _wait(ranks)
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()


def _wait(ranks: Sequence[subprocess.Popen[bytes]]) -> int:
    """Until all have ended. When one fails, the others may be waiting for it, so they get only a short while."""
    deadline = float("inf")
    while True:
        statuses = [rank.poll() for rank in ranks]
        if None not in statuses or time.monotonic() >= deadline:
            return int(any(statuses))
        if any(statuses):
            deadline = min(deadline, time.monotonic() + _GRACE_S)
        time.sleep(0.1)
