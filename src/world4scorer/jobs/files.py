"""Files that are either whole or absent, and JSON documents that carry a format version."""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec
import psutil
from filelock import FileLock, Timeout

from world4scorer.errors import InputError

T = TypeVar("T")
_WRITING = ".writing"  # This mark stays behind if a command is killed or fails.
_QUIET_WAIT_S = 60.0
_STALE_LOCK = "If none is running, a killed one has left its lock on a disk without flock: delete {}."


def digest(*facts: Any) -> str:
    """A short name for plain data, which changes when the data does."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


def digest_files(path: Path) -> str:
    """A short name for the content of a file, or of the arrays in a folder."""
    files = sorted(path.glob("*.npy")) if path.is_dir() else [path]
    total = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            while block := stream.read(1 << 24):
                total.update(block)
    return total.hexdigest()[:32]


def checksum(pieces: Iterable[Any]) -> int:
    """The CRC-32 of bytes or contiguous arrays, laid end to end."""
    value = 0
    for piece in pieces:
        value = zlib.crc32(piece, value)
    return value


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, would outlast a power cut."""
    if path.is_dir():
        with suppress(OSError):  # Windows and some network disks cannot sync a folder.
            _fsync(path, os.O_RDONLY)
    else:
        _fsync(path, os.O_RDWR)


def _fsync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary name with the same suffix, which replaces `path` if the block succeeds.

    A file that is not `durable` may be damaged by a power cut, so whoever reuses it must check it.
    """
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.stem}.{os.getpid()}.part{path.suffix}")
    try:
        yield temporary
        if durable:
            sync(temporary)
        temporary.replace(path)
        if durable:
            sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def _sweep(folder: Path) -> None:
    """Delete what `atomic` left when its process was killed. Newer files may be another launched process's."""
    started = psutil.Process().create_time()
    for path in list(folder.rglob(".*.part*")):
        with suppress(OSError):
            if re.search(r"\.\d+\.part\b", path.name) and path.stat().st_mtime < started + 1:
                path.unlink()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock file, waiting for it as long as it takes. A long wait is explained."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=_QUIET_WAIT_S)
    except Timeout:
        print(f"Waiting for another process. {_STALE_LOCK.format(path)}", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create an output folder and keep other commands out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        advice = f"Wait for it, or choose another folder. {_STALE_LOCK.format(lock.lock_file)}"
        raise InputError(f"Another command is writing to {folder}. {advice}") from None
    try:
        if (folder / _WRITING).exists():
            _sweep(folder)
        (folder / _WRITING).touch()
        yield
        (folder / _WRITING).unlink(missing_ok=True)
    except InputError:  # A refusal must not mark a folder of the user's.
        (folder / _WRITING).unlink(missing_ok=True)
        raise
    finally:
        lock.release()


def read_json(path: Path, **options: Any) -> Any:
    try:
        return json.loads(path.read_bytes(), **options)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def write_document(path: Path, kind: str, version: int, content: Mapping[str, Any]) -> None:
    with atomic(path) as temporary:
        text = json.dumps({"format": kind, "version": version, **content}, indent=1, allow_nan=False)
        temporary.write_text(text + "\n", encoding="utf-8")


def _finite(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ValueError(f"it holds {text}")
    return value


def read_document(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read what `write_document` wrote, refusing any other format or version by name."""
    if not path.is_file():
        raise InputError(f"{path.parent} is not a {kind}: it has no {path.name}.")
    content = read_json(path, parse_float=_finite, parse_constant=_finite)
    if not isinstance(content, dict) or content.get("format") != kind:
        raise InputError(f"{path} does not describe a {kind}.")
    if content.get("version") != version:
        raise InputError(
            f"{path} is a {kind} of format version {content.get('version')}; this release reads version {version}. "
            "Upgrade world4scorer."
        )
    return content


def read_typed(path: Path, kind: str, version: int, schema: type[T]) -> T:
    """Read what `write_document` wrote, as a TypedDict. Entries that the schema does not know are kept."""
    content = read_document(path, kind, version)
    try:
        msgspec.convert(content, schema)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    return cast(T, content)
