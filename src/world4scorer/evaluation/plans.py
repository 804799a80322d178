"""Match a file of plans to a store."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from world4scorer.errors import InputError, PlanWarning, some
from world4scorer.pdm.plans import checked
from world4scorer.progress import note
from world4scorer.readers.plan_files import read_plans
from world4scorer.scene.store import SceneStore

_SAMPLED = 256


def load_plans(path: Path, store: SceneStore, tokens: Sequence[str], partial: bool = False) -> dict[str, np.ndarray]:
    """A checked plan for each of the tokens or, if `partial`, for those that the file has."""
    given = read_plans(path)
    missing = [token for token in tokens if token not in given]
    if missing and (not partial or len(missing) == len(tokens)):
        hint = " Pass --partial to score the rest." * (len(missing) < len(tokens))
        raise InputError(f"{path} has no plan for {len(missing)} of {len(tokens)} scenes: {some(missing)}.{hint}")
    if len(tokens) > 1 and (extra := [token for token in given if token not in store]):
        note(f"{len(extra)} plans in {path} are for scenes that {store.path} does not have: {some(extra)}.")
    plans = {token: _one_plan(given[token], token, path) for token in tokens if token in given}
    _check_conventions(plans, store, path)
    return plans


def _one_plan(poses: Any, token: str, path: Path) -> np.ndarray:
    plans = checked(poses, f"the plan for {token} in {path}", warn=False)
    if len(plans) != 1:
        raise InputError(f"The plan for {token} in {path} has shape {plans.shape}; expected one plan (8, 3) per scene.")
    return plans[0]


def _check_conventions(plans: Mapping[str, np.ndarray], store: SceneStore, path: Path) -> None:
    """Symptoms show across a file more surely than in one plan."""
    at_2_hz = {token: poses[len(poses) // 8 - 1 :: len(poses) // 8] for token, poses in plans.items()}
    checked(list(at_2_hz.values()), str(path))
    sampled = [token for token in list(plans)[:: max(len(plans) // _SAMPLED, 1)] if store[token].has_human]
    sideways_m = np.array([(at_2_hz[token][-1, 1], store[token].human_future()[7, 1]) for token in sampled]).reshape(
        -1, 2
    )
    turns = sideways_m[(np.abs(sideways_m) > 2.0).all(axis=1)]
    if len(turns) >= 5 and (turns.prod(axis=1) < 0).mean() > 0.8:
        message = f"The plans in {path} turn the opposite way to the human, so y probably points right, not left."
        warnings.warn(message, PlanWarning, stacklevel=2)
