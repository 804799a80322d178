"""Bench2Drive's HD maps: centre lines and markings every 5 cm, thinned to lane points a metre apart.

A map is a list of roads. A road maps each lane's id to its polylines, and "Trigger_Volumes" to what we do not use.
The largest unpack to several gigabytes, so each polyline is thinned as soon as it has been read.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from world4scorer.errors import NPY_ERRORS, InputError
from world4scorer.formats.limits import GB, check_unpacked_size
from world4scorer.formats.pickles import expecting
from world4scorer.formats.point_pickles import PointRun, stream_object_array

MAX_BYTES = 16 * GB  # Unpacked.
LANE_POINT = np.dtype(
    [("xy", "<f8", (2,)), ("z", "<f8"), ("half_width_m", "<f8"), ("line", "<i4"), ("junction", "<i4")], align=True
)
_USUAL_HALF_WIDTH_M = 1.75
_Y_TO_THE_LEFT = (1, -1)


class _Lane(NamedTuple):
    centre_lines: list[np.ndarray]  # LANE_POINT records, whose `line` is not yet set


def hd_map_file(maps: Path, town: str) -> Path:
    return maps / f"{town}_HD_map.npz"


def check_hd_map(path: Path) -> None:
    """Refuse at once a map that is missing, cut off, too large or some other file."""
    if not path.is_file():
        raise InputError(f"There is no {path}. Name the folder of the HD maps with --maps.")
    with _open_pickle(path):
        pass


def read_lane_points(path: Path) -> np.ndarray:
    """LANE_POINT records in the world frame, line by line and in driving order."""
    with _open_pickle(path) as file, expecting(path, "a Bench2Drive HD map"):
        ids_and_roads = stream_object_array(file, _shrink)
        file.read(1)  # The archive's checksum is tested only at its end.
        lanes = [lane for road in ids_and_roads[1::2] for name, lane in road.items() if not isinstance(name, str)]
        lines = [line for lane in lanes for line in lane.centre_lines]
        for number, line in enumerate(lines):
            line["line"] = number
        points = np.concatenate(lines)
        if not np.isfinite(points["xy"]).all():
            raise ValueError("it has coordinates that are not finite")
    return points


@contextmanager
def _open_pickle(path: Path) -> Iterator[IO[bytes]]:
    """The archive's array `arr`, from where its pickle begins."""
    try:
        with ZipFile(path) as archive, archive.open("arr.npy") as file:
            check_unpacked_size(archive.getinfo(file.name).file_size, MAX_BYTES)
            if npy.read_magic(file) != (1, 0) or not npy.read_array_header_1_0(file)[2].hasobject:
                raise ValueError("its arr is not an array of objects")
            yield file
    except InputError:
        raise
    except (*NPY_ERRORS, BadZipFile, KeyError, OSError, RuntimeError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def _shrink(entry: dict[Any, Any]) -> None:
    """Thin a polyline's points, or reduce each of a road's lanes to its centre lines."""
    if "Points" not in entry:
        for name, polylines in entry.items():
            if not isinstance(name, str) and isinstance(polylines, list):
                entry[name] = _lane(polylines)
    elif "ParentActor_Location" in entry:  # A trigger volume.
        entry.clear()
    elif entry["Type"] == "Center":
        entry["Points"] = _thin_centre(_joined(entry["Points"]))
    else:
        places = _joined(entry["Points"]).places
        entry["Points"] = places[:: max(len(places) // 2000, 4), :2] * _Y_TO_THE_LEFT


def _joined(points: list[Any]) -> PointRun:
    runs = [PointRun(np.empty((0, 3)), np.empty(0, bool))]
    for point in points:
        if not isinstance(point, PointRun):
            place, _, *flag = point
            point = PointRun(np.array([place], np.float64), np.array([any(flag)]))
        runs.append(point)
    return PointRun(*map(np.concatenate, zip(*runs)))


def _thin_centre(centre: PointRun) -> np.ndarray:
    places = centre.places
    if len(places) < 2:
        return np.empty(0, LANE_POINT)
    metres = np.concatenate([[0.0], np.hypot(*np.diff(places[:, :2], axis=0).T).cumsum()])
    _, first_of_each_metre = np.unique(np.nan_to_num(metres).astype(int), return_index=True)
    kept = np.union1d(first_of_each_metre, [len(places) - 1])
    line = np.zeros(len(kept), LANE_POINT)
    line["xy"] = places[kept, :2] * _Y_TO_THE_LEFT
    line["z"] = places[kept, 2]
    line["junction"] = centre.flags[kept]
    line["half_width_m"] = _USUAL_HALF_WIDTH_M
    return line


def _lane(polylines: list[dict[str, Any]]) -> _Lane:
    """The map gives no widths, but it draws a lane's markings half a width to each side."""
    centres = [part["Points"] for part in polylines if part["Type"] == "Center" and len(part["Points"])]
    markings = np.concatenate([np.empty((0, 2)), *(part["Points"] for part in polylines if part["Type"] != "Center")])
    if not len(markings):
        return _Lane(centres)
    for line in centres:
        samples = line["xy"][:: max(len(line) // 8, 1), None]
        distances_m = np.linalg.norm(samples - markings, axis=-1).min(axis=1)
        line["half_width_m"] = np.clip(np.median(distances_m), 1.0, 4.0)
    return _Lane(centres)
