"""v2's reactive traffic: each vehicle follows the IDM along the lane it starts in, and brakes for the ego.

The work is done in the world frame. A vehicle's *rail* is that lane's baseline. A *strip* is a stretch of rail, widened
to the vehicle: (x, y, arc) at its start and at its end, the span of rail vertices between them, and its half width.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from world4scorer.kernels import helper, inline, kernel
from world4scorer.pdm.geometry import (
    Box,
    along,
    axes_of,
    box_gap,
    box_into,
    box_out_of,
    boxes_touch,
    bulge,
    nearest,
    point_gap_squared,
)
from world4scorer.pdm.rollout import DT_S, STEPS
from world4scorer.pdm.traffic import TRACK, finish_track, logged_box, put_box, start_box, start_track, track_box
from world4scorer.scene.grid import holds, locate
from world4scorer.scene.log import VEHICLE
from world4scorer.scene.map import ARC, INTERSECTION, LANE, LANE_CONNECTOR, Map, X, Y

SNAP_M = 3.0
RANGE_M = 100.0
PARKED_MPS = 0.1
DEFAULT_SPEED_MPS = 10.0
MIN_GAP_M, HEADWAY_S, ACCELERATION_MPS2, BRAKING_MPS2 = 1.0, 1.5, 1.0, 2.0
_STRAIGHT_M = 5e-4  # A strip that strays less from its chord is taken as a box.
_STACK = 128  # Halving two rails of 2³² vertices needs 65 rows.

Strip = tuple[float, float, float, float, float, float, float, float, float]
_AGENT = np.dtype(
    [
        ("box", "<f8", (6,)),  # Where it is drawn.
        ("body", "<f8", (9,)),  # Its box, as a strip.
        ("claim", "<f8", (9,)),  # The strip that it will cover within its headway. It occupies both.
        *((name, "<f8") for name in ("radius_m", "arc_m", "speed_mps", "goal_mps", "heading")),
        *((name, "<i8") for name in ("first", "stop", "row")),
        *((name, "?") for name in ("active", "parked", "shown")),
    ],
    align=True,
)


@inline
def idm(speed: float, free: float, gap_m: float, lead_mps: float, acceleration: float, braking: float) -> float:
    """The intelligent driver model's acceleration. `free` is the speed over its goal, raised to the model's power."""
    wanted_m = MIN_GAP_M + HEADWAY_S * speed + speed * (speed - lead_mps) / (2 * math.sqrt(acceleration * braking))
    return min(max(acceleration * (1.0 - free - (wanted_m / max(gap_m, MIN_GAP_M)) ** 2), -braking), acceleration)


@inline
def _box(row: Any) -> Box:
    return row[0], row[1], row[2], row[3], row[4], row[5]


@inline
def _load(row: Any) -> Strip:
    return row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8]


@inline
def _save(row: Any, values: Any) -> None:
    for i in range(len(values)):
        row[i] = values[i]


@helper
def _strip(line: Any, agent: Any, from_m: float, to_m: float) -> Strip:
    end_m = line[agent.stop - 1, ARC]
    if from_m >= end_m:  # Parity: past the end, the last segment stands in.
        from_m = line[agent.stop - 2, ARC]
    from_m, to_m = max(from_m, 0.0), min(to_m, end_m)
    x0, y0, _, first = along(line, agent.first, agent.stop, from_m)
    x1, y1, _, stop = along(line, agent.first, agent.stop, to_m)
    return x0, y0, from_m, x1, y1, to_m, float(first), float(stop), agent.box[5]


@inline
def _cover(strip: Strip) -> tuple[Box, float]:
    """A box around a strip, and how far the strip bends: 0 if the box is the strip."""
    x0, y0, from_m, x1, y1, to_m, first, stop, width = strip
    dx, dy = x1 - x0, y1 - y0
    chord_m, bend_m = math.sqrt(dx * dx + dy * dy), bulge(to_m - from_m, dx, dy)
    cos, sin = (dx / chord_m, dy / chord_m) if chord_m > 0.0 else (1.0, 0.0)
    if first >= stop or bend_m < _STRAIGHT_M:
        return (x0 + dx / 2, y0 + dy / 2, cos, sin, chord_m / 2, width if chord_m > 1e-7 else 0.0), 0.0
    return (x0 + dx / 2, y0 + dy / 2, cos, sin, (to_m - from_m) / 2 + width, width + bend_m), bend_m


@helper
def _strip_gap(line: Any, stack: Any, a: Strip, b: Strip, within_m: float) -> float:
    """The distance between two strips, or inf if it is more than `within_m`. Halves whichever bends more."""
    best_m, depth = math.inf, 1
    _save(stack[0, 0], a)
    _save(stack[0, 1], b)
    while depth and best_m > 0.0:
        depth -= 1
        a, b = _load(stack[depth, 0]), _load(stack[depth, 1])
        (a_box, a_bend), (b_box, b_bend) = _cover(a), _cover(b)
        if within_m == 0.0 and not boxes_touch(a_box, b_box):
            continue
        gap_m = box_gap(a_box, b_box)
        if gap_m > within_m:
            continue
        if a_bend == 0.0 and b_bend == 0.0:
            within_m = best_m = gap_m
            continue
        if b_bend > a_bend:
            a, b, b_box = b, a, a_box
        middle = int(a[6] + a[7]) // 2
        x, y, arc_m = line[middle, X], line[middle, Y], line[middle, ARC]
        head = (a[0], a[1], a[2], x, y, arc_m, a[6], float(middle), a[8])
        tail = (x, y, arc_m, a[3], a[4], a[5], middle + 1.0, a[7], a[8])
        head_nearer = math.hypot(a[0] - b_box[0], a[1] - b_box[1]) < math.hypot(a[3] - b_box[0], a[4] - b_box[1])
        for half in (tail, head) if head_nearer else (head, tail):
            _save(stack[depth, 0], half)
            _save(stack[depth, 1], b)
            depth += 1
    return best_m


@helper
def _occupy(agent: Any, box: Box) -> None:
    x, y, cos, sin, length, width = box
    body = (x - length * cos, y - length * sin, 0.0, x + length * cos, y + length * sin, 2 * length, 0.0, 0.0, width)
    _save(agent.box, box)
    _save(agent.body, body)
    _save(agent.claim, body)
    agent.radius_m = length + width


@helper
def _find_rail(road_map: Map, box: Any) -> tuple[bool, int, float, float, float, float]:
    """Whether a BOX is on a lane or junction; its rail (or -1); and the arc length and pose where it snaps to it."""
    x, y, line = box.pose[0], box.pose[1], road_map.baselines
    first, stop, bit = locate(road_map, x, y)
    in_junction = in_lane = False
    rail, least, arc_m, snap_x, snap_y, heading = -1, math.inf, 0.0, 0.0, 0.0, 0.0
    for position in range(first, stop):
        entry = road_map.entries[position]
        if not holds(road_map, entry, bit, x, y):
            continue
        in_junction |= entry.layer == INTERSECTION
        in_lane |= entry.layer == LANE
        span = road_map.polygons[entry.polygon].baseline
        if span[1] > span[0] and (entry.layer == LANE or (entry.layer == LANE_CONNECTOR and in_junction > in_lane)):
            start, end = int(span[0]), int(span[1])
            at_m = nearest(line, start, end, x, y, math.inf)[1]
            here = along(line, start, end, at_m)
            behind, ahead = here, along(line, start, end, at_m + 0.5)
            if ahead[0] == here[0] and ahead[1] == here[1]:
                behind = along(line, start, end, at_m - 0.5)
            chord = math.atan2(ahead[1] - behind[1], ahead[0] - behind[0])
            if abs(chord - box.pose[2]) < least:  # Parity: the difference is not wrapped.
                rail, least = entry.polygon, abs(chord - box.pose[2])
                arc_m, snap_x, snap_y, heading = at_m, here[0], here[1], chord
    return in_junction or in_lane, rail, arc_m, snap_x, snap_y, heading


@helper
def _activate(agents: Any, road_map: Map, boxes: Any, ego: Box, ego_mps: float) -> None:
    line, goal_mps = road_map.baselines, DEFAULT_SPEED_MPS
    for index in range(1, len(agents)):
        agent = agents[index]
        box = boxes[agent.row]
        on_road, rail, agent.arc_m, x, y, heading = _find_rail(road_map, box)
        speed = math.hypot(box.velocity_mps[0], box.velocity_mps[1])
        snaps = rail >= 0 and math.hypot(x - box.pose[0], y - box.pose[1]) <= SNAP_M
        agent.parked = (speed < PARKED_MPS and not on_road) or (rail >= 0 and not snaps)
        snapped = (x, y, math.cos(heading), math.sin(heading), box.length_m / 2, box.width_m / 2)
        agent.active = snaps and not boxes_touch(ego, snapped)
        for other in range(1, index):
            agent.active &= not (agents[other].active and boxes_touch(_box(agents[other].box), snapped))
        _occupy(agent, snapped if agent.active else logged_box(box))
        if agent.active:
            polygon = road_map.polygons[rail]
            if polygon.speed_limit_mps > 0.0:  # Parity: otherwise the previous vehicle's goal is inherited.
                goal_mps = polygon.speed_limit_mps
            agent.goal_mps = goal_mps
            agent.speed_mps = ego_mps if math.isnan(speed) else speed
            # Parity: the rail loses its last vertex and is never extended, so every vehicle brakes for its end.
            agent.first = polygon.baseline[0]
            agent.stop = max(polygon.baseline[1] - 1, agent.first + 2)
            agent.heading = along(line, agent.first, agent.stop, agent.arc_m)[2]


@helper
def _follow(agents: Any, index: int, line: Any, stack: Any) -> None:
    """Advance one vehicle behind the nearest of those that occupy the rest of its rail."""
    agent = agents[index]
    corridor = _strip(line, agent, agent.arc_m, math.inf)
    around = _cover(corridor)[0]
    gap_m, lead_mps = math.inf, 0.0
    for other_index in range(len(agents)):
        other = agents[other_index]
        if not other.active or other_index == index:
            continue
        if point_gap_squared(around, other.box[0], other.box[1]) > other.radius_m**2:
            continue
        parts = (_load(other.body), _load(other.claim))
        if _strip_gap(line, stack, corridor, parts[0], 0.0) and _strip_gap(line, stack, corridor, parts[1], 0.0):
            continue
        for strip in (_load(agent.claim), _load(agent.body)):
            for part in parts:
                apart_m = _strip_gap(line, stack, strip, part, gap_m)
                if apart_m < gap_m:
                    gap_m, lead_mps = apart_m, other.speed_mps * math.cos(other.heading - agent.heading)
    length, speed = agent.box[4], agent.speed_mps
    if gap_m == math.inf:
        gap_m = line[agent.stop - 1, ARC] - agent.arc_m - length
    acceleration = idm(speed, (speed / agent.goal_mps) ** 4, gap_m, lead_mps, ACCELERATION_MPS2, BRAKING_MPS2)
    agent.arc_m += DT_S * speed
    agent.speed_mps = max(speed + DT_S * acceleration, 0.0)

    x, y, agent.heading, _ = along(line, agent.first, agent.stop, agent.arc_m)
    _occupy(agent, (x, y, math.cos(agent.heading), math.sin(agent.heading), length, agent.box[5]))
    _save(agent.claim, _strip(line, agent, agent.arc_m - length, agent.arc_m + length + HEADWAY_S * agent.speed_mps))
    agent.radius_m += HEADWAY_S * agent.speed_mps + max(agent.arc_m - agent.claim[2] - length, 0.0)


@helper
def _show(agents: Any) -> None:
    """Parked vehicles vanish while another is on top of them."""
    for index in range(1, len(agents)):
        agents[index].shown = agents[index].active
    for index in range(1, len(agents)):
        agent = agents[index]
        if agent.parked:
            free = True
            for other_index in range(1, len(agents)):
                other = agents[other_index]
                close = abs(other.box[0] - agent.box[0]) <= other.radius_m + agent.radius_m
                if other.shown & close and boxes_touch(_box(agent.box), _box(other.box)):
                    free = False
            agent.shown = free


@helper
def _simulate(agents: Any, tracks: Any, road_map: Map, boxes: Any, pose: Any, size: Any, ego: Any, stack: Any) -> None:
    axes, start, line = axes_of(pose), start_box(size), road_map.baselines
    _activate(agents, road_map, boxes, box_out_of(axes, start), ego.speed_mps[0])
    for index in range(1, len(agents)):
        start_track(tracks[index - 1], boxes, agents[index].row)
        put_box(tracks[index - 1], 0, box_into(axes, logged_box(boxes[agents[index].row])))
    for k in range(STEPS - 1):
        # Parity: the others see the ego's box centred on its rear axle.
        _occupy(agents[0], box_out_of(axes, (ego.x[k], ego.y[k], ego.cos[k], ego.sin[k], start[4], start[5])))
        agents[0].active, agents[0].speed_mps, agents[0].heading = True, ego.speed_mps[k], pose[2] + ego.heading[k]
        for index in range(1, len(agents)):
            agent = agents[index]
            dx, dy = agent.box[0] - agents[0].box[0], agent.box[1] - agents[0].box[1]
            agent.active &= dx**2 + dy**2 <= RANGE_M**2
        for index in range(1, len(agents)):
            if agents[index].active:
                _follow(agents, index, line, stack)
        _show(agents)
        for index in range(1, len(agents)):
            if agents[index].shown:
                put_box(tracks[index - 1], k + 1, box_into(axes, _box(agents[index].box)))


@kernel
def react_to_plan(
    road_map: Map, frames: np.ndarray, boxes: np.ndarray, scene: np.ndarray, logged: np.ndarray, rollout: np.ndarray
) -> np.ndarray:
    """The TRACKs around one ROLLOUT (1,): the current frame's vehicles reacting, and the rest as in `logged`."""
    frame = frames[scene[0].frame]
    agents = np.zeros(frame.boxes[1] - frame.boxes[0] + 1, _AGENT)
    count = 1  # Agent 0 is the ego.
    for row in range(frame.boxes[0], frame.boxes[1]):
        if boxes[row].kind == VEHICLE:
            agents[count].row = row
            count += 1
    tracks, stack = np.empty(count - 1 + len(logged), TRACK), np.empty((_STACK, 2, 9))
    _simulate(agents[:count], tracks, road_map, boxes, frame.pose, scene[0].vehicle, rollout[0], stack)
    count -= 1
    for index in range(len(logged)):
        source = logged[index]
        if boxes[source.row].kind != VEHICLE:
            start_track(tracks[count], boxes, source.row)
            for k in range(0 if source.row < frame.boxes[1] else 1, STEPS):  # Step 0 is the frame as annotated.
                put_box(tracks[count], k, track_box(source, k))
            count += 1
    for index in range(count):
        finish_track(tracks[index])
    return tracks[:count]
