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
            arrays = read_npz(path)
            if arrays["tokens"].dtype.kind not in "SU":
                raise ValueError("its tokens are not strings")
            tokens, states = arrays["tokens"].astype(str).tolist(), arrays.get("states")
            candidates, utility = arrays["candidates"], arrays["utility"]
        elif path.suffix.lower() in (".pkl", ".pickle"):
            entries, states = load_pickle(path), None
            tokens, rows = [str(token) for token in entries], entries.values()
            candidates, utility = (np.array([row[key] for row in rows]) for key in ("proposals", "pdm_score"))
        else:
            raise InputError(f"{path} is neither an evaluation's folder nor a pool file (.npz or .pkl).")
        pool = PoolFile(tokens, np.array(candidates, np.float32), np.array(utility, np.float64), states)
        shape = (len(tokens), pool.utility.shape[-1])
        if (pool.utility.shape, pool.candidates.shape) != (shape, (*shape, 8, 3)) or shape[1] < 2 or not tokens:
            found = f"candidates {pool.candidates.shape} and utilities {pool.utility.shape}"
            raise ValueError(f"it has {found} for {len(tokens)} tokens; expected (scenes, n, 8, 3) and (scenes, n)")
        if states is not None and (states.shape[:-1] != shape or not np.isfinite(states).all()):
            raise ValueError(f"its states must be finite, and (scenes, n, width) rather than {states.shape}")
        if len(set(tokens)) < len(tokens) or not (pool.utility < np.inf).all():
            raise ValueError("it repeats a token, or has a utility that is NaN or +inf")
    return pool
