"""nuPlan's maps: one GeoPackage (an SQLite file) per city."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pyproj import Transformer
from pyproj.exceptions import ProjError

from world4scorer.errors import InputError
from world4scorer.jobs.files import read_json
from world4scorer.jobs.progress import note
from world4scorer.scene import map as layer
from world4scorer.scene.map import Map
from world4scorer.scene.map_builder import Feature, build_map

MAP_INDEX = "nuplan-maps-v1.0.json"
PLAIN_LAYERS = {
    "intersections": layer.INTERSECTION,
    "lane_groups_polygons": layer.ROADBLOCK,
    "carpark_areas": layer.CARPARK,
}
DRAWN_LAYERS = {"crosswalks": layer.CROSSWALK, "walkways": layer.WALKWAY, "stop_polygons": layer.STOP_LINE}
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)
_AROUND_ROADS_M = 1000.0
_MALFORMED = (sqlite3.Error, shapely.errors.ShapelyError, ProjError, ValueError, LookupError, TypeError)


def map_file(maps_root: Path, name: str) -> Path:
    index = read_json(maps_root / MAP_INDEX)
    if not isinstance(index, dict) or not isinstance(index.get(name), dict):
        raise InputError(f"The logs need the map {name}, which {maps_root / MAP_INDEX} does not list.")
    path = maps_root / name / str(index[name].get("version")) / "map.gpkg"
    if not path.is_file():
        raise InputError(f"The logs need the map {name}, but {path} is missing.")
    return path


def read_map(path: Path) -> Map:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
            package = _Package(database)
            roads = _road_features(package)
            return build_map(roads + _drawn_features(package, roads, path))
    except _MALFORMED as error:
        raise InputError(f"{path} is not a usable nuPlan map: {error}") from error


@cache
def _projection(srs: int, target: str) -> Transformer:
    return Transformer.from_crs(f"EPSG:{srs}", target, always_xy=True)


class _Package:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        query = "SELECT table_name, column_name, srs_id FROM gpkg_geometry_columns"
        self.tables = {table: (column, srs) for table, column, srs in database.execute(query)}
        self._target = dict(database.execute("SELECT key, value FROM meta"))["projectedCoordSystem"]

    def rows(self, table: str, *columns: str) -> list[Any]:
        """The named columns in map row order. Keys arrive as integers, floats or text, and leave as integers."""
        typed = [name if name.endswith("_mps") else f"CAST({name} AS INTEGER)" for name in columns]
        return self._database.execute(f"SELECT {', '.join(typed)} FROM {table} ORDER BY rowid").fetchall()

    def shapes(self, table: str, lenient: bool = False) -> np.ndarray:
        """In the world frame. If `lenient`, a row that cannot be decoded gives None instead of an error."""
        if table not in self.tables:
            raise ValueError(f"it has no layer {table}")
        column, srs = self.tables[table]
        blobs = self._database.execute(f'SELECT "{column}" FROM {table} ORDER BY rowid')
        wkb = [blob and _without_header(blob) for (blob,) in blobs]
        project = _projection(srs, self._target).transform
        shapes = shapely.from_wkb(np.array(wkb, dtype=object), on_invalid="ignore" if lenient else "raise")
        return shapely.transform(shapes, lambda points: np.column_stack(project(*points.T)))


def _without_header(blob: Any) -> bytes:
    """A GeoPackage geometry's WKB. It is empty, and so invalid, if the header is malformed."""
    try:
        return bytes(blob[8 + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :])
    except (IndexError, TypeError):
        return b""


def _drawn_features(package: _Package, roads: list[Feature], path: Path) -> list[Feature]:
    """No score depends on these, so a malformed one is left out, where a malformed road refuses the map."""
    surroundings = shapely.total_bounds([road.shape for road in roads]) + _AROUND_ROADS_M * np.array([-1, -1, 1, 1])
    features = []
    for table, kind in DRAWN_LAYERS.items():
        if table not in package.tables:
            continue
        try:
            rows = list(zip(package.rows(table, "fid"), package.shapes(table, lenient=True)))
        except _MALFORMED as error:
            note(f"The {table} of {path} cannot be read ({error}), and are not drawn. No score depends on them.")
            continue
        sound = [Feature(kind, fid, shape) for (fid,), shape in rows if _can_be_drawn(shape, surroundings)]
        if malformed := len(rows) - len(sound):
            note(f"{malformed} {table} of {path} are malformed, and are not drawn. No score depends on them.")
        features += sound
    return features


def _can_be_drawn(shape: Any, surroundings: np.ndarray) -> bool:
    """Whether it is a polygon near the roads, with no hole outside its outline."""
    if not isinstance(shape, (shapely.Polygon, shapely.MultiPolygon)) or shape.is_empty:
        return False
    points = shapely.get_coordinates(shape)
    return all(((points >= box[:2]) & (points <= box[2:])).all() for box in (surroundings, shape.bounds))


def _road_features(package: _Package) -> list[Feature]:
    features = []
    for table, kind in PLAIN_LAYERS.items():
        shapes = package.shapes(table)
        features += [Feature(kind, fid, shape) for (fid,), shape in zip(package.rows(table, "fid"), shapes)]

    points, owner = shapely.get_coordinates(shapes := package.shapes("baseline_paths"), return_index=True)
    pieces = np.split(points, np.searchsorted(owner, np.arange(1, len(shapes))))
    lines = [line if len(line) > 1 else None for line in pieces]
    keys = package.rows("baseline_paths", "lane_fid", "lane_connector_fid")
    # Reversed, so that the first of two rows for one lane wins.
    lane_lines = {lane: line for (lane, _), line in zip(keys[::-1], lines[::-1])}
    connector_lines = {connector: line for (_, connector), line in zip(keys[::-1], lines[::-1])}

    rows = package.rows("lanes_polygons", "fid", "speed_limit_mps", "lane_group_fid")
    for (fid, limit, block), shape in zip(rows, package.shapes("lanes_polygons")):
        features.append(Feature(layer.LANE, fid, shape, lane_lines.get(fid), _limit(limit), block))

    table = "gen_lane_connectors_scaled_width_polygons"
    outlines = {
        fid: shape
        for (fid,), shape in zip(package.rows(table, "lane_connector_fid")[::-1], package.shapes(table)[::-1])
    }
    links = ("lane_group_connector_fid", "exit_lane_fid", "entry_lane_fid")
    for fid, limit, *ids in package.rows("lane_connectors", "fid", "speed_limit_mps", *links):
        if fid in outlines:
            line = connector_lines.get(fid)
            features.append(Feature(layer.LANE_CONNECTOR, fid, outlines[fid], line, _limit(limit), *ids))

    rows = package.rows("lane_group_connectors", "fid", "from_lane_group_fid", "to_lane_group_fid")
    for (fid, before, after), shape in zip(rows, package.shapes("lane_group_connectors")):
        features.append(Feature(layer.ROADBLOCK_CONNECTOR, fid, shape, before=before, after=after))
    return [feature for feature in features if feature.shape]  # Nothing can lie in one without a polygon.


def _limit(value: float | None) -> float:
    return float(value) if value is not None and float(value) > 0 else 0.0
