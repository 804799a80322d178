"""The tensors in a file written by `torch.save`, as arrays, without torch and without running the file's code."""

from __future__ import annotations

import math
import pickle
import zipfile
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from world4scorer.errors import InputError
from world4scorer.formats.limits import check_archive_size, format_limit
from world4scorer.formats.pickles import MAX_BYTES, Record

_DTYPES = {
    "LongStorage": "<i8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "DoubleStorage": "<f8",
    "BFloat16Storage": "<u2",
}


class _Ignored(Record):
    """Any other object, such as the optimiser's or the trainer's settings. Its content is dropped."""

    def __setstate__(self, state: Any) -> None:
        pass

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def extend(self, items: Any) -> None:
        pass


class _Mapping(dict):
    """An OrderedDict, which may carry attributes."""


class _Tensor(Record):
    """`args` are its storage (type, key), offset, shape and strides. Nothing is read until it is asked for."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name.endswith("Storage"):
            return name
        known = {("collections", "OrderedDict"): _Mapping, ("torch._utils", "_rebuild_tensor_v2"): _Tensor}
        return known.get((module, name), _Ignored)

    def persistent_load(self, saved: Any) -> Any:
        return saved[1], saved[2]


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """The float32 weights of a Lightning checkpoint, or of a bare state dictionary."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_archive_size(archive, MAX_BYTES)
            index = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            folder = index.removesuffix(".pkl")
            content = _Unpickler(BytesIO(archive.read(index))).load()
            tensors = content.get("state_dict", content)
            # Tensors may share one storage, and each is read as a copy.
            storage_keys = [tensor.args[0][1] for tensor in tensors.values()]
            if sum(archive.getinfo(f"{folder}/{key}").file_size for key in storage_keys) > MAX_BYTES:
                raise ValueError(f"its tensors take more than {format_limit(MAX_BYTES)}")
            return {str(name): _read_tensor(archive, folder, name, tensor) for name, tensor in tensors.items()}
    except FileNotFoundError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(f"{path} is not a readable torch checkpoint: {error or type(error).__name__}") from error


def _read_tensor(archive: zipfile.ZipFile, folder: str, name: str, tensor: Any) -> np.ndarray:
    if not isinstance(tensor, _Tensor) or tensor.args[0][0] not in _DTYPES:
        raise ValueError(f"{name} is not a tensor of floats or of int64")
    (kind, key), offset, shape, strides = tensor.args[:4]
    data = archive.read(f"{folder}/{key}")
    dtype = np.dtype(_DTYPES[kind])
    # The bounds are checked in Python's integers, since NumPy's own check of a view overflows.
    last = offset + sum((size - 1) * step for size, step in zip(shape, strides))
    if min((offset, *shape, *strides)) < 0 or max(last + 1, math.prod(shape)) * dtype.itemsize > len(data):
        raise ValueError(f"{name} does not fit its storage")
    view = np.ndarray(shape, dtype, data, offset * dtype.itemsize, [step * dtype.itemsize for step in strides])
    if kind == "BFloat16Storage":  # A bfloat16 is the upper half of a float32.
        return (view.astype(np.uint32) << 16).view(np.float32)
    return view.astype(np.float32)
