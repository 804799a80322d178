"""Recognise a file of plans in another convention than NAVSIM's.

A car cannot change its velocity much in a second, so a plan's first poses are known from the ego's velocity. Each
symptom is the mark of one mistake, and must show in most scenes. Plans that are merely bad show none.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from world4scorer.evaluation.sampling import path_headings
from world4scorer.pdm.plans import heading_suspicion
from world4scorer.scene.frames import wrap
from world4scorer.scene.log import FRAME_S
from world4scorer.scene.scene import Scene
from world4scorer.scene.store import SceneStore

_SAMPLED = 512
_MOVING_MPS = 3.0
_MOST = 0.8
_FEWEST = 3  # For the symptoms that one unusual plan could show by chance.
_TURN_M = 2.0  # To one side, after 4 s.
_AXLE_TO_CENTRE_M = 1.46
_OTHER_AXES = {
    1j: "they move along y, so x probably points right and y forward, or the two are swapped",
    -1j: "they move along -y, so x probably points left and y backward",
    -1: "they move against the ego's velocity, so x probably points backward",
}


def likely_mistake(plans: Mapping[str, np.ndarray], store: SceneStore) -> str:
    """Why plans (8, 3) or (40, 3) seem to follow another convention, or "" if they do not."""
    tokens = list(plans)[:: max(len(plans) // _SAMPLED, 1)]
    scenes = [store[token] for token in tokens]
    at_2_hz = np.array([plans[token] if len(plans[token]) == 8 else plans[token][4::5] for token in tokens])
    velocity_mps = np.array([(scene.ego.vx_mps, scene.ego.vy_mps) for scene in scenes])
    return (
        position_mistake(at_2_hz, velocity_mps)
        or heading_mistake(at_2_hz)
        or _mirrored(at_2_hz, np.array([_side_of_turn(scene) for scene in scenes]))
    )


def position_mistake(plans: np.ndarray, velocity_mps: np.ndarray) -> str:
    """Judges the first poses of plans (n, 8, 3) by the ego's velocity (n, 2)."""
    moving = np.linalg.norm(velocity_mps, axis=1) > _MOVING_MPS
    # As complex numbers, a step divided by the expected one is 1 when it is right, and 1j when it is turned left.
    points = plans[moving, :3, 0] + 1j * plans[moving, :3, 1]
    expected = FRAME_S * (velocity_mps[moving, 0] + 1j * velocity_mps[moving, 1])
    first_step = points[:, 0] / expected
    # The first steps' lengths, as multiples of the expected one. Unlike their directions, these hold in a bend.
    first, second, third = np.abs(np.diff(points, prepend=0).T / expected)
    second_is_right = np.abs(second - 1) < 0.4

    if _mostly((first < 0.05) & second_is_right):
        return "they start at the ego's own position, so the first pose is probably at 0 s instead of 0.5 s"
    for turn, cause in _OTHER_AXES.items():
        if _mostly(np.abs(first_step - turn) < 0.4):
            return cause
    if _mostly((first > 4) & (second < first / 2)):
        return "they start far from the ego, so they are probably in the world's frame, or reversed in time"
    if _mostly((np.abs(first - 1) < 0.2) & (second < 0.25), _FEWEST):
        return "their second pose is where the first is, so they probably hold steps instead of positions"
    ahead_m = (first - second) * np.abs(expected)
    then_steady = second_is_right & (np.abs(third - second) < 0.2)
    if _mostly((np.abs(ahead_m - _AXLE_TO_CENTRE_M) < 0.45) & then_steady, _FEWEST):
        return "they start about 1.5 m too far ahead, so they probably follow the car's centre instead of its rear axle"
    scale = float(np.median(first)) if moving.any() else 1.0
    scaled = (np.abs(first - scale) < 0.25 * scale) & (np.abs(second - scale) < 0.4 * scale)
    if (0.01 < scale < 0.6 or scale > 1.6) and _mostly(scaled, _FEWEST):
        rate_hz = np.format_float_positional(1 / (FRAME_S * scale), precision=1, fractional=False, trim="-")
        return (
            f"they move at {scale:.2f} times the ego's speed, so they are probably at about {rate_hz} Hz "
            "instead of 2 Hz, or not in metres"
        )
    return ""


def heading_mistake(plans: np.ndarray) -> str:
    """Judges the headings of plans (n, 8, 3) by their own paths."""
    if suspicion := heading_suspicion(plans):
        return suspicion
    sideways_m = np.abs(plans[:, -1, 1] - plans[:, -3, 1])  # In the last second.
    if not plans[..., 2].any() and (sideways_m > 0.5).any():
        return "they curve, but every heading is zero; the tracker steers by the headings"
    far = np.linalg.norm(plans[:, -1, :2], axis=1) > 10.0
    astray = np.abs(wrap(plans[far, :, 2] - path_headings(plans[far, :, :2], FRAME_S))) > 0.5
    if astray.size and astray.mean() > 0.5:
        return "their headings do not follow their paths, so they are probably in degrees or in the world's frame"
    return ""


def _mirrored(plans: np.ndarray, sides: np.ndarray) -> str:
    turning = (sides != 0) & (np.abs(plans[:, -1, 1]) > _TURN_M)
    if _mostly(plans[turning, -1, 1] * sides[turning] < 0, _FEWEST):
        return "they turn the opposite way to the route, so y probably points right, not left"
    return ""


def _side_of_turn(scene: Scene) -> int:
    """1 for left, -1 for right, 0 for neither: by the recorded drive, or without one by the driving command."""
    if not scene.has_human:
        return {"left": 1, "right": -1}.get(scene.command, 0)
    left_m = scene.human_future()[7, 1]
    return int(np.sign(left_m)) if abs(left_m) > _TURN_M else 0


def _mostly(shows: np.ndarray, fewest: int = 1) -> bool:
    return len(shows) >= fewest and bool(shows.mean() > _MOST)
