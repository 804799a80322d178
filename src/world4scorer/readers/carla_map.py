"""Bench2Drive's HD maps: centre lines and markings every 5 cm, thinned to lane points a metre apart."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from world4scorer.readers.pickles import expecting, load_object_array

MAX_BYTES = 16 << 30  # Unpacked.
LANE_POINT = np.dtype(
    [("xy", "<f8", (2,)), ("z", "<f8"), ("half_width_m", "<f8"), ("line", "<i4"), ("junction", "<i4")], align=True
)
_USUAL_HALF_WIDTH_M = 1.75


def hd_map_file(maps: Path, town: str) -> Path:
    return maps / f"{town}_HD_map.npz"


def read_lane_points(path: Path) -> np.ndarray:
    """LANE_POINT records in the world frame, line by line and in driving order."""
    lines: list[np.ndarray] = []
    with expecting(path, "a Bench2Drive HD map"):
        for _, road in load_object_array(path, "arr", MAX_BYTES):
            for parts in (lane for name, lane in road.items() if not isinstance(name, str)):  # Not trigger volumes.
                marks = [part["Points"] for part in parts if part["Type"] != "Center"]
                centres = [part["Points"] for part in parts if part["Type"] == "Center" and len(part["Points"]) > 1]
                lines += [_thinned(centre, marks, len(lines) + k) for k, centre in enumerate(centres)]
        points = np.concatenate(lines)
        if not np.isfinite(points["xy"]).all():
            raise ValueError("it has coordinates that are not finite")
    return points


def _thinned(centre: list[Any], marks: list[list[Any]], number: int) -> np.ndarray:
    places = np.array([point[0] for point in centre], np.float64)
    metres = np.concatenate([[0.0], np.hypot(*np.diff(places[:, :2], axis=0).T).cumsum()])
    kept = np.union1d(np.unique(np.nan_to_num(metres).astype(int), return_index=True)[1], [len(places) - 1])
    line = np.zeros(len(kept), LANE_POINT)
    line["xy"], line["z"], line["line"] = places[kept, :2] * (1, -1), places[kept, 2], number
    line["junction"], line["half_width_m"] = [centre[k][2] for k in kept], _USUAL_HALF_WIDTH_M
    # The map gives no widths, but it draws a lane's markings half a width to each side.
    if edges := [point[0][:2] for mark in marks for point in mark[:: max(len(mark) // 2000, 4)]]:
        samples = places[kept[:: max(len(kept) // 8, 1)], None, :2]
        line["half_width_m"] = np.clip(np.median(np.linalg.norm(samples - edges, axis=-1).min(axis=1)), 1.0, 4.0)
    return line
