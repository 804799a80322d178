"""Files with one plan per token: .npz, .json or a submission."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from world4scorer.errors import NPY_ERRORS, InputError
from world4scorer.files import atomic, read_json
from world4scorer.readers.pickles import expecting
from world4scorer.readers.submission import read_submission

MAX_BYTES = 1 << 30  # Unpacked.


def read_plans(path: Path) -> dict[str, Any]:
    """Token -> poses, not yet checked."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GB for plans.")
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return _read_arrays(path)
    if suffix == ".json":
        content = read_json(path, object_pairs_hook=lambda pairs: _unique(pairs, path))
        if not isinstance(content, dict):
            raise InputError(f"{path} must hold an object of token -> poses, not a {type(content).__name__}.")
        return content
    if suffix == ".pkl":
        stages = read_submission(path).predictions.values()
        if (seeds := max(map(len, stages))) > 1:
            raise InputError(f"{path} holds predictions for {seeds} seeds; score one at a time.")
        return _unique((item for stage in stages for item in stage[0].items()), path)
    raise InputError(f"{path} is not a plans file; expected .npz, .json or a submission's .pkl.")


def write_plans(path: Path, plans: Mapping[str, np.ndarray]) -> None:
    with atomic(path) as temporary:
        np.savez(temporary, tokens=np.array(list(plans)), poses=np.array(list(plans.values())))


def read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES >> 30} GB")
            # Member by member, since NumPy 1.23 takes quadratic time over an archive's keys.
            return {m.filename.removesuffix(".npy"): npy.read_array(archive.open(m)) for m in archive.infolist()}
    except (*NPY_ERRORS, zipfile.BadZipFile, zlib.error, RuntimeError, MemoryError) as error:
        cause = "it holds pickled objects; save plain arrays" if "allow_pickle" in str(error) else error
        raise InputError(f"Cannot read {path}: {cause}.") from error


def _read_arrays(path: Path) -> dict[str, Any]:
    """One array per token; or `tokens` (n,) beside `poses` or `trajectories` (n, 8, 3)."""
    if "tokens" not in (arrays := read_npz(path)):
        return arrays
    with expecting(path, "a plans file"):
        tokens, poses = arrays["tokens"], arrays["poses" if "poses" in arrays else "trajectories"]
        if tokens.dtype.kind not in "SU" or tokens.ndim != 1 or len(tokens) != len(poses):
            raise ValueError(f"its {tokens.size} tokens must be strings, one for each of its {len(poses)} plans")
    return _unique(zip(tokens.astype(str).tolist(), poses), path)


def _unique(pairs: Iterable[tuple[str, Any]], path: Path) -> dict[str, Any]:
    plans: dict[str, Any] = {}
    for token, poses in pairs:
        if token in plans:
            raise InputError(f"{path} has two plans for {token}.")
        plans[token] = poses
    return plans
