"""`submission.pkl`, for both leaderboards."""

from __future__ import annotations

import json
import pickle
import struct
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from world4scorer.errors import InputError, some
from world4scorer.formats.pickles import Record, expecting, load_pickle
from world4scorer.jobs.files import atomic, read_json
from world4scorer.scene.caveats import Caveats

TEAM_FIELDS = ("team_name", "authors", "email", "institution", "country / region")
V1_KEY, STAGE_KEYS = "predictions", ("first_stage_predictions", "second_stage_predictions")
# The caveats are JSON text, written only if there are any. The devkit ignores keys that it does not know.
_CAVEATS_KEY = "world4scorer_caveats"


class Trajectory(NamedTuple):
    """A plan as a file has it, not yet checked."""

    poses: Any
    interval_s: float | None = None  # Between two poses, and before the first. None if the file does not say.


class Submission(NamedTuple):
    team: dict[str, Any]
    predictions: dict[str, list[dict[str, Trajectory]]]  # V1_KEY or STAGE_KEYS, then one dictionary per seed.
    caveats: Caveats = Caveats()
    flaws: tuple[str, ...] = ()  # What we could read, and the leaderboard's server cannot.


def read_submission(path: Path) -> Submission:
    return as_submission(load_pickle(path), path)


def is_submission(content: Any) -> bool:
    return isinstance(content, dict) and any(key in content for key in (V1_KEY, *STAGE_KEYS))


def as_submission(content: Any, path: Path) -> Submission:
    with expecting(path, "a NAVSIM submission"):
        if not is_submission(content):
            raise TypeError(f"it is not a dictionary with {V1_KEY} or {STAGE_KEYS[0]}. `w4s submit` makes one of plans")
        keys = STAGE_KEYS if any(key in content for key in STAGE_KEYS) else (V1_KEY,)
        predictions = {}
        flaws = []
        for key in keys:
            seeds = content[key]
            if isinstance(seeds, dict):
                flaws.append(f"{key} is one dictionary, as in the 2024 challenge, instead of a list of them")
                seeds = [seeds]
            if not (isinstance(seeds, list) and seeds and all(isinstance(seed, dict) for seed in seeds)):
                raise TypeError(f"{key} must be a list with one dictionary of token -> Trajectory for each seed")
            if any("token" in seed for seed in seeds):
                raise TypeError(f"{key} holds records; save that list alone, or a dictionary of token -> poses")
            if bare := [str(token) for seed in seeds for token, plan in seed.items() if not isinstance(plan, Record)]:
                flaws.append(f"{key} has plans that are not a navsim Trajectory: {some(bare)}")
            predictions[key] = [{str(token): as_trajectory(plan) for token, plan in seed.items()} for seed in seeds]
        team = {field: content[field] for field in TEAM_FIELDS if field in content}
        caveats = Caveats.from_json(json.loads(content.get(_CAVEATS_KEY, "{}")))
        return Submission(team, predictions, caveats, tuple(flaws))


def as_trajectory(plan: Any) -> Trajectory:
    """From the devkit's Trajectory, or from the poses alone."""
    if not isinstance(plan, Record):
        return Trajectory(plan)
    return Trajectory(plan.poses, float(plan.trajectory_sampling.interval_length))


def read_team(path: Path) -> dict[str, str]:
    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, object]:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise ValueError(f"it has {repeated[0]!r} twice")
        return dict(pairs)

    team = read_json(path, object_pairs_hook=unique_keys)
    if missing := missing_team_fields(team if isinstance(team, dict) else {}):
        raise InputError(f"{path} must be a JSON object with text for {', '.join(map(repr, missing))}.")
    return {field: team[field].strip() for field in TEAM_FIELDS}


def missing_team_fields(team: Mapping[str, Any]) -> list[str]:
    return [field for field in TEAM_FIELDS if not (isinstance(team.get(field), str) and team[field].strip())]


def write_submission(path: Path, submission: Submission) -> None:
    """Written opcode by opcode, since `pickle` would need the devkit's classes and its NumPy 1.23 to be installed."""
    content = {**submission.team, **submission.predictions}
    if caveats := submission.caveats.to_json():
        content[_CAVEATS_KEY] = json.dumps(caveats)
    with atomic(path) as temporary:
        temporary.write_bytes(pickle.PROTO + b"\x04" + _encode(content) + pickle.STOP)


def _encode(value: Any) -> bytes:
    if isinstance(value, Trajectory):
        return _encode_trajectory(value)
    if isinstance(value, dict):
        return pickle.MARK + b"".join(_encode(key) + _encode(item) for key, item in value.items()) + pickle.DICT
    if isinstance(value, list):
        return pickle.MARK + b"".join(map(_encode, value)) + pickle.LIST
    if isinstance(value, str):
        return pickle.BINUNICODE + struct.pack("<I", len(value.encode())) + value.encode()
    if isinstance(value, float):
        return pickle.BINFLOAT + struct.pack(">d", value)
    if isinstance(value, bytes):  # It is encoded already.
        return value
    return pickle.BININT + struct.pack("<i", value)


def _encode_trajectory(plan: Trajectory) -> bytes:
    rows = np.asarray(plan.poses, np.float32).tolist()
    # This is the call numpy.array(rows, "float32").
    poses = _name("numpy", "array") + _encode(rows) + _encode("float32") + pickle.TUPLE2 + pickle.REDUCE
    interval_s = plan.interval_s or 0.5
    sampling = _object(
        "nuplan.planning.simulation.trajectory.trajectory_sampling",
        "TrajectorySampling",
        {"num_poses": len(rows), "time_horizon": len(rows) * interval_s, "interval_length": interval_s},
    )
    return _object("navsim.common.dataclasses", "Trajectory", {"poses": poses, "trajectory_sampling": sampling})


def _name(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _object(module: str, name: str, fields: dict[str, Any]) -> bytes:
    return _name(module, name) + pickle.EMPTY_TUPLE + pickle.NEWOBJ + _encode(fields) + pickle.BUILD
