"""`w4s prepare`: work through a source on all cores and merge the parts into a scene store."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from world4scorer.errors import InputError, some
from world4scorer.jobs.cluster import place, shard_lock, shard_of
from world4scorer.jobs.outputs import open_output
from world4scorer.jobs.progress import note, track
from world4scorer.jobs.workers import map_in_processes, map_over_disk
from world4scorer.prepare.cache_check import check_crawling
from world4scorer.prepare.parts import Parts, file_facts, source_files, stamp
from world4scorer.prepare.sources import CARLA_CLIP, CARLA_SOURCE, CLIPS, LOG, Options, Source, find_source
from world4scorer.scene.store import (
    INDEX,
    STORE,
    VERSION,
    LogEntry,
    SceneStore,
    group_tokens,
    relink_store,
    write_store,
)

_BYTES_PER_SCENE, _SECONDS_PER_SCENE, _LOG_BYTES_PER_FRAME = 25_000, 0.005, 20_000  # For the estimate only.


def prepare(
    root: Path, target: Path, options: Options | None = None, overwrite: bool = False, workers: int | None = None
) -> Any:
    """Prepare, resume, or find the work already done. Of several processes, the first returns the `SceneStore`."""
    options = options or Options()
    source = find_source(root, options)
    files, roots = _fingerprint(source), _image_roots(source)
    made_from = {"files": files, "image_roots": roots}
    if absent := [folder for _, folder in roots if folder and not Path(folder).is_dir()]:
        note(f"There is no folder {absent[0]}. Scoring needs no images; for a planner, name theirs with --images.")
    # Where the images lie is no part of the job: the store only links to them.
    job = {"source files": files, "kind of source": source.kind}
    parts = Parts(target / f".parts-{files}", source)
    rank, shards, _ = place()
    opened = open_output(target, STORE, job, [INDEX], overwrite, [root], keep=[INDEX], shared=True)
    with opened as output, ExitStack() as locks:
        locks.enter_context(shard_lock(target, rank))
        if rank > 0:
            # The first process may have done everything before this one came.
            if parts.folder.exists() or not _holds(target, files):
                _make_shard(parts, source, rank, workers)
            return None
        if output.finished and _holds(target, files):
            return _relink(_mark_subset(SceneStore(target), source), made_from)
        _estimate(source)
        # Each process does its own logs. The first then goes over the others' too, and merges.
        made = _make_shard(parts, source, 0, workers)
        for shard in range(1, shards):
            locks.enter_context(shard_lock(target, shard))
            made += _make_shard(parts, source, shard, workers)
        if unreadable := [about["name"] for logs in made for about in logs if about.get("unreadable")]:
            note(f"These clips cannot be read, and are left out: {', '.join(unreadable)}")
            source = source._replace(missing_logs=[*source.missing_logs, *unreadable])
        _merge(root, target, made, parts, source, options, made_from)
        for folder in target.glob(".parts-" + "[0-9a-f]" * 12):
            shutil.rmtree(folder)
    return SceneStore(target)


def _holds(target: Path, files: str) -> bool:
    """Whether there is a whole store of these source files."""
    try:
        return SceneStore(target).info.get("files") == files
    except InputError:
        return False


def _make_shard(parts: Parts, source: Source, shard: int, workers: int | None) -> list[list[dict[str, Any]]]:
    """For each of the shard's units, what `Parts.make` says of its logs."""
    parts.folder.mkdir(exist_ok=True)
    parts.read_hd_maps()
    positions = shard_of(len(source.units), shard, place().size)
    made = []
    for logs, k in zip(track(map_in_processes(parts.make, positions, workers), "Preparing", len(positions)), positions):
        unit = source.units[k]
        image_root = str(unit.image_root) if unit.image_root else None
        made.append([{**about, "image_root": image_root, "split": unit.data_split} for about in logs])
    return made


def _estimate(source: Source) -> None:
    log_bytes = sum(unit.path.stat().st_size for unit in source.units)
    scenes = len(source.split.tokens or ()) or log_bytes // _LOG_BYTES_PER_FRAME // source.split.interval
    if scenes >= 5000:
        size_gb, minutes = scenes * _BYTES_PER_SCENE / 1e9, scenes * _SECONDS_PER_SCENE / 60
        note(f"Expect roughly {size_gb:.1f} GB and {minutes:.1f} minutes, shared among the cores.")


def _fingerprint(source: Source) -> str:
    """Of the split and the files, wherever they lie. Reading them all would take as long as preparing them."""
    maps = sorted([*source.maps.glob("*/*/map.gpkg"), *source.maps.glob("*_HD_map.npz")]) if source.maps else []
    anywhere = _facts_anywhere(maps, depth=2)
    depth = 3 if source.kind == CARLA_SOURCE else 2  # A clip's name, which gives its tokens, is that far up.
    for of_unit in map_over_disk(lambda unit: _facts_anywhere(source_files(unit), depth), source.units):
        anywhere += of_unit
    has_images = [bool(unit.image_root) for unit in source.units]
    facts = [VERSION, asdict(source.split), source.partial, stamp(anywhere), has_images]
    return hashlib.sha256(json.dumps(facts, default=sorted).encode()).hexdigest()[:12]


def _facts_anywhere(paths: Sequence[Path], depth: int) -> list[tuple[str, int, int]]:
    return [("/".join(Path(path).parts[-depth:]), size, time) for path, size, time in file_facts(*paths)]


def _image_roots(source: Source) -> list[tuple[str, str | None]]:
    """Data splits and folders. Each clip has its own; logs share one with the others of their kind and data split."""
    sharing = {(u.kind, u.data_split, u.path.name * (u.kind == CARLA_CLIP)): u for u in source.units}
    return [(unit.data_split, str(unit.image_root) if unit.image_root else None) for unit in sharing.values()]


def _mark_subset(store: SceneStore, source: Source) -> SceneStore:
    """Release 0.1 did not record that a store is only some of its split."""
    if store.source.get("subset") or not _is_subset(source, set(store)):
        return store
    in_place = {(log.split, log.image_root): log.image_root for log in store.logs}
    relink_store(store, in_place, {"source": {**store.source, "subset": True}})
    return SceneStore(store.path)


def _relink(store: SceneStore, made_from: dict[str, Any]) -> SceneStore:
    moved = {tuple(old): new for old, (_, new) in zip(store.info["image_roots"], made_from["image_roots"])}
    if all(old == new for (_, old), new in moved.items()):
        note(f"{store.path} is up to date.")
        return store
    for (_, old), new in moved.items():
        if new and not Path(new).is_dir() and Path(old).is_dir():
            raise InputError(f"{store.path} has its images in {old}. Name that folder with --images again.")
    relink_store(store, moved, made_from)
    note(f"{store.path} holds these scenes, and now looks for their images in the new place.")
    return SceneStore(store.path)


def _select(made: list[dict[str, Any]], source: Source) -> list[dict[str, Any]]:
    """Apply the split's rules that span files."""
    split, originals, ends, count = source.split, [], set[Any](), 0
    for about in made:
        room = len(about["tokens"]) if split.max_scenes is None else split.max_scenes - count
        if not about["synthetic"] and room > 0:
            originals.append({**about, "tokens": about["tokens"][:room]})
            ends.update(about.get("ends", {}).get(token) for token in about["tokens"][:room])
            count += len(originals[-1]["tokens"])
    if not split.synthetic:  # The devkit caches every split into one folder, and a mean over both stages means nothing.
        return originals
    listed = split.synthetic_tokens is not None
    return originals + [
        about for about in made if about["synthetic"] and (listed or "follows" not in about or about["follows"] in ends)
    ]


def _count_unused(by_unit: list[list[dict[str, Any]]], source: Source) -> dict[str, int]:
    """Name and count what the source holds but the store does not, unless a list of tokens has decided that."""
    counts = {}
    empty = [
        unit.path.name
        for unit, logs in zip(source.units, by_unit)
        if unit.kind in (LOG, CLIPS, CARLA_CLIP) and not logs
    ]
    if empty and source.split.tokens is None:
        note(f"{len(empty)} logs give no scene, for lack of frames or of a route: {some(empty)}")
        counts["logs_without_scenes"] = len(empty)
    second_stage = sum(about["synthetic"] for logs in by_unit for about in logs)
    if second_stage and not source.split.synthetic:
        note(f"{second_stage} second-stage scenes are left out. To score them, name their split with --split.")
        counts["second_stage_left_out"] = second_stage
    return counts


def _is_subset(source: Source, tokens: set[str]) -> bool:
    """Whether the logs that --log chose give only some of the split's scenes. A list of tokens settles that."""
    split = source.split
    if not (split.name and source.omits_logs):
        return False
    return split.tokens is None or not tokens >= split.tokens


def _merge(
    root: Path,
    target: Path,
    by_unit: list[list[dict[str, Any]]],
    parts: Parts,
    source: Source,
    options: Options,
    made_from: Any,
) -> None:
    made = _select([about for logs in by_unit for about in logs], source)
    split, tokens = source.split, {token for about in made for token in about["tokens"]}
    if not tokens:
        frames = split.future_frames + 4
        problem = f"{root} has no scenes{split.name and ' of ' + split.name}: each needs {frames} frames and a route."
        raise InputError(f"{problem} {split.why_scenes_may_be_missed}".rstrip())
    check_crawling([about.get("crawls") for about in made], root)
    groups = [group for group in split.groups if group[0] in tokens or group[1] in tokens]
    grouped = {token for group in groups for token in group_tokens(group)}
    whole_split = split.max_scenes is None and not options.logs
    listed = {*(split.tokens or ()), *((split.synthetic and split.stage_two_tokens) or ())} if whole_split else set()
    missing = sorted(grouped.union(listed, *(about.get("failed", ()) for about in made)) - tokens)
    if missing and not options.partial:
        problem = f"{root} lacks {len(missing)} scenes of the split {split.name}, such as {missing[0]}."
        advice = "Pass --partial to go on without them; results will then say so."
        raise InputError(" ".join(filter(None, [problem, split.why_scenes_may_be_missed, advice])))
    groups = [group for group in groups if tokens >= group_tokens(group)]

    maps = {name: position for position, name in enumerate(dict.fromkeys(about["map"] for about in made))}
    entries = [LogEntry(a["name"], maps[a["map"]], a["tokens"], a["image_root"], a["split"]) for a in made]
    cameras = "none" if source.kind == "metric cache" else "drawn" if options.draw_cameras else "files"
    about: dict[str, Any] = {"kind": source.kind, "split": split.name or None, "cameras": cameras}
    if missing or source.missing_logs:
        about.update(missing_scenes=len(missing), missing_logs=len(source.missing_logs))
    if _is_subset(source, tokens):
        about["subset"] = True
    about.update(_count_unused(by_unit, source))
    validation = sorted({entry.name for entry in entries}.intersection(split.validation_logs))
    info = {"source": about, **made_from, "validation_logs": validation, "groups": groups}
    write_store(target, entries, lambda: (parts.log(a["log"]) for a in made), lambda: map(parts.map, maps), info)
