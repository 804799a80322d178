"""What a scene store's `store.json` holds. See docs/conventions.md."""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Optional, TypedDict, cast

from world4scorer.errors import InputError
from world4scorer.jobs.files import read_typed, write_document

FORMAT, VERSION = "scene store", 1
INDEX = "store.json"

# A two-stage group, as tokens: a first-stage scene, the one before it, and such a pair for each second-stage scene.
Group = tuple[str, str, Sequence[tuple[str, str]]]
ImageRoot = tuple[str, Optional[str]]  # A data split, and the folder of its images.


class _Origin(TypedDict):
    kind: str  # In words, such as "logs in the NAVSIM layout".
    cameras: str  # "files", "drawn" or "none".


class StoreSource(_Origin, total=False):
    """Where a store's scenes came from, and what they lack. A count that is absent is zero."""

    split: Optional[str]
    missing_scenes: int
    missing_logs: int
    subset: bool  # Only some of the split's scenes were asked for.
    logs_without_scenes: int
    second_stage_left_out: int


class _Sourced(TypedDict):
    source: StoreSource


class StoreInfo(_Sourced, total=False):
    """All of `store.json` but its logs."""

    files: str  # The fingerprint of the files that `w4s prepare` read.
    image_roots: list[ImageRoot]
    validation_logs: list[str]
    groups: list[Group]
    # `write_store` adds these two:
    arrays: str  # The folder of the tables.
    checksum: int  # See `checksum_entries`.


class LogEntry(NamedTuple):
    """What `store.json` says of one stored log. A synthetic scene is stored as a log of its own."""

    name: str
    map: int
    tokens: list[str | None]  # One per row of Log.scenes; None for a row that the store leaves out.
    image_root: str | None
    split: str = ""  # The data split that it came from: trainval, test, ...


class _StoredLog(TypedDict):
    """A `LogEntry` as JSON has it."""

    name: str
    map: int
    tokens: list[Optional[str]]
    image_root: Optional[str]
    split: str


class _StoreIndex(StoreInfo):
    logs: list[_StoredLog]


def read_index(folder: Path) -> tuple[StoreInfo, list[LogEntry]]:
    path = folder / INDEX
    index = read_typed(path, FORMAT, VERSION, _StoreIndex)
    entries = [
        LogEntry(log["name"], log["map"], log["tokens"], log["image_root"], log["split"]) for log in index["logs"]
    ]
    if "arrays" not in index:
        raise InputError(f"{path} is damaged: it does not name its arrays. Prepare the scenes again.")
    # The stored sample of format version 1 has no checksum, and must keep opening.
    if "checksum" in index and index["checksum"] != checksum_entries(entries):
        raise InputError(f"{path} is damaged: its checksum is wrong. Prepare the scenes again.")
    info = {name: value for name, value in index.items() if name != "logs"}
    return cast(StoreInfo, info), entries


def write_index(folder: Path, info: StoreInfo, entries: Sequence[LogEntry]) -> None:
    write_document(folder / INDEX, FORMAT, VERSION, {**info, "logs": [entry._asdict() for entry in entries]})


def checksum_entries(entries: Sequence[LogEntry]) -> int:
    """Covers what ties tokens and maps to the tables' records. Kernels trust a log's indices into its map."""
    return zlib.crc32(json.dumps([(entry.map, entry.tokens) for entry in entries]).encode())


def group_tokens(group: Group) -> set[str]:
    now, previous, second_stage = group
    return {now, previous, *(token for pair in second_stage for token in pair)}
