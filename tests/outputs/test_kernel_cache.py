"""Numba's cache never gives a stale or damaged kernel."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest

from world4scorer import kernels


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a kernel anew, as another process would, and says whether its first call came from the cache."""
    (tmp_path / "part").mkdir()
    (tmp_path / "part/constants.py").write_text("A = 1\n")
    (tmp_path / "part/helpers.py").write_text("from world4scorer.part import (\n    constants,\n)\n")
    source = "from world4scorer.kernels import kernel\n@kernel\ndef double(x):\n    return 2 * x\n"
    (tmp_path / "doubling.py").write_text(f'"""\nfrom world4scorer.part.helpers import a\n"""\n{source}')
    monkeypatch.setattr(kernels, "_PACKAGE", tmp_path)
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path / "cache"))

    def was_cached():
        kernels._source_digest.cache_clear()
        spec = importlib.util.spec_from_file_location("doubling", tmp_path / "doubling.py")
        monkeypatch.setitem(sys.modules, "doubling", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        assert module.double(21) == 42
        return bool(module.double.stats.cache_hits)

    assert (was_cached(), was_cached()) == (False, True)
    return was_cached


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda data: data[:150] + bytes(300) + data[450:]])
def test_a_damaged_file_is_compiled_again(load, tmp_path, suffix, damage):
    path = next(tmp_path.rglob(f"*.{suffix}"))
    path.write_bytes(damage(path.read_bytes()))
    assert (load(), load()) == (False, True)


def test_an_edit_to_any_imported_file_or_another_numpy_compiles_again(load, tmp_path, monkeypatch):
    (tmp_path / "part/constants.py").write_text("A = 2\n")
    assert not load()
    monkeypatch.setattr(np, "__version__", "1.0.0")
    assert not load()


TWO_FILTERS = """
import sys
import numpy as np
from world4scorer.kernels import kernel
from world4scorer.pdm.comfort import _slope_15, _smooth_8

@kernel
def smooth(signals):
    _smooth_8(signals, 0, 1)

@kernel
def slope(signals):
    _slope_15(signals, 0, 1)

for name in sys.argv[1:]:
    signals = np.stack([np.arange(41.0) ** 2, np.zeros(41)])
    globals()[name](signals)
    print(signals[1, 20])
"""


def test_kernels_that_two_processes_compiled_keep_their_own_filters(tmp_path):
    (tmp_path / "filters.py").write_text(TWO_FILTERS)
    for names in (["smooth"], ["slope"], ["smooth", "slope"]):
        printed = subprocess.check_output([sys.executable, "filters.py", *names], cwd=tmp_path, text=True)
    # At step 20, k² smoothed over an even window is 20.5², and its slope is 2 x 20 a step of 0.1 s.
    assert printed.split() == ["420.25", "400.0"]
