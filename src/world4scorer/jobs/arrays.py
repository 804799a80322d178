"""Arrays that take long to compute: filled in chunks on disk, so that the work resumes and memory stays flat.

The folder has one `.npy` file for each array, and `checksums.npy`, in which each row has the CRC-32 of its chunk.
Release 0.1 wrote no checksums, and its index has no `chunk`.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.lib.format import open_memmap

from world4scorer.errors import NPY_ERRORS, InputError
from world4scorer.jobs.cluster import place, shard_lock, shard_of
from world4scorer.jobs.files import atomic, checksum, locked, read_typed, sync, write_document
from world4scorer.jobs.progress import note, track
from world4scorer.jobs.workers import map_with_progress, read_ahead

FORMAT, VERSION = "folder of arrays", 1
INDEX = "arrays.json"
_CHECKSUMS = "checksums"
_SAVE_EVERY_S = 10.0
Arrays = dict[str, np.ndarray]


class _IndexOfRelease01(TypedDict):
    key: str
    finished: bool


class _Index(_IndexOfRelease01, total=False):
    """The content of `arrays.json`."""

    chunk: int  # The number of rows under one checksum.
    names: list[str]


class DamagedArrays(InputError):
    """The files of a finished folder are not as they were written."""


def fill_arrays(
    folder: Path,
    key: str,
    count: int,
    work: Callable[[Any], Arrays],
    what: str,
    chunk: int = 128,
    workers: int | None = None,
    load: Callable[[range], Any] | None = None,
    spawn: bool = False,
) -> Arrays:
    """Arrays of `count` rows, each chunk of which is `work(rows)`. `key` names all that they depend on.

    `workers` and `spawn` are those of `map_in_processes`.
    With `load`, a chunk is `work(load(rows))` instead. All work is then done in this process, and a thread loads the
    next chunk meanwhile, so that a GPU does not wait for pictures to be decoded.
    Under torchrun or srun each process starts on its own share of the chunks, and all return the whole.
    Arrays of another key, or damaged ones, are computed again.
    """

    def compute(chunks: Sequence[range]) -> Iterator[Arrays]:
        if load:
            return track(map(work, read_ahead(load, chunks)), what, len(chunks))
        return map_with_progress(work, chunks, what, workers, spawn)

    folder.parent.mkdir(parents=True, exist_ok=True)
    _fill(folder, key, count, chunk, compute)
    try:
        return open_arrays(folder)
    except InputError:  # The arrays are damaged, or another process is already repairing them.
        with _folder_lock(folder):
            if _is_damaged(folder):
                note(f"{folder} is damaged, and is computed again.")
                _start_again(folder, key, chunk)
    _fill(folder, key, count, chunk, compute)
    return open_arrays(folder)


def open_arrays(folder: Path, check: bool = True) -> Arrays:
    """Map the arrays. Checking reads them all, so it can be left out where `fill_arrays` has just done it."""
    index = _read_index(folder)
    if not index["finished"]:
        raise InputError(f"{folder} is unfinished. Run the command that was writing it again.")
    try:
        arrays = {name: np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in _names(folder, index)}
        if check and arrays and "chunk" in index:
            _verify(arrays, np.load(folder / f"{_CHECKSUMS}.npy"), index["chunk"])
    except (*NPY_ERRORS, FileNotFoundError) as error:
        raise DamagedArrays(f"{folder} is damaged: {error}. Run the command that wrote it again.") from error
    return arrays


def key_of(folder: Path) -> str:
    return _read_index(folder)["key"]


def array_files(folder: str, names: Sequence[str] = ("*",)) -> list[str]:
    """Patterns for all that `fill_arrays` writes in a subfolder of an output, as `open_output` takes them."""
    files = [INDEX, ".done-*", ".shard-*.lock", *(f"{name}.npy" for name in (_CHECKSUMS, *names))]
    return [f"{folder}/{name}" for name in files] + [_lock_path(Path(folder)).as_posix()]


def _read_index(folder: Path) -> _Index:
    return read_typed(folder / INDEX, FORMAT, VERSION, _Index)


def _write_index(folder: Path, index: _Index) -> None:
    write_document(folder / INDEX, FORMAT, VERSION, index)


def _names(folder: Path, index: _Index) -> list[str]:
    if "chunk" in index:
        return index["names"]
    return sorted({path.stem for path in folder.glob("[!.]*.npy")} - {_CHECKSUMS})


def _lock_path(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.lock")


def _folder_lock(folder: Path) -> AbstractContextManager[None]:
    return locked(_lock_path(folder))


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    """Covers each array's name, type and shape as well as its values."""
    pieces: list[Any] = []
    for name, array in sorted(arrays.items()):
        pieces.append(f"{name} {array.dtype.str} {array.shape}".encode())
        pieces.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return checksum(pieces)


def _verify(arrays: Arrays, checksums: np.ndarray, chunk: int) -> None:
    if any(len(array) != len(checksums) for array in arrays.values()):
        raise ValueError("its arrays differ in length")
    for first in range(0, len(checksums), chunk):
        rows = {name: array[first : first + chunk] for name, array in arrays.items()}
        if _checksum(rows) != checksums[first]:
            raise ValueError(f"the chunk at row {first} fails its checksum")


def _is_damaged(folder: Path) -> bool:
    try:
        if _read_index(folder)["finished"]:
            open_arrays(folder)
    except DamagedArrays:
        return True
    return False


def _start_again(folder: Path, key: str, chunk: int) -> None:
    """Remove the arrays that the index lists, and no other file."""
    if (folder / INDEX).exists():
        index = _read_index(folder)
        _write_index(folder, {**index, "key": "being removed", "finished": False})
        for name in (_CHECKSUMS, *_names(folder, index)):
            (folder / f"{name}.npy").unlink(missing_ok=True)
    for marker in list(folder.glob(".done-*")):
        marker.unlink()
    _write_index(folder, {"key": key, "finished": False, "chunk": chunk, "names": []})


def _fill(
    folder: Path, key: str, count: int, chunk: int, compute: Callable[[Sequence[range]], Iterator[Arrays]]
) -> None:
    with _folder_lock(folder):
        if not (folder / INDEX).exists() or key_of(folder) != key:
            _start_again(folder, key, chunk)
        index = _read_index(folder)
    if index["finished"]:
        return
    chunk = index.get("chunk", chunk)  # The checksums are of the chunks that the work began with.
    chunks = [range(first, min(first + chunk, count)) for first in range(0, count, chunk)]
    rank, shards, _ = place()
    # A process starts with its own shard, and then does whatever is left of the others.
    for shard in (*range(rank, shards), *range(rank)):
        with shard_lock(folder, shard):
            marker = folder / f".done-{shard}-of-{shards}"
            rows_done = _rows_done(marker)
            left = [chunks[k] for k in shard_of(len(chunks), shard, shards) if chunks[k].stop > rows_done]
            _write_shard(folder, marker, left, count, compute(left))
    with _folder_lock(folder):
        _write_index(folder, {**_read_index(folder), "finished": True})


def _rows_done(marker: Path) -> int:
    """The row up to which a shard is safely on disk."""
    text = marker.read_text() if marker.exists() else ""
    return int(text) if text.isdecimal() else 0


def _write_shard(folder: Path, marker: Path, chunks: Sequence[range], count: int, computed: Iterator[Arrays]) -> None:
    saved_at = time.monotonic()
    for values, rows in zip(computed, chunks):
        files = {**values, _CHECKSUMS: np.full(len(rows), _checksum(values), np.uint32)}
        with _folder_lock(folder):
            if not (folder / f"{_CHECKSUMS}.npy").exists():
                _create_files(folder, files, count)
            for name, value in files.items():
                # On a full disk a plain write raises an error, where a mapped page would kill the process.
                with (folder / f"{name}.npy").open("r+b") as file:
                    bytes_to_end = (count - rows.start) * value[0].nbytes
                    file.seek(-bytes_to_end, os.SEEK_END)
                    file.write(value.tobytes())
        if rows is chunks[-1] or time.monotonic() - saved_at > _SAVE_EVERY_S:
            for name in files:
                sync(folder / f"{name}.npy")
            with atomic(marker) as temporary:
                temporary.write_text(str(rows.stop))
            saved_at = time.monotonic()


def _create_files(folder: Path, files: Arrays, count: int) -> None:
    """The checksums come last, so their file vouches for the others."""
    index = _read_index(folder)
    names = sorted(files.keys() - {_CHECKSUMS})
    for name in set(names) - set(_names(folder, index)):
        if (folder / f"{name}.npy").exists():
            raise InputError(f"{folder / name}.npy is in the way, and is no part of these arrays. Move it away first.")
    _write_index(folder, {**index, "names": names})
    for name in (*names, _CHECKSUMS):
        if not (folder / f"{name}.npy").exists():
            with atomic(folder / f"{name}.npy") as temporary:
                open_memmap(temporary, "w+", files[name].dtype, (count, *files[name].shape[1:]))
