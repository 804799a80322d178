"""The sub-scores, one rule per function, and how they make a score."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from world4scorer.kernels import helper, inline, kernel
from world4scorer.pdm.areas import (
    STRETCH,
    assign_roles,
    drivable,
    lay_centerline,
    onto_centerline,
    out_of_lane,
    place,
)
from world4scorer.pdm.comfort import SIGNAL_ROWS, comfortable, history_steps, start_signals
from world4scorer.pdm.geometry import (
    Axes,
    Box,
    axes_of,
    box_out_of,
    boxes_touch,
    corner,
    into,
    out_of,
    polygon_touches,
    reach,
)
from world4scorer.pdm.outcomes import FORGIVABLE, VERDICT
from world4scorer.pdm.rollout import DT_S, STEPS, STEPS_PER_FRAME, ego_box
from world4scorer.pdm.traffic import (
    STOPPED_MPS,
    TTC_STEPS,
    WINDOWS,
    bounds_meet,
    clear_bounds,
    grow_bounds,
    start_box,
    sweep_ego,
    track_box,
)
from world4scorer.scene.grid import square_of
from world4scorer.scene.log import FUTURE_FRAMES, V2
from world4scorer.scene.map import Map
from world4scorer.scene.metrics import mean_weights

AHEAD_COS = math.cos(math.radians(30))  # Ahead is within 30° of the heading, and behind within 30° of its opposite.
TTC_MOVING_MPS = 0.005
DDC_WINDOW_STEPS = 11  # Parity: NAVSIM's second spans 11 steps.
DDC_FULL_CREDIT_M, DDC_HALF_CREDIT_M = 2.0, 6.0
LANE_KEEPING_M, LANE_KEEPING_STEPS = 0.5, 20
MIN_PROGRESS_M = 5.0
_NC, _DAC, _DDC, _TLC, _TTC, _LK = (1 << FORGIVABLE.index(name) for name in ("nc", "dac", "ddc", "tlc", "ttc", "lk"))
# Numba takes no dictionary, so the weights become constants.
_V1_EP, _V1_TTC, _V1_COMFORT = (float(mean_weights("v1")[name]) for name in ("ep", "ttc", "comfort"))
_V2_EP, _V2_TTC, _V2_LK, _V2_COMFORT = (float(mean_weights("v2")[name]) for name in ("ep", "ttc", "lk", "comfort"))

_CENTRE = 4
_PATH = np.dtype(
    [
        # The box's four corners and its centre: in the world frame, and in the map's index.
        *((name, "<f8", (_CENTRE + 1, STEPS)) for name in ("x", "y")),
        *((name, "<i8", (_CENTRE + 1, STEPS)) for name in ("tile", "square")),
        ("oncoming_m", "<f8", (STEPS,)),
        ("open_road", "<i8", (STEPS,)),  # The steps outside junctions.
        ("open_steps", "<i8"),  # How many of those there are.
        ("bounds", "<f8", (WINDOWS + 1, 4)),
    ]
)


@inline
def _bearing_cos(rollout: Any, step: int, box: Box) -> float:
    dx, dy = box[0] - rollout.x[step], box[1] - rollout.y[step]
    return (dx * rollout.cos[step] + dy * rollout.sin[step]) / math.sqrt(dx * dx + dy * dy)


@helper
def _at_fault(road_map: Map, roles: Any, axes: Axes, rollout: Any, ego: Box, track: Any, step: int) -> bool:
    if rollout.speed_mps[step] <= STOPPED_MPS:
        return False
    if track.stopped:  # Parity: even if it has since driven into the ego from behind.
        return True
    other = track_box(track, step)
    if _bearing_cos(rollout, step, other) < -AHEAD_COS:
        return False
    x, y = out_of(ego, ego[4], 0.0)
    bumper = (x, y, ego[2], ego[3], 0.0, ego[5])
    return boxes_touch(bumper, other) or out_of_lane(road_map, roles, box_out_of(axes, ego))


@helper
def _near_miss(road_map: Map, roles: Any, axes: Axes, rollout: Any, ego: Box, other: Box, step: int) -> bool:
    bearing_cos = _bearing_cos(rollout, step, other)
    if bearing_cos > AHEAD_COS:
        return True
    if bearing_cos < -AHEAD_COS:
        return False
    x, y = out_of(axes, rollout.x[step], rollout.y[step])
    tile, square = square_of(road_map.extent[0], x, y)
    return place(road_map, roles, tile, square, x, y)[0] or out_of_lane(road_map, roles, box_out_of(axes, ego))


@inline
def _first_contact(rollout: Any, vehicle: Any, swept: Any, track: Any, stop: int) -> int:
    for window in range(WINDOWS):
        if bounds_meet(swept, window, track.bounds, window):
            for k in range(window * STEPS_PER_FRAME, min((window + 1) * STEPS_PER_FRAME, stop)):
                if boxes_touch(ego_box(rollout, vehicle, k), track_box(track, k)):
                    return k
    return -1


@inline
def _first_projected_contact(rollout: Any, vehicle: Any, swept: Any, track: Any, stop: int) -> tuple[int, int]:
    """The first step, and look-ahead, at which the ego would touch the track if it kept straight on."""
    for window in range(WINDOWS):
        if bounds_meet(swept, window, track.bounds, window):
            area = track.bounds[window]
            mid_x, mid_y = 0.5 * (area[0] + area[2]), 0.5 * (area[1] + area[3])
            for k in range(window * STEPS_PER_FRAME, min((window + 1) * STEPS_PER_FRAME, stop)):
                speed = rollout.speed_mps[np.uint64(k)]
                x, y, cos, sin, length, width = ego_box(rollout, vehicle, k)
                beside_m = abs((mid_y - y) * cos - (mid_x - x) * sin) - width - 1e-6
                if (speed < TTC_MOVING_MPS) | (beside_m > (area[2] - mid_x) * abs(sin) + (area[3] - mid_y) * abs(cos)):
                    continue
                for ahead in range(0, TTC_STEPS + 1, 3):
                    shift_m = speed * (ahead * DT_S)  # Parity: forward, even when reversing.
                    shifted = (x + shift_m * cos, y + shift_m * sin, cos, sin, length, width)
                    if boxes_touch(shifted, track_box(track, k + ahead)):
                        return k, ahead
    return -1, 0


@helper
def _collisions(
    road_map: Map, roles: Any, axes: Axes, vehicle: Any, rollout: Any, swept: Any, tracks: Any, v2: bool, verdict: Any
) -> None:
    """NC and TTC. Parity: only a track's first contact counts, and a harmless one clears it for good."""
    verdict.nc = verdict.ttc = 1.0
    ttc_stop = STEPS - TTC_STEPS if v2 else STEPS
    for index in range(len(tracks)):
        track = tracks[index]
        if not bounds_meet(swept, WINDOWS, track.bounds, WINDOWS):
            continue
        k = _first_contact(rollout, vehicle, swept, track, verdict.nc_step if verdict.nc == 0.0 else STEPS)
        if k >= 0 and _at_fault(road_map, roles, axes, rollout, ego_box(rollout, vehicle, k), track, k):
            credit = 0.0 if track.agent else 0.5
            if credit < verdict.nc or (credit == verdict.nc and k < verdict.nc_step):
                verdict.nc, verdict.nc_step, verdict.nc_box = credit, k, track.row
        k, ahead = _first_projected_contact(rollout, vehicle, swept, track, ttc_stop)
        if k >= 0 and _near_miss(
            road_map, roles, axes, rollout, ego_box(rollout, vehicle, k), track_box(track, k + ahead), k
        ):
            verdict.ttc, verdict.ttc_step, verdict.ttc_ahead, verdict.ttc_box = 0.0, k, ahead, track.row
            ttc_stop = k


@helper
def _trace(extent: Any, axes: Axes, vehicle: Any, rollout: Any, path: Any) -> None:
    for which in range(_CENTRE + 1):
        for k in range(STEPS):
            box = box_out_of(axes, ego_box(rollout, vehicle, k))
            x, y = corner(box, which)
            path.x[which, k], path.y[which, k] = (box[0], box[1]) if which == _CENTRE else (x, y)
        for k in range(STEPS):
            path.tile[which, k], path.square[which, k] = square_of(extent, path.x[which, k], path.y[which, k])


@helper
def _drivable_area(road_map: Map, roles: Any, path: Any, verdict: Any) -> float:
    stop = STEPS
    for which in range(4):
        for k in range(stop):
            x, y = path.x[which, k], path.y[which, k]
            if not drivable(road_map, roles, path.tile[which, k], path.square[which, k], x, y):
                stop, verdict.dac_step, verdict.dac_corner = k, k, which
                break
    return 1.0 if stop == STEPS else 0.0


@helper
def _follow_centre(road_map: Map, roles: Any, v2: bool, path: Any) -> None:
    """Parity: "oncoming" means off the route, whichever way the ego is heading."""
    xs, ys, open_steps = path.x[_CENTRE], path.y[_CENTRE], 0
    for k in range(STEPS):
        junction, on_route = place(road_map, roles, path.tile[_CENTRE, k], path.square[_CENTRE, k], xs[k], ys[k])
        before = np.uint64(max(k - 1, 0))
        step_m = math.sqrt((xs[k] - xs[before]) ** 2 + (ys[k] - ys[before]) ** 2)
        path.oncoming_m[k] = 0.0 if on_route | (v2 & junction) else step_m
        path.open_road[np.uint64(open_steps)] = k
        open_steps += not junction
    path.open_steps = open_steps


@helper
def _driving_direction(path: Any, verdict: Any) -> float:
    """DDC: judge the worst second by the distance driven off the route."""
    worst_m = window_m = 0.0
    for k in range(STEPS):
        window_m += path.oncoming_m[k] - (path.oncoming_m[k - DDC_WINDOW_STEPS] if k >= DDC_WINDOW_STEPS else 0.0)
        if window_m > worst_m:
            worst_m, verdict.ddc_step = window_m, k
    verdict.ddc_m = worst_m
    if worst_m < DDC_FULL_CREDIT_M:
        return 1.0
    return 0.5 if worst_m < DDC_HALF_CREDIT_M else 0.0


@helper
def _lane_keeping(line: Any, stretches: Any, path: Any, verdict: Any) -> float:
    """LK: look for 20 steps in a row off the centre line; steps in junctions neither count nor interrupt.

    Each run is tested from its end, since one good step there rules out every run through it.
    """
    end, known = LANE_KEEPING_STEPS - 1, -1  # Steps up to `known` that are still in the run are off the line.
    while end < path.open_steps:
        at = end
        while at > known:
            k = path.open_road[at]
            if (
                onto_centerline(line, stretches, path.x[_CENTRE, k], path.y[_CENTRE, k], LANE_KEEPING_M)[0]
                <= LANE_KEEPING_M
            ):
                break
            at -= 1
        if at == known:
            verdict.lk_step = path.open_road[end]
            return 0.0
        end, known = at + LANE_KEEPING_STEPS, end
    return 1.0


@helper
def _find_red_lights(
    road_map: Map, frames: Any, lights: Any, counted: Any, now: int, frozen: bool, axes: Axes, red: Any, bounds: Any
) -> int:
    """List in `red` (polygon, one bit per frame) the `counted` connectors that show red, with ego-frame bounds."""
    count = 0
    for frame in range(FUTURE_FRAMES[V2] + 1):
        span = frames[now if frozen else now + frame].lights
        for row in range(span[0], span[1]):
            polygon, position, slot = lights[row].polygon, 0, 0
            while lights[row].red and position < len(counted) and counted[position] != polygon:
                position += 1
            if not lights[row].red or position == len(counted):
                continue
            while slot < count and red[slot, 0] != polygon:
                slot += 1
            if slot == count:
                red[slot, 0], red[slot, 1] = polygon, 0
                clear_bounds(bounds, slot)
                for vertex in range(road_map.polygons[polygon].vertices[0], road_map.polygons[polygon].vertices[1]):
                    x, y = into(axes, road_map.vertices[vertex, 0], road_map.vertices[vertex, 1])
                    if not math.isnan(x):
                        grow_bounds(bounds, slot, x - 1e-6, y - 1e-6, x + 1e-6, y + 1e-6)
                count += 1
            red[slot, 1] |= 1 << frame
    return count


@helper
def _traffic_lights(
    road_map: Map, axes: Axes, vehicle: Any, rollout: Any, swept: Any, red: Any, bounds: Any, verdict: Any
) -> float:
    """TLC. Parity: touching a red connector fails even for an ego that stands on it already."""
    stop = STEPS
    for slot in range(len(red)):
        if not bounds_meet(swept, WINDOWS, bounds, slot):
            continue
        span = road_map.polygons[red[slot, 0]].vertices
        for k in range(stop):
            box = ego_box(rollout, vehicle, k)
            dx, dy = reach(box)
            near = bounds[slot, 0] - dx <= box[0] <= bounds[slot, 2] + dx
            near &= bounds[slot, 1] - dy <= box[1] <= bounds[slot, 3] + dy
            shown = red[slot, 1] >> (k // STEPS_PER_FRAME) & 1
            if near and shown and polygon_touches(road_map.vertices, span[0], span[1], box_out_of(axes, box)):
                stop = verdict.tlc_step = k
                verdict.tlc_polygon = red[slot, 0]
                break
    return 1.0 if stop == STEPS else 0.0


@helper
def _combine(verdict: Any, v2: bool, reference_m: float, forgiven: int) -> None:
    """EP, the human filter and the score. Progress is measured against the reference alone, never other plans."""
    multiplier = verdict.nc * verdict.dac * (verdict.ddc * verdict.tlc if v2 else 1.0)
    verdict.safe_progress_m = verdict.progress_m * multiplier
    best_m = max(verdict.safe_progress_m, reference_m)
    if not v2:
        # Parity: half a collision counts here and again in the multiplier.
        verdict.ep = verdict.safe_progress_m / best_m if best_m > MIN_PROGRESS_M else np.ceil(multiplier)
        weighted = _V1_EP * verdict.ep + _V1_TTC * verdict.ttc + _V1_COMFORT * verdict.comfort
        verdict.score = multiplier * weighted / (_V1_EP + _V1_TTC + _V1_COMFORT)
        return
    verdict.ep = min(verdict.progress_m / best_m, 1.0) if best_m > MIN_PROGRESS_M else 1.0
    verdict.nc = 1.0 if forgiven & _NC else verdict.nc
    verdict.dac = 1.0 if forgiven & _DAC else verdict.dac
    verdict.ddc = 1.0 if forgiven & _DDC else verdict.ddc
    verdict.tlc = 1.0 if forgiven & _TLC else verdict.tlc
    verdict.ttc = 1.0 if forgiven & _TTC else verdict.ttc
    verdict.lk = 1.0 if forgiven & _LK else verdict.lk
    multiplier = verdict.nc * verdict.dac * verdict.ddc * verdict.tlc
    weighted = _V2_EP * verdict.ep + _V2_TTC * verdict.ttc + _V2_LK * verdict.lk + _V2_COMFORT * verdict.comfort
    verdict.score = multiplier * weighted / (_V2_EP + _V2_TTC + _V2_LK + _V2_COMFORT)


@kernel
def judge_rollouts(
    road_map: Map,
    frames: np.ndarray,
    lights: np.ndarray,
    polygons: np.ndarray,
    scenes: np.ndarray,
    metric: int,
    rollouts: np.ndarray,
    tracks: np.ndarray,
    reference_m: float,
    forgiven: int,
    planning: bool,
) -> np.ndarray:
    """One VERDICT per rollout, for the SCENE in `scenes` (1,).

    `planning` is PDM-Closed's view: the lights stay as they are, all on the corrected route count, and v2 ignores
    comfort.
    """
    scene = scenes[0]
    v2 = metric == V2
    now, vehicle = scene.frame, scene.vehicle
    axes = axes_of(frames[now].pose)
    roles = np.zeros(len(road_map.polygons), np.uint8)
    assign_roles(roles, polygons, scene)

    stretches = np.empty(scene.centerline[1] - scene.centerline[0], STRETCH)
    lay_centerline(stretches, road_map, polygons[scene.centerline[0] : scene.centerline[1]])
    start = box_out_of(axes, start_box(vehicle))
    start_m = onto_centerline(road_map.baselines, stretches, start[0], start[1], math.inf)[1]

    span = scene.route if planning else scene.signalled
    red, red_bounds = np.empty((span[1] - span[0], 2), np.int64), np.empty((span[1] - span[0], 4))
    counted = polygons[span[0] : span[1]]
    red_count = _find_red_lights(road_map, frames, lights, counted, now, planning, axes, red, red_bounds) if v2 else 0
    red = red[:red_count]

    past_steps = history_steps(frames, now) if v2 and scene.history else 0
    signals = np.empty((SIGNAL_ROWS, past_steps + STEPS))
    start_signals(signals, frames, now)

    paths, verdicts = np.empty(1, _PATH), np.zeros(len(rollouts), VERDICT)
    for plan in range(len(rollouts)):
        # A record does not keep its array alive, so `paths` is named inside the loop.
        rollout, verdict, path = rollouts[plan], verdicts[plan], paths[0]
        sweep_ego(rollout, vehicle, path.bounds)
        _collisions(road_map, roles, axes, vehicle, rollout, path.bounds, tracks, v2, verdict)
        _trace(road_map.extent[0], axes, vehicle, rollout, path)
        verdict.dac = _drivable_area(road_map, roles, path, verdict)
        _follow_centre(road_map, roles, v2, path)
        verdict.ddc = _driving_direction(path, verdict)
        end_m = onto_centerline(road_map.baselines, stretches, path.x[_CENTRE, -1], path.y[_CENTRE, -1], math.inf)[1]
        verdict.progress_m = max(end_m - start_m, 0.0)
        verdict.comfort = (v2 and planning) or comfortable(rollout, signals, v2, verdict)
        verdict.lk = _lane_keeping(road_map.baselines, stretches, path, verdict) if v2 else 1.0
        verdict.tlc = _traffic_lights(road_map, axes, vehicle, rollout, path.bounds, red, red_bounds, verdict)
        _combine(verdict, v2, reference_m, forgiven)
    return verdicts
