"""Match a file of plans to a store, and turn plans into a submission."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from world4scorer.errors import InputError, PlanWarning
from world4scorer.pdm.plans import checked
from world4scorer.progress import note
from world4scorer.readers.plan_files import read_plans
from world4scorer.readers.submission import (
    STAGE_KEYS,
    V1_KEY,
    Submission,
    missing_team_fields,
    read_submission,
    write_submission,
)
from world4scorer.scene.store import SceneStore

_SAMPLED = 256


def some(tokens: Collection[str]) -> str:
    return ", ".join(list(tokens)[:5]) + (f" and {len(tokens) - 5} more" if len(tokens) > 5 else "")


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


def _expected(store: SceneStore, two_stage: bool) -> dict[str, list[str]]:
    if store.source.get("missing_scenes") or store.source.get("missing_logs"):
        raise InputError(f"{store.path} was prepared with --partial, and a submission needs every scene of its split.")
    stages = [[token for token in store if store[token].synthetic == second] for second in (False, True)]
    return dict(zip(STAGE_KEYS, stages)) if two_stage else {V1_KEY: stages[0]}


def submit(path: Path, store: SceneStore, plans: Mapping[str, np.ndarray], team: dict[str, str]) -> str:
    """Write a submission for the v2 leaderboard if the store has a second stage, else for v1's. Returns which."""
    two_stage = store.has_second_stage
    stages = _expected(store, two_stage).items()
    write_submission(
        path, Submission(team, {key: [{token: plans[token] for token in tokens}] for key, tokens in stages})
    )
    return "v2" if two_stage else "v1"


def submission_faults(path: Path, store: SceneStore) -> list[str]:
    """What the leaderboard's server would trip over."""
    submission = read_submission(path)
    faults = [f"the key {field!r} is missing or empty" for field in missing_team_fields(submission.team)]
    two_stage = V1_KEY not in submission.predictions
    if two_stage != store.has_second_stage:
        faults.append(f"it is for the {'two' if two_stage else 'one'}-stage leaderboard, and these scenes are not")
    for key, tokens in _expected(store, two_stage).items():
        if two_stage and len(submission.predictions[key]) > 1:
            faults.append(f"{key} has {len(submission.predictions[key])} dictionaries instead of one")
        for plans in submission.predictions[key]:
            if missing := [token for token in tokens if token not in plans]:
                faults.append(f"{key} lacks {len(missing)} of {len(tokens)} tokens: {some(missing)}")
            if misshapen := [
                f"{token} {poses.shape}" for token, poses in plans.items() if poses.shape not in ((8, 3), (40, 3))
            ]:
                faults.append(f"{key} has plans that are not (8, 3): {some(misshapen)}")
            if broken := [
                token for token, poses in plans.items() if poses.dtype.kind not in "fi" or not np.isfinite(poses).all()
            ]:
                faults.append(f"{key} has plans that are not finite numbers: {some(broken)}")
    if b"numpy._core" in path.read_bytes():
        faults.append("its arrays were pickled by NumPy 2, which the devkit cannot load; rewrite it with `w4s submit`")
    return faults
