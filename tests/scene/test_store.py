import json
import os
import pickle
import time

import numpy as np
import pytest
from roads import car, road, straight, strip

import world4scorer as w4s
from world4scorer.jobs.files import exclusive


@pytest.fixture
def store(tmp_path):
    scenes = [road(token=f"é{k}", log_name="log", time_us=-k * 500_000, tracks=[car("a", 30)]) for k in range(3)]
    return w4s.save_scenes(scenes, tmp_path / "my scènes")


def test_a_store_keeps_its_scenes_in_time_order_and_each_map_once(store):
    assert list(store) == ["é2", "é1", "é0"]
    assert {entry.map for entry in store.logs} == {0}
    again = pickle.loads(pickle.dumps(store))
    fresh = w4s.score(road(tracks=[car("a", 30)]), [straight(), straight(10, -3)])
    np.testing.assert_array_equal(w4s.score(again["é0"], [straight(), straight(10, -3)]), fresh)


def test_a_store_is_not_overwritten_unasked(store):
    with pytest.raises(w4s.InputError, match="already holds other scenes"):
        w4s.save_scenes([road()], store.path)
    with pytest.raises(w4s.InputError, match="Two scenes have the token road"):
        w4s.save_scenes([road(), road()], store.path, overwrite=True)
    assert w4s.open_scenes(store.path)["é1"].ego.vx_mps == 10
    assert list(w4s.save_scenes([road()], store.path, overwrite=True)) == ["road"]
    assert len(list(store.path.glob("arrays-*"))) == 1


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + b"\x7f" * 9, lambda _: b""])
@pytest.mark.parametrize("name", ["logs.boxes", "maps.cells", "logs.index"])
def test_damage_is_found_before_a_kernel_sees_it(store, name, damage):
    path = next(store.path.glob(f"arrays-*/{name}.npy"))
    data = damage(path.read_bytes())
    path.unlink()
    path.write_bytes(data)
    with pytest.raises(w4s.InputError, match="is damaged"):
        list(w4s.open_scenes(store.path).values())


@pytest.mark.parametrize("wrong", [1, -1])
def test_a_log_never_meets_another_logs_map(tmp_path, wrong):
    store = w4s.save_scenes([road(token="a", other_lanes=[strip(0, 9, 2, 5)] * 9), road(token="b")], tmp_path)
    content = json.loads((store.path / "store.json").read_text())
    content["logs"][0]["map"] = wrong
    (store.path / "store.json").write_text(json.dumps(content))
    with pytest.raises(w4s.InputError, match=r"store\.json is damaged"):
        w4s.open_scenes(tmp_path)


def test_what_a_killed_writer_left_is_removed(store):
    with pytest.raises(KeyboardInterrupt), exclusive(store.path):
        raise KeyboardInterrupt
    old, new, other = (store.path / name for name in (".store.1.part.json", ".store.2.part.json", ".my.partners"))
    for path in (old, new, other):
        path.touch()
        os.utime(path, (0, time.time() + 9 if path is new else 0))
    w4s.save_scenes([road()], store.path, overwrite=True)
    assert [path.exists() for path in (old, new, other)] == [False, True, True]


def test_other_folders_and_versions_are_refused_by_name(store, tmp_path):
    with pytest.raises(w4s.InputError, match="not a scene store"):
        w4s.open_scenes(tmp_path)
    index = store.path / "store.json"
    index.write_text(json.dumps({**json.loads(index.read_text()), "version": 99}))
    with pytest.raises(w4s.InputError, match="format version 99"):
        w4s.open_scenes(store.path)
