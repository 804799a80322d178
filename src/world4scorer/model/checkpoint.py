"""Tensors on disk, as safetensors: reading them runs no code."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from world4scorer.errors import InputError
from world4scorer.jobs.files import atomic, checksum


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic(path) as temporary:
        temporary.write_bytes(save(plain, {"crc32": _checksum(plain)}))


def load_tensors(path: Path) -> dict[str, Tensor]:
    """A file without a checksum, as other programs write them, is taken as it is."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no mapping)
            stated = (file.metadata() or {}).get("crc32")
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read the checkpoint {path}: {error}") from error
    if stated and stated != _checksum(tensors):
        raise InputError(f"The checkpoint {path} is damaged: its checksum is wrong.")
    return tensors


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    contents = (tensors[name].flatten().view(torch.uint8).numpy() for name in sorted(tensors))
    return f"{checksum(contents):08x}"


def load_weights(network: nn.Module, weights: Mapping[str, Tensor], path: Path, prefix: str = "") -> None:
    """The tensors whose names begin with `prefix` must be exactly the network's. `path` is named if they are not."""
    chosen = {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}
    try:
        network.load_state_dict(chosen)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the run's settings: {str(error)[:400]}") from error
