"""This process's place among those that torchrun or srun started, and work shared among them through a common disk."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from world4scorer.files import exclusive

_LAUNCHERS = (("RANK", "WORLD_SIZE", "LOCAL_RANK"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"))


class Place(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0


def place() -> Place:
    """A batch script that merely reserves several tasks is still one process: only srun sets a step's count."""
    for names in _LAUNCHERS:
        if all(name in os.environ for name in names):
            return Place(*(int(os.environ[name]) for name in names))
    return Place()


@contextmanager
def shared_output(folder: Path) -> Iterator[None]:
    """As `exclusive`, with the first process holding the folder for all."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if place().rank == 0:
            stack.enter_context(exclusive(folder))
        yield


def shard_lock(folder: Path, shard: int) -> FileLock:
    """Held while a shard is worked on. Whoever needs it next waits, then does whatever is still left of it.

    So there are no barriers, and a process that never starts or dies only makes the others do more.
    """
    return FileLock(folder / f".shard-{shard}.lock")


def shard_of(count: int, shard: int, shards: int) -> range:
    return range(count * shard // shards, count * (shard + 1) // shards)
