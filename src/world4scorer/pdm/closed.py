"""The compiled half of PDM-Closed, NAVSIM's reference planner: its forecast and its IDM proposals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from world4scorer.kernels import helper, kernel
from world4scorer.pdm.geometry import (
    Axes,
    Box,
    along,
    axes_of,
    box_gap,
    box_into,
    box_out_of,
    boxes_touch,
    nearest,
    polygon_gap,
    polygon_touches,
    reach,
)
from world4scorer.pdm.reactive import idm
from world4scorer.pdm.rollout import DT_S, STEPS
from world4scorer.pdm.traffic import (
    TRACK,
    TRACK_STEPS,
    finish_track,
    logged_box,
    put_box,
    start_box,
    start_track,
    track_box,
)
from world4scorer.scene.map import ARC

SPEED_FRACTIONS = (0.2, 0.4, 0.6, 0.8, 1.0)
ACCELERATION_MPS2, BRAKING_MPS2 = 1.5, 3.0
_PROPOSALS = len(SPEED_FRACTIONS)


@kernel
def forecast_traffic(boxes: np.ndarray, rows: np.ndarray, pose: np.ndarray, vehicle: np.ndarray) -> Any:
    """TRACKs that keep their speed along their heading, and whether each starts clear of the ego."""
    axes = axes_of(pose)
    tracks = np.empty(len(rows), TRACK)
    clear = np.empty(len(rows), np.bool_)
    for count, row in enumerate(rows):
        box = box_into(axes, logged_box(boxes[row]))
        clear[count] = not boxes_touch(start_box(vehicle), box)
        speed = _signed_speed(boxes[row])
        start_track(tracks[count], boxes, row)
        for k in range(TRACK_STEPS):
            moved_m = speed * DT_S * (k - k % 2)  # Parity: the forecast moves on every second step.
            moved = (box[0] + moved_m * box[2], box[1] + moved_m * box[3], box[2], box[3], box[4], box[5])
            put_box(tracks[count], k, moved)
        finish_track(tracks[count])
    return tracks, clear


@helper
def _signed_speed(box: Any) -> float:
    vx, vy = box.velocity_mps[0], box.velocity_mps[1]
    if math.isnan(vx + vy):
        return 0.0
    return math.hypot(vx, vy) * (1.0 if vx * math.cos(box.pose[2]) + vy * math.sin(box.pose[2]) > 0.0 else -1.0)


@helper
def _place_tracks(path: Any, corridor: Any, bounds: Any, axes: Axes, tracks: Any, step: int, arcs_m: Any) -> None:
    """Each track's arc length along the path if it is in the corridor, and -inf otherwise."""
    for index in range(len(tracks)):
        track = tracks[index]
        if step > 2 and track.x[step] == track.x[step - 2] and track.y[step] == track.y[step - 2]:
            continue
        box = box_out_of(axes, track_box(track, step))
        dx, dy = reach(box)
        near = bounds[0] - dx <= box[0] <= bounds[2] + dx and bounds[1] - dy <= box[1] <= bounds[3] + dy
        arcs_m[index] = -math.inf
        if near and polygon_touches(corridor, 0, len(corridor), box):
            arcs_m[index] = nearest(path, 0, len(path), box[0], box[1], math.inf)[1]


@helper
def _find_leader(
    ego: Box, arc_m: float, axes: Axes, tracks: Any, step: int, arcs_m: Any, vertices: Any, lights: Any, ranks: Any
) -> tuple[float, int, bool]:
    """The distance to the nearest shape ahead; its track, or -1 for a red light; and whether `ranks` left a tie."""
    gap_m, leader, rank, tied = math.inf, -1, 0, False
    for shape in range(len(tracks) + len(lights)):
        index, light = (shape, -1) if shape < len(tracks) else (-1, shape - len(tracks))
        if index >= 0 and arcs_m[index] > arc_m:
            apart_m = box_gap(ego, box_out_of(axes, track_box(tracks[index], step)))
        elif light >= 0 and lights[light, 2] > arc_m:
            apart_m = polygon_gap(vertices, int(lights[light, 0]), int(lights[light, 1]), ego)
        else:
            continue
        tied |= apart_m == gap_m and ranks[shape] == rank and index != leader
        if apart_m < gap_m or (apart_m == gap_m and ranks[shape] < rank):
            gap_m, leader, rank = apart_m, index, ranks[shape]
    return gap_m, leader, tied


@kernel
def project_points(path: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The arc lengths (n,) at which a line comes nearest to points (n, 2)."""
    arcs_m = np.empty(len(points))
    for index in range(len(points)):
        arcs_m[index] = nearest(path, 0, len(path), points[index, 0], points[index, 1], math.inf)[1]
    return arcs_m


@kernel
def propose_along_path(
    path: np.ndarray,
    start_m: float,
    corridor: np.ndarray,
    bounds: np.ndarray,
    limit_mps: float,
    frame: np.ndarray,
    vehicle: np.ndarray,
    boxes: np.ndarray,
    tracks: np.ndarray,
    vertices: np.ndarray,
    lights: np.ndarray,
    ranks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """World poses (5, 41, 3), one row per speed fraction, for the FRAME in `frame` (1,).

    `corridor` holds the rings, and `bounds` the bounds, of the ground that the path sweeps. Each row of `lights` is
    a red connector: its span of `vertices`, and its arc length or -inf. `ranks` (41, tracks + lights) orders
    leaders that are equally near. The second result marks the steps at which it left a tie.
    """
    axes = axes_of(frame[0].pose)
    body = start_box(vehicle)
    poses, track_arcs_m = np.empty((_PROPOSALS, STEPS, 3)), np.empty(len(tracks))
    ties = np.zeros(STEPS, np.bool_)
    # Parity: leaders start at zero, so on its first step a moving ego brakes for an obstacle that is not there.
    state = np.zeros((_PROPOSALS, 4))  # Arc length and speed, of the proposal and of its leader's rear.
    for proposal in range(_PROPOSALS):
        state[proposal, 0], state[proposal, 1] = start_m, frame[0].motion[0]
    for k in range(STEPS):
        if k > 0 and k % 2 == 0:
            _place_tracks(path, corridor, bounds, axes, tracks, k, track_arcs_m)
            lead_mps = rear_m = 0.0  # Parity: a proposal inherits what it does not set from the slower ones.
            for proposal in range(_PROPOSALS):
                pose, arc_m = poses[proposal, k - 1], state[proposal, 0]
                ego = box_out_of(axes_of(pose), body)
                gap_m, leader, tied = _find_leader(
                    ego, arc_m, axes, tracks, k, track_arcs_m, vertices, lights, ranks[k]
                )
                ties[k] |= tied
                lead_m = arc_m + gap_m
                if gap_m == math.inf:
                    lead_m, rear_m = path[len(path) - 1, ARC], body[4]
                elif leader >= 0:
                    box = boxes[tracks[leader].row]
                    lead_mps = abs(_signed_speed(box)) * math.cos(box.pose[2] - pose[2])
                state[proposal, 2], state[proposal, 3] = lead_m - rear_m, lead_mps
        for proposal in range(_PROPOSALS):
            arc_m, speed = state[proposal, 0], state[proposal, 1]
            if k > 0:
                free = (speed / (SPEED_FRACTIONS[proposal] * limit_mps)) ** 10
                gap_m, lead_mps = state[proposal, 2] - arc_m, state[proposal, 3]
                arc_m = state[proposal, 0] = arc_m + DT_S * speed
                state[proposal, 1] += DT_S * idm(speed, free, gap_m, lead_mps, ACCELERATION_MPS2, BRAKING_MPS2)
            x, y, heading, _ = along(path, 0, len(path), max(arc_m, 1e-5))
            poses[proposal, k, 0], poses[proposal, k, 1], poses[proposal, k, 2] = x, y, heading
    return poses, ties
