"""Many records of arrays (logs, or maps) as one memory-mapped .npy file per field, with an index and checksums."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from world4scorer.errors import NPY_ERRORS, InputError
from world4scorer.jobs.files import checksum, sync


def write_table(folder: Path, name: str, fields: Sequence[str], records: Callable[[], Iterable[Any]]) -> None:
    """Stream `records()` to disk. It is called twice, so that no more than one record need be in memory."""
    rows = []
    for record in records():
        rows.append([*map(len, record), checksum(record)])
    index = np.array(rows, dtype="<i8")
    # A row of the index says where its record stops in each field, and ends with the record's checksum.
    index[:, :-1] = index[:, :-1].cumsum(axis=0)
    with ExitStack() as stack:
        files: list[BinaryIO] = []
        # The last record gives each field's type and shape.
        for field, array, length in zip(fields, record, index[-1].tolist()):
            files.append(stack.enter_context((folder / f"{name}.{field}.npy").open("wb")))
            shape = (length, *array.shape[1:])
            header = {"descr": npy.dtype_to_descr(array.dtype), "fortran_order": False, "shape": shape}
            npy.write_array_header_1_0(files[-1], header)
        for record in records():
            for file, array in zip(files, record):
                file.write(array.tobytes())
    np.save(folder / f"{name}.index.npy", index)
    for field in (*fields, "index"):
        sync(folder / f"{name}.{field}.npy")
    sync(folder)


class Table:
    """Reads what `write_table` wrote. A record is checked when first used, since kernels trust its indices."""

    def __init__(self, folder: Path, name: str, kind: Any, dtypes: Sequence[np.dtype]) -> None:
        self._where = f"{folder / name}.*.npy"
        self._kind = kind
        try:
            index = np.load(folder / f"{name}.index.npy")
            # Copy-on-write maps are writable, so one compiled kernel serves stored and fresh arrays alike.
            self._columns = [
                np.asarray(np.load(folder / f"{name}.{field}.npy", mmap_mode="c")).view(dtype)
                for field, dtype in zip(kind._fields, dtypes)
            ]
            self._index = [[0] * index.shape[1], *index.tolist()]
        except (*NPY_ERRORS, OSError, IndexError) as error:
            raise self._damaged(str(error)) from error
        self.digest = checksum([index])
        self._records: dict[int, Any] = {}

    def __getitem__(self, position: int) -> Any:
        if position not in self._records:
            if not 0 <= position < len(self._index) - 1:
                raise self._damaged(f"it has no record {position}")
            starts, stops = self._index[position], self._index[position + 1]
            record = self._kind(*[column[start:stop] for column, start, stop in zip(self._columns, starts, stops)])
            if checksum(record) != stops[-1]:
                raise self._damaged(f"record {position} fails its checksum")
            self._records[position] = record
        return self._records[position]

    def _damaged(self, cause: str) -> InputError:
        return InputError(f"{self._where} is damaged: {cause}. Run `w4s prepare --overwrite` again.")
