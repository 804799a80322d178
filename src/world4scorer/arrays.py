"""Arrays that take long to compute: filled in chunks on disk, so that the work resumes and memory stays flat."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from world4scorer.errors import InputError
from world4scorer.files import read_document, write_document
from world4scorer.progress import track
from world4scorer.workers import map_in_processes

FORMAT, VERSION = "folder of arrays", 1
INDEX = "arrays.json"
_SAVE_EVERY_S = 10.0


def fill_arrays(
    folder: Path,
    key: str,
    count: int,
    work: Callable[[range], dict[str, np.ndarray]],
    what: str,
    chunk: int = 128,
    workers: int | None = None,
) -> dict[str, np.ndarray]:
    """Arrays of `count` rows, each chunk of which comes from `work`. `key` names all that they depend on."""
    state = read_document(folder / INDEX, FORMAT, VERSION) if (folder / INDEX).exists() else {}
    if state.get("key") != key:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        state = {"names": [], "done": 0}
    arrays = {name: open_memmap(folder / f"{name}.npy", "r+") for name in state["names"]}
    chunks = [range(first, min(first + chunk, count)) for first in range(state["done"], count, chunk)]
    saved_at = time.monotonic()
    for values, rows in zip(track(map_in_processes(work, chunks, workers), what, len(chunks)), chunks):
        for name, value in values.items():
            if name not in arrays:
                arrays[name] = open_memmap(folder / f"{name}.npy", "w+", value.dtype, (count, *value.shape[1:]))
            # Plain writes, so that a full disk raises an error where a mapped page would kill the process.
            with (folder / f"{name}.npy").open("r+b") as file:
                file.seek(arrays[name].offset + rows.start * arrays[name].strides[0])
                file.write(value.astype(arrays[name].dtype, copy=False).tobytes())
        if rows.stop == count or time.monotonic() - saved_at > _SAVE_EVERY_S:
            progress = {"key": key, "names": list(arrays), "done": rows.stop, "rows": count}
            write_document(folder / INDEX, FORMAT, VERSION, progress)
            saved_at = time.monotonic()
    return open_arrays(folder)


def open_arrays(folder: Path) -> dict[str, np.ndarray]:
    state = read_document(folder / INDEX, FORMAT, VERSION)
    if state["done"] < state["rows"]:
        raise InputError(f"{folder} is unfinished. Run the command that was writing it again.")
    return {name: np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in state["names"]}
