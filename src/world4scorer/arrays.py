"""Arrays that take long to compute: filled in chunks on disk, so that the work resumes and memory stays flat."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.lib.format import open_memmap

from world4scorer.cluster import place, shard_lock, shard_of
from world4scorer.errors import NPY_ERRORS, InputError
from world4scorer.files import atomic, read_document, write_document
from world4scorer.progress import track
from world4scorer.workers import map_in_processes

FORMAT, VERSION = "folder of arrays", 1
INDEX = "arrays.json"
_SAVE_EVERY_S = 10.0
Work = Callable[[range], dict[str, np.ndarray]]


def fill_arrays(
    folder: Path, key: str, count: int, work: Work, what: str, chunk: int = 128, workers: int | None = None
) -> dict[str, np.ndarray]:
    """Arrays of `count` rows, each chunk of which comes from `work`. `key` names all that they depend on.

    Under torchrun or srun each process starts on its own share of the chunks, and all return the whole.
    """
    rank, shards, _ = place()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _folder_lock(folder):
        state = read_document(folder / INDEX, FORMAT, VERSION) if (folder / INDEX).exists() else {}
        if state.get("key") != key:
            shutil.rmtree(folder, ignore_errors=True)
            write_document(folder / INDEX, FORMAT, VERSION, state := {"key": key, "finished": False})
    if not state["finished"]:
        chunks = [range(first, min(first + chunk, count)) for first in range(0, count, chunk)]
        for shard in (*range(rank, shards), *range(rank)):
            with shard_lock(folder, shard):
                own = [chunks[k] for k in shard_of(len(chunks), shard, shards)]
                _fill_shard(folder, folder / f".done-{shard}-of-{shards}", own, count, work, what, workers)
        with _folder_lock(folder):
            write_document(folder / INDEX, FORMAT, VERSION, {"key": key, "finished": True})
    return open_arrays(folder)


def open_arrays(folder: Path) -> dict[str, np.ndarray]:
    if not read_document(folder / INDEX, FORMAT, VERSION)["finished"]:
        raise InputError(f"{folder} is unfinished. Run the command that was writing it again.")
    try:
        return {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in sorted(folder.glob("[!.]*.npy"))}
    except NPY_ERRORS as error:
        raise InputError(
            f"{folder} is damaged ({error}). Delete it, and run the command that wrote it again."
        ) from error


def key_of(folder: Path) -> str:
    return read_document(folder / INDEX, FORMAT, VERSION)["key"]


def _folder_lock(folder: Path) -> FileLock:
    return FileLock(folder.with_name(f".{folder.name}.lock"))


def _fill_shard(
    folder: Path, marker: Path, chunks: Sequence[range], count: int, work: Work, what: str, workers: int | None
) -> None:
    done = int(marker.read_text()) if marker.exists() else 0
    chunks, saved_at = [rows for rows in chunks if rows.stop > done], time.monotonic()
    for values, rows in zip(track(map_in_processes(work, chunks, workers), what, len(chunks)), chunks):
        for name, value in values.items():
            path = folder / f"{name}.npy"
            with _folder_lock(folder):
                if not path.exists():
                    with atomic(path) as temporary:
                        open_memmap(temporary, "w+", value.dtype, (count, *value.shape[1:]))
                # Plain writes, so that a full disk raises an error where a mapped page would kill the process.
                with path.open("r+b") as file:
                    file.seek(-(count - rows.start) * value[0].nbytes, 2)
                    file.write(value.tobytes())
        if rows is chunks[-1] or time.monotonic() - saved_at > _SAVE_EVERY_S:
            with atomic(marker) as temporary:
                temporary.write_text(str(rows.stop))
            saved_at = time.monotonic()
