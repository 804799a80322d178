"""Which device to use, and which half-precision type is fast on it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from llvmlite.binding import get_host_cpu_features

from world4scorer.jobs.cluster import place
from world4scorer.settings import Preset


def best_device() -> str:
    return f"cuda:{place().local_rank % torch.cuda.device_count()}" if torch.cuda.is_available() else "cpu"


def device_for(preset: Preset) -> str:
    """As `best_device`, but the ViT also uses Apple's GPU. The small encoders are too small to gain from it."""
    device = best_device()
    if device == "cpu" and preset.encoder_kind.is_large and torch.backends.mps.is_available():
        return "mps"
    return device


@cache
def half_type(device: str) -> torch.dtype | None:
    """None on Apple's GPU, and on a CPU that would have to emulate it, which is slower than float32."""
    if device.startswith("cuda"):
        return torch.float16
    return torch.bfloat16 if device == "cpu" and get_host_cpu_features().get("avx512bf16") else None


def has_bfloat16(device: str) -> bool:
    """Whether the device computes in bfloat16 itself. Older GPUs would emulate it."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(device)[0] >= 8
    return half_type(device) is not None


def half_precision(device: str, wanted: bool = True) -> AbstractContextManager[Any]:
    dtype = half_type(device) if wanted else None
    return torch.autocast(device.partition(":")[0], dtype) if dtype else nullcontext()


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Suspend `half_precision`. On Apple's GPU there is none to suspend, and older torch raises if asked to."""
    return nullcontext() if device.type == "mps" else torch.autocast(device.type, enabled=False)


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """Use so many threads, if given. A forked worker must use one from the start, or it waits for its parent's."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
