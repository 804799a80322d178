"""Match a user's files of plans to a store, and check them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from world4scorer.errors import InputError, some
from world4scorer.evaluation.conventions import likely_mistake
from world4scorer.evaluation.sampling import HORIZON_S, covers_horizon, path_headings, resample
from world4scorer.formats.navsim_submission import Trajectory
from world4scorer.formats.plan_files import read_plan_file
from world4scorer.jobs.progress import note
from world4scorer.pdm.plans import CONVENTION, MAX_VALUE, POSES, as_numbers
from world4scorer.scene.caveats import Caveats
from world4scorer.scene.store import SceneStore

Pools = dict[str, np.ndarray]  # By token: (n, 8, 3) or (n, 40, 3), the planner's choice first. Usually n is 1.


class PlanOptions(NamedTuple):
    """What the user says of a file of plans."""

    partial: bool = False  # Go on without the plans that are missing or unusable.
    interval_s: float | None = None  # Between two poses, where the file does not say.
    as_given: bool = False  # Take plans that seem to follow another convention.
    seed: int | None = None  # Take only this one, counted from 1.


class Plans(NamedTuple):
    seeds: list[Pools]  # All have the same tokens.
    caveats: Caveats

    @property
    def chosen(self) -> list[dict[str, np.ndarray]]:
        """For each seed, the first plan of every pool."""
        return [_first_plans(pools) for pools in self.seeds]

    @property
    def pool_size(self) -> int:
        return max(len(pool) for pools in self.seeds for pool in pools.values())


class Usable(NamedTuple):
    pools: Pools
    faults: dict[str, str]  # By token: why its plan cannot be used.
    derived_headings: bool


def load_plans(path: Path, store: SceneStore, tokens: Sequence[str], options: PlanOptions) -> Plans:
    """Checked plans for each of the tokens or, if `options.partial`, for those that every seed has."""
    file = read_plan_file(path)
    extra = [token for token in file.seeds[0] if token not in store]
    if extra and len(tokens) > 1:
        note(f"{len(extra)} plans in {path} are for scenes that {store.path} does not have: {some(extra)}.")
    if options.seed and options.seed > len(file.seeds):
        raise InputError(f"{path} has no seed {options.seed}, only {len(file.seeds)}.")
    seeds = []
    caveats = file.caveats
    for number, given in enumerate(file.seeds, 1):
        if options.seed not in (None, number):
            continue
        where = f"{path} (seed {number})" if len(file.seeds) > 1 else str(path)
        usable = usable_plans({token: given[token] for token in tokens if token in given}, options.interval_s)
        _require_plans(usable, tokens, where, options.partial)
        mistake = likely_mistake(_first_plans(usable.pools), store)
        if mistake and not (options.as_given or file.caveats.doubted_convention):
            raise InputError(
                f"The plans in {where} seem to follow another convention: {mistake}. {CONVENTION} "
                "Plans of x and y alone get headings along their path, and --interval sets another rate. "
                "If the plans are meant as they are, pass --as-given."
            )
        seeds.append(usable.pools)
        caveats |= Caveats(derived_headings=usable.derived_headings, doubted_convention=mistake)
    in_all = [token for token in seeds[0] if all(token in pools for pools in seeds)]
    if not in_all:
        raise InputError(f"No scene has a plan in every seed of {path}.")
    return Plans([{token: pools[token] for token in in_all} for pools in seeds], caveats)


def usable_plans(given: Mapping[str, Trajectory], interval_s: float | None = None) -> Usable:
    """The plans in the scorer's form, and what is wrong with the others."""
    pools = {}
    faults = {}
    derived_headings = False
    for token, trajectory in given.items():
        try:
            pool, step_s = _timed_pool(trajectory, interval_s)
        except ValueError as error:
            faults[token] = str(error)
            continue
        if pool.shape[-1] == 2:
            pool = np.dstack([pool, path_headings(pool, step_s)])
            derived_headings = True
        pools[token] = resample(pool, step_s)
    return Usable(pools, faults, derived_headings)


def describe_faults(faults: Mapping[str, str]) -> str:
    """The tokens, grouped by their fault."""
    by_fault: dict[str, list[str]] = {}
    for token, fault in faults.items():
        by_fault.setdefault(fault, []).append(token)
    phrases = [f"the plan for {some(tokens)} {fault}" for fault, tokens in by_fault.items()]
    if len(phrases) > 10:
        phrases = [*phrases[:10], "and others"]
    return "; ".join(phrases)


def _first_plans(pools: Pools) -> dict[str, np.ndarray]:
    return {token: pool[0] for token, pool in pools.items()}


def _require_plans(usable: Usable, tokens: Sequence[str], where: str, partial: bool) -> None:
    missing = [token for token in tokens if token not in usable.pools and token not in usable.faults]
    problems = []
    if missing:
        problems.append(f"{where} has no plan for {len(missing)} of {len(tokens)} scenes: {some(missing)}.")
    if usable.faults:
        count = f"{len(usable.faults)} of {len(tokens)} plans"
        problems.append(f"In {where}, {count} cannot be used: {describe_faults(usable.faults)}. {CONVENTION}")
    if not usable.pools:
        raise InputError(" ".join(problems) or f"There is no scene for the plans in {where}.")
    if problems and not partial:
        raise InputError(" ".join([*problems, "With --partial, `w4s score` goes on without them."]))
    if usable.faults:
        note(problems[-1])


def _timed_pool(trajectory: Trajectory, interval_s: float | None) -> tuple[np.ndarray, float]:
    """Plans (n, poses, 2 or 3) that cover 4 s, and their interval. A ValueError continues "the plan for TOKEN"."""
    try:
        poses = as_numbers(trajectory.poses)
    except ValueError:
        raise ValueError("is not an array of numbers") from None
    if poses.ndim not in (2, 3) or poses.shape[-1] not in (2, 3) or not poses.size:
        raise ValueError(f"has shape {poses.shape}")
    if not np.isfinite(poses).all():
        raise ValueError("holds nan or inf")
    if np.abs(poses).max() > MAX_VALUE:
        raise ValueError(f"holds values beyond ±{MAX_VALUE:.0f}, as in the world's frame")

    pool = poses.reshape(-1, *poses.shape[-2:])
    step_s = trajectory.interval_s
    if step_s is None:
        if _includes_the_present(pool, interval_s):
            pool = pool[:, 1:]
        if interval_s is None and pool.shape[1] not in POSES:
            raise ValueError(f"has shape {poses.shape}, and without --interval only 8 or 40 poses have a known rate")
        step_s = HORIZON_S / pool.shape[1] if interval_s is None else interval_s
    elif interval_s is not None and abs(step_s - interval_s) > 1e-6:
        raise ValueError(f"is stored with poses {step_s:g} s apart, against --interval {interval_s:g}")
    if not (np.isfinite(step_s) and covers_horizon(pool.shape[1], step_s)):
        raise ValueError(f"has shape {poses.shape}, which at {step_s:g} s a pose does not cover 4 s")
    return pool, step_s


def _includes_the_present(pool: np.ndarray, interval_s: float | None) -> bool:
    """Whether the poses are the ego's own, followed by exactly 4 s."""
    others = pool.shape[1] - 1
    exactly = others in POSES if interval_s is None else abs(others * interval_s - HORIZON_S) < 1e-6
    return exactly and not pool[:, 0].any()
