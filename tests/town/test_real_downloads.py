"""Faults that real maps and logs have, made in copies of the town's."""

import pickle
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import shapely

import world4scorer as w4s
from world4scorer.formats.navsim_logs import read_clips, read_log
from world4scorer.formats.navsim_splits import Split
from world4scorer.formats.nuplan_map import read_map
from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import Options
from world4scorer.scene.map import WALKWAY


def spoil(town, folder, table, change):
    """The town's test map, and a copy in which one geometry of a table is changed."""
    original = next(town.glob("maps/us-nv-*/*/map.gpkg"))
    with closing(sqlite3.connect(copy := shutil.copyfile(original, folder / "map.gpkg"))) as database, database:
        (column,) = database.execute(
            "SELECT column_name FROM gpkg_geometry_columns WHERE table_name = ?", [table]
        ).fetchone()
        row, blob = database.execute(f"SELECT rowid, {column} FROM {table}").fetchone()
        header = blob[: 8 + (0, 32, 48, 48, 64)[blob[3] >> 1 & 7]]
        changed = change(shapely.from_wkb(blob[len(header) :]))
        changed = header + changed.wkb if isinstance(changed, shapely.Geometry) else changed
        database.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [changed, row])
    return original, copy


def moved(shape, metres):
    return shapely.transform(shape, lambda points: points + metres)


FAULTS = {
    "cut off": lambda shape: b"GP",
    "not WKB": lambda shape: b"GP\0\1" + bytes(9),
    "a line": lambda shape: shape.exterior,
    "a hole outside": lambda shape: shapely.Polygon(shape.exterior, [moved(shape, 300.0).exterior]),
    "far away": lambda shape: moved(shape, 300_000.0),
    "not finite": lambda shape: moved(shape, np.inf),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_malformed_walkway_is_left_out_and_counted(town, tmp_path, capsys, fault):
    whole, mended = map(read_map, spoil(town, tmp_path, "walkways", FAULTS[fault]))
    assert "1 walkways" in capsys.readouterr().err
    first = np.flatnonzero(whole.polygons["layer"] == WALKWAY)[0]
    np.testing.assert_array_equal(mended.polygons["bounds"], np.delete(whole.polygons["bounds"], first, axis=0))


@pytest.mark.parametrize("fault", ["cut off", "a hole outside"])
def test_a_malformed_lane_refuses_the_map_since_scores_depend_on_it(town, tmp_path, fault):
    with pytest.raises(w4s.InputError, match=r"map\.gpkg is not a usable nuPlan map"):
        read_map(spoil(town, tmp_path, "lanes_polygons", FAULTS[fault])[1])


@pytest.fixture
def frames(town):
    return pickle.loads(sorted(town.glob("navsim_logs/test/*.pkl"))[0].read_bytes())


@pytest.mark.parametrize("blank", [None, "", float("nan"), 0])
def test_private_frames_need_neither_a_map_nor_times(frames, tmp_path, blank):
    hidden = {"anns": None, "timestamp": blank, "map_location": blank or None, "roadblock_ids": None}
    private = [{**frame, **hidden, "scene_token": k // 5, "frame_idx": k % 5} for k, frame in enumerate(frames[:10])]
    (path := tmp_path / "private.pkl").write_bytes(pickle.dumps(private))
    first, second = read_clips(path, Split(), synthetic=False)
    assert (first.map_name, np.diff([frame.time_us for frame in first.frames]).tolist()) == ("", [500_000] * 4)
    assert second.frames[0].time_us - first.frames[-1].time_us > 550_000
    assert len(read_log(path, Split(future_frames=0, has_route=False))[0].moments) == 7


def test_a_log_that_is_scored_needs_its_map(frames, tmp_path):
    (tmp_path / "log.pkl").write_bytes(pickle.dumps([{**frame, "map_location": None} for frame in frames]))
    with pytest.raises(w4s.InputError, match="map_location is blank"):
        read_log(tmp_path / "log.pkl", Split())


def test_image_paths_from_windows_are_found(frames, tmp_path):
    for camera in (camera for frame in frames for camera in frame["cams"].values()):
        camera["data_path"] = "log\\CAM\\a.jpg"
    (tmp_path / "log.pkl").write_bytes(pickle.dumps(frames))
    assert read_log(tmp_path / "log.pkl", Split())[0].frames[0].images[0] == "log/CAM/a.jpg"


def test_a_private_split_with_blank_maps_and_times_is_prepared(town, frames, tmp_path):
    hidden = {"anns": None, "timestamp": None, "map_location": None, "scene_token": "clip"}
    (folder := tmp_path / "navsim_logs/private_test_hard").mkdir(parents=True)
    private = [{**frame, **hidden, "frame_idx": k} for k, frame in enumerate(frames[:5])]
    (folder / "all.pkl").write_bytes(pickle.dumps(private))
    first, second = prepare(folder, tmp_path / "scenes", Options(maps=town / "maps")).values()
    assert (second.ego.time_us - first.ego.time_us, second.metrics) == (500_000, ())
