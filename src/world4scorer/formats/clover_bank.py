"""The trajectory bank that the authors trained with: their packed folder, or the pickle that it is packed from."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from world4scorer.errors import InputError
from world4scorer.formats.limits import GB
from world4scorer.formats.navsim_results import COLUMNS
from world4scorer.formats.pickles import expecting, load_pickle

LABELS = tuple(COLUMNS["v1"])  # nc, dac, ep, ttc, comfort, ddc
ROWS = 64
MAX_BYTES = 32 * GB


class BankFile(NamedTuple):
    rows: dict[str, int]  # By token.
    plans: np.ndarray  # float32 (scenes, 64, 8, 3)
    labels: np.ndarray  # float32 (scenes, 64, 6 or more), starting with LABELS
    valid: np.ndarray  # bool (scenes, 64)


class _Pack(NamedTuple):
    """The arrays of `BankFile`, not yet checked."""

    tokens: list[str]
    plans: np.ndarray
    labels: np.ndarray
    valid: np.ndarray


def read_bank(path: Path) -> BankFile:
    with expecting(path, "a trajectory bank"):
        tokens, plans, labels, valid = _read_pack(path) if path.is_dir() else _pack(load_pickle(path, limit=MAX_BYTES))
        shape = (len(tokens), ROWS)
        if plans.shape != (*shape, 8, 3) or labels.shape[:2] != shape or valid.shape != shape:
            raise ValueError(f"its arrays have the shapes {plans.shape}, {labels.shape} and {valid.shape}")
        used = labels[..., : len(LABELS)][valid]
        if used.shape[-1] < len(LABELS) or not ((used >= 0) & (used <= 1)).all():
            raise InputError(f"{path} has labels that are missing or outside 0 to 1.")
        if plans.dtype != np.float32 or not np.isfinite(plans).all():
            raise InputError(f"{path} has plans that are not finite float32 values.")
        return BankFile({token: row for row, token in enumerate(tokens)}, plans, labels, valid)


def _read_pack(folder: Path) -> _Pack:
    def load(name: str) -> np.ndarray:
        return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))

    return _Pack(
        tokens=load("tokens").astype(str).tolist(),
        plans=load("bank_candidates"),
        labels=load("bank_subscores"),
        valid=load("bank_mask").astype(bool),
    )


def _pack(content: Any) -> _Pack:
    """The first 64 finite rows of each valid scene, cut to 8 poses."""
    if isinstance(content, dict):
        key = next((key for key in ("data", "items") if key in content), "scenes")
        content = content[key]
    scenes = [scene for scene in content if scene.get("valid", True)]
    plans = np.zeros((len(scenes), ROWS, 8, 3), np.float32)
    labels = np.zeros((len(scenes), ROWS, len(LABELS)), np.float32)
    valid = np.zeros((len(scenes), ROWS), bool)
    for row, scene in enumerate(scenes):
        scores = scene["scores"]
        if not len(scene["trajectories_relative"]):
            continue
        poses = np.asarray(scene["trajectories_relative"], np.float32)[:, :8]
        values = _label_rows(scores)
        is_finite = np.isfinite(poses).all(axis=(1, 2)) & np.isfinite(values).all(axis=1)
        kept = np.flatnonzero(is_finite)[:ROWS]
        plans[row, : len(kept)] = poses[kept]
        labels[row, : len(kept)] = values[kept]
        valid[row, : len(kept)] = True
    return _Pack([str(scene["token"]) for scene in scenes], plans, labels, valid)


def _label_rows(scores: Any) -> np.ndarray:
    """(plans, 6), from a dictionary of columns or from a list with a dictionary for each plan."""
    names = COLUMNS["v1"].values()
    if isinstance(scores, dict):
        columns = [scores[name] for name in names]
    else:
        columns = [[of_plan[name] for of_plan in scores] for name in names]
    return np.asarray(columns, np.float32).T
