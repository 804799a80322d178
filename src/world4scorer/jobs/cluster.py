"""This process's place among those that torchrun or srun started, and work shared among them through a common disk."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from world4scorer.errors import InputError
from world4scorer.jobs.files import locked

# The variables of each launcher: the rank, the size and the local rank, and then any other that it always sets.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)


class Place(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0


def place() -> Place:
    """A process is alone unless a launcher has set all its variables.

    So a stray RANK does not count, nor does a batch script that merely reserves tasks: only srun sets a step's count.
    """
    for names in _LAUNCHERS:
        if all(name in os.environ for name in names):
            values = [os.environ[name] for name in names[:3]]
            if not all(value.isdecimal() for value in values) or int(values[0]) >= int(values[1]):
                variables = ", ".join(f"{name}={value}" for name, value in zip(names, values))
                raise InputError(f"No launcher would set {variables}. To run alone, unset {names[0]}.")
            return Place(*map(int, values))
    return Place()


def shard_lock(folder: Path, shard: int) -> AbstractContextManager[None]:
    """Held while a shard is worked on. Whoever needs it next waits, then does whatever is still left of it.

    So there are no barriers, and a process that never starts or dies only makes the others do more.
    """
    return locked(folder / f".shard-{shard}.lock")


def shard_of(count: int, shard: int, shards: int) -> range:
    return range(count * shard // shards, count * (shard + 1) // shards)
