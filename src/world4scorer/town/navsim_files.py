"""Write a town's logs and maps in the formats of OpenScene and nuPlan."""

from __future__ import annotations

import pickle
import sqlite3
import struct
from collections.abc import Iterable, Sequence
from contextlib import closing
from io import BytesIO
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import shapely
from pyproj import CRS

from world4scorer.formats.navsim_logs import CALIBRATION_KEYS, CAMERA_NAMES
from world4scorer.formats.nuplan_map import DRAWN_LAYERS, PLAIN_LAYERS
from world4scorer.jobs.files import atomic
from world4scorer.scene import map as layer
from world4scorer.scene.drive import Drive, Frame
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.log import KINDS
from world4scorer.scene.map_builder import Feature
from world4scorer.town.drives import token

_UNKNOWN_COMMAND = 3
# The devkit expects all eight cameras. Those that we do not draw repeat a neighbour's entry.
_ALL_CAMERAS = {
    **{name: name for name in CAMERA_NAMES},
    "CAM_L1": "CAM_L0",
    "CAM_L2": "CAM_L0",
    "CAM_R1": "CAM_R0",
    "CAM_R2": "CAM_R0",
}
# The GeoPackage's tables, and the columns that each has after its fid and geometry.
_TABLES = {
    **dict.fromkeys([*PLAIN_LAYERS, *DRAWN_LAYERS, "boundaries", "road_segments", "generic_drivable_areas"], ""),
    "traffic_lights": "",
    "stop_polygons": "stop_polygon_type_fid INTEGER",
    "lanes_polygons": "lane_fid INTEGER, lane_group_fid INTEGER, speed_limit_mps REAL",
    "lane_connectors": (
        "exit_lane_fid INTEGER, entry_lane_fid INTEGER, lane_group_connector_fid INTEGER, speed_limit_mps REAL"
    ),
    "gen_lane_connectors_scaled_width_polygons": "lane_connector_fid INTEGER",
    "lane_group_connectors": "from_lane_group_fid INTEGER, to_lane_group_fid INTEGER",
    "baseline_paths": "lane_fid INTEGER, lane_connector_fid INTEGER",
}
_SCHEMA = """
PRAGMA application_id = 1196444487; PRAGMA user_version = 10200; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TABLE gpkg_spatial_ref_sys (srs_name TEXT NOT NULL, srs_id INTEGER PRIMARY KEY, organization TEXT NOT NULL,
    organization_coordsys_id INTEGER NOT NULL, definition TEXT NOT NULL, description TEXT);
CREATE TABLE gpkg_contents (table_name TEXT PRIMARY KEY, data_type TEXT NOT NULL, identifier TEXT, description TEXT,
    last_change DATETIME, min_x DOUBLE, min_y DOUBLE, max_x DOUBLE, max_y DOUBLE, srs_id INTEGER);
CREATE TABLE gpkg_geometry_columns (table_name TEXT PRIMARY KEY, column_name TEXT NOT NULL,
    geometry_type_name TEXT NOT NULL, srs_id INTEGER NOT NULL, z TINYINT NOT NULL, m TINYINT NOT NULL);
CREATE TABLE meta (fid INTEGER PRIMARY KEY, key TEXT, value TEXT);
INSERT INTO gpkg_contents (table_name, data_type) VALUES ('meta', 'attributes');
"""

MapRow = tuple[str, tuple[Any, ...]]  # A table, and its fid, geometry and further columns.


class _Annotations(TypedDict):
    """A frame's boxes as OpenScene stores them, in the ego frame."""

    gt_boxes: np.ndarray  # (n, 7): x, y, z, length, width, height and heading.
    gt_names: np.ndarray  # (n,)
    gt_velocity_3d: np.ndarray  # (n, 3)
    instance_tokens: Sequence[str]
    track_tokens: Sequence[str]


def image_name(drive_name: str, frame: int, camera: str) -> str:
    return f"{drive_name}/{camera}_{frame:02d}.jpg"


def map_rows(features: Iterable[Feature], epsg: int) -> list[MapRow]:
    """Geometries are stored in the projected system itself, so they come back exactly."""
    header = b"GP\x00\x01" + struct.pack("<i", epsg)
    rows: list[MapRow] = []
    plain = {kind: table for table, kind in {**PLAIN_LAYERS, **DRAWN_LAYERS}.items()}
    for kind, name, shape, baseline, limit_mps, block, before, after in features:
        outline = header + shapely.to_wkb(shape)
        line = b"" if baseline is None else header + shapely.to_wkb(shapely.linestrings(baseline))
        if kind == layer.LANE:
            rows.append(("lanes_polygons", (name, outline, name, block, limit_mps)))
            rows.append(("baseline_paths", (name, line, name, None)))
        elif kind == layer.LANE_CONNECTOR:
            rows.append(("lane_connectors", (name, line, before, after, block, limit_mps)))
            rows.append(("gen_lane_connectors_scaled_width_polygons", (name, outline, name)))
            rows.append(("baseline_paths", (name, line, None, name)))
        elif kind == layer.ROADBLOCK_CONNECTOR:
            rows.append(("lane_group_connectors", (name, outline, before, after)))
        elif kind == layer.STOP_LINE:
            rows.append((plain[kind], (name, outline, 0)))
        else:
            rows.append((plain[kind], (name, outline)))
    return rows


def write_map(path: Path, epsg: int, rows: Iterable[MapRow]) -> None:
    try:
        with atomic(path) as temporary:
            _fill_map(temporary, epsg, rows)
    except sqlite3.OperationalError as error:
        raise OSError(f"Cannot write {path}: {error}") from error


def _fill_map(path: Path, epsg: int, rows: Iterable[MapRow]) -> None:
    with closing(sqlite3.connect(path)) as database:
        database.executescript(_SCHEMA)
        system = (f"EPSG:{epsg}", epsg, epsg, CRS.from_epsg(epsg).to_wkt("WKT1_GDAL"))
        database.execute("INSERT INTO gpkg_spatial_ref_sys VALUES (?, ?, 'EPSG', ?, ?, NULL)", system)
        database.execute("INSERT INTO meta VALUES (1, 'projectedCoordSystem', ?)", (f"epsg:{epsg}",))
        for table, columns in _TABLES.items():
            further = f", {columns}" if columns else ""
            database.execute(f"CREATE TABLE {table} (fid INTEGER PRIMARY KEY, geom GEOMETRY{further})")
            database.execute(
                "INSERT INTO gpkg_contents (table_name, data_type, srs_id) VALUES (?, 'features', ?)", (table, epsg)
            )
            database.execute("INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', 'GEOMETRY', ?, 0, 0)", (table, epsg))
        for table, row in rows:
            database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        database.commit()


class _ForOldNumpy(pickle.Pickler):
    """Names NumPy's functions as NumPy 1.23 knows them, since the devkit cannot load what NumPy 2 writes."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        return NotImplemented


def write_log(path: Path, drive: Drive, commands: Sequence[int], rig: np.ndarray) -> None:
    """Only the frames of the drive's moments get a route, which is what makes them scenes."""
    scenes = {moment.frame: (moment.route, command) for moment, command in zip(drive.moments, commands)}
    first, last = drive.moments[0], drive.moments[-1]
    calibration = {
        name: {
            **{key: np.array(camera[k]) for k, key in enumerate(CALIBRATION_KEYS)},
            "image_size": camera["size"].tolist(),
        }
        for name, camera in zip(CAMERA_NAMES, rig)
    }
    frames = []
    for k in range(first.frame - first.history, last.frame + last.future + 1):
        frame = drive.frames[k]
        x, y, heading = frame.pose
        route, command = scenes.get(k, ((), _UNKNOWN_COMMAND))
        cameras = {
            name: {**calibration[drawn], "data_path": image_name(drive.name, k, drawn)}
            for name, drawn in _ALL_CAMERAS.items()
        }
        frames.append(
            {
                "token": token(drive.name, k),
                "log_name": drive.name,
                "scene_token": token(drive.name),
                "frame_idx": k,
                "map_location": drive.map_name,
                "roadblock_ids": [str(block) for block in route],
                "lidar_path": "",
                "driving_command": np.eye(4, dtype=int)[command],
                "cams": cameras,
                "timestamp": frame.time_us,
                "ego2global_translation": np.array([x, y, 0.0]),
                "ego2global_rotation": np.array([np.cos(heading / 2), 0.0, 0.0, np.sin(heading / 2)]),
                "ego_dynamic_state": list(frame.motion),
                "traffic_lights": list(frame.lights),
                "anns": _annotations(frame),
            }
        )
    buffer = BytesIO()
    _ForOldNumpy(buffer, protocol=5).dump(frames)
    with atomic(path) as temporary:
        temporary.write_bytes(buffer.getvalue())


def _annotations(frame: Frame) -> _Annotations:
    boxes = frame.boxes
    poses = ego_from_world(boxes["pose"], frame.pose)
    heights_m = boxes["height_cm"] / 100
    sizes_m = [boxes["length_m"], boxes["width_m"], heights_m]
    velocities = ego_from_world(boxes["velocity_mps"], (0, 0, frame.pose[2]))
    return {
        "gt_boxes": np.column_stack([poses[:, :2], heights_m / 2, *sizes_m, poses[:, 2]]),
        "gt_names": np.array(KINDS)[boxes["kind"]],
        "gt_velocity_3d": np.column_stack([velocities, np.zeros(len(boxes))]),
        "instance_tokens": frame.tracks,
        "track_tokens": frame.tracks,
    }
