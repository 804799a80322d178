"""`w4s prepare`: work through a source on all cores and merge the parts into a scene store."""

from __future__ import annotations

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from world4scorer.errors import InputError
from world4scorer.jobs.cluster import place, shard_lock, shard_of
from world4scorer.jobs.outputs import open_output
from world4scorer.jobs.progress import note
from world4scorer.jobs.workers import map_with_progress
from world4scorer.prepare.contents import Contents, decide_contents, is_subset
from world4scorer.prepare.fingerprint import fingerprint
from world4scorer.prepare.parts import Parts, PreparedLog
from world4scorer.prepare.sources import CARLA_CLIP, Options, Source, find_source
from world4scorer.scene.store import STORE, SceneStore, relink_store, write_store
from world4scorer.scene.store_index import INDEX, ImageRoot, StoreInfo, write_index

# These serve only the estimate that is shown before a large job.
_BYTES_PER_SCENE = 25_000
_SECONDS_PER_SCENE = 0.005
_LOG_BYTES_PER_FRAME = 20_000


def prepare(
    root: Path, target: Path, options: Options | None = None, overwrite: bool = False, workers: int | None = None
) -> Any:
    """Prepare, resume, or find the work already done. Of several processes, the first returns the `SceneStore`."""
    options = options or Options()
    source = find_source(root, options)
    files = fingerprint(source)
    image_roots = _image_roots(source)
    if absent := [folder for _, folder in image_roots if folder and not Path(folder).is_dir()]:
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
            store = _mark_subset(SceneStore(target), source)
            return _relink(store, image_roots)
        _estimate(source)
        # Each process does its own logs. The first then goes over the others' too, and merges.
        logs_by_unit = _make_shard(parts, source, 0, workers)
        for shard in range(1, shards):
            locks.enter_context(shard_lock(target, shard))
            logs_by_unit += _make_shard(parts, source, shard, workers)
        contents = decide_contents(root, source, options, logs_by_unit)
        _merge(target, parts, contents, files, image_roots)
        for folder in target.glob(".parts-" + "[0-9a-f]" * 12):
            shutil.rmtree(folder)
    return SceneStore(target)


def _holds(target: Path, files: str) -> bool:
    """Whether there is a whole store of these source files."""
    try:
        return SceneStore(target).info.get("files") == files
    except InputError:
        return False


def _make_shard(parts: Parts, source: Source, shard: int, workers: int | None) -> list[list[PreparedLog]]:
    """The logs of each of the shard's units."""
    parts.folder.mkdir(exist_ok=True)
    parts.read_hd_maps()
    positions = shard_of(len(source.units), shard, place().size)
    return list(map_with_progress(parts.make, positions, "Preparing", workers))


def _merge(target: Path, parts: Parts, contents: Contents, files: str, image_roots: list[ImageRoot]) -> None:
    info: StoreInfo = {
        "source": contents.source,
        "files": files,
        "image_roots": image_roots,
        "validation_logs": contents.validation_logs,
        "groups": contents.groups,
    }
    write_store(
        target,
        contents.entries,
        logs=lambda: map(parts.log, contents.log_parts),
        maps=lambda: map(parts.map, contents.map_parts),
        info=info,
    )


def _estimate(source: Source) -> None:
    log_bytes = sum(unit.path.stat().st_size for unit in source.units)
    scenes = len(source.split.tokens or ()) or log_bytes // _LOG_BYTES_PER_FRAME // source.split.interval
    if scenes >= 5000:
        size_gb = scenes * _BYTES_PER_SCENE / 1e9
        minutes = scenes * _SECONDS_PER_SCENE / 60
        note(f"Expect roughly {size_gb:.1f} GB and {minutes:.1f} minutes, shared among the cores.")


def _image_roots(source: Source) -> list[ImageRoot]:
    """Each clip has its own image folder. Logs share one with the others of their kind and data split."""
    roots = {}
    for unit in source.units:
        clip_name = unit.path.name if unit.kind == CARLA_CLIP else ""
        roots[unit.kind, unit.data_split, clip_name] = (unit.data_split, unit.image_folder)
    return list(roots.values())


def _mark_subset(store: SceneStore, source: Source) -> SceneStore:
    """Release 0.1 did not record that a store is only some of its split."""
    if store.source.get("subset") or not is_subset(source, set(store)):
        return store
    write_index(store.path, {**store.info, "source": {**store.source, "subset": True}}, store.logs)
    return SceneStore(store.path)


def _relink(store: SceneStore, image_roots: list[ImageRoot]) -> SceneStore:
    """The finished store, pointed to where its images are now."""
    moves = [(old, new) for (_, old), (_, new) in zip(store.info["image_roots"], image_roots)]
    if all(old == new for old, new in moves):
        note(f"{store.path} is up to date.")
        return store
    for old, new in moves:
        if old and new and Path(old).is_dir() and not Path(new).is_dir():
            raise InputError(f"{store.path} has its images in {old}. Name that folder with --images again.")
    relink_store(store, image_roots)
    note(f"{store.path} holds these scenes, and now looks for their images in the new place.")
    return SceneStore(store.path)
