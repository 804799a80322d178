"""A map as flat arrays, in the world frame: polygons, lane baselines, the lane graph and a point index."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

# Layers. The first three are drivable, and all but the last two are in the point index.
LAYERS = (
    "intersection",
    "roadblock",
    "carpark",
    "lane",
    "lane_connector",
    "crosswalk",
    "walkway",
    "stop_line",
    "roadblock_connector",
    "centerline",  # A baseline alone, from sources that give the route as a line.
)
INTERSECTION, ROADBLOCK, CARPARK, LANE, LANE_CONNECTOR = range(5)
CROSSWALK, WALKWAY, STOP_LINE, ROADBLOCK_CONNECTOR, CENTERLINE = range(5, len(LAYERS))

POLYGON = np.dtype(
    [
        ("id", "<i8"),  # The source's own id. A lane whose id is negative is scored, but never drawn.
        ("bounds", "<f8", (4,)),  # Min x, min y, max x, max y.
        ("speed_limit_mps", "<f8"),  # Lanes and lane connectors; 0 where there is none.
        ("vertices", "<i4", (2,)),  # Span of Map.vertices.
        ("baseline", "<i4", (2,)),  # Span of Map.baselines; empty but for lanes, their connectors and centre lines.
        ("layer", "<i4"),
        # Indices of other polygons, or -1:
        ("block", "<i4"),  # The roadblock of a lane, or the roadblock connector of a lane connector.
        ("before", "<i4"),  # The lane or roadblock that a connector leaves,
        ("after", "<i4"),  # and the one it enters.
    ],
    align=True,
)
# The index is described in grid.py.
EXTENT = np.dtype([("origin", "<f8", (2,)), ("tiles", "<i4", (2,))], align=True)
ENTRY = np.dtype(
    [("inside", "<i8"), ("crossed", "<i8"), ("polygon", "<i4"), ("layer", "<i4"), ("edges", "<i4", (2,))], align=True
)
X, Y, HEADING, ARC = range(4)  # Columns of a line.


class Map(NamedTuple):
    polygons: np.ndarray  # POLYGON, by layer and then in the source's order
    vertices: np.ndarray  # float64 (n, 2): closed rings; a row of NaN parts an outline from each of its holes
    baselines: np.ndarray  # float64 (n, 4): x, y, heading to the next vertex, arc length from the lane's start
    extent: np.ndarray  # EXTENT (1,)
    tiles: np.ndarray  # int32
    cells: np.ndarray  # int32
    entries: np.ndarray  # ENTRY
    edges: np.ndarray  # int32

    def rings(self, polygon: int) -> list[np.ndarray]:
        """A polygon's closed outline (n, 2), then its holes."""
        start, stop = self.polygons["vertices"][polygon]
        vertices = self.vertices[start:stop]
        breaks = [-1, *np.flatnonzero(np.isnan(vertices[:, 0])), len(vertices)]
        return [vertices[first + 1 : last] for first, last in zip(breaks, breaks[1:])]

    def baseline(self, polygon: int) -> np.ndarray:
        start, stop = self.polygons["baseline"][polygon]
        return self.baselines[start:stop]

    def near(self, x: float, y: float, radius_m: float) -> np.ndarray:
        """Indices of the polygons whose bounds meet the square around a point."""
        bounds = self.polygons["bounds"]
        column = np.flatnonzero((bounds[:, 0] <= x + radius_m) & (bounds[:, 2] >= x - radius_m))
        return column[(bounds[column, 1] <= y + radius_m) & (bounds[column, 3] >= y - radius_m)]


_FLOATS, _INDICES = np.dtype("<f8"), np.dtype("<i4")
MAP_DTYPES = (POLYGON, _FLOATS, _FLOATS, EXTENT, _INDICES, _INDICES, ENTRY, _INDICES)


def nearest_vertex(line: np.ndarray, pose: np.ndarray) -> int:
    """The row of a line that lies nearest a pose in the same frame."""
    return int(np.hypot(*(line[:, :2] - pose[:2]).T).argmin())


def point_at(line: np.ndarray, arc_m: ArrayLike) -> np.ndarray:
    """The points (..., 2) at arc lengths (...) of a line. Beyond either end, the end's own."""
    return _interpolate(line, arc_m, (X, Y))


def pose_at(line: np.ndarray, arc_m: ArrayLike) -> np.ndarray:
    """As `point_at`, with the heading (..., 3). Unwrap the line's headings first if they may jump by a full turn."""
    return _interpolate(line, arc_m, (X, Y, HEADING))


def _interpolate(line: np.ndarray, arc_m: ArrayLike, columns: tuple[int, ...]) -> np.ndarray:
    arc_m = np.asarray(arc_m)
    values = np.empty((*arc_m.shape, len(columns)))
    for column in columns:
        values[..., column] = np.interp(arc_m, line[:, ARC], line[:, column])
    return values


def measure_line(points: np.ndarray, heading_rad: np.ndarray | None = None) -> np.ndarray:
    """A line (n, 4) through points (n, 2). By default a vertex heads for the next, and the last one keeps going."""
    line = np.zeros((len(points), 4))
    line[:, :HEADING] = points
    dx, dy = (points[1:] - points[:-1]).T
    if heading_rad is None:
        line[:-1, HEADING] = np.arctan2(dy, dx)
        line[-1, HEADING] = line[-2, HEADING]
    else:
        line[:, HEADING] = heading_rad
    np.cumsum(np.sqrt(dx * dx + dy * dy), out=line[1:, ARC])
    return line
