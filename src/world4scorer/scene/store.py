"""The scene store: `store.json`, and a folder of tables of logs and maps. See docs/conventions.md."""

from __future__ import annotations

import json
import re
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from world4scorer.errors import InputError
from world4scorer.jobs.files import digest, read_document, write_document
from world4scorer.jobs.outputs import JobRecord, Kind, open_output
from world4scorer.scene.log import LOG_DTYPES, Log
from world4scorer.scene.map import MAP_DTYPES, Map
from world4scorer.scene.scene import Scene
from world4scorer.scene.tables import Table, checksum, write_table

FORMAT, VERSION = "scene store", 1
INDEX = "store.json"
_MADE_HERE = ".made"  # `.arrays-X.made` tells our folder `arrays-X` from a user's of a like name.


class LogEntry(NamedTuple):
    """What `store.json` says of one stored log. A synthetic scene is stored as a log of its own."""

    name: str
    map: int
    tokens: list[str | None]  # One per row of Log.scenes; None for a row that the store leaves out.
    image_root: str | None
    split: str = ""  # The data split that it came from: trainval, test, ...


def _checksum(entries: Sequence[LogEntry]) -> int:
    """Of what ties tokens and maps to the tables' records. Kernels trust a log's indices into its map."""
    return zlib.crc32(json.dumps([(entry.map, entry.tokens) for entry in entries]).encode())


class SceneStore(Mapping[str, Scene]):
    """Scenes by token, in log and time order, read from disk as they are used. It pickles as its path."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.info = read_document(self.path / INDEX, FORMAT, VERSION, ("source.kind", "source.cameras"))
        try:
            self.logs = [LogEntry(**entry) for entry in self.info.pop("logs")]
            arrays = self.path / self.info["arrays"]
        except (KeyError, TypeError) as error:
            raise InputError(f"{self.path / INDEX} is damaged ({error}). Prepare the scenes again.") from error
        if self.info.get("checksum") not in (None, _checksum(self.logs)):
            raise InputError(f"{self.path / INDEX} is damaged: its checksum is wrong. Prepare the scenes again.")
        self._logs, self._maps = Table(arrays, "logs", Log, LOG_DTYPES), Table(arrays, "maps", Map, MAP_DTYPES)
        self._roots = {entry.image_root: Path(entry.image_root) for entry in self.logs if entry.image_root}
        self._rows = {
            token: (position, row)
            for position, entry in enumerate(self.logs)
            for row, token in enumerate(entry.tokens)
            if token is not None
        }

    @property
    def source(self) -> dict[str, Any]:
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
        """What it reads, but for the pictures."""
        return [self.path / INDEX, self.path / self.info["arrays"]]

    @property
    def groups(self) -> list[Any]:
        """A two-stage split's groups: [now, previous, [[now, previous], ...]], as tokens."""
        return self.info.get("groups", [])

    @property
    def has_second_stage(self) -> bool:
        return self[next(reversed(self._rows))].synthetic  # Synthetic scenes come last.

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


def _read_release_0_1(folder: Path) -> JobRecord | None:
    """`prepare` recorded its job in the store, `visit` beside it, and `save_scenes` nowhere."""
    finished = (folder / INDEX).exists()
    if (folder / ".visit.json").exists():
        job = read_document(folder / ".visit.json", "visit", 1, ["job"])["job"]
        return JobRecord({**job, "town_version": 1}, [INDEX, ".routes", ".visit.json"], finished)
    if finished:
        return JobRecord({"source files": read_document(folder / INDEX, FORMAT, VERSION).get("files")}, [INDEX], True)
    return JobRecord(None, [], False) if any(folder.glob(".parts-*")) else None


# Its arrays are left to `write_store`, and so is an earlier index, which serves until the new store is whole.
STORE = Kind(FORMAT, "scenes", _read_release_0_1)


def group_tokens(group: Any) -> set[str]:
    return {*group[:2], *(token for pair in group[2] for token in pair)}


def open_scenes(path: str | PathLike[str]) -> SceneStore:
    """Open what `w4s prepare` or `save_scenes` wrote."""
    return SceneStore(path)


def write_store(
    path: Path,
    entries: Sequence[LogEntry],
    logs: Callable[[], Iterable[Log]],
    maps: Callable[[], Iterable[Map]],
    info: dict[str, Any],
) -> None:
    """Write a store, or replace one. Replacing `store.json` is the only step that readers can see."""
    seen: dict[str, str] = {}
    for entry in entries:
        for token in filter(None, entry.tokens):
            if token in seen:
                raise InputError(f"Two scenes have the token {token}, in logs {seen[token]} and {entry.name}.")
            seen[token] = entry.name
    with suppress(InputError):  # Release 0.1 did not mark its arrays.
        earlier = read_document(path / INDEX, FORMAT, VERSION, ["arrays"])["arrays"]
        if re.fullmatch("arrays-[0-9a-f]{8}", str(earlier)):
            (path / f".{earlier}{_MADE_HERE}").touch()
    arrays = path / f"arrays-{uuid.uuid4().hex[:8]}"
    path.mkdir(parents=True, exist_ok=True)
    (path / f".{arrays.name}{_MADE_HERE}").touch()
    arrays.mkdir()
    try:
        write_table(arrays, "logs", Log._fields, logs)
        write_table(arrays, "maps", Map._fields, maps)
    except BaseException:
        shutil.rmtree(arrays)
        raise
    content = {**info, "arrays": arrays.name, "checksum": _checksum(entries)}
    write_document(path / INDEX, FORMAT, VERSION, {**content, "logs": [entry._asdict() for entry in entries]})
    for mark in list(path.glob(f".arrays-*{_MADE_HERE}")):
        if (name := mark.stem[1:]) != arrays.name:
            shutil.rmtree(path / name, ignore_errors=True)
            mark.unlink()


def relink_store(store: SceneStore, moved: Mapping[Any, Any], info: dict[str, Any]) -> None:
    """Point a store to the new places of its image folders, given by data split and old place."""
    logs = [entry._replace(image_root=moved[entry.split, entry.image_root])._asdict() for entry in store.logs]
    write_document(store.path / INDEX, FORMAT, VERSION, {**store.info, **info, "logs": logs})


def join_stores(parts: Sequence[Path], path: Path, source: dict[str, Any]) -> None:
    """Write the scenes of several stores as one. Only one part is open at a time, so there may be thousands."""
    entries, maps = list[LogEntry](), list[int]()
    for part in parts:
        logs, first = SceneStore(part).logs, sum(maps)
        entries += [entry._replace(map=entry.map + first) for entry in logs]
        maps.append(max(entry.map for entry in logs) + 1)

    def all_logs() -> Iterator[Log]:
        for store in map(SceneStore, parts):
            yield from (store._logs[k] for k in range(len(store.logs)))

    def all_maps() -> Iterator[Map]:
        for store, count in zip(map(SceneStore, parts), maps):
            yield from (store._maps[k] for k in range(count))

    write_store(path, entries, all_logs, all_maps, {"source": source})


def _data_split(scene: Scene) -> str:
    """A stored scene may have been given another token, and is then known by its log."""
    if scene.store is None:
        return ""
    if scene.token in scene.store:
        return scene.store.entry(scene.token).split
    return next((entry.split for entry in scene.store.logs if entry.name == scene.log_name), "")


def _inherited_info(scenes: Sequence[Scene]) -> dict[str, Any]:
    """What the stores of these scenes say that still holds of them."""
    stores = list({scene.store.path: scene.store for scene in scenes if scene.store is not None}.values())
    tokens = {scene.token for scene in scenes}
    kinds = {scene.store.source["kind"] if scene.store is not None else "own data" for scene in scenes}
    cameras = "files" if all(scene.image_root for scene in scenes) else "drawn"
    if any(store.source["cameras"] == "none" for store in stores):
        cameras = "none"
    source: dict[str, Any] = {"kind": " and ".join(sorted(kinds)), "cameras": cameras}
    if len(stores) == 1 and tokens <= stores[0].keys():
        source = {**stores[0].source, **source}
    for count in ("missing_scenes", "missing_logs"):
        if total := sum(store.source.get(count, 0) for store in stores):
            source[count] = total
    for store in stores:
        if store.source.get("subset") or (store.source.get("split") and not tokens >= store.keys()):
            source["subset"] = True

    groups = [group for store in stores for group in store.groups]
    whole_groups = [group for group in groups if group_tokens(group) <= tokens]
    if groups and not whole_groups and len({scene.synthetic for scene in scenes}) == 2:
        raise InputError("These scenes are of both stages but make no whole two-stage group. Select whole groups.")
    logs = {scene.log_name for scene in scenes}
    validation = {log for store in stores for log in store.info.get("validation_logs", ()) if log in logs}
    return {"source": source, "validation_logs": sorted(validation), "groups": whole_groups}


def save_scenes(scenes: Iterable[Scene], path: str | PathLike[str], overwrite: bool = False) -> SceneStore:
    """Store scenes from `make_scene`, or a selection from other stores, for `w4s train`, `evaluate` and `score`.

    A selection keeps its source, caveats, data splits, validation logs and whole two-stage groups.
    """
    scenes = sorted(scenes, key=lambda scene: (scene.synthetic, scene.log_name, scene.ego.time_us))
    path, entries, logs = Path(path), list[LogEntry](), list[Log]()
    maps: dict[tuple[int, int], tuple[int, Map]] = {}  # By content.
    keys: dict[int, tuple[int, int]] = {}
    for scene in scenes:
        if not logs or logs[-1] is not scene.log:
            if id(scene.map) not in keys:
                keys[id(scene.map)] = checksum(scene.map), len(scene.map.vertices)
            position, _ = maps.setdefault(keys[id(scene.map)], (len(maps), scene.map))
            root = str(scene.image_root) if scene.image_root else None
            entries.append(LogEntry(scene.log_name, position, [None] * len(scene.log.scenes), root, _data_split(scene)))
            logs.append(scene.log)
        entries[-1].tokens[scene.index] = scene.token
    if not entries:
        raise InputError("There are no scenes to save.")
    info = _inherited_info(scenes)
    job = {"scenes": digest(entries, list(map(checksum, logs)), list(maps), info)}
    with open_output(path, STORE, job, [INDEX], overwrite, keep=[INDEX]):
        write_store(path, entries, lambda: logs, lambda: [road_map for _, road_map in maps.values()], info)
    return SceneStore(path)
