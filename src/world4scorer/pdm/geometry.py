"""Plane geometry for kernels. Shapes that touch count as intersecting.

A `Box` is (centre x, centre y, cos heading, sin heading, half length, half width). An `Axes` is the first four of
those. A line is rows [first, stop) of an (n, 4) array with the columns X, Y, HEADING and ARC.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from world4scorer.kernels import helper, inline
from world4scorer.scene.map import ARC, HEADING, X, Y

Axes = tuple[float, float, float, float]
Box = tuple[float, float, float, float, float, float]
CORNER_NAMES = ("front-left", "rear-left", "rear-right", "front-right")

_PI_REST = 1.2246467991473532e-16  # π less its float64 value.
_SIN = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11)))
_COS = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(11)))
_ROUNDING_M = 1e-4  # Covers the rounding in `bulge`, whose square root magnifies it.


@inline
def wrap(angle: float) -> float:
    return angle - 2 * math.pi * np.rint(angle * (0.5 / math.pi))


@inline
def sincos(angle: float) -> tuple[float, float]:
    """Sine and cosine to 1e-15, in plain arithmetic so that loops around it vectorise."""
    half_turns = np.rint(angle * (1 / math.pi))
    rest = angle - half_turns * math.pi - half_turns * _PI_REST
    square, sin, cos = rest * rest, _SIN[0], _COS[0]
    for k in range(1, 11):
        sin, cos = sin * square + _SIN[k], cos * square + _COS[k]
    sign = 1.0 - 2.0 * (half_turns - 2.0 * np.floor(0.5 * half_turns))
    return sign * sin * rest, sign * cos


@inline
def axes_of(pose: Any) -> Axes:
    return pose[0], pose[1], math.cos(pose[2]), math.sin(pose[2])


@inline
def into(axes: Any, x: float, y: float) -> tuple[float, float]:
    """A point as seen from some axes, or from a box."""
    dx, dy = x - axes[0], y - axes[1]
    return dx * axes[2] + dy * axes[3], dy * axes[2] - dx * axes[3]


@inline
def out_of(axes: Any, x: float, y: float) -> tuple[float, float]:
    return axes[0] + (x * axes[2] - y * axes[3]), axes[1] + (x * axes[3] + y * axes[2])


@inline
def box_into(axes: Any, box: Box) -> Box:
    x, y = into(axes, box[0], box[1])
    return x, y, box[2] * axes[2] + box[3] * axes[3], box[3] * axes[2] - box[2] * axes[3], box[4], box[5]


@inline
def box_out_of(axes: Axes, box: Box) -> Box:
    x, y = out_of(axes, box[0], box[1])
    return x, y, box[2] * axes[2] - box[3] * axes[3], box[2] * axes[3] + box[3] * axes[2], box[4], box[5]


@inline
def corner(box: Box, which: int) -> tuple[float, float]:
    along, across = 1.0 - (which + 1 & 2), 1.0 - (which & 2)  # In the order of CORNER_NAMES.
    return out_of(box, along * box[4], across * box[5])


@inline
def reach(box: Box) -> tuple[float, float]:
    """Half the box's extent in x and in y."""
    cos, sin = abs(box[2]), abs(box[3])
    return cos * box[4] + sin * box[5], sin * box[4] + cos * box[5]


@inline
def boxes_touch(a: Box, b: Box) -> bool:
    """The separating-axis test. A box at NaN touches nothing."""
    x, y, cos, sin, length, width = box_into(a, b)
    if not abs(y) <= a[5] + abs(sin) * length + abs(cos) * width:
        return False
    return (
        (abs(x) <= a[4] + abs(cos) * length + abs(sin) * width)
        & (abs(x * cos + y * sin) <= length + abs(cos) * a[4] + abs(sin) * a[5])
        & (abs(y * cos - x * sin) <= width + abs(sin) * a[4] + abs(cos) * a[5])
    )


@inline
def point_gap_squared(box: Box, x: float, y: float) -> float:
    along, across = into(box, x, y)
    return max(abs(along) - box[4], 0.0) ** 2 + max(abs(across) - box[5], 0.0) ** 2


@helper
def box_gap(a: Box, b: Box) -> float:
    if boxes_touch(a, b):
        return 0.0
    least = math.inf
    for which in range(4):
        (ax, ay), (bx, by) = corner(a, which), corner(b, which)
        least = min(least, point_gap_squared(b, ax, ay), point_gap_squared(a, bx, by))
    return math.sqrt(least)


@inline
def onto_segment(x: float, y: float, ax: float, ay: float, bx: float, by: float) -> tuple[float, float]:
    """A point's squared distance to a segment, and the fraction along it at which that is reached."""
    dx, dy, px, py = bx - ax, by - ay, x - ax, y - ay
    fraction = min(max((px * dx + py * dy) / max(dx * dx + dy * dy, 1e-300), 0.0), 1.0)
    return (px - fraction * dx) ** 2 + (py - fraction * dy) ** 2, fraction


@helper
def polygon_touches(vertices: Any, first: int, stop: int, box: Box) -> bool:
    """`vertices[first:stop]` are rings as in `Map.vertices`."""
    length, width = box[4], box[5]
    around_centre = False
    ax, ay = into(box, vertices[first, 0], vertices[first, 1])
    for row in range(first + 1, stop):
        bx, by = into(box, vertices[np.uint64(row), 0], vertices[np.uint64(row), 1])
        if ((ay <= width) | (by <= width)) & ((ay >= -width) | (by >= -width)) and not math.isnan(ay + by):
            side = ax * by - ay * bx
            overlaps = min(ax, bx) <= length and max(ax, bx) >= -length
            if overlaps and abs(side) <= length * abs(by - ay) + width * abs(bx - ax):
                return True
            around_centre ^= ((ay > 0.0) != (by > 0.0)) & ((side > 0.0) == (by > ay))
        ax, ay = bx, by
    return around_centre


@helper
def polygon_gap(vertices: Any, first: int, stop: int, box: Box) -> float:
    if polygon_touches(vertices, first, stop, box):
        return 0.0
    least = math.inf
    for row in range(first, stop - 1):
        ax, ay, bx, by = vertices[row, 0], vertices[row, 1], vertices[row + 1, 0], vertices[row + 1, 1]
        if not math.isnan(ax + bx):
            least = min(least, point_gap_squared(box, ax, ay))
            for which in range(4):
                x, y = corner(box, which)
                least = min(least, onto_segment(x, y, ax, ay, bx, by)[0])
    return math.sqrt(least)


@inline
def bulge(arc_m: float, dx: float, dy: float) -> float:
    """How far a curve of this length can stray from its chord (dx, dy)."""
    return 0.5 * math.sqrt(max(arc_m * arc_m - dx * dx - dy * dy, 0.0))


@helper
def nearest(line: Any, first: int, stop: int, x: float, y: float, within_m: float) -> tuple[float, float]:
    """Distance and arc length of the line's nearest point, the earliest on a tie; inf if none is within `within_m`.

    Halves the line in order, and skips each stretch whose chord is too far for its bulge to make up.
    """
    best_m, best_arc_m = math.inf, 0.0
    size = 1
    while size < stop - 1 - first:
        size *= 2
    start = first
    while start < stop - 1:
        a, b = np.uint64(start), np.uint64(min(start + size, stop - 1))
        squared, fraction = onto_segment(x, y, line[a, X], line[a, Y], line[b, X], line[b, Y])
        distance_m, arc_m = math.sqrt(squared), line[b, ARC] - line[a, ARC]
        if size > 1:
            stray_m = bulge(arc_m, line[b, X] - line[a, X], line[b, Y] - line[a, Y]) + _ROUNDING_M
            if distance_m - stray_m <= within_m:
                within_m = min(within_m, distance_m + stray_m)
                size //= 2
                continue
        elif distance_m <= within_m and distance_m < best_m:
            within_m = best_m = distance_m
            best_arc_m = line[a, ARC] + fraction * arc_m
        start += size
        size = (start - first) & (first - start)
    return best_m, best_arc_m


@helper
def along(line: Any, first: int, stop: int, arc_m: float) -> tuple[float, float, float, int]:
    """The pose at an arc length, clamped to the line, and the row that ends its segment."""
    low, high = first + 1, stop - 1
    while low < high:
        middle = (low + high) // 2
        if line[np.uint64(middle), ARC] < arc_m:
            low = middle + 1
        else:
            high = middle
    a, b = np.uint64(low - 1), np.uint64(low)
    fraction = min(max((arc_m - line[a, ARC]) / max(line[b, ARC] - line[a, ARC], 1e-300), 0.0), 1.0)
    x = line[a, X] + fraction * (line[b, X] - line[a, X])
    y = line[a, Y] + fraction * (line[b, Y] - line[a, Y])
    return x, y, line[a, HEADING] + fraction * wrap(line[b, HEADING] - line[a, HEADING]), low
