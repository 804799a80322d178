"""Turn plans into a submission, and check one as the leaderboard's server would."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from world4scorer.errors import InputError, some
from world4scorer.pdm.plans import POSES
from world4scorer.readers.submission import (
    STAGE_KEYS,
    V1_KEY,
    Submission,
    missing_team_fields,
    read_submission,
    write_submission,
)
from world4scorer.scene.store import SceneStore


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
    two_stage, shapes = V1_KEY not in submission.predictions, [(count, 3) for count in POSES]
    if two_stage != store.has_second_stage:
        faults.append(f"it is for the {'two' if two_stage else 'one'}-stage leaderboard, and these scenes are not")
    for key, tokens in _expected(store, two_stage).items():
        if two_stage and len(submission.predictions[key]) > 1:
            faults.append(f"{key} has {len(submission.predictions[key])} dictionaries instead of one")
        for plans in submission.predictions[key]:
            if missing := [token for token in tokens if token not in plans]:
                faults.append(f"{key} lacks {len(missing)} of {len(tokens)} tokens: {some(missing)}")
            if misshapen := [f"{token} {poses.shape}" for token, poses in plans.items() if poses.shape not in shapes]:
                faults.append(f"{key} has plans that are not (8, 3): {some(misshapen)}")
            if broken := [
                token for token, poses in plans.items() if poses.dtype.kind not in "fi" or not np.isfinite(poses).all()
            ]:
                faults.append(f"{key} has plans that are not finite numbers: {some(broken)}")
    if b"numpy._core" in path.read_bytes():
        faults.append("its arrays were pickled by NumPy 2, which the devkit cannot load; rewrite it with `w4s submit`")
    return faults
