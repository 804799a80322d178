"""`submission.pkl`, for both leaderboards."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from world4scorer.errors import InputError
from world4scorer.files import atomic, read_json
from world4scorer.readers.pickles import expecting, load_pickle

TEAM_FIELDS = ("team_name", "authors", "email", "institution", "country / region")
V1_KEY, STAGE_KEYS = "predictions", ("first_stage_predictions", "second_stage_predictions")


class Submission(NamedTuple):
    team: dict[str, Any]
    predictions: dict[str, list[dict[str, np.ndarray]]]  # V1_KEY or STAGE_KEYS, then one dictionary per seed.


def read_submission(path: Path) -> Submission:
    content = load_pickle(path)
    with expecting(path, "a NAVSIM submission"):
        if not isinstance(content, dict):
            raise TypeError(f"it holds a {type(content).__name__} instead of a dictionary")
        keys = STAGE_KEYS if any(key in content for key in STAGE_KEYS) else (V1_KEY,)
        predictions = {}
        for key in keys:
            if not isinstance(content[key], list) or not content[key]:
                raise TypeError(f"{key} must be a list with one dictionary of token -> Trajectory")
            predictions[key] = [
                {str(token): _poses(token, value) for token, value in seed.items()} for seed in content[key]
            ]
        return Submission({field: content[field] for field in TEAM_FIELDS if field in content}, predictions)


def _poses(token: str, trajectory: Any) -> np.ndarray:
    if not hasattr(trajectory, "poses"):
        raise TypeError(f"the plan for {token} is not a navsim Trajectory")
    if trajectory.trajectory_sampling.time_horizon != 4:
        raise ValueError(f"the plan for {token} covers {trajectory.trajectory_sampling.time_horizon} s instead of 4")
    return np.asarray(trajectory.poses)


def read_team(path: Path) -> dict[str, str]:
    team = read_json(path)
    if missing := missing_team_fields(team if isinstance(team, dict) else {}):
        raise InputError(f"{path} must be a JSON object with text for {', '.join(map(repr, missing))}.")
    return {field: team[field] for field in TEAM_FIELDS}


def missing_team_fields(team: Mapping[str, Any]) -> list[str]:
    return [field for field in TEAM_FIELDS if not (isinstance(team.get(field), str) and team[field].strip())]


def write_submission(path: Path, submission: Submission) -> None:
    """Written opcode by opcode, since `pickle` would need the devkit's classes and its NumPy 1.23 to be installed."""
    with atomic(path) as temporary:
        temporary.write_bytes(
            pickle.PROTO + b"\x04" + _encode({**submission.team, **submission.predictions}) + pickle.STOP
        )


def _encode(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        poses = _name("numpy", "array") + _encode(value.astype(np.float32).tolist()) + _encode("float32")
        sampling = {"num_poses": len(value), "time_horizon": 4.0, "interval_length": 4.0 / len(value)}
        fields = {
            "poses": poses + pickle.TUPLE2 + pickle.REDUCE,
            "trajectory_sampling": _object(
                "nuplan.planning.simulation.trajectory.trajectory_sampling", "TrajectorySampling", sampling
            ),
        }
        return _object("navsim.common.dataclasses", "Trajectory", fields)
    if isinstance(value, dict):
        return pickle.MARK + b"".join(_encode(key) + _encode(item) for key, item in value.items()) + pickle.DICT
    if isinstance(value, list):
        return pickle.MARK + b"".join(map(_encode, value)) + pickle.LIST
    if isinstance(value, str):
        return pickle.BINUNICODE + struct.pack("<I", len(value.encode())) + value.encode()
    if isinstance(value, float):
        return pickle.BINFLOAT + struct.pack(">d", value)
    return value if isinstance(value, bytes) else pickle.BININT + struct.pack("<i", value)


def _name(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _object(module: str, name: str, fields: dict[str, Any]) -> bytes:
    return _name(module, name) + pickle.EMPTY_TUPLE + pickle.NEWOBJ + _encode(fields) + pickle.BUILD
