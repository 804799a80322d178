"""Turn plans into a submission, and check one as the leaderboard's server would."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from world4scorer.errors import InputError, some
from world4scorer.evaluation.conventions import likely_mistake
from world4scorer.evaluation.plans import describe_faults, usable_plans
from world4scorer.evaluation.sampling import HORIZON_S
from world4scorer.formats.navsim_submission import (
    STAGE_KEYS,
    V1_KEY,
    Submission,
    Trajectory,
    missing_team_fields,
    read_submission,
    write_submission,
)
from world4scorer.scene.caveats import Caveats
from world4scorer.scene.store import SceneStore


class Check(NamedTuple):
    faults: list[str]  # What the leaderboard's server would trip over, or misread.
    caveats: Caveats


def require_whole_split(store: SceneStore) -> None:
    caveats = Caveats.of_source(store.source)
    if caveats.incomplete:
        gaps = "; ".join(caveats.lines())
        raise InputError(f"A submission needs every scene of its split, and {store.path} is not whole ({gaps}).")


def _expected(store: SceneStore, two_stage: bool) -> dict[str, list[str]]:
    """The tokens that a submission must hold under each of its keys."""
    require_whole_split(store)
    recorded = [token for token in store if not store[token].synthetic]
    if not two_stage:
        return {V1_KEY: recorded}
    synthetic = [token for token in store if store[token].synthetic]
    return dict(zip(STAGE_KEYS, (recorded, synthetic)))


def submit_seeds(
    path: Path, store: SceneStore, seeds: Sequence[Mapping[str, np.ndarray]], team: dict[str, str], caveats: Caveats
) -> str:
    """Write a submission for the v2 leaderboard if the store has a second stage, else for v1's. Returns which."""
    two_stage = store.has_second_stage
    if two_stage and len(seeds) > 1:
        raise InputError(f"The two-stage leaderboard takes one seed, and these plans have {len(seeds)}.")
    predictions = {
        key: [{token: Trajectory(plans[token], HORIZON_S / len(plans[token])) for token in tokens} for plans in seeds]
        for key, tokens in _expected(store, two_stage).items()
    }
    write_submission(path, Submission(team, predictions, caveats))
    return "v2" if two_stage else "v1"


def check_submission(path: Path, store: SceneStore, as_given: bool = False) -> Check:
    submission = read_submission(path)
    faults = [f"the key {field!r} is missing or empty" for field in missing_team_fields(submission.team)]
    faults += submission.flaws
    caveats = submission.caveats
    two_stage = V1_KEY not in submission.predictions
    if two_stage != store.has_second_stage:
        faults.append(f"it is for the {'two' if two_stage else 'one'}-stage leaderboard, and these scenes are not")
    for key, tokens in _expected(store, two_stage).items():
        seeds = submission.predictions[key]
        if two_stage and len(seeds) > 1:
            faults.append(f"{key} has {len(seeds)} dictionaries instead of one")
        for number, given in enumerate(seeds, 1):
            where = f"seed {number} of {key}" if len(seeds) > 1 else key
            if missing := [token for token in tokens if token not in given]:
                faults.append(f"{where} lacks {len(missing)} of {len(tokens)} tokens: {some(missing)}")
            plans, unusable = _server_plans(given)
            if unusable:
                faults.append(f"in {where}, {len(unusable)} plans cannot be used: {describe_faults(unusable)}")
            known = {token: plans[token] for token in tokens if token in plans}
            mistake = likely_mistake(known, store) if known else ""
            if as_given or submission.caveats.doubted_convention:
                caveats |= Caveats(doubted_convention=mistake)
            elif mistake:
                faults.append(f"the plans in {where} seem to follow another convention: {mistake} (see --as-given)")
    if b"numpy._core" in path.read_bytes():
        faults.append("its arrays were pickled by NumPy 2, which the devkit cannot load; rewrite it with `w4s submit`")
    return Check(faults, caveats)


def _server_plans(given: Mapping[str, Trajectory]) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The usable plans, and the others' faults. Unlike `w4s score`, the server takes no pool and derives no heading."""
    usable = usable_plans(given)
    plans = {}
    faults = usable.faults
    for token, pool in usable.pools.items():
        shape = np.shape(given[token].poses)
        if shape[1:] == (3,):
            plans[token] = pool[0]
        else:
            faults[token] = f"has shape {shape}"
    return plans, faults
