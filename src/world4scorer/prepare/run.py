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

from world4scorer.cluster import place, shard_lock, shard_of, shared_output
from world4scorer.errors import InputError
from world4scorer.prepare.cache_check import check_crawling
from world4scorer.prepare.parts import Parts, file_facts, source_files, stamp
from world4scorer.prepare.sources import CARLA_CLIP, Options, Source, find_source
from world4scorer.progress import note, track
from world4scorer.scene.store import INDEX, VERSION, LogEntry, SceneStore, group_tokens, relink_store, write_store
from world4scorer.workers import map_in_processes

_BYTES_PER_SCENE, _SECONDS_PER_SCENE, _LOG_BYTES_PER_FRAME = 25_000, 0.005, 20_000  # For the estimate only.


def prepare(
    root: Path, target: Path, options: Options | None = None, overwrite: bool = False, workers: int | None = None
) -> Any:
    """Prepare, resume, or find the work already done. Of several processes, the first returns the `SceneStore`."""
    options = options or Options()
    source = find_source(root, options)
    (job, files), roots = _fingerprint(source), _image_roots(source)
    made_from = {"job": job, "files": files, "image_roots": roots}
    if absent := [folder for _, folder in roots if folder and not Path(folder).is_dir()]:
        note(f"There is no folder {absent[0]}. Scoring needs no images; for a planner, name theirs with --images.")
    rank, shards, _ = place()
    with shared_output(target), ExitStack() as locks:
        locks.enter_context(shard_lock(target, rank))
        if (target / INDEX).exists():
            store = SceneStore(target)
            if store.info.get("job") == job and (rank or not overwrite):
                note(f"{target} is up to date.")
                return store
            if not overwrite and store.info.get("files") == files:
                return _relink(store, made_from)
            if not overwrite:
                raise InputError(f"{target} already holds other scenes. Choose another folder, or pass --overwrite.")
        parts = Parts(target / f".parts-{job}", source)
        parts.folder.mkdir(exist_ok=True)
        _estimate(source)
        made: list[dict[str, Any]] = []
        # Each process does its own logs. The first then goes over the others' too, and merges.
        for shard in [rank] if rank else range(shards):
            if shard != rank:
                locks.enter_context(shard_lock(target, shard))
            positions = shard_of(len(source.units), shard, shards)
            for logs, k in zip(
                track(map_in_processes(parts.make, positions, workers), "Preparing", len(positions)), positions
            ):
                unit = source.units[k]
                root_name = str(unit.image_root) if unit.image_root else None
                made += [{**about, "image_root": root_name, "split": unit.data_split} for about in logs]
        if rank:
            return None
        if unreadable := [about["name"] for about in made if about.get("unreadable")]:
            note(f"These clips cannot be read, and are left out: {', '.join(unreadable)}")
            source = source._replace(missing_logs=unreadable)
        _merge(root, target, _select(made, source), parts, source, options, made_from)
        for folder in target.glob(".parts-*"):
            shutil.rmtree(folder)
    return SceneStore(target)


def _estimate(source: Source) -> None:
    log_bytes = sum(unit.path.stat().st_size for unit in source.units)
    scenes = len(source.split.tokens or ()) or log_bytes // _LOG_BYTES_PER_FRAME // source.split.interval
    if scenes >= 5000:
        size_gb, minutes = scenes * _BYTES_PER_SCENE / 1e9, scenes * _SECONDS_PER_SCENE / 60
        note(f"Expect roughly {size_gb:.1f} GB and {minutes:.1f} minutes, shared among the cores.")


def _fingerprint(source: Source) -> tuple[str, str]:
    """Of the whole job, and of its files wherever they lie."""
    maps = sorted([*source.maps.glob("*/*/map.gpkg"), *source.maps.glob("*_HD_map.npz")]) if source.maps else []
    placed = file_facts(*maps, *(path for unit in source.units for path in source_files(unit)))
    anywhere = [("/".join(Path(path).parts[-2:]), size, time) for path, size, time in placed]

    def digest(files: str, roots: Sequence[Any]) -> str:
        facts = [VERSION, asdict(source.split), source.partial, files, roots]
        return hashlib.sha256(json.dumps(facts, default=sorted).encode()).hexdigest()[:12]

    roots = [unit.image_root for unit in source.units]
    return digest(stamp(placed), list(map(str, roots))), digest(stamp(anywhere), list(map(bool, roots)))


def _image_roots(source: Source) -> list[tuple[str, str | None]]:
    """Data splits and folders. Each clip has its own; logs share one with the others of their kind and data split."""
    sharing = {(u.kind, u.data_split, u.path.name * (u.kind == CARLA_CLIP)): u for u in source.units}
    return [(unit.data_split, str(unit.image_root) if unit.image_root else None) for unit in sharing.values()]


def _relink(store: SceneStore, made_from: dict[str, Any]) -> SceneStore:
    moved = {tuple(old): new for old, (_, new) in zip(store.info["image_roots"], made_from["image_roots"])}
    for (_, old), new in moved.items():
        if new and not Path(new).is_dir() and Path(old).is_dir():
            raise InputError(f"{store.path} has its images in {old}. Name that folder with --images again.")
    if place().rank == 0:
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
    listed = split.synthetic_tokens is not None
    return originals + [
        about for about in made if about["synthetic"] and (listed or "follows" not in about or about["follows"] in ends)
    ]


def _merge(
    root: Path, target: Path, made: list[dict[str, Any]], parts: Parts, source: Source, options: Options, made_from: Any
) -> None:
    split, tokens = source.split, {token for about in made for token in about["tokens"]}
    if not tokens:
        frames = split.future_frames + 4
        raise InputError(
            f"{root} has no scenes{split.name and ' of ' + split.name}: each needs {frames} frames and a route."
        )
    check_crawling([about.get("crawls") for about in made], root)
    groups = [group for group in split.groups if group[0] in tokens or group[1] in tokens]
    grouped = {token for group in groups for token in group_tokens(group)}
    whole_split = split.max_scenes is None and not options.logs
    listed = {*(split.tokens or ()), *((split.synthetic and split.stage_two_tokens) or ())} if whole_split else set()
    missing = sorted(grouped.union(listed, *(about.get("failed", ()) for about in made)) - tokens)
    if missing and not options.partial:
        raise InputError(
            f"{root} lacks {len(missing)} scenes of the split {split.name}, such as {missing[0]}. "
            "Pass --partial to go on without them; results will then say so."
        )
    groups = [group for group in groups if tokens >= group_tokens(group)]

    maps = {name: position for position, name in enumerate(dict.fromkeys(about["map"] for about in made))}
    entries = [LogEntry(a["name"], maps[a["map"]], a["tokens"], a["image_root"], a["split"]) for a in made]
    cameras = "none" if source.kind == "metric cache" else "drawn" if options.draw_cameras else "files"
    about = {"kind": source.kind, "split": split.name or None, "cameras": cameras}
    if missing or source.missing_logs:
        about.update(missing_scenes=len(missing), missing_logs=len(source.missing_logs))  # type: ignore[call-overload]
    validation = sorted({entry.name for entry in entries}.intersection(split.validation_logs))
    info = {"source": about, **made_from, "validation_logs": validation, "groups": groups}
    write_store(target, entries, lambda: (parts.log(a["log"]) for a in made), lambda: map(parts.map, maps), info)
