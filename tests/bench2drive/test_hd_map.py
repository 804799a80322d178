"""HD maps are streamed. Python's own unpickler, which needs six times a file's size, says what they hold."""

import math
import pickle
import tracemalloc
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib import format as npy

import world4scorer as w4s
from world4scorer.formats import point_pickles
from world4scorer.formats.bench2drive_map import read_lane_points
from world4scorer.formats.point_pickles import PointRun, stream_object_array
from world4scorer.prepare.clips import clips_with_maps


def lane(y, count, half_width_m=1.5, junction_from=math.inf):
    def polyline(kind, offset_m):
        points = [((k / 20, y + offset_m, k / 1e3), (0.0, 0.0, k / 7)) for k in range(count)]
        if kind == "Center":
            points = [(*point, k >= junction_from) for k, point in enumerate(points)]
        return {"Points": points, "Type": kind, "Color": "White", "Topology": [(count, None)]}

    return [polyline("Solid", -half_width_m), polyline("Broken", half_width_m), polyline("Center", 0.0)]


def write_map(path, roads, protocol=3):
    array = np.array(list(roads.items()), dtype=object)
    with ZipFile(path, "w") as archive, archive.open("arr.npy", "w") as file:
        npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(array))
        pickle.dump(array, file, protocol)
    return path


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_lanes_are_thinned_to_a_point_a_metre(tmp_path, protocol):
    volumes = [{"Points": [[0.0, 1.0, 2.0]], "Type": "StopSign", "ParentActor_Location": [1.0, 2.0, 3.0]}]
    roads = {7: {-1: lane(5.0, 2501, junction_from=2000), "Trigger_Volumes": volumes}, 8: {1: lane(9.0, 41, 2.0)}}
    roads[9] = {1: lane(0.0, 1)}
    points = read_lane_points(write_map(tmp_path / "map.npz", roads, protocol))
    first, second = points[points["line"] == 0], points[points["line"] == 1]
    assert len(first) + len(second) == len(points)
    np.testing.assert_allclose(first["xy"], [(x, -5) for x in range(126)], atol=0.051)
    np.testing.assert_allclose(first["z"], first["xy"][:, 0] / 50)
    np.testing.assert_array_equal(first["junction"], first["xy"][:, 0] >= 100)
    assert (first["half_width_m"][0], second["half_width_m"][0]) == pytest.approx((1.5, 2.0), abs=0.01)


@given(st.integers(0, 2**32), st.sampled_from([2, 3, 4]), st.booleans())
def test_any_points_come_back_as_they_were_pickled(seed, protocol, flagged):
    """Random bytes, so that some numbers look like pickle instructions."""
    rng = np.random.default_rng(seed)
    numbers = np.frombuffer(rng.bytes(48 * int(rng.integers(1, 2500))), np.float64).reshape(-1, 6)
    flags = (rng.random(len(numbers)) < 0.5) & flagged
    points = [
        (tuple(row[:3]), tuple(row[3:]), flag)[: 2 + flagged] for row, flag in zip(numbers.tolist(), flags.tolist())
    ]
    array = np.array([{"first": "shared", "points": points}, {"first": "shared"}], dtype=object)
    one, other = stream_object_array(BytesIO(pickle.dumps(array, protocol)), lambda entry: None)
    runs = [item if isinstance(item, PointRun) else PointRun([item[0]], [any(item[2:])]) for item in one["points"]]
    np.testing.assert_array_equal(np.concatenate([run.places for run in runs]), numbers[:, :3])
    np.testing.assert_array_equal(np.concatenate([run.flags for run in runs]), flags)
    assert other == {"first": "shared"}


def test_memory_grows_by_a_small_part_of_the_files_size(tmp_path):
    sizes, peaks = [], []
    for count in (20, 80):
        path = write_map(tmp_path / "map.npz", {k: {-1: lane(4.0 * k, 1200)} for k in range(count)})
        tracemalloc.start()
        assert read_lane_points(path)["line"][-1] == count - 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        sizes.append(path.stat().st_size)
    assert peaks[1] - peaks[0] < 0.2 * (sizes[1] - sizes[0])


def test_a_damaged_or_endless_map_is_refused(tmp_path, monkeypatch):
    path = write_map(tmp_path / "map.npz", {1: {-1: lane(0.0, 500)}})
    content = path.read_bytes()
    for position in np.linspace(200, len(content) - 200, 40).astype(int):
        path.write_bytes(content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :])
        with pytest.raises(w4s.InputError, match=r"map\.npz"):
            read_lane_points(path)
    path.write_bytes(content)
    monkeypatch.setattr(point_pickles, "MAX_INSTRUCTIONS", 100)
    with pytest.raises(w4s.InputError, match="more than 100 pickle instructions"):
        read_lane_points(path)


def test_every_towns_map_is_checked_before_any_work(tmp_path):
    clips = [tmp_path / f"Accident_Town{number}_Route1_Weather0" for number in ("01", "12", "13")]
    whole = write_map(tmp_path / "Town01_HD_map.npz", {1: {-1: lane(0.0, 50)}})
    (tmp_path / "Town12_HD_map.npz").write_bytes(whole.read_bytes()[:-500])
    with pytest.raises(w4s.InputError, match=r"Cannot read .*Town12.*There is no .*Town13.*--partial"):
        clips_with_maps(clips, tmp_path, partial=False)
    assert clips_with_maps(clips, tmp_path, partial=True) == clips[:1]
    with pytest.raises(w4s.InputError, match="Town12"):
        clips_with_maps(clips[1:], tmp_path, partial=True)
