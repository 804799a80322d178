"""Training on several processes: Lightning's DDP, under torchrun or srun."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy
from torch import distributed

from world4scorer.errors import InputError
from world4scorer.jobs.cluster import place

T = TypeVar("T")
_PATIENCE = timedelta(hours=2)  # The first process may take a while to check the images.


def _environment() -> Any:
    try:
        return TorchElasticEnvironment() if "RANK" in os.environ else SLURMEnvironment(auto_requeue=False)
    except RuntimeError as error:  # Lightning insists on --ntasks-per-node.
        raise InputError(str(error)) from error


@contextmanager
def joined(device: str) -> Iterator[None]:
    """Connect the processes before Lightning would, so that they can agree on the run first."""
    rank, size, _ = place()
    if size == 1:
        yield
        return
    environment = _environment()
    on_gpu = device.startswith("cuda")
    os.environ.update(MASTER_ADDR=environment.main_address, MASTER_PORT=str(environment.main_port))
    if on_gpu:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if on_gpu else "gloo", None, _PATIENCE, size, rank)
    if on_gpu:
        tasks = processes_per_machine()
        if tasks > torch.cuda.device_count():
            raise InputError(
                f"Each of a machine's {tasks} processes must see as many GPUs. With SLURM, use --gpus-per-node."
            )
    yield
    # Leaving the group can wait for the others, so it is done only after success. A failed process must exit, for its
    # launcher to stop them.
    if distributed.is_initialized():
        distributed.destroy_process_group()


def from_all(value: T) -> list[T]:
    """Every process's value, in order of rank. It also makes them wait for each other."""
    values = [value] * place().size
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def processes_per_machine() -> int:
    """Every process must call this."""
    return max(from_all(place().local_rank)) + 1


def from_first(work: Callable[[], T]) -> T:
    """The first process does the work for all. If it refuses, all do: NCCL would not notice that it has gone."""
    result: Any = None
    if place().rank == 0:
        try:
            result = work()
        except (InputError, OSError) as error:
            result = error
    shared = from_all(result)[0]
    if isinstance(shared, Exception):
        raise result or shared
    return shared


def trainer_options(device: str, unused_parameters: bool) -> dict[str, Any]:
    """Keywords for Lightning's `Trainer`."""
    size = place().size
    accelerator = device.partition(":")[0]
    if size == 1:
        # Without a named environment, Lightning would take a SLURM job's reserved tasks for running ones.
        return {"accelerator": accelerator, "devices": 1, "plugins": [LightningEnvironment()]}
    per_machine = processes_per_machine()
    strategy = DDPStrategy(cluster_environment=_environment(), find_unused_parameters=unused_parameters)
    shape = {"devices": per_machine, "num_nodes": size // per_machine}
    return {"accelerator": accelerator, "strategy": strategy, "use_distributed_sampler": False, **shape}
