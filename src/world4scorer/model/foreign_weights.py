"""Other projects' checkpoints under our names, read without running their code, and checked tensor by tensor."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from world4scorer.errors import InputError
from world4scorer.formats.torch_files import read_state_dict


def read_foreign(path: Path, renames: Sequence[tuple[str, str]]) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors, and the file's own name for each. `renames` are regular expressions, applied in order."""
    weights: dict[str, Tensor] = {}
    theirs: dict[str, str] = {}
    for name, array in read_state_dict(path).items():
        ours = name
        for pattern, replacement in renames:
            ours = re.sub(pattern, replacement, ours)
        if ours in weights:
            raise InputError(f"{path} holds both {theirs[ours]} and {name}.")
        weights[ours] = torch.from_numpy(array)
        theirs[ours] = name
    return weights, theirs


def require_fit(
    weights: Mapping[str, Tensor], theirs: Mapping[str, str], expected: Mapping[str, Tensor], complaint: str
) -> None:
    faults = [f"lacks {name}" for name in expected if name not in weights]
    for name, tensor in weights.items():
        if name not in expected:
            faults.append(f"has an unknown {theirs[name]}")
        elif tensor.shape != expected[name].shape:
            faults.append(f"has {theirs[name]} as {tuple(tensor.shape)} instead of {tuple(expected[name].shape)}")
        elif not tensor.isfinite().all():
            faults.append(f"has values in {theirs[name]} that are not finite")
    if faults:
        more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
        raise InputError(f"{complaint}: it {'; '.join(faults[:5])}{more}.")
