import contextlib
import lzma
import os
import pickle
import pickletools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from world4scorer.errors import InputError
from world4scorer.formats import pickles

SAMPLE = {
    "a": np.arange(6.0).reshape(2, 3).T,
    "b": [np.float32(2), np.array(["x", "yz"]), np.array([1], ">i4"), np.array([None, 1])],
}


class Calls:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data_comes_back(tmp_path, protocol):
    (tmp_path / "p").write_bytes(pickle.dumps(SAMPLE, protocol))
    np.testing.assert_equal(pickles.load_pickle(tmp_path / "p"), SAMPLE)


def test_nothing_is_run(tmp_path):
    marker = tmp_path / "ran"
    for hostile in (
        Calls(os.mkdir, (str(marker),)),
        Calls(eval, (f"open({str(marker)!r}, 'w')",)),
        Calls(np.save, (str(marker), 1)),
    ):
        (tmp_path / "p").write_bytes(pickle.dumps([hostile]))
        with pytest.raises(InputError, match="not data and was not run"):
            pickles.load_pickle(tmp_path / "p")
    assert [path.name for path in tmp_path.iterdir()] == ["p"]


def test_arrays_cannot_be_made_of_raw_pointers(tmp_path):
    rebuild, start, _ = np.empty(0).__reduce__()
    for hostile in (
        Calls(np.ndarray, ((1,), "O8", b"A" * 8)),
        Calls(rebuild, start, (1, (99,), np.dtype("O"), False, [1])),
    ):
        (tmp_path / "p").write_bytes(pickle.dumps(hostile))
        with pytest.raises(InputError, match="Cannot read"):
            pickles.load_pickle(tmp_path / "p")


def test_a_decompression_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(pickles, "MAX_CACHE_BYTES", 1 << 20)
    (tmp_path / "p").write_bytes(lzma.compress(bytes(1 << 22), preset=0))
    with pytest.raises(InputError, match="unpacks to more than 1 MB"):
        pickles.load_pickle(tmp_path / "p", compressed=True)


@given(st.data())
def test_damage_gives_an_input_error_or_data(tmp_path_factory, data):
    whole, path = bytearray(pickle.dumps(SAMPLE, 4)), tmp_path_factory.getbasetemp() / "damaged.pkl"
    at = data.draw(st.integers(0, len(whole) - 1))
    path.write_bytes(whole[:at])
    with pytest.raises(InputError, match="cut off"):
        pickles.load_pickle(path)
    whole[at] = data.draw(st.integers(0, 255))
    path.write_bytes(whole)
    with contextlib.suppress(InputError):
        pickles.load_pickle(path)


def test_an_array_is_filled_only_once(tmp_path):
    array = np.zeros(3)
    state = pickletools.optimize(pickle.dumps(array.__reduce__()[2], 2))[2:-1]
    (tmp_path / "p").write_bytes(pickletools.optimize(pickle.dumps(array, 2))[:-1] + state + pickle.BUILD + pickle.STOP)
    with pytest.raises(InputError, match="in a way that NumPy never does"):
        pickles.load_pickle(tmp_path / "p")
