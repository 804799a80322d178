"""Shapely geometries in, a `Map` out, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from world4scorer.errors import InputError
from world4scorer.scene.grid import index_map
from world4scorer.scene.log import spans
from world4scorer.scene.map import (
    CENTERLINE,
    LANE,
    LANE_CONNECTOR,
    LAYERS,
    POLYGON,
    ROADBLOCK,
    ROADBLOCK_CONNECTOR,
    Map,
    measure_line,
)

# The layers in which a feature's `block`, and its `before` and `after`, are looked up.
_BLOCK_LAYER = {LANE: ROADBLOCK, LANE_CONNECTOR: ROADBLOCK_CONNECTOR}
_END_LAYER = {LANE_CONNECTOR: LANE, ROADBLOCK_CONNECTOR: ROADBLOCK}


class Feature(NamedTuple):
    """One polygon of a map, as in POLYGON, but linked to others by their ids."""

    layer: int
    id: int
    shape: Any  # A Shapely polygon in the world frame; None for a centre line.
    baseline: np.ndarray | None = None  # (n, 2), or (n, 3) with headings
    speed_limit_mps: float = 0.0
    block: int | None = None
    before: int | None = None
    after: int | None = None


def build_map(features: Sequence[Feature]) -> Map:
    features = sorted(features, key=lambda feature: feature.layer)
    index = {(feature.layer, feature.id): position for position, feature in enumerate(features)}
    polygons = np.zeros(len(features), POLYGON)
    for name in ("layer", "id", "speed_limit_mps"):
        polygons[name] = [getattr(feature, name) for feature in features]
    for name, layers in (("block", _BLOCK_LAYER), ("before", _END_LAYER), ("after", _END_LAYER)):
        links = [(layers.get(feature.layer, -1), getattr(feature, name)) for feature in features]
        polygons[name] = [index.get(link, -1) for link in links]

    vertices = _outline_polygons(features, polygons)
    lines = [_measure(feature) for feature in features]
    polygons["baseline"] = spans([len(line) for line in lines])
    return index_map(polygons, vertices, np.concatenate(lines))


def _outline_polygons(features: Sequence[Feature], polygons: np.ndarray) -> np.ndarray:
    """Return `Map.vertices`, and fill in the polygons' spans of them and their bounds."""
    shapes = np.array([feature.shape for feature in features], dtype=object)
    parts, part_owner = shapely.get_parts(shapes, return_index=True)
    rings, ring_part = shapely.get_rings(parts, return_index=True)
    points, point_ring = shapely.get_coordinates(rings, return_index=True)
    if not np.isfinite(points).all() or not (polygons["layer"][part_owner] <= LANE_CONNECTOR).any():
        raise InputError("The map has no road, or has coordinates that are not finite.")
    ring_owner = part_owner[ring_part]
    point_owner = ring_owner[point_ring]

    # A row of NaN goes before each of a polygon's rings but its first.
    later_rings = np.flatnonzero(ring_owner[1:] == ring_owner[:-1]) + 1
    breaks = np.searchsorted(point_ring, later_rings)
    owners = np.concatenate([point_owner, ring_owner[later_rings]])
    polygons["vertices"] = spans(np.bincount(owners, minlength=len(features)).tolist())
    polygons["bounds"] = shapely.bounds(shapes)

    # The bounds cover only the outlines, and the index is drawn within them.
    limits = polygons["bounds"][point_owner]
    is_outside = ((points < limits[:, :2]) | (points > limits[:, 2:])).any(axis=1)
    if is_outside.any():
        feature = features[point_owner[is_outside.argmax()]]
        raise InputError(f"The map's {LAYERS[feature.layer]} {feature.id} has a hole outside it.")
    is_empty = np.isnan(polygons["bounds"][:, 0]) & (polygons["layer"] != CENTERLINE)
    if is_empty.any():
        feature = features[is_empty.argmax()]
        raise InputError(f"The map's {LAYERS[feature.layer]} {feature.id} has no polygon.")
    return np.insert(points, breaks, np.nan, axis=0)


def blank_map() -> Map:
    """For scenes that name no map and are never scored. A map needs a road and a line, so it has a metre of each."""
    road = Feature(ROADBLOCK, 0, shapely.box(0, 0, 1, 1))
    return build_map([road, Feature(CENTERLINE, 0, None, np.array([(0.0, 0.5), (1.0, 0.5)]))])


def _measure(feature: Feature) -> np.ndarray:
    line = feature.baseline
    if line is None:
        return np.empty((0, 4))
    if len(line) < 2 or not np.isfinite(line).all():
        raise InputError(f"The line of the map's {LAYERS[feature.layer]} {feature.id} needs two or more finite points.")
    heading_rad = line[:, 2] if line.shape[1] > 2 else None
    return measure_line(line[:, :2], heading_rad)


class Shapes:
    """A map's polygons as Shapely geometries, made when first asked for."""

    def __init__(self, road_map: Map) -> None:
        self._map = road_map
        self._shapes = np.empty(len(road_map.polygons), dtype=object)

    def __getitem__(self, polygons: Any) -> Any:
        wanted = np.atleast_1d(np.asarray(polygons, dtype=np.intp))
        for polygon in wanted[shapely.is_missing(self._shapes[wanted])]:
            outline, *others = (shapely.polygons(ring) for ring in self._map.rings(polygon))
            for other in others:  # A later ring is a hole if it lies inside, and another part otherwise.
                outline = shapely.symmetric_difference(shapely.make_valid(outline), shapely.make_valid(other))
            self._shapes[polygon] = outline
        return self._shapes[polygons]
