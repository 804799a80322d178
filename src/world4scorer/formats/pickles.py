"""Read pickles without running their code.

Only plain values and NumPy arrays are rebuilt, and those by functions of ours, since NumPy's own can be handed raw
pointers. The devkits' classes become inert `Record`s. Any other name is refused.
"""

from __future__ import annotations

import lzma
import math
import pickle
import re
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from world4scorer.errors import InputError
from world4scorer.formats.limits import GB, MB, check_file_size, check_unpacked_size

MAX_BYTES = 2 * GB
MAX_CACHE_BYTES = 256 * MB  # Unpacked; an official metric cache takes about 5 MB.
_SIMPLE_TYPE = re.compile(r"[biufSU]\d{1,4}|O[48]")


class Record:
    """Stands in for an object: its attributes, and in `args` whatever its class was called with."""

    args: tuple[Any, ...]

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        for part in state if isinstance(state, tuple) else (state,):
            self.__dict__.update(part or {})

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"an object has no {name!r}")


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        if not _SIMPLE_TYPE.fullmatch(code):
            raise pickle.UnpicklingError(f"it holds an array of the unsupported type {code!r}")
        self.real = np.dtype("O" if code[0] == "O" else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[1] == ">":
            self.real = self.real.newbyteorder(">")


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        _, shape, dtype, fortran, data = state
        if self.size or not isinstance(data, (bytes, list)):  # Filling it again would free what a view may still read.
            raise pickle.UnpicklingError("it rebuilds an array in a way that NumPy never does")
        real = np.dtype(dtype.real.str)
        if len(data) != math.prod(shape) * (1 if real.hasobject else real.itemsize):
            raise pickle.UnpicklingError("an array's data does not match its shape")
        super().__setstate__((1, shape, real, fortran, data))


def _from_buffer(data: Any, dtype: _Dtype, shape: Any, order: Any) -> np.ndarray:
    return np.frombuffer(bytes(memoryview(data)), dtype.real.str).reshape(shape, order=order)


def _scalar(dtype: _Dtype, data: bytes = b"") -> Any:
    return np.frombuffer(data, dtype.real.str)[0] if data else ""


def _array(values: list[Any], dtype: str = "float64") -> np.ndarray:
    if len(values) > 1000 or any(len(row) > 3 or not all(map(np.isscalar, row)) for row in values):
        raise pickle.UnpicklingError("it builds an array that is not a plan")
    return np.array(values, {"float32": np.float32, "float64": np.float64}[dtype])


def _path(*parts: str) -> str:
    return "/".join(parts)


# Other versions of Python and NumPy give these modules other names.
_RENAMED = {
    "__builtin__": "builtins",
    "pathlib._local": "pathlib",
    "numpy._core.multiarray": "numpy.core.multiarray",
    "numpy._core.numeric": "numpy.core.numeric",
}
_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): lambda shape, code, data: _from_buffer(data, _Dtype(code.lstrip("<|")), shape, "C"),
    ("numpy", "array"): _array,
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: _Array((0,)),
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
    ("collections", "OrderedDict"): OrderedDict,
    ("collections", "defaultdict"): lambda *_: {},
    ("builtins", "dict"): "dict",  # These two are only ever a defaultdict's factory.
    ("builtins", "list"): "list",
    ("builtins", "set"): set,
    **{("pathlib", name): _path for name in ("PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath")},
    ("shapely.io", "from_wkb"): lambda data: data,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(("nuplan.", "navsim.")):
            return Record
        key = (_RENAMED.get(module, module), name)
        if key not in _ALLOWED:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not data and was not run")
        return _ALLOWED[key]


def load_pickle(path: Path, compressed: bool = False, limit: int = MAX_BYTES) -> Any:
    check_file_size(path, limit, "a pickle")
    with _reading(path):
        data = path.read_bytes()
        if compressed:
            with lzma.open(BytesIO(data)) as file:
                data = file.read(MAX_CACHE_BYTES + 1)
            check_unpacked_size(len(data), MAX_CACHE_BYTES)
        return _Unpickler(BytesIO(data)).load()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(f"Cannot read {path}: {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    if isinstance(error, EOFError) or "truncated" in str(error):
        return "it is cut off"
    if isinstance(error, (pickle.UnpicklingError, ValueError)):
        return str(error)
    return repr(error)


@contextmanager
def expecting(path: Path, what: str) -> Iterator[None]:
    """Turn the errors of picking apart a file of the wrong structure into one that names it."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is not {what}: {cause}.") from error
