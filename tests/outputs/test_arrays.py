import json
import threading

import numpy as np
import pytest

from world4scorer.errors import InputError
from world4scorer.jobs.arrays import fill_arrays, open_arrays

SQUARES = np.arange(10) ** 2


def squares(rows):
    return {"squares": np.array(rows) ** 2}


def interrupted_at(start, starts):
    def work(rows):
        starts.append(rows.start)
        if starts.count(start) == 1 and rows.start == start:
            raise KeyboardInterrupt
        return squares(rows)

    return work


@pytest.mark.parametrize("release_0_1", [False, True])
def test_long_arrays_resume(tmp_path, monkeypatch, release_0_1):
    monkeypatch.setattr("world4scorer.jobs.arrays._SAVE_EVERY_S", -1)
    work = interrupted_at(6, starts := [])
    with pytest.raises(KeyboardInterrupt):
        fill_arrays(tmp_path, "key", 10, work, "test", 3, 1)
    if release_0_1:
        (tmp_path / "checksums.npy").unlink()
        index = {"format": "folder of arrays", "version": 1, "key": "key", "finished": False}
        (tmp_path / "arrays.json").write_text(json.dumps(index))
    np.testing.assert_array_equal(fill_arrays(tmp_path, "key", 10, work, "test", 3, 1)["squares"], SQUARES)
    assert starts == [0, 3, 6, 6, 9]


@pytest.mark.parametrize("name", ["squares.npy", "checksums.npy"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-16] + bytes(16), lambda data: data[:-8], lambda _: b"", lambda d: d.replace(b"'<", b"'>")],
)
def test_damaged_arrays_are_refused_by_readers_and_computed_again(tmp_path, name, damage):
    fill_arrays(tmp_path, "key", 10, squares, "test", 3, 1)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(InputError, match="is damaged"):
        open_arrays(tmp_path)
    np.testing.assert_array_equal(fill_arrays(tmp_path, "key", 10, squares, "test", 3, 1)["squares"], SQUARES)


def test_other_arrays_replace_ours_alone(tmp_path):
    fill_arrays(tmp_path, "key", 10, squares, "test", 3, 1)
    np.save(tmp_path / "mine.npy", [1])
    assert list(fill_arrays(tmp_path, "other", 2, lambda rows: {"rows": np.array(rows)}, "test")) == ["rows"]
    with pytest.raises(InputError, match=r"mine\.npy is in the way"):
        fill_arrays(tmp_path, "third", 2, lambda rows: {"mine": np.array(rows)}, "test")
    assert np.load(tmp_path / "mine.npy") == [1]


def test_the_next_chunk_is_loaded_while_this_one_is_computed(tmp_path):
    loaded = {start: threading.Event() for start in (0, 4, 8)}

    def load(rows):
        loaded[rows.start].set()
        return rows

    def work(rows):
        assert rows.stop == 10 or loaded[rows.stop].wait(10)
        assert rows.start > 0 or not loaded[8].is_set()
        return squares(rows)

    np.testing.assert_array_equal(fill_arrays(tmp_path, "key", 10, work, "test", 4, load=load)["squares"], SQUARES)
