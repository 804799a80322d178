"""The other road users at 10 Hz, in the scene's ego frame, replayed from the log."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from world4scorer.kernels import helper, inline, kernel
from world4scorer.pdm.geometry import Axes, Box, axes_of, boxes_touch, into, reach, sincos, wrap
from world4scorer.pdm.rollout import DT_S, STEPS, STEPS_PER_FRAME, ego_box
from world4scorer.scene.log import BICYCLE, EGO, FUTURE_FRAMES, V2

TRACK_STEPS = 51  # v1 looks for near misses until 0.9 s after the rollout's end.
TTC_STEPS = 9
WINDOWS = 9  # Window w covers the ego's steps 5w to 5w + 4, and all that they look ahead to.
STOPPED_MPS = 0.05

TRACK = np.dtype(
    [
        *((name, "<f8", (TRACK_STEPS,)) for name in ("x", "y", "cos", "sin")),  # x is NaN while the track is absent.
        ("bounds", "<f8", (WINDOWS + 1, 4)),  # Min x, min y, max x, max y in each window, then in all.
        ("half_length_m", "<f8"),
        ("half_width_m", "<f8"),
        ("row", "<i4"),  # Its first sighting in Log.boxes.
        ("agent", "?"),
        ("stopped", "?"),
    ],
    align=True,
)


@inline
def track_box(track: Any, step: int) -> Box:
    k = np.uint64(step)
    return track.x[k], track.y[k], track.cos[k], track.sin[k], track.half_length_m, track.half_width_m


@inline
def put_box(track: Any, step: int, box: Box) -> None:
    track.x[step], track.y[step], track.cos[step], track.sin[step] = box[0], box[1], box[2], box[3]


@inline
def logged_box(box: Any) -> Box:
    """A BOX record as a box in the world frame."""
    return box.pose[0], box.pose[1], math.cos(box.pose[2]), math.sin(box.pose[2]), box.length_m / 2, box.width_m / 2


@inline
def start_box(vehicle: Any) -> Box:
    """The ego's box at step 0, in its own frame."""
    return 0.5 * (vehicle[1] - vehicle[2]), 0.0, 1.0, 0.0, 0.5 * (vehicle[1] + vehicle[2]), 0.5 * vehicle[0]


@helper
def start_track(track: Any, boxes: Any, row: int) -> None:
    """An absent track with the size and class of a sighting. Parity: "stopped" is settled here for good."""
    box = boxes[row]
    track.row, track.half_length_m, track.half_width_m = row, box.length_m / 2, box.width_m / 2
    track.agent = box.kind <= BICYCLE or box.kind == EGO
    track.stopped = math.hypot(box.velocity_mps[0], box.velocity_mps[1]) <= STOPPED_MPS
    for k in range(TRACK_STEPS):
        track.x[k] = track.y[k] = track.cos[k] = track.sin[k] = math.nan


@inline
def clear_bounds(bounds: Any, row: int) -> None:
    bounds[row, 0] = bounds[row, 1] = math.inf
    bounds[row, 2] = bounds[row, 3] = -math.inf


@inline
def grow_bounds(bounds: Any, row: int, left: float, bottom: float, right: float, top: float) -> None:
    bounds[row, 0], bounds[row, 1] = min(bounds[row, 0], left), min(bounds[row, 1], bottom)
    bounds[row, 2], bounds[row, 3] = max(bounds[row, 2], right), max(bounds[row, 3], top)


@inline
def bounds_meet(a: Any, i: int, b: Any, j: int) -> bool:
    return (a[i, 0] <= b[j, 2]) & (b[j, 0] <= a[i, 2]) & (a[i, 1] <= b[j, 3]) & (b[j, 1] <= a[i, 3])


@helper
def finish_track(track: Any) -> None:
    bounds = track.bounds
    for window in range(WINDOWS + 1):
        clear_bounds(bounds, window)
    for frame in range(WINDOWS + 2):
        left = bottom = math.inf
        right = top = -math.inf
        for k in range(frame * STEPS_PER_FRAME, min((frame + 1) * STEPS_PER_FRAME, TRACK_STEPS)):
            box = track_box(track, k)
            if not math.isnan(box[0]):
                dx, dy = reach(box)
                left, bottom = min(left, box[0] - dx), min(bottom, box[1] - dy)
                right, top = max(right, box[0] + dx), max(top, box[1] + dy)
        for window in range(max(frame - 2, 0), min(frame + 1, WINDOWS)):
            grow_bounds(bounds, window, left, bottom, right, top)
        grow_bounds(bounds, WINDOWS, left, bottom, right, top)


@helper
def sweep_ego(rollout: Any, vehicle: Any, bounds: Any) -> None:
    """Bounds, laid out like a track's, of the ego's box and of where it points within the time-to-collision test."""
    clear_bounds(bounds, WINDOWS)
    for window in range(WINDOWS):
        left = bottom = math.inf
        right = top = -math.inf
        for k in range(window * STEPS_PER_FRAME, min((window + 1) * STEPS_PER_FRAME, STEPS)):
            x, y, cos, sin, length, width = ego_box(rollout, vehicle, k)
            half_m = rollout.speed_mps[np.uint64(k)] * (0.5 * TTC_STEPS * DT_S)
            x, y = x + half_m * cos, y + half_m * sin
            dx, dy = reach((x, y, cos, sin, length + half_m + 1e-6, width + 1e-6))
            left, bottom, right, top = min(left, x - dx), min(bottom, y - dy), max(right, x + dx), max(top, y + dy)
        bounds[window, 0], bounds[window, 1], bounds[window, 2], bounds[window, 3] = left, bottom, right, top
        grow_bounds(bounds, WINDOWS, left, bottom, right, top)


@helper
def _interpolate(track: Any, boxes: Any, rows: Any, axes: Axes, ego_heading: float) -> None:
    """Poses between sightings. `rows` has each frame's row of `boxes`, or -1."""
    first = last = -1
    x = y = heading = 0.0
    for frame in range(len(rows)):
        if rows[frame] < 0:
            continue
        pose, step = boxes[rows[frame]].pose, frame * STEPS_PER_FRAME
        next_x, next_y = into(axes, pose[0], pose[1])
        turn = wrap(pose[2] - ego_heading - heading)
        if first < 0:
            first, last = step, step - 1
        for k in range(last + 1, step + 1):
            fraction = (k - last) / (step - last)
            track.x[k], track.y[k] = x + fraction * (next_x - x), y + fraction * (next_y - y)
            track.cos[k] = heading + fraction * turn
        x, y, heading, last = next_x, next_y, heading + turn, step
    if first == last:  # Parity: an object seen once is there throughout.
        for k in range((len(rows) - 1) * STEPS_PER_FRAME + 1):
            track.x[k], track.y[k], track.cos[k] = x, y, heading
    for k in range(TRACK_STEPS):
        track.sin[k], track.cos[k] = sincos(track.cos[k])


@helper
def _gather(frames: Any, boxes: Any, now: int, axes: Axes, slots: Any, rows: Any, bounds: Any) -> int:
    """Sort the window's boxes by track into `rows` (track, frame), with loose bounds; return the number of tracks."""
    count = 0
    for row in range(frames[now].boxes[0], frames[now + rows.shape[1] - 1].boxes[1]):
        slots[np.uint32(boxes[np.uint64(row)].track)] = -1
    for frame in range(rows.shape[1]):
        for row in range(frames[now + frame].boxes[0], frames[now + frame].boxes[1]):
            box = boxes[np.uint64(row)]
            if slots[np.uint32(box.track)] < 0:
                slots[np.uint32(box.track)] = count
                for other in range(rows.shape[1]):
                    rows[count, other] = -1
                clear_bounds(bounds, count)
                bounds[count, 4] = 0.5 * math.sqrt(box.length_m**2 + box.width_m**2)
                count += 1
            slot: Any = np.uint32(slots[np.uint32(box.track)])
            x, y = into(axes, box.pose[0], box.pose[1])
            rows[slot, frame], radius = row, bounds[slot, 4]
            grow_bounds(bounds, slot, x - radius, y - radius, x + radius, y + radius)
    return count


@kernel
def replay_traffic(
    frames: np.ndarray, boxes: np.ndarray, names: int, scene: np.ndarray, metric: int, rollouts: np.ndarray, raw: bool
) -> np.ndarray:
    """The logged TRACKs that the rollouts could meet, or all of them if there are no rollouts.

    `scene` is SCENE (1,) and `names` bounds the track ids. Unless `raw`, v2 drops what touches the ego at step 0.
    """
    now, vehicle, window = scene[0].frame, scene[0].vehicle, FUTURE_FRAMES[metric] + 1
    axes = axes_of(frames[now].pose)
    swept = np.empty((WINDOWS + 2, 4))
    clear_bounds(swept, WINDOWS + 1)
    for plan in range(len(rollouts)):
        sweep_ego(rollouts[plan], vehicle, swept)
        grow_bounds(swept, WINDOWS + 1, swept[WINDOWS, 0], swept[WINDOWS, 1], swept[WINDOWS, 2], swept[WINDOWS, 3])

    most = frames[now + window - 1].boxes[1] - frames[now].boxes[0]
    rows, bounds = np.empty((most, window), np.int32), np.empty((most, 5))
    slots = np.empty(names, np.int32)
    count = 0
    for slot in range(_gather(frames, boxes, now, axes, slots, rows, bounds)):
        if len(rollouts) == 0 or bounds_meet(bounds, slot, swept, WINDOWS + 1):
            slots[count] = slot
            count += 1

    tracks = np.empty(count, TRACK)
    kept = 0
    for position in range(count):
        track, sightings, first = tracks[kept], rows[slots[position]], 0
        while sightings[first] < 0:
            first += 1
        start_track(track, boxes, sightings[first])
        _interpolate(track, boxes, sightings, axes, frames[now].pose[2])
        if raw or metric != V2 or not boxes_touch(start_box(vehicle), track_box(track, 0)):
            finish_track(track)
            kept += 1
    return tracks[:kept]
