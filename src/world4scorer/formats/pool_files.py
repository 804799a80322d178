"""Another planner's candidate pools: the authors' pool dump, or the same in an .npz."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from world4scorer.errors import InputError
from world4scorer.formats.pickles import expecting, load_pickle
from world4scorer.formats.plan_files import read_npz


class PoolFile(NamedTuple):
    tokens: list[str]
    candidates: np.ndarray  # float32 (scenes, n, 8, 3)
    utility: np.ndarray  # (scenes, n): the planner's own score, a logarithm. The highest is its choice.
    states: np.ndarray | None = None  # (scenes, n, width)


def read_pool(path: Path) -> PoolFile:
    with expecting(path, "a pool file"):
        if path.suffix.lower() == ".npz":
            pool = _from_arrays(path)
        elif path.suffix.lower() in (".pkl", ".pickle"):
            pool = _from_dump(path)
        else:
            raise InputError(f"{path} is neither an evaluation's folder nor a pool file (.npz or .pkl).")
        _check(pool)
    return pool


def _from_arrays(path: Path) -> PoolFile:
    arrays = read_npz(path)
    if arrays["tokens"].dtype.kind not in "SU":
        raise ValueError("its tokens are not strings")
    return PoolFile(
        tokens=arrays["tokens"].astype(str).tolist(),
        candidates=np.array(arrays["candidates"], np.float32),
        utility=np.array(arrays["utility"], np.float64),
        states=arrays.get("states"),
    )


def _from_dump(path: Path) -> PoolFile:
    scenes = load_pickle(path)
    return PoolFile(
        tokens=[str(token) for token in scenes],
        candidates=np.array([scene["proposals"] for scene in scenes.values()]).astype(np.float32),
        utility=np.array([scene["pdm_score"] for scene in scenes.values()]).astype(np.float64),
    )


def _check(pool: PoolFile) -> None:
    scenes = len(pool.tokens)
    pool_size = pool.utility.shape[-1]
    shape = (scenes, pool_size)
    if pool.utility.shape != shape or pool.candidates.shape != (*shape, 8, 3) or pool_size < 2 or scenes == 0:
        shapes = f"candidates {pool.candidates.shape} and utilities {pool.utility.shape}"
        raise ValueError(f"it has {shapes} for {scenes} tokens; expected (scenes, n, 8, 3) and (scenes, n)")
    if pool.states is not None and (pool.states.shape[:-1] != shape or not np.isfinite(pool.states).all()):
        raise ValueError(f"its states must be finite, and (scenes, n, width) rather than {pool.states.shape}")
    if len(set(pool.tokens)) < scenes or not (pool.utility < np.inf).all():
        raise ValueError("it repeats a token, or has a utility that is NaN or +inf")
