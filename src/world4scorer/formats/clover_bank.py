"""The trajectory bank that the authors trained with: their packed folder, or the pickle that it is packed from."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from world4scorer.errors import InputError
from world4scorer.formats.navsim_results import COLUMNS
from world4scorer.formats.pickles import expecting, load_pickle

LABELS = tuple(COLUMNS["v1"])  # nc, dac, ep, ttc, comfort, ddc
ROWS = 64
MAX_BYTES = 32 << 30


class BankFile(NamedTuple):
    rows: dict[str, int]  # By token.
    plans: np.ndarray  # float32 (scenes, 64, 8, 3)
    labels: np.ndarray  # float32 (scenes, 64, 6 or more), starting with LABELS
    valid: np.ndarray  # bool (scenes, 64)


def read_bank(path: Path) -> BankFile:
    with expecting(path, "a trajectory bank"):
        tokens, plans, labels, valid = _read_pack(path) if path.is_dir() else _pack(load_pickle(path, limit=MAX_BYTES))
        if (
            plans.shape != (len(tokens), ROWS, 8, 3)
            or labels.shape[:2] != valid.shape
            or valid.shape != plans.shape[:2]
        ):
            raise ValueError(f"its arrays have the shapes {plans.shape}, {labels.shape} and {valid.shape}")
        used = labels[..., : len(LABELS)][valid]
        if used.shape[-1] < len(LABELS) or not ((used >= 0) & (used <= 1)).all():
            raise InputError(f"{path} has labels that are missing or outside 0 to 1.")
        if plans.dtype != np.float32 or not np.isfinite(plans).all():
            raise InputError(f"{path} has plans that are not finite float32 values.")
        return BankFile({token: row for row, token in enumerate(tokens)}, plans, labels, valid)


def _read_pack(folder: Path) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray]:
    tokens, plans, labels, valid = (
        np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))
        for name in ("tokens", "bank_candidates", "bank_subscores", "bank_mask")
    )
    return tokens.astype(str).tolist(), plans, labels, valid.astype(bool)


def _pack(content: Any) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray]:
    """The first 64 finite rows of each valid scene, cut to 8 poses."""
    if isinstance(content, dict):
        content = content[next((key for key in ("data", "items") if key in content), "scenes")]
    scenes = [scene for scene in content if scene.get("valid", True)]
    plans, labels = (
        np.zeros((len(scenes), ROWS, 8, 3), np.float32),
        np.zeros((len(scenes), ROWS, len(LABELS)), np.float32),
    )
    valid = np.zeros((len(scenes), ROWS), bool)
    for row, scene in enumerate(scenes):
        scores, names = scene["scores"], COLUMNS["v1"].values()
        if len(scene["trajectories_relative"]):
            poses = np.asarray(scene["trajectories_relative"], np.float32)[:, :8]
            columns = [scores[name] if isinstance(scores, dict) else [one[name] for one in scores] for name in names]
            values = np.asarray(columns, np.float32).T
            kept = np.flatnonzero(np.isfinite(poses).all(axis=(1, 2)) & np.isfinite(values).all(axis=1))[:ROWS]
            plans[row, : len(kept)], labels[row, : len(kept)], valid[row, : len(kept)] = poses[kept], values[kept], True
    return [str(scene["token"]) for scene in scenes], plans, labels, valid
