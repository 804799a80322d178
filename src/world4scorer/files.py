"""Files that are either whole or absent, and JSON documents that carry a format version."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from world4scorer.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name with the same suffix, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.stem}.{os.getpid()}.part{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create an output folder and keep other commands out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another command is writing to {folder}. Wait for it, or choose another folder.") from None
    try:
        yield
    finally:
        lock.release()


def read_json(path: Path, **options: Any) -> Any:
    try:
        return json.loads(path.read_bytes(), **options)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def write_document(path: Path, kind: str, version: int, content: dict[str, Any]) -> None:
    with atomic(path) as temporary:
        text = json.dumps({"format": kind, "version": version, **content}, indent=1, allow_nan=False)
        temporary.write_text(text + "\n", encoding="utf-8")


def read_document(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read what `write_document` wrote, refusing any other format or version by name."""
    if not path.is_file():
        raise InputError(f"{path.parent} is not a {kind}: it has no {path.name}.")
    content = read_json(path)
    if not isinstance(content, dict) or content.get("format") != kind:
        raise InputError(f"{path} does not describe a {kind}.")
    if content.get("version") != version:
        raise InputError(
            f"{path} is a {kind} of format version {content.get('version')}; this release reads version {version}. "
            "Upgrade world4scorer."
        )
    return content
