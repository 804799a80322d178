"""Plans as callers give them, checked and converted for the kernels."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from world4scorer.errors import InputError, PlanWarning
from world4scorer.kernels import kernel

POSES = (8, 40)  # 4 s at 2 Hz or at 10 Hz.
MAX_VALUE = 10_000.0
CONVENTION = "Give x (forward), y (left) and heading (radians) in the ego frame, every 0.5 s from 0.5 s to 4 s."
_SUSPICIONS = (
    "",
    "the headings are about 57 times the direction of travel, so they are probably in degrees",
    "the plans turn, but every heading is zero; the tracker steers by the headings",
    "the headings turn against the direction of travel, so y probably points right",
)
_NONE, _DEGREES, _NO_HEADINGS, _MIRRORED = range(len(_SUSPICIONS))
_PLANS_SAMPLED = 16


def as_array(plans: Any, what: str = "plans") -> np.ndarray:
    """Any array-like or tensor as a contiguous, writable float64 array."""
    try:
        return as_numbers(plans)
    except ValueError as error:
        raise InputError(f"{what} must be an array of numbers: {error}. {CONVENTION}") from error


def as_numbers(plans: Any) -> np.ndarray:
    """As `as_array`, with a ValueError that gives only the cause."""
    try:
        array = plans if type(plans) is np.ndarray else np.asarray(_unwrap(plans))
    except (TypeError, RuntimeError) as error:
        raise ValueError(error) from error
    if array.dtype.kind not in "fiu":
        raise ValueError(f"found values of type {array.dtype}")
    return array.astype(np.float64, order="C")


def _unwrap(plans: Any) -> Any:
    """Tensors and masked arrays, alone or in lists, as plain arrays."""
    if hasattr(plans, "detach"):
        return plans.detach().cpu().double().numpy()
    if isinstance(plans, (list, tuple)):
        return plans if _starts_with_a_number(plans) else [_unwrap(item) for item in plans]
    if np.ma.is_masked(plans):
        raise ValueError("some values are masked, and a mask has no score; leave those plans out")
    return plans


def _starts_with_a_number(nested: Any) -> bool:
    """Lists of Python's own numbers need no unwrapping, and walking through them would take longer than scoring."""
    for _ in range(4):
        if isinstance(nested, (list, tuple)) and nested:
            nested = nested[0]
    return isinstance(nested, (int, float))


def checked(plans: Any, what: str = "plans", warn: bool = True) -> np.ndarray:
    """Plans (n, 8, 3) or (n, 40, 3). A single plan counts as n = 1."""
    array = as_array(plans, what)
    if array.ndim not in (2, 3) or array.shape[-2] not in POSES or array.shape[-1] != 3:
        raise InputError(f"{what} has shape {array.shape}; expected (n, 8, 3), or (n, 40, 3) at 10 Hz. {CONVENTION}")
    if array.ndim == 2:
        array = array[None]
    bad, suspicion = _inspect_plans(array)
    if bad >= 0:
        value = array[bad][~(np.abs(array[bad]) <= MAX_VALUE)][0]
        which = f"Plan {bad} of {what}" if len(array) > 1 else what
        raise InputError(f"{which} holds {value}; values must be finite and within ±{MAX_VALUE:.0f}. {CONVENTION}")
    if suspicion and warn:
        warnings.warn(f"In {what}, {_SUSPICIONS[suspicion]}. {CONVENTION}", PlanWarning, stacklevel=4)
    return array


def heading_suspicion(plans: np.ndarray) -> str:
    """What `checked` would warn of in usable plans, or ""."""
    _, suspicion = _inspect_plans(plans)
    return _SUSPICIONS[suspicion]


@kernel
def _inspect_plans(plans: np.ndarray) -> tuple[int, int]:
    """The first plan with an unusable value (or -1), and the entry of _SUSPICIONS that the headings fit."""
    count, poses = plans.shape[0], plans.shape[1]
    for plan in range(count):
        usable = True
        for pose in range(poses):
            for column in range(3):
                usable &= abs(plans[plan, pose, column]) <= MAX_VALUE
        if not usable:
            return plan, _NONE

    # Regress the heading on the course (the direction of travel), late in the plans that clearly turn.
    course_course = course_heading = heading_heading = 0.0
    last = poses - 1
    second_earlier = last - poses // 4
    midway = last - poses // 8
    sampled = 0
    for plan in range(count):
        dx = plans[plan, last, 0] - plans[plan, second_earlier, 0]
        dy = plans[plan, last, 1] - plans[plan, second_earlier, 1]
        if dx > 1.0 and abs(dy) > 0.15 * dx and sampled < _PLANS_SAMPLED:
            course = math.atan2(dy, dx)
            heading = plans[plan, midway, 2]
            course_course += course * course
            course_heading += course * heading
            heading_heading += heading * heading
            sampled += 1
    if sampled and heading_heading == 0.0:
        return -1, _NO_HEADINGS
    if sampled == 0 or course_heading**2 < 0.9 * course_course * heading_heading:
        return -1, _NONE
    slope = course_heading / course_course
    if 35.0 < abs(slope) < 80.0:
        return -1, _DEGREES
    if -1.4 < slope < -0.6:
        return -1, _MIRRORED
    return -1, _NONE
