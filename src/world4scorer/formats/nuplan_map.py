"""nuPlan's maps: one GeoPackage (an SQLite file) per city."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any, Optional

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
_HEADER_BYTES = 8  # A GeoPackage geometry is this header, an envelope of one of five kinds, and WKB.
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)
_AROUND_ROADS_M = 1000.0
_MALFORMED = (sqlite3.Error, shapely.errors.ShapelyError, ProjError, ValueError, LookupError, TypeError)
_Lines = dict[int, Optional[np.ndarray]]  # Points (n, 2) by a lane's or connector's id.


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
        envelope_kind = blob[3] >> 1 & 7
        return bytes(blob[_HEADER_BYTES + _ENVELOPE_BYTES[envelope_kind] :])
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
    lane_lines, connector_lines = _baselines(package)
    features += _lanes(package, lane_lines)
    features += _lane_connectors(package, connector_lines)
    features += _roadblock_connectors(package)
    return [feature for feature in features if feature.shape]  # Nothing can lie in one without a polygon.


def _baselines(package: _Package) -> tuple[_Lines, _Lines]:
    """The baselines of the lanes, and those of the lane connectors. Of two rows for one lane, the first counts."""
    shapes = package.shapes("baseline_paths")
    points, owner = shapely.get_coordinates(shapes, return_index=True)
    pieces = np.split(points, np.searchsorted(owner, np.arange(1, len(shapes))))
    lane_lines: _Lines = {}
    connector_lines: _Lines = {}
    for (lane, connector), piece in zip(package.rows("baseline_paths", "lane_fid", "lane_connector_fid"), pieces):
        line = piece if len(piece) > 1 else None
        lane_lines.setdefault(lane, line)
        connector_lines.setdefault(connector, line)
    return lane_lines, connector_lines


def _lanes(package: _Package, lines: _Lines) -> list[Feature]:
    rows = package.rows("lanes_polygons", "fid", "speed_limit_mps", "lane_group_fid")
    return [
        Feature(layer.LANE, fid, shape, lines.get(fid), _limit(limit), block)
        for (fid, limit, block), shape in zip(rows, package.shapes("lanes_polygons"))
    ]


def _lane_connectors(package: _Package, lines: _Lines) -> list[Feature]:
    table = "gen_lane_connectors_scaled_width_polygons"
    outlines: dict[int, Any] = {}
    for (fid,), shape in zip(package.rows(table, "lane_connector_fid"), package.shapes(table)):
        outlines.setdefault(fid, shape)
    columns = ("fid", "speed_limit_mps", "lane_group_connector_fid", "exit_lane_fid", "entry_lane_fid")
    return [
        Feature(layer.LANE_CONNECTOR, fid, outlines[fid], lines.get(fid), _limit(limit), block, before, after)
        for fid, limit, block, before, after in package.rows("lane_connectors", *columns)
        if fid in outlines
    ]


def _roadblock_connectors(package: _Package) -> list[Feature]:
    rows = package.rows("lane_group_connectors", "fid", "from_lane_group_fid", "to_lane_group_fid")
    return [
        Feature(layer.ROADBLOCK_CONNECTOR, fid, shape, before=before, after=after)
        for (fid, before, after), shape in zip(rows, package.shapes("lane_group_connectors"))
    ]


def _limit(value: float | None) -> float:
    return float(value) if value is not None and float(value) > 0 else 0.0
