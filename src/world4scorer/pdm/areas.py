"""Where the ego is on the map. Points and boxes here are in the world frame.

Parity: polygons are tested one by one, so their borders and the slivers between them are off the road.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from world4scorer.kernels import helper, inline
from world4scorer.pdm.geometry import Box, corner, nearest, onto_segment
from world4scorer.scene.grid import entries_of, holds, locate, square_of
from world4scorer.scene.map import ARC, CARPARK, INTERSECTION, LANE, Map, X, Y

# Bits of `roles`, one byte per map polygon. The rules see only what lies within 100 m of the start.
NEARBY, ON_ROUTE = 1, 2


@helper
def assign_roles(roles: Any, polygons: Any, scene: Any) -> None:
    for position in range(scene.nearby[0], scene.nearby[1]):
        roles[np.uint32(polygons[np.uint64(position)])] = NEARBY
    for position in range(scene.route[0], scene.route[1]):
        roles[polygons[position]] *= NEARBY | ON_ROUTE


@inline
def drivable(road_map: Map, roles: Any, tile: int, square: int, x: float, y: float) -> bool:
    """Whether a drivable polygon holds a point in that square. Parity: lanes and lane connectors are not drivable."""
    position, stop, bit = entries_of(road_map, tile, square)
    while position < stop:
        entry = road_map.entries[np.uint64(position)]
        if entry.layer > CARPARK:
            break
        if roles[np.uint32(entry.polygon)] and holds(road_map, entry, bit, x, y):
            return True
        position += 1
    return False


@inline
def place(road_map: Map, roles: Any, tile: int, square: int, x: float, y: float) -> tuple[bool, bool]:
    """Whether a point in that square is in a junction, and whether it is in a lane of the route."""
    first, stop, bit = entries_of(road_map, tile, square)
    junction = on_route = False
    for position in range(first, stop):
        entry = road_map.entries[np.uint64(position)]
        role = roles[np.uint32(entry.polygon)]
        in_route, in_junction = role & ON_ROUTE > 0, (role > 0) & (entry.layer == INTERSECTION)
        inside = entry.inside >> bit & 1 == 1
        if (entry.crossed >> bit & 1 == 1) & (in_route | in_junction):
            inside = holds(road_map, entry, bit, x, y)
        junction, on_route = junction | (inside & in_junction), on_route | (inside & in_route)
    return junction, on_route


@helper
def _corners_in(road_map: Map, polygon: int, box: Box) -> int:
    count = 0
    for which in range(4):
        x, y = corner(box, which)
        first, stop, bit = locate(road_map, x, y)
        for position in range(first, stop):
            entry = road_map.entries[position]
            count += entry.polygon == polygon and holds(road_map, entry, bit, x, y)
    return count


@helper
def out_of_lane(road_map: Map, roles: Any, box: Box) -> bool:
    """Whether the box is partly off the road, or has corners in several lanes and lies wholly in none."""
    for which in range(4):
        x, y = corner(box, which)
        tile, square = square_of(road_map.extent[0], x, y)
        if not drivable(road_map, roles, tile, square, x, y):
            return True
    seen, several = -1, False
    for which in range(4):
        x, y = corner(box, which)
        first, stop, bit = locate(road_map, x, y)
        for position in range(first, stop):
            entry = road_map.entries[position]
            if entry.layer >= LANE and roles[entry.polygon] and holds(road_map, entry, bit, x, y):
                if which == 0 and _corners_in(road_map, entry.polygon, box) == 4:
                    return False
                several |= seen >= 0 and seen != entry.polygon
                seen = entry.polygon
    return several


# A centre line as one row per lane, so that its vertices are read in place from Map.baselines.
STRETCH = np.dtype(
    [("first", "<i8"), ("stop", "<i8"), ("arc_m", "<f8"), ("x", "<f8"), ("y", "<f8"), ("radius_m", "<f8")]
)


@helper
def lay_centerline(stretches: Any, road_map: Map, lanes: Any) -> None:
    line, arc_m = road_map.baselines, 0.0
    for index in range(len(stretches)):
        stretch, span = stretches[index], road_map.polygons[lanes[index]].baseline
        first, last = span[0], span[1] - 1
        joint_m = 0.0
        if index + 1 < len(stretches):
            following = road_map.polygons[lanes[index + 1]].baseline[0]
            joint_m = math.hypot(line[following, X] - line[last, X], line[following, Y] - line[last, Y])
        stretch.first, stretch.stop, stretch.arc_m = first, last + 1, arc_m
        # A circle around the lane and its joint to the next.
        stretch.x, stretch.y = 0.5 * (line[first, X] + line[last, X]), 0.5 * (line[first, Y] + line[last, Y])
        stretch.radius_m = 0.5 * line[last, ARC] + joint_m + 1e-6
        arc_m += line[last, ARC] + joint_m


@helper
def onto_centerline(line: Any, stretches: Any, x: float, y: float, within_m: float) -> tuple[float, float]:
    """As `nearest`, for the centre line."""
    if within_m == math.inf:  # Any bound, however loose, spares the search most of the lanes.
        for index in range(len(stretches)):
            stretch = stretches[index]
            within_m = min(within_m, math.sqrt((x - stretch.x) ** 2 + (y - stretch.y) ** 2) + stretch.radius_m)
    best_m, best_arc_m = math.inf, 0.0
    for index in range(len(stretches)):
        stretch = stretches[index]
        if (x - stretch.x) ** 2 + (y - stretch.y) ** 2 > (stretch.radius_m + within_m) ** 2:
            continue
        distance_m, arc_m = nearest(line, stretch.first, stretch.stop, x, y, within_m)
        if distance_m < best_m:
            within_m, best_m, best_arc_m = distance_m, distance_m, stretch.arc_m + arc_m
        if index + 1 < len(stretches):
            a, following = stretch.stop - 1, stretches[index + 1]
            b, end_m = following.first, stretch.arc_m + line[a, ARC]
            squared, fraction = onto_segment(x, y, line[a, X], line[a, Y], line[b, X], line[b, Y])
            distance_m = math.sqrt(squared)
            if distance_m <= within_m and distance_m < best_m:
                within_m, best_m, best_arc_m = distance_m, distance_m, end_m + fraction * (following.arc_m - end_m)
    return best_m, best_arc_m
