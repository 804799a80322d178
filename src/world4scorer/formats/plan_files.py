"""Files of plans by token, in the containers that people save. The plans themselves are not checked here."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib import format as npy

from world4scorer.errors import NPY_ERRORS, InputError, some
from world4scorer.formats.limits import GB, check_archive_size, check_file_size
from world4scorer.formats.navsim_submission import Trajectory, as_submission, as_trajectory, is_submission
from world4scorer.formats.pickles import Record, expecting, load_pickle
from world4scorer.formats.torch_files import read_state_dict
from world4scorer.jobs.files import atomic, read_json
from world4scorer.scene.caveats import NO_CAVEATS, Caveats

T = TypeVar("T")
MAX_BYTES = 1 * GB  # Unpacked.
_POSE_KEYS = ("poses", "trajectory", "trajectories", "plan", "plans", "candidates", "proposals")
_UTILITY_KEYS = {"candidates": "utility", "proposals": "pdm_score"}  # As in pool files.
# The archive's comment is this mark and then JSON, so `np.load` sees only the plans.
_CAVEATS_MARK = b"world4scorer_caveats "


class PlanFile(NamedTuple):
    seeds: list[dict[str, Trajectory]]  # By token. Only a submission can hold more than one seed.
    caveats: Caveats = NO_CAVEATS


def read_plan_file(path: Path) -> PlanFile:
    check_file_size(path, MAX_BYTES, "plans")
    with expecting(path, "a plans file"):
        content = _load(path)
        if not is_submission(content):
            return PlanFile([_unique(_entries(content), path)], _noted_caveats(path))
        submission = as_submission(content, path)
        stages = submission.predictions.values()
        if len({len(seeds) for seeds in stages}) > 1:
            raise ValueError("its two stages have different numbers of seeds")
        seeds = []
        for stages_of_seed in zip(*stages):
            plans = [item for stage in stages_of_seed for item in stage.items()]
            seeds.append(_unique(plans, path))
        return PlanFile(seeds, submission.caveats)


def read_plans(path: Path) -> dict[str, np.ndarray]:
    """Token -> poses, from what `write_plans` wrote."""
    (plans,) = read_plan_file(path).seeds
    return {token: plan.poses for token, plan in plans.items()}


def write_plans(path: Path, plans: Mapping[str, np.ndarray], caveats: Caveats = NO_CAVEATS) -> None:
    with atomic(path) as temporary:
        np.savez(temporary, tokens=np.array(list(plans)), poses=np.array(list(plans.values())))
        if noted := caveats.to_json():
            with zipfile.ZipFile(temporary, "a") as archive:
                archive.comment = _CAVEATS_MARK + json.dumps(noted).encode()


def _noted_caveats(path: Path) -> Caveats:
    """The caveats that `write_plans` was given."""
    if path.suffix.lower() != ".npz":
        return NO_CAVEATS
    with zipfile.ZipFile(path) as archive:
        comment = archive.comment
    if not comment.startswith(_CAVEATS_MARK):
        return NO_CAVEATS
    return Caveats.from_json(json.loads(comment.removeprefix(_CAVEATS_MARK)))


def read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            check_archive_size(archive, MAX_BYTES)
            # Member by member, since NumPy 1.23 takes quadratic time over an archive's keys.
            arrays = [
                (member.filename.removesuffix(".npy"), npy.read_array(archive.open(member)))
                for member in archive.infolist()
            ]
    except (*NPY_ERRORS, zipfile.BadZipFile, zlib.error, RuntimeError, MemoryError) as error:
        cause = "it holds pickled objects; save plain arrays" if "allow_pickle" in str(error) else error
        raise InputError(f"Cannot read {path}: {cause}.") from error
    return _unique(arrays, path)


def _load(path: Path) -> Any:
    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, object]:
        return _unique(pairs, path)

    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_npz(path)
    if suffix == ".json":
        return read_json(path, object_pairs_hook=unique_keys)
    if suffix == ".jsonl":
        return _read_json_lines(path, json.JSONDecoder(object_pairs_hook=unique_keys))
    if suffix in (".pkl", ".pickle"):
        return load_pickle(path)
    if suffix in (".pt", ".pth"):
        return read_state_dict(path)
    raise InputError(f"{path} is not a plans file; expected .npz, .json, .jsonl, .pkl or .pt.")


def _read_json_lines(path: Path, decoder: json.JSONDecoder) -> list[Any]:
    records = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        try:
            if line.strip():
                records.append(decoder.decode(line))
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"Line {number} of {path} is not valid JSON: {error}") from error
    return records


def _entries(content: Any) -> list[tuple[str, Trajectory]]:
    """From a list of records, from `tokens` beside their poses, or from a dictionary by token."""
    if isinstance(content, list):
        if not all(isinstance(record, dict) for record in content):
            raise TypeError("a list must hold one record for each scene, with its token and its poses")
        entries = [(record["token"], _trajectory(record)) for record in content]
    elif not isinstance(content, dict):
        raise TypeError(f"it holds a {type(content).__name__} instead of plans by token")
    elif "tokens" in content:
        tokens = content["tokens"]
        poses, interval_s = _trajectory(content)
        if len(tokens) != len(poses):
            raise ValueError(f"it has {len(tokens)} tokens for {len(poses)} plans")
        entries = [(token, Trajectory(plan, interval_s)) for token, plan in zip(tokens, poses)]
    else:
        entries = [(token, _trajectory(plan)) for token, plan in content.items()]
    return [(_token(token), plan) for token, plan in entries]


def _token(token: Any) -> str:
    if not isinstance(token, (str, bytes)):
        raise TypeError(f"its tokens must be strings, and one is a {type(token).__name__}")
    return token.decode() if isinstance(token, bytes) else str(token)


def _trajectory(plan: Any) -> Trajectory:
    """From the devkit's Trajectory, from a record that names its poses, or from the poses alone."""
    if isinstance(plan, Record):
        return as_trajectory(plan)
    if not isinstance(plan, dict):
        return Trajectory(plan)
    keys = [key for key in _POSE_KEYS if key in plan]
    if len(keys) != 1:
        raise ValueError(f"exactly one of {', '.join(_POSE_KEYS)} must name the poses, and it has {some(plan)}")
    poses = plan[keys[0]]
    if isinstance(poses, Record):
        return as_trajectory(poses)
    utility_key = _UTILITY_KEYS.get(keys[0])
    if utility_key in plan:
        poses = _best_first(np.asarray(poses), np.asarray(plan[utility_key], np.float64))
    interval_s = float(plan["interval_s"]) if "interval_s" in plan else None
    return Trajectory(poses, interval_s)


def _best_first(pool: np.ndarray, utility: np.ndarray) -> np.ndarray:
    """A pool (..., n, poses, 3) in the order of the planner's own utility (..., n), so that its choice is first."""
    if utility.shape != pool.shape[:-2] or np.isnan(utility).any():
        raise ValueError(f"its utilities {utility.shape} must be numbers, one for each of the plans {pool.shape}")
    order = np.argsort(-utility, axis=-1, kind="stable")
    return np.take_along_axis(pool, order[..., None, None], axis=-3)


def _unique(pairs: Iterable[tuple[str, T]], path: Path) -> dict[str, T]:
    plans: dict[str, T] = {}
    for token, poses in pairs:
        if token in plans:
            raise InputError(f"{path} has two plans for {token}.")
        plans[token] = poses
    return plans
