"""The scene store: `store.json`, and a folder of tables of logs and maps. See docs/conventions.md."""

from __future__ import annotations

import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict

from world4scorer.errors import InputError
from world4scorer.jobs.files import checksum, digest, read_document, read_typed
from world4scorer.jobs.outputs import JobRecord, Kind, open_output
from world4scorer.jobs.tables import Table, write_table
from world4scorer.scene.log import LOG_DTYPES, Log
from world4scorer.scene.map import MAP_DTYPES, Map
from world4scorer.scene.scene import Scene
from world4scorer.scene.selection import data_split_of, inherited_info
from world4scorer.scene.store_index import (
    FORMAT,
    INDEX,
    VERSION,
    ImageRoot,
    LogEntry,
    StoreInfo,
    StoreSource,
    checksum_entries,
    read_index,
    write_index,
)
from world4scorer.scene.store_index import group_tokens as group_tokens

_MADE_HERE = ".made"  # `.arrays-X.made` tells our folder `arrays-X` from a user's of a like name.


class SceneStore(Mapping[str, Scene]):
    """Scenes by token, in log and time order, read from disk as they are used. It pickles as its path."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.info, self.logs = read_index(self.path)
        arrays = self.path / self.info["arrays"]
        self._logs = Table(arrays, "logs", Log, LOG_DTYPES)
        self._maps = Table(arrays, "maps", Map, MAP_DTYPES)
        self._roots = {entry.image_root: Path(entry.image_root) for entry in self.logs if entry.image_root}
        self._rows = {
            token: (position, row)
            for position, entry in enumerate(self.logs)
            for row, token in enumerate(entry.tokens)
            if token is not None
        }

    @property
    def source(self) -> StoreSource:
        """Where the scenes came from. Every result repeats it."""
        return self.info["source"]

    @property
    def digest(self) -> str:
        """Changes with the scenes' content, but not when the same data is prepared again."""
        return f"{self._logs.digest:08x}{self._maps.digest:08x}-{self.source['cameras']}"

    @property
    def content_digest(self) -> str:
        """As `digest`, and of all else that results depend on: tokens, logs' names, splits, groups and the source."""
        logs = [(entry.name, entry.map, entry.tokens, entry.split) for entry in self.logs]
        return digest(self.digest, logs, self.groups, self.info.get("validation_logs", []), self.source)

    @property
    def files(self) -> list[Path]:
        """The paths that the store reads, other than the pictures."""
        return [self.path / INDEX, self.path / self.info["arrays"]]

    @property
    def groups(self) -> list[Any]:
        """A two-stage split's groups: [now, previous, [[now, previous], ...]], as tokens."""
        return self.info.get("groups", [])

    @property
    def has_second_stage(self) -> bool:
        last_token = next(reversed(self._rows))  # Synthetic scenes come last.
        return self[last_token].synthetic

    def entry(self, token: str) -> LogEntry:
        return self.logs[self._rows[token][0]]

    def __getitem__(self, token: str) -> Scene:
        position, row = self._rows[token]
        entry = self.logs[position]
        root = self._roots[entry.image_root] if entry.image_root else None
        return Scene(token, entry.name, self._maps[entry.map], self._logs[position], row, root, self)

    def __contains__(self, token: object) -> bool:
        return token in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return SceneStore, (self.path,)

    def __repr__(self) -> str:
        return f"SceneStore({str(self.path)!r}, {len(self)} scenes)"


class _VisitOfRelease01(TypedDict):
    job: dict[str, Any]


def _read_release_0_1(folder: Path) -> JobRecord | None:
    """`prepare` recorded its job in the store, `visit` beside it, and `save_scenes` nowhere."""
    finished = (folder / INDEX).exists()
    if (folder / ".visit.json").exists():
        job = read_typed(folder / ".visit.json", "visit", 1, _VisitOfRelease01)["job"]
        return JobRecord({**job, "town_version": 1}, [INDEX, ".routes", ".visit.json"], finished)
    if finished:
        fingerprint = read_document(folder / INDEX, FORMAT, VERSION).get("files")
        return JobRecord({"source files": fingerprint}, [INDEX], finished=True)
    if any(folder.glob(".parts-*")):
        return JobRecord(None, [], finished=False)
    return None


# `write_store` itself replaces an earlier store's arrays and index, which serve until the new store is whole.
STORE = Kind(FORMAT, "scenes", _read_release_0_1)


def open_scenes(path: str | PathLike[str]) -> SceneStore:
    """Open what `w4s prepare` or `save_scenes` wrote."""
    return SceneStore(path)


def write_store(
    path: Path,
    entries: Sequence[LogEntry],
    logs: Callable[[], Iterable[Log]],
    maps: Callable[[], Iterable[Map]],
    info: StoreInfo,
) -> None:
    """Write a store, or replace one. Replacing `store.json` is the only step that readers can see."""
    _check_tokens_differ(entries)
    _mark_earlier_arrays(path)
    arrays = path / f"arrays-{uuid.uuid4().hex[:8]}"
    path.mkdir(parents=True, exist_ok=True)
    _mark_as_ours(arrays)
    arrays.mkdir()
    try:
        write_table(arrays, "logs", Log._fields, logs)
        write_table(arrays, "maps", Map._fields, maps)
    except BaseException:
        shutil.rmtree(arrays)
        raise
    write_index(path, {**info, "arrays": arrays.name, "checksum": checksum_entries(entries)}, entries)
    _remove_other_arrays(arrays)


def _check_tokens_differ(entries: Sequence[LogEntry]) -> None:
    log_of: dict[str, str] = {}
    for entry in entries:
        for token in filter(None, entry.tokens):
            if token in log_of:
                raise InputError(f"Two scenes have the token {token}, in logs {log_of[token]} and {entry.name}.")
            log_of[token] = entry.name


def _mark_as_ours(arrays: Path) -> None:
    arrays.with_name(f".{arrays.name}{_MADE_HERE}").touch()


def _mark_earlier_arrays(path: Path) -> None:
    """Release 0.1 did not mark its arrays, so they are known by the index that names them."""
    with suppress(InputError):
        name = str(read_document(path / INDEX, FORMAT, VERSION).get("arrays"))
        if re.fullmatch("arrays-[0-9a-f]{8}", name):
            _mark_as_ours(path / name)


def _remove_other_arrays(arrays: Path) -> None:
    for mark in list(arrays.parent.glob(f".arrays-*{_MADE_HERE}")):
        name = mark.stem.removeprefix(".")
        if name != arrays.name:
            shutil.rmtree(arrays.parent / name, ignore_errors=True)
            mark.unlink()


def relink_store(store: SceneStore, image_roots: list[ImageRoot]) -> None:
    """Point a prepared store to the new places of its image folders, given in the order of its own `image_roots`."""
    moved = {(split, old): new for (split, old), (_, new) in zip(store.info["image_roots"], image_roots)}
    entries = [entry._replace(image_root=moved[entry.split, entry.image_root]) for entry in store.logs]
    write_index(store.path, {**store.info, "image_roots": image_roots}, entries)


def join_stores(parts: Sequence[Path], path: Path, source: StoreSource) -> None:
    """Write the scenes of several stores as one. Only one part is open at a time, so there may be thousands."""
    entries: list[LogEntry] = []
    map_counts: list[int] = []
    for part in parts:
        logs = SceneStore(part).logs
        first_map = sum(map_counts)
        entries += [entry._replace(map=first_map + entry.map) for entry in logs]
        map_counts.append(max(entry.map for entry in logs) + 1)

    def all_logs() -> Iterator[Log]:
        for store in map(SceneStore, parts):
            yield from (store._logs[k] for k in range(len(store.logs)))

    def all_maps() -> Iterator[Map]:
        for store, count in zip(map(SceneStore, parts), map_counts):
            yield from (store._maps[k] for k in range(count))

    write_store(path, entries, all_logs, all_maps, {"source": source})


class _DistinctMaps:
    """Numbers maps by their content, so that each is stored once."""

    def __init__(self) -> None:
        self.maps: list[Map] = []
        self.positions: dict[tuple[int, int], int] = {}  # By a map's checksum and its number of vertices.
        self._by_identity: dict[int, int] = {}  # Many scenes share one map object, which is checksummed only once.

    def add(self, road_map: Map) -> int:
        """The map's position in `maps`."""
        if id(road_map) not in self._by_identity:
            content = (checksum(road_map), len(road_map.vertices))
            if content not in self.positions:
                self.positions[content] = len(self.maps)
                self.maps.append(road_map)
            self._by_identity[id(road_map)] = self.positions[content]
        return self._by_identity[id(road_map)]


def save_scenes(scenes: Iterable[Scene], path: str | PathLike[str], overwrite: bool = False) -> SceneStore:
    """Store scenes from `make_scene`, or a selection from other stores, for `w4s train`, `evaluate` and `score`.

    A selection keeps its source, caveats, data splits, validation logs and whole two-stage groups.
    """
    path = Path(path)
    scenes = sorted(scenes, key=lambda scene: (scene.synthetic, scene.log_name, scene.ego.time_us))
    if not scenes:
        raise InputError("There are no scenes to save.")

    entries: list[LogEntry] = []
    logs: list[Log] = []
    distinct = _DistinctMaps()
    for scene in scenes:
        if not logs or logs[-1] is not scene.log:
            image_root = str(scene.image_root) if scene.image_root else None
            tokens: list[str | None] = [None] * len(scene.log.scenes)
            entries.append(LogEntry(scene.log_name, distinct.add(scene.map), tokens, image_root, data_split_of(scene)))
            logs.append(scene.log)
        entries[-1].tokens[scene.index] = scene.token

    info = inherited_info(scenes)
    job = {"scenes": digest(entries, list(map(checksum, logs)), list(distinct.positions), info)}
    with open_output(path, STORE, job, [INDEX], overwrite, keep=[INDEX]):
        write_store(path, entries, lambda: logs, lambda: distinct.maps, info)
    return SceneStore(path)
