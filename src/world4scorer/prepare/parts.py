"""The work on one source file, saved as a part so that an interrupted `w4s prepare` can resume."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from world4scorer.errors import InputError
from world4scorer.formats.bench2drive_clips import read_clip, town_of
from world4scorer.formats.bench2drive_map import LANE_POINT, hd_map_file, read_lane_points
from world4scorer.formats.navsim_cache import map_from_caches, place_on_map, read_cache
from world4scorer.formats.navsim_logs import read_clips, read_log, read_synthetic_scene
from world4scorer.formats.nuplan_map import map_file, read_map
from world4scorer.jobs import progress
from world4scorer.jobs.files import checksum, locked
from world4scorer.jobs.packed_arrays import is_whole, load_packed, load_packed_json, save_packed, save_packed_json
from world4scorer.prepare.assemble import assemble, lay_out
from world4scorer.prepare.cache_check import check_reference
from world4scorer.prepare.clips import place_clip
from world4scorer.prepare.fingerprint import file_facts, source_files, stamp
from world4scorer.prepare.route import Router
from world4scorer.prepare.sources import CACHE, CARLA_CLIP, LOG, SYNTHETIC, SYNTHETIC_CLIP, Source, Unit
from world4scorer.scene.drive import Drive
from world4scorer.scene.log import LOG_DTYPES, Log
from world4scorer.scene.map import MAP_DTYPES, Map
from world4scorer.scene.map_builder import blank_map
from world4scorer.scene.scene import Scene


class PreparedLog(NamedTuple):
    """What is known of a log once its part is saved."""

    name: str
    tokens: list[str]
    synthetic: bool
    map: str = ""  # The name of its map's part.
    log: str = ""  # The name of its own part.
    failed: Sequence[str] = ()  # The tokens of scenes that --partial left out.
    unreadable: bool = False  # It is a clip that --partial left out.
    # A synthetic scene `follows` the token at which its original scene `ends`.
    ends: Mapping[str, str] | None = None
    follows: str | None = None
    crawls: bool | None = None  # For an imported cache, the answer of `check_reference`.


class _Made(NamedTuple):
    arrays: Log | tuple[()]  # An unreadable clip has none.
    log: PreparedLog


class _City(NamedTuple):
    part: str  # The name of the map's part.
    router: Router


class Parts:
    """A folder of finished logs and maps, with a note for each finished unit that lists its logs."""

    def __init__(self, folder: Path, source: Source) -> None:
        self.folder = folder
        self._source = source
        self._cities: dict[str, _City] = {}
        self._lanes: dict[str, Path | None] = {}  # Each CARLA town's thinned map; None if it cannot be read.
        self._whole_maps: set[str] = set()

    def log(self, name: str) -> Log:
        return Log(*load_packed(self.folder / name, LOG_DTYPES))

    def map(self, name: str) -> Map:
        polygons, vertices, baselines, *index = load_packed(self.folder / name, MAP_DTYPES)
        return Map(polygons, vertices.reshape(-1, 2), baselines.reshape(-1, 4), *index)

    def make(self, position: int) -> list[PreparedLog]:
        """Prepare one of the source's units, unless its parts are there already and whole."""
        note = self.folder / f"{position}.note"
        noted = load_packed_json(note)
        if noted is not None:
            logs = [PreparedLog(**fields) for fields in noted]
            if all(map(self._are_files_whole, logs)):
                return logs
        logs = []
        for number, made in enumerate(self._prepare(self._source.units[position])):
            name = f"{position}-{number}.log"
            save_packed(self.folder / name, made.arrays)
            logs.append(made.log._replace(log=name))
        save_packed_json(note, [log._asdict() for log in logs])
        return logs

    def _are_files_whole(self, log: PreparedLog) -> bool:
        return is_whole(self.folder / log.log) and (log.unreadable or self._is_map_whole(log.map))

    def _is_map_whole(self, name: str) -> bool:
        """A city's map serves many logs, and is checked once."""
        if name not in self._whole_maps and is_whole(self.folder / name):
            self._whole_maps.add(name)
        return name in self._whole_maps

    def _prepare(self, unit: Unit) -> list[_Made]:
        if unit.kind == CACHE:
            return self._import_caches(unit)
        if unit.kind == CARLA_CLIP:
            return self._prepare_clip(unit)
        split = self._source.split
        if unit.kind == LOG:
            drive, ends = read_log(unit.path, split)
            return [self._prepare_drive(drive, ends=ends)] if drive.moments else []
        if unit.kind == SYNTHETIC:
            drive, follows = read_synthetic_scene(unit.path)
            is_listed = split.lists_synthetic(drive.name, drive.moments[0].token)
            return [self._prepare_drive(drive, follows=follows)] if is_listed else []
        drives = read_clips(unit.path, split, synthetic=unit.kind == SYNTHETIC_CLIP)
        return [self._prepare_drive(drive) for drive in drives if drive.moments]

    def _prepare_drive(self, drive: Drive, ends: Mapping[str, str] | None = None, follows: str | None = None) -> _Made:
        city = self._city(drive.map_name)
        usable = lay_out(drive, city.router, self._source.partial)
        log = _describe(usable, city.part)
        failed = sorted({moment.token for moment in drive.moments} - set(log.tokens))
        return _Made(assemble(usable, city.router), log._replace(failed=failed, ends=ends, follows=follows))

    def _import_caches(self, unit: Unit) -> list[_Made]:
        split = self._source.split
        stage_two = split.listed_second_stage
        paths = [path for path in source_files(unit) if split.lists(path.parent.name) or path.parent.name in stage_two]
        caches = sorted(map(read_cache, paths), key=lambda cache: cache.drive.frames[0].time_us)
        if not caches:
            return []
        if self._source.maps and caches[0].drive.map_name:
            map_part, router = self._city(caches[0].drive.map_name)
        else:
            router = Router(map_from_caches(caches))
            map_part = self._keep_map(router.map)
        made = []
        for cache in caches:
            drive = place_on_map(cache, router.map, router.index)
            arrays = assemble(drive, router)
            scene = Scene(drive.moments[0].token, drive.name, router.map, arrays, 0)
            crawls = check_reference(scene, cache.path)
            made.append(_Made(arrays, _describe(drive, map_part)._replace(crawls=crawls)))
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
                    if not is_whole(thinned):
                        progress.note(f"Reading {path}.")
                        save_packed(thinned, [read_lane_points(path)])
                self._lanes[town] = thinned
            except InputError as error:
                if not self._source.partial:
                    raise InputError(f"{error} Pass --partial to go on without the clips of {town}.") from error
                progress.note(f"{error} The clips of {town} are left out.")
                self._lanes[town] = None

    def _prepare_clip(self, unit: Unit) -> list[_Made]:
        unreadable = _Made((), PreparedLog(unit.path.name, tokens=[], synthetic=False, unreadable=True))
        thinned = self._lanes[town_of(unit.path)]
        if thinned is None:
            return [unreadable]
        try:
            clip = read_clip(unit.path)
            if clip is None:
                return []
            (lane_points,) = load_packed(thinned, [LANE_POINT])
            drive, router = place_clip(clip, lane_points, unit.path)
        except InputError as error:
            if not self._source.partial:
                raise InputError(f"{error} Pass --partial to go on without this clip.") from error
            return [unreadable]
        return [_Made(assemble(drive, router), _describe(drive, self._keep_map(router.map)))]

    def _keep_map(self, road_map: Map) -> str:
        """Save a map's part and return its name, which follows from the content, so that each is stored once."""
        name = f"{checksum(road_map):08x}-{len(road_map.vertices)}.map"
        save_packed(self.folder / name, road_map)
        return name

    def _city(self, map_name: str) -> _City:
        if map_name not in self._cities:
            # The private split need not name its maps.
            part = self._keep_city_map(map_name) if map_name else self._keep_map(blank_map())
            self._cities[map_name] = _City(part, Router(self.map(part)))
        return self._cities[map_name]

    def _keep_city_map(self, map_name: str) -> str:
        assert self._source.maps
        path = map_file(self._source.maps, map_name)
        pointer = self.folder / f"{stamp(file_facts(path))}.city"
        with locked(pointer.with_suffix(".lock")):  # One worker reads the map, and the others wait for it.
            part = load_packed_json(pointer)
            if part is None or not self._is_map_whole(part):
                part = self._keep_map(read_map(path))
                save_packed_json(pointer, part)
        return part


def _describe(drive: Drive, map_part: str) -> PreparedLog:
    tokens = [moment.token for moment in drive.moments]
    synthetic = any(moment.synthetic for moment in drive.moments)
    return PreparedLog(drive.name, tokens, synthetic, map_part)
