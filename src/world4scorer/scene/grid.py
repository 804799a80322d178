"""An exact index of which polygons hold a point.

The plane is cut into 32 m tiles, a tile into 8 x 8 cells, and a cell into 8 x 8 squares of 0.5 m. Only tiles that
touch a polygon are stored. A cell has one ENTRY per polygon that it touches, in polygon order, with one bit per
square in two masks: `inside` (the square's centre is inside) and `crossed` (an edge passes through the square). Most
points need one bit. In a crossed square, we count the cell's edges between the point and the square's centre.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from world4scorer.errors import InputError
from world4scorer.kernels import helper, inline, kernel
from world4scorer.scene.map import ENTRY, EXTENT, STOP_LINE, Map

SQUARE_M = 0.5
MAX_EXTENT_M = 100_000.0
MAX_CELLS = 200_000_000
# An odd origin keeps the squares' centres off the edges of maps drawn on round numbers.
_ORIGIN_MARGIN_M = (1 + 1 / math.pi, 1 + 1 / math.e)
_SLACK = 1e-6  # In squares: an edge that grazes a square counts as crossing it.
_LOW_BITS = 0x0101010101010101
_FROM_BIT_1, _FROM_BIT_2, _FROM_BIT_4 = (~(_LOW_BITS * low) for low in (0x01, 0x03, 0x0F))


@inline
def square_of(extent: Any, x: float, y: float) -> tuple[int, int]:
    """A point's place in `tiles`, and its square in that tile. Branch-free, so that loops around it vectorise."""
    # The outermost squares hold nothing, so they can stand for everything beyond them.
    u, v = (x - extent.origin[0]) / SQUARE_M, (y - extent.origin[1]) / SQUARE_M
    column = int(min(u if u > 0.0 else 0.0, 64.0 * extent.tiles[0] - 1.0))
    row = int(min(v if v > 0.0 else 0.0, 64.0 * extent.tiles[1] - 1.0))
    cell, bit = (row & 56) + (column >> 3 & 7), (row & 7) * 8 + (column & 7)
    return (row >> 6) * extent.tiles[0] + (column >> 6), cell * 64 + bit


@inline
def entries_of(road_map: Map, tile: int, square: int) -> tuple[int, int, int]:
    """The span of `entries` for a square's cell, and the square's bit."""
    cell = road_map.tiles[np.uint64(tile)] * 64 + (square >> 6)
    return road_map.cells[np.uint64(cell)], road_map.cells[np.uint64(cell + 1)], square & 63


@inline
def locate(road_map: Map, x: float, y: float) -> tuple[int, int, int]:
    tile, square = square_of(road_map.extent[0], x, y)
    return entries_of(road_map, tile, square)


@inline
def holds(road_map: Map, entry: Any, bit: int, x: float, y: float) -> bool:
    """Whether the point that `locate` placed is strictly inside the entry's polygon."""
    if entry.crossed >> bit & 1:
        return _holds_exactly(road_map.vertices, road_map.edges, road_map.extent[0], entry, bit, x, y)
    return entry.inside >> bit & 1 == 1


@helper
def _holds_exactly(vertices: Any, edges: Any, extent: Any, entry: Any, bit: int, x: float, y: float) -> bool:
    # Everything is relative to the point; (rx, ry) is the centre of its square.
    u, v = (x - extent.origin[0]) / SQUARE_M, (y - extent.origin[1]) / SQUARE_M
    rx, ry = (np.floor(u) + 0.5 - u) * SQUARE_M, (np.floor(v) + 0.5 - v) * SQUARE_M
    inside = entry.inside >> bit & 1 == 1
    for position in range(entry.edges[0], entry.edges[1]):
        a = np.uint32(edges[np.uint64(position)])
        b = np.uint32(a + 1)
        ax, ay, bx, by = vertices[a, 0] - x, vertices[a, 1] - y, vertices[b, 0] - x, vertices[b, 1] - y
        point_side = ax * by - ay * bx
        if point_side == 0.0 and ax * bx + ay * by <= 0.0:
            return False
        a_side, b_side = rx * ay - ry * ax, rx * by - ry * bx
        centre_side = point_side + a_side - b_side
        inside ^= ((a_side > 0.0) != (b_side > 0.0)) & ((point_side > 0.0) != (centre_side > 0.0))
    return inside


def index_map(polygons: np.ndarray, vertices: np.ndarray, baselines: np.ndarray) -> Map:
    """Complete a map with its index."""
    indexed = polygons[polygons["layer"] <= STOP_LINE]
    bounds = indexed["bounds"]
    origin = np.floor(bounds[:, :2].min(axis=0)) - _ORIGIN_MARGIN_M
    size_m = bounds[:, 2:].max(axis=0) - origin
    if size_m.max() > MAX_EXTENT_M:
        raise InputError(f"The map is {size_m.max() / 1000:.0f} km across; the limit is {MAX_EXTENT_M / 1000:.0f} km.")

    # Each polygon is rasterised into its own window of cells, and the windows are laid end to end.
    corners = ((bounds - np.tile(origin, 2)) / SQUARE_M + (-1, -1, 1, 1)).astype(np.int64) >> 3
    shape = corners[:, 2:] - corners[:, :2] + 1
    starts = np.concatenate([[0], np.cumsum(shape.prod(axis=1))])
    if starts[-1] > MAX_CELLS:
        raise InputError(f"The bounding boxes of the map's polygons add up to more than {MAX_CELLS * 16e-6:.0f} km².")
    windows = np.column_stack([indexed["vertices"], corners[:, :2], shape, starts[:-1]])
    inside, crossed = np.zeros((2, starts[-1]), np.int64)
    counts = np.zeros(starts[-1], np.int32)
    squares = (vertices - origin) / SQUARE_M
    _rasterise_map(squares, windows, inside, crossed, counts, np.empty(0, np.int32))

    # Each cell that a polygon touches becomes an entry. The entries are sorted by tile, and then by cell.
    used = np.flatnonzero(inside | crossed)
    polygon = np.searchsorted(starts, used, side="right") - 1
    row, column = np.divmod(used - starts[polygon], shape[polygon, 0])
    column, row = column + corners[polygon, 0], row + corners[polygon, 1]
    tile_shape = (corners[:, 2:].max(axis=0) + 1 >> 3) + 1
    occupied, tile = np.unique((row >> 3) * tile_shape[0] + (column >> 3), return_inverse=True)
    tiles = np.zeros(tile_shape.prod(), np.int32)  # Tile 0 is empty.
    tiles[occupied] = np.arange(1, len(occupied) + 1)
    cell = (tile + 1) * 64 + (row & 7) * 8 + (column & 7)
    order = np.argsort(cell, kind="stable")
    used, polygon = used[order], polygon[order]
    cells = np.searchsorted(cell[order], np.arange((len(occupied) + 1) * 64 + 1)).astype(np.int32)

    entries = np.zeros(len(used), ENTRY)
    entries["inside"], entries["crossed"] = inside[used], crossed[used]
    entries["polygon"], entries["layer"] = polygon, indexed["layer"][polygon]

    # The first pass has counted each entry's edges. The second lists them, with `counts` as the cursors.
    stops = np.cumsum(counts[used])
    entries["edges"] = np.column_stack([stops - counts[used], stops])
    edges = np.zeros(stops[-1], np.int32)
    counts[used] = entries["edges"][:, 0]
    _rasterise_map(squares, windows, inside, crossed, counts, edges)
    return Map(polygons, vertices, baselines, np.array([(origin, tile_shape)], EXTENT), tiles, cells, entries, edges)


@kernel
def _rasterise_map(squares: Any, windows: Any, inside: Any, crossed: Any, cursors: Any, edges: Any) -> None:
    """Fill the masks and advance each cell's cursor once per edge; with room in `edges`, also list the edges there."""
    for p in range(len(windows)):
        left, bottom, width, height, start = windows[p, 2], windows[p, 3], windows[p, 4], windows[p, 5], windows[p, 6]
        for edge in range(windows[p, 0], windows[p, 1] - 1):
            u0, v0 = squares[edge, 0] - 8 * left, squares[edge, 1] - 8 * bottom
            u1, v1 = squares[edge + 1, 0] - 8 * left, squares[edge + 1, 1] - 8 * bottom
            if math.isnan(u0 + u1):
                continue
            listed_row, listed_first, listed_last = -1, 0, -1
            for row in range(int(min(v0, v1) - _SLACK), int(max(v0, v1) + _SLACK) + 1):
                row_start, row_bit = start + (row >> 3) * width, (row & 7) * 8
                if (v0 > row + 0.5) != (v1 > row + 0.5):
                    column = int(u0 + (u1 - u0) * (row + 0.5 - v0) / (v1 - v0) + 0.5)
                    inside[row_start + (column >> 3)] ^= 1 << (row_bit + (column & 7))
                enters, leaves = u0, u1
                if v0 != v1:
                    enters = u0 + (u1 - u0) * min(max((row - _SLACK - v0) / (v1 - v0), 0.0), 1.0)
                    leaves = u0 + (u1 - u0) * min(max((row + 1 + _SLACK - v0) / (v1 - v0), 0.0), 1.0)
                first, last = int(min(enters, leaves) - _SLACK), int(max(enters, leaves) + _SLACK)
                for column in range(first, last + 1):
                    crossed[row_start + (column >> 3)] |= 1 << (row_bit + (column & 7))
                if row >> 3 != listed_row:
                    listed_row, listed_first, listed_last = row >> 3, width, -1
                for column in range(first >> 3, (last >> 3) + 1):
                    if not listed_first <= column <= listed_last:
                        if len(edges):
                            edges[cursors[row_start + column]] = edge
                        cursors[row_start + column] += 1
                listed_first, listed_last = min(listed_first, first >> 3), max(listed_last, last >> 3)

        # So far `inside` marks where each row of squares changes side. A running XOR turns that into the side.
        for row in range(height):
            carry = 0
            for cell in range(start + row * width, start + (row + 1) * width):
                bits = inside[cell]
                bits ^= bits << 1 & _FROM_BIT_1
                bits ^= bits << 2 & _FROM_BIT_2
                bits ^= bits << 4 & _FROM_BIT_4
                inside[cell] = bits ^ carry
                carry = (inside[cell] >> 7 & _LOW_BITS) * 0xFF
