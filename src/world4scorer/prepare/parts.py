"""The work on one source file, saved as a part so that an interrupted `w4s prepare` can resume."""

from __future__ import annotations

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from world4scorer.errors import InputError
from world4scorer.formats.bench2drive_clips import read_clip, town_of
from world4scorer.formats.bench2drive_map import LANE_POINT, hd_map_file, read_lane_points
from world4scorer.formats.navsim_cache import CACHE_FILES, map_from_caches, place_on_map, read_cache
from world4scorer.formats.navsim_logs import read_clips, read_log, read_synthetic_scene
from world4scorer.formats.nuplan_map import map_file, read_map
from world4scorer.jobs import progress
from world4scorer.jobs.files import atomic, locked
from world4scorer.prepare.assemble import assemble, lay_out
from world4scorer.prepare.cache_check import check_reference
from world4scorer.prepare.clips import place_clip
from world4scorer.prepare.route import Router
from world4scorer.prepare.sources import CACHE, CARLA_CLIP, LOG, SYNTHETIC, SYNTHETIC_CLIP, Source, Unit
from world4scorer.scene.drive import Drive
from world4scorer.scene.log import LOG_DTYPES, Log
from world4scorer.scene.map import MAP_DTYPES, Map
from world4scorer.scene.map_builder import blank_map
from world4scorer.scene.scene import Scene
from world4scorer.scene.tables import checksum


def file_facts(*paths: Path) -> list[tuple[str, int, int]]:
    """They change whenever one of the files does."""
    return [(str(path), (status := path.stat()).st_size, status.st_mtime_ns) for path in paths]


def stamp(facts: list[tuple[str, int, int]]) -> str:
    return f"{zlib.crc32(repr(facts).encode()):08x}"


def source_files(unit: Unit) -> list[Path]:
    if unit.kind == CARLA_CLIP:
        return sorted((unit.path / "anno").glob("[!.]*.json.gz"))
    return sorted(unit.path.glob(CACHE_FILES)) if unit.kind == CACHE else [unit.path]


def _save(path: Path, record: Any) -> None:
    """The arrays' sizes, the arrays, and a checksum, which is cheaper than syncing thousands of files."""
    pieces = [np.array([array.nbytes for array in record], "<i8").tobytes()]
    pieces += [array.tobytes() + bytes(-array.nbytes % 8) for array in record]
    value = 0
    with atomic(path, durable=False) as temporary, temporary.open("wb") as file:
        for piece in pieces:
            file.write(piece)
            value = zlib.crc32(piece, value)
        file.write(value.to_bytes(4, "little"))


def _is_whole(path: Path) -> bool:
    content = memoryview(path.read_bytes() if path.exists() else b"")
    return len(content) > 4 and zlib.crc32(content[:-4]) == int.from_bytes(content[-4:], "little")


def _save_json(path: Path, content: Any) -> None:
    _save(path, [np.frombuffer(json.dumps(content).encode(), np.uint8)])


def _load_json(path: Path) -> Any:
    """None if it is absent or damaged."""
    return json.loads(_load(path, [np.uint8])[0].tobytes()) if _is_whole(path) else None


def _load(path: Path, dtypes: Any) -> list[np.ndarray]:
    data, start = np.asarray(np.memmap(path, mode="c")), 8 * len(dtypes)
    arrays = []
    for dtype, size in zip(dtypes, data[:start].view("<i8").tolist()):
        arrays.append(np.frombuffer(data[start : start + size], dtype))
        start += size + -size % 8
    return arrays


class Parts:
    """A folder of finished logs and maps. `make` returns one dictionary per stored log, which names them."""

    def __init__(self, folder: Path, source: Source) -> None:
        self.folder, self._source = folder, source
        self._routers: dict[str, tuple[str, Router]] = {}
        self._lanes: dict[str, Path | None] = {}  # Each CARLA town's thinned map; None if it cannot be read.
        self._whole_maps: set[str] = set()

    def log(self, name: str) -> Log:
        return Log(*_load(self.folder / name, LOG_DTYPES))

    def map(self, name: str) -> Map:
        polygons, vertices, baselines, *index = _load(self.folder / name, MAP_DTYPES)
        return Map(polygons, vertices.reshape(-1, 2), baselines.reshape(-1, 4), *index)

    def make(self, position: int) -> list[dict[str, Any]]:
        unit = self._source.units[position]
        note = self.folder / f"{position}.note"
        logs = _load_json(note)
        if logs is None or not all(self._are_files_whole(about) for about in logs):
            made = {CACHE: self._import_caches, CARLA_CLIP: self._prepare_clip}.get(unit.kind, self._prepare_logs)(unit)
            for count, (log, about) in enumerate(made):
                about["log"] = f"{position}-{count}.log"
                _save(self.folder / about["log"], log)
            logs = [about for _, about in made]
            _save_json(note, logs)
        return logs

    def _are_files_whole(self, about: dict[str, Any]) -> bool:
        return _is_whole(self.folder / about["log"]) and ("map" not in about or self._is_map_whole(about["map"]))

    def _is_map_whole(self, name: str) -> bool:
        """A city's map serves many logs, and is checked once."""
        if name not in self._whole_maps and _is_whole(self.folder / name):
            self._whole_maps.add(name)
        return name in self._whole_maps

    def _prepare_logs(self, unit: Unit) -> list[tuple[Log, dict[str, Any]]]:
        made = []
        for drive, links in self._read(unit):
            if drive.moments:
                name, router = self._city(drive.map_name)
                usable = lay_out(drive, router, self._source.partial)
                failed = sorted(
                    {moment.token for moment in drive.moments} - {moment.token for moment in usable.moments}
                )
                made.append((assemble(usable, router), {**_about(usable, name), **links, "failed": failed}))
        return made

    def _read(self, unit: Unit) -> list[tuple[Drive, dict[str, Any]]]:
        """A file's drives, with the tokens by which synthetic scenes and their originals find each other."""
        split = self._source.split
        if unit.kind == LOG:
            drive, ends = read_log(unit.path, split)
            return [(drive, {"ends": ends})]
        if unit.kind != SYNTHETIC:
            return [(drive, {}) for drive in read_clips(unit.path, split, unit.kind == SYNTHETIC_CLIP)]
        drive, follows = read_synthetic_scene(unit.path)
        token = drive.moments[0].token
        lists = ((split.logs, drive.name), (split.synthetic_tokens, token), (split.stage_two_tokens, token))
        return [(drive, {"follows": follows})] if all(names is None or name in names for names, name in lists) else []

    def _import_caches(self, unit: Unit) -> list[tuple[Log, dict[str, Any]]]:
        split = self._source.split
        stage_two = (split.stage_two_tokens or frozenset()) if split.synthetic else frozenset()
        paths = [path for path in source_files(unit) if split.lists(path.parent.name) or path.parent.name in stage_two]
        cached = sorted(map(read_cache, paths), key=lambda scene: scene.drive.frames[0].time_us)
        if not cached:
            return []
        if self._source.maps and cached[0].drive.map_name:
            name, router = self._city(cached[0].drive.map_name)
        else:
            router = Router(map_from_caches(cached))
            name = self._keep_map(router.map)
        made = []
        for scene in cached:
            drive = place_on_map(scene, router.map, router.index)
            log = assemble(drive, router)
            crawls = check_reference(Scene(drive.moments[0].token, drive.name, router.map, log, 0), scene.path)
            made.append((log, {**_about(drive, name), "crawls": crawls}))
        return made

    def read_hd_maps(self) -> None:
        """Thin every town's map before any clip is prepared, so that a damaged one is refused at the start."""
        towns = sorted({town_of(unit.path) for unit in self._source.units if unit.kind == CARLA_CLIP})
        for town in towns:
            if town in self._lanes:
                continue
            assert self._source.maps
            path = hd_map_file(self._source.maps, town)
            thinned = self.folder / f"{stamp(file_facts(path))}.lanes"
            try:
                with locked(thinned.with_suffix(".lock")):  # One process reads the map, and the others wait for it.
                    if not _is_whole(thinned):
                        progress.note(f"Reading {path}.")
                        _save(thinned, [read_lane_points(path)])
                self._lanes[town] = thinned
            except InputError as error:
                if not self._source.partial:
                    raise InputError(f"{error} Pass --partial to go on without the clips of {town}.") from error
                progress.note(f"{error} The clips of {town} are left out.")
                self._lanes[town] = None

    def _prepare_clip(self, unit: Unit) -> list[tuple[Any, dict[str, Any]]]:
        unreadable = [((), {"name": unit.path.name, "unreadable": True, "tokens": [], "synthetic": False})]
        if not (thinned := self._lanes[town_of(unit.path)]):
            return unreadable
        try:
            if not (clip := read_clip(unit.path)):
                return []
            drive, router = place_clip(clip, _load(thinned, [LANE_POINT])[0], unit.path)
        except InputError as error:
            if not self._source.partial:
                raise InputError(f"{error} Pass --partial to go on without this clip.") from error
            return unreadable
        return [(assemble(drive, router), _about(drive, self._keep_map(router.map)))]

    def _keep_map(self, road_map: Map) -> str:
        name = f"{checksum(road_map):08x}-{len(road_map.vertices)}.map"  # By content, so that each is stored once.
        _save(self.folder / name, road_map)
        return name

    def _city(self, city: str) -> tuple[str, Router]:
        if not city and city not in self._routers:  # The private split need not name its maps.
            name = self._keep_map(blank_map())
            self._routers[city] = name, Router(self.map(name))
        if city not in self._routers:
            assert self._source.maps
            path = map_file(self._source.maps, city)
            pointer = self.folder / f"{stamp(file_facts(path))}.city"
            with locked(pointer.with_suffix(".lock")):  # One worker reads the map, and the others wait for it.
                name = _load_json(pointer)
                if name is None or not self._is_map_whole(name):
                    name = self._keep_map(read_map(path))
                    _save_json(pointer, name)
            self._routers[city] = name, Router(self.map(name))
        return self._routers[city]


def _about(drive: Drive, map_name: str) -> dict[str, Any]:
    tokens = [moment.token for moment in drive.moments]
    return {"name": drive.name, "map": map_name, "tokens": tokens, "synthetic": any(m.synthetic for m in drive.moments)}
