"""Tell whether a source has changed, from its files' names, sizes and times.

Reading the files would take as long as preparing them.
"""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from world4scorer.formats.navsim_cache import CACHE_FILES
from world4scorer.jobs.workers import map_over_disk
from world4scorer.prepare.sources import CACHE, CARLA_CLIP, CARLA_SOURCE, Source, Unit
from world4scorer.scene.store_index import VERSION

FileFacts = list[tuple[str, int, int]]  # Each file's name, size in bytes and modification time in nanoseconds.


def fingerprint(source: Source) -> str:
    """A short name for the split and the files, which stays the same when they are moved."""
    maps = sorted([*source.maps.glob("*/*/map.gpkg"), *source.maps.glob("*_HD_map.npz")]) if source.maps else []
    facts = _facts_anywhere(maps, depth=2)
    depth = 3 if source.kind == CARLA_SOURCE else 2  # A clip's name, which gives its tokens, is that far up.
    for of_unit in map_over_disk(lambda unit: _facts_anywhere(source_files(unit), depth), source.units):
        facts += of_unit
    has_images = [bool(unit.image_root) for unit in source.units]
    content = [VERSION, asdict(source.split), source.partial, stamp(facts), has_images]
    return hashlib.sha256(json.dumps(content, default=sorted).encode()).hexdigest()[:12]


def source_files(unit: Unit) -> list[Path]:
    if unit.kind == CARLA_CLIP:
        return sorted((unit.path / "anno").glob("[!.]*.json.gz"))
    if unit.kind == CACHE:
        return sorted(unit.path.glob(CACHE_FILES))
    return [unit.path]


def file_facts(*paths: Path) -> FileFacts:
    facts = []
    for path in paths:
        status = path.stat()
        facts.append((str(path), status.st_size, status.st_mtime_ns))
    return facts


def stamp(facts: FileFacts) -> str:
    return f"{zlib.crc32(repr(facts).encode()):08x}"


def _facts_anywhere(paths: Sequence[Path], depth: int) -> FileFacts:
    """As `file_facts`, with only the last `depth` names of each path."""
    return [("/".join(Path(path).parts[-depth:]), size, time) for path, size, time in file_facts(*paths)]
