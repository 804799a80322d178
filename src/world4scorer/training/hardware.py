"""What a run will train on, and whether that is enough. All of it is known before any data is read."""

from __future__ import annotations

import math
import os
import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

import torch

from world4scorer.errors import InputError
from world4scorer.jobs.cluster import place
from world4scorer.jobs.workers import usable_cores
from world4scorer.model.precision import device_for, half_type
from world4scorer.scene.observation import CAMERAS
from world4scorer.settings import Preset
from world4scorer.training.memory import step_bytes
from world4scorer.training.ranks import from_all, processes_per_machine

SHARED_MEMORY = Path("/dev/shm")
PREFETCH = 2  # Batches that each loader process keeps ready.
CORES_PER_GPU = 6  # To decode and resize the 200 photographs a second that a large GPU consumes.
_MOST_LOADERS = 4  # Each decodes on several threads.
_USABLE_SHARE = 0.85  # Of a GPU's free memory. The rest is lost to fragmentation and to the backward pass.
_GIB = 1 << 30


@dataclass(frozen=True)
class Hardware:
    """One process's part of a run. Every process has the same batch and precision."""

    device: str  # As torch names it, such as "cuda:0".
    name: str
    processes: int
    processes_here: int  # On this machine.
    precision: str  # "float16", "bfloat16" or "float32"
    device_batch: int
    cores: int  # This process's share of those that it may use.
    loaders: int

    def describe(self, batch: int) -> str:
        pieces = batch // (self.processes * self.device_batch)
        return (
            f"{self.processes} x {self.name}, in {self.precision}; "
            f"a batch of {batch} is {self.processes} x {pieces} device batches of {self.device_batch}"
        )


def choose_device(preset: Preset, kind: str | None = None) -> str:
    """`kind` is "cpu", "cuda" or "mps". Without it the best is taken, but never a CPU for a preset that needs a GPU."""
    if kind not in (None, "cpu", "cuda", "mps"):
        raise InputError(f"There is no device {kind!r}. Choose from cpu, cuda and mps.")
    if kind == "cpu" or (kind == "mps" and torch.backends.mps.is_available()):
        return kind
    device = device_for(preset)
    if kind and not device.startswith(kind):
        raise InputError(f"There is no {kind} device. {why_no_gpu()}")
    if device == "cpu" and preset.needs_gpu:
        raise InputError(
            f"Preset {preset.name} needs a GPU, and there is none. {why_no_gpu()} "
            "To train on the CPU all the same, pass --device cpu; preset tiny is made for one."
        )
    return device


def why_no_gpu() -> str:
    if not torch.version.cuda:
        return f"This torch ({torch.__version__}) was built without CUDA."
    if not shutil.which("nvidia-smi"):
        return "No NVIDIA driver is installed here."
    return (
        f"Either the job was given no GPU, or the driver is too old for this torch's CUDA {torch.version.cuda}: "
        "`nvidia-smi` shows the newest that it supports. Install a torch built for that version."
    )


def fit_hardware(preset: Preset, device: str) -> Hardware:
    """Every process must call this, since the smallest GPU decides the device batch of all."""
    processes = place().size
    on_gpu = device.startswith("cuda")
    if preset.batch % processes:
        raise InputError(f"The batch of {preset.batch} does not divide among {processes} processes. Change either.")
    share = preset.batch // processes
    sizes = [size for size in range(1, preset.device_batch + 1) if share % size == 0]
    if on_gpu:
        usable = _USABLE_SHARE * min(from_all(_free_bytes(device)))
        # One sample is always tried, since compiled blocks need less than the estimate.
        sizes = [size for size in sizes if size == 1 or step_bytes(preset, size) <= usable]
    half = half_type(device) if preset.mixed_precision else None
    cores = _share_of_cores()
    return Hardware(
        device=device,
        name=torch.cuda.get_device_name(device) if on_gpu else device.upper(),
        processes=processes,
        processes_here=processes_per_machine(),
        precision=str(half or torch.float32).removeprefix("torch."),
        device_batch=max(sizes),
        cores=cores,
        loaders=min(cores, _MOST_LOADERS),
    )


def _share_of_cores() -> int:
    """SLURM binds each task to cores of its own. Under torchrun all of a machine's processes share the same ones."""
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    cores = (platform.node(), affinity)
    sharers = from_all(cores).count(cores)
    return max(usable_cores() // sharers, 1)


def _free_bytes(device: str) -> int:
    """What this process's allocator holds unused is free to it, although the driver counts it as taken."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def shared_memory_fault(preset: Preset, hardware: Hardware) -> str | None:
    """Loader processes hand their batches over in shared memory, and die with a bus error if it is full."""
    batches = hardware.processes_here * (hardware.loaders * PREFETCH + 1)
    needed = batches * hardware.device_batch * len(CAMERAS) * 3 * math.prod(preset.input_shape)
    if not SHARED_MEMORY.exists():
        return None
    free = shutil.disk_usage(SHARED_MEMORY).free
    if free >= needed:
        return None
    return (
        f"Loading images needs {needed / _GIB:.2f} GiB of {SHARED_MEMORY}, which has {free / _GIB:.2f} GiB free. "
        f"In Docker, pass --shm-size={math.ceil(2 * needed / _GIB)}g or --ipc=host. Otherwise lower device_batch."
    )


def cores_fault(preset: Preset, hardware: Hardware) -> str | None:
    if not (preset.needs_gpu and hardware.device.startswith("cuda")) or hardware.cores >= CORES_PER_GPU:
        return None
    return (
        f"Each process has {hardware.cores} of the {CORES_PER_GPU} cores that keep a large GPU busy. "
        f"With SLURM, ask for --cpus-per-task {CORES_PER_GPU} or more."
    )


def out_of_memory(hardware: Hardware) -> InputError:
    if hardware.device_batch == 1:
        advice = "Free the GPU of other programs, or choose a smaller preset."
    else:
        advice = f"Run the same command with --set device_batch={hardware.device_batch // 2}; the batch stays the same."
    return InputError(f"{hardware.name} ran out of memory with a device batch of {hardware.device_batch}. {advice}")
