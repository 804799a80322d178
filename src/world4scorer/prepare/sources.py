"""Recognise what `w4s prepare` was pointed at, and list the files to work through."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypedDict

from world4scorer.errors import InputError
from world4scorer.formats.bench2drive_clips import find_clips, town_of
from world4scorer.formats.navsim_cache import CACHE_FILES
from world4scorer.formats.navsim_splits import DEVKIT_CONFIG, Split, find_split, read_split, validation_logs
from world4scorer.formats.nuplan_map import MAP_INDEX
from world4scorer.jobs.files import read_typed
from world4scorer.prepare.clips import clips_with_maps

MARKER = "world4scorer.json"  # Left by data sets that only borrow the NAVSIM layout.
MARKER_FORMAT, MARKER_VERSION = "generated data set", 1
TOWN_SOURCE = "the built-in town"
CARLA_SOURCE = "Bench2Drive clips"
CACHE_SOURCE = "metric cache"

# The kinds of unit.
LOG = "log"
SYNTHETIC = "synthetic"  # One second-stage scene.
CLIPS = "clips"  # The first stage of the private test split.
SYNTHETIC_CLIP = "synthetic clip"  # One clip of its second stage.
CACHE = "cache"
CARLA_CLIP = "CARLA clip"

_VALIDATION_STRIDE = 33  # As in the paper, one in so many of Bench2Drive's clips is held out.
_PRIVATE = "private"  # How the data splits without annotations begin.
_LOGS, _ARCHIVED_LOGS = "navsim_logs", "meta_datas"
_IN_CLIPS = "private_test_hard"  # The private split of v2 comes in clips. That of v1 has ordinary logs.


class Options(NamedTuple):
    """The folders default to where NAVSIM's layout has them."""

    split: str | None = None
    logs: Sequence[str] = ()
    maps: Path | None = None
    images: Path | None = None
    synthetic: Path | None = None
    devkit: Path | None = None
    default_maps: Path | None = None  # Used if the source has no maps beside it.
    draw_cameras: bool = False
    partial: bool = False


class Unit(NamedTuple):
    """One piece of work: a log, a clip, a synthetic scene, or a log's folder of metric caches."""

    kind: str
    path: Path
    image_root: Path | None
    data_split: str

    @property
    def image_folder(self) -> str | None:
        """`image_root`, as a store records it."""
        return str(self.image_root) if self.image_root else None


class _Marker(TypedDict):
    """What `prepare` reads of a generated data set's MARKER."""

    source: str
    finished: bool


class Source(NamedTuple):
    kind: str
    units: list[Unit]
    split: Split
    maps: Path | None
    missing_logs: list[str]
    partial: bool
    omits_logs: bool = False  # Whether --log leaves out logs of the split, or may: listed tokens can lie anywhere.


def find_source(root: Path, options: Options) -> Source:
    if not root.is_dir():
        raise InputError(
            f"{root} is not a folder. Give the NAVSIM data set's root, a folder of logs or clips, or a metric cache."
        )
    root = _follow_links(root)
    if clips := find_clips(root):
        return _clip_source(root, clips, options)
    whole_split = _split(root, options)
    split = _narrowed(whole_split, options.logs)
    cached = sorted(folder for folder in root.glob("*/") if any(folder.glob(CACHE_FILES)))
    if cached:
        home = root
        units = [Unit(CACHE, folder, None, "") for folder in cached]
        kind = CACHE_SOURCE
    else:
        home, units = _log_units(root, split, options)
        kind = _origin(home)

    # The data split `mini` repeats logs of the others. The first unit of each name is kept.
    by_name = {unit.path.name.removesuffix(".pkl"): unit for unit in reversed(units)}
    units = [unit for name, unit in sorted(by_name.items()) if split.logs is None or name in split.logs]
    missing = sorted((split.logs or set()) - by_name.keys())
    if missing and not (options.partial and units):
        hint = " Pass --partial to go on without them." if units else ""
        raise InputError(
            f"{root} lacks {len(missing)} of the {len(split.logs or ())} logs asked for, such as {missing[0]}.{hint}"
        )
    if split.synthetic and not cached:
        units += _synthetic_units(home, split, options)
    has_other_logs = not set(options.logs).issuperset(whole_split.logs or by_name)
    omits_logs = bool(options.logs) and (has_other_logs or whole_split.tokens is not None)
    maps = _maps(home, options, required=not cached)
    return Source(kind, units, split, maps, missing, options.partial, omits_logs)


def _follow_links(root: Path) -> Path:
    """A link in a data set's navsim_logs belongs to that data set, unless it leads into another's."""
    given = Path(os.path.abspath(root))  # noqa: PTH100 (it keeps links)
    resolved = root.resolve()
    for folder in (given, given.parent):
        if _holds_splits(folder) and folder.name not in resolved.parts[-2:]:
            return given
    return resolved


def _clip_source(root: Path, clips: list[Path], options: Options) -> Source:
    if options.split:
        raise InputError(f"{root} holds Bench2Drive clips, which have no splits. Choose clips with --log.")
    if options.draw_cameras:
        raise InputError(
            f"{root} holds Bench2Drive clips. Their maps are cut along the drive, so drawn cameras would show the way. "
            "Leave out --draw-cameras to use the clips' own images."
        )
    if unknown := sorted(set(options.logs) - {clip.name for clip in clips}):
        raise InputError(f"{root} has no clip {unknown[0]}.")
    split = Split(validation_logs=tuple(clip.name for clip in clips[::_VALIDATION_STRIDE]))
    clips = [clip for clip in clips if not options.logs or clip.name in options.logs]
    places = [options.maps] if options.maps else [root / "maps", root.parent / "maps"]
    maps = next((place for place in places if place.is_dir()), places[0]).resolve()
    usable = clips_with_maps(clips, maps, options.partial)
    units = [Unit(CARLA_CLIP, clip, clip, "") for clip in sorted(usable, key=town_of)]
    left_out = sorted(clip.name for clip in set(clips) - set(usable))
    return Source(CARLA_SOURCE, units, split, maps, left_out, options.partial)


def _origin(home: Path) -> str:
    if not (home / MARKER).exists():
        return "logs in the NAVSIM layout"
    marker = read_typed(home / MARKER, MARKER_FORMAT, MARKER_VERSION, _Marker)
    if not marker["finished"]:
        raise InputError(f"{home} is unfinished. Run the same `w4s town` command again to resume it.")
    return marker["source"]


def _split(root: Path, options: Options) -> Split:
    beside_data = [root / "config/train_test_split", *sorted(root.glob("*/config/train_test_split"))]
    devkit = [options.devkit / DEVKIT_CONFIG] if options.devkit else []
    if options.split:
        return read_split(
            find_split(options.split, beside_data + [config / "common/train_test_split" for config in devkit])
        )
    return Split(validation_logs=validation_logs(beside_data + [config / "training" for config in devkit]))


def _narrowed(split: Split, logs: Sequence[str]) -> Split:
    if split.logs is not None and not split.logs.issuperset(logs):
        raise InputError(f"The split {split.name} has no log {min(set(logs) - split.logs)}.")
    return replace(split, logs=frozenset(logs)) if logs else split


def _holds_splits(folder: Path) -> bool:
    """Whether it is named as a folder of data splits' logs: by the devkit, its download scripts, or their archives."""
    return folder.name.endswith(_LOGS) or folder.name == _ARCHIVED_LOGS


def _log_folders(root: Path, split: Split) -> tuple[Path, list[Path]]:
    """The data set's root, and the folder of each data split's logs."""

    def within(holders: Sequence[Path]) -> list[Path]:
        folders = [folder for holder in holders for folder in holder.glob(split.data_split or "*")]
        folders = [folder for folder in folders if split.data_split or not folder.name.startswith(_PRIVATE)]
        return sorted(filter(_log_files, folders), key=lambda folder: (folder.name, folder), reverse=True)

    if _holds_splits(root.parent):
        return root.parents[1], [root]
    if _holds_splits(root) and (folders := within([root])):
        return root.parent, folders
    as_downloaded = [*root.glob(f"*_{_LOGS}"), root / _ARCHIVED_LOGS, *root.glob(f"openscene-*/{_ARCHIVED_LOGS}")]
    return root, within([root / _LOGS]) or within(as_downloaded) or [root]


def _log_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.pkl"))


def _image_folder(logs: Path, home: Path) -> Path:
    """`test_navsim_logs/test` has its images in `test_sensor_blobs/test`, and so on."""
    holder = logs.parent
    if not _holds_splits(holder):
        return home / "sensor_blobs" / logs.name
    prefix = holder.name.removesuffix(_LOGS).removesuffix(_ARCHIVED_LOGS)
    return holder.with_name(f"{prefix}sensor_blobs") / logs.name


def _log_units(root: Path, split: Split, options: Options) -> tuple[Path, list[Unit]]:
    """The data set's root, and its logs."""
    home, folders = _log_folders(root, split)
    units = []
    for folder in folders:
        images = None if options.draw_cameras else (options.images or _image_folder(folder, home)).absolute()
        kind = CLIPS if (split.data_split or folder.name).startswith(_IN_CLIPS) else LOG
        units += [Unit(kind, path, images, folder.name) for path in _log_files(folder)]
    if not units:
        expected = f"navsim_logs/{split.data_split or '<split>'}/*.pkl"
        if next(root.glob("*.tar.gz"), None):
            raise InputError(f"{root} holds archives. Unpack them first.")
        raise InputError(f"{root} holds no logs ({expected}, or *.pkl) and no metric cache (<log>/{CACHE_FILES}).")
    return home, units


def _synthetic_units(home: Path, split: Split, options: Options) -> list[Unit]:
    data_split = split.data_split or ""
    if data_split.startswith(_PRIVATE):
        kind, subfolder = SYNTHETIC_CLIP, "openscene_meta_datas"
    else:
        kind, subfolder = SYNTHETIC, "synthetic_scene_pickles"
    folders = [options.synthetic] if options.synthetic else [path.parent for path in home.glob(f"*/{subfolder}")]
    # Another split's folder is harmless: none of its scenes is listed, and the missing ones are reported.
    folders = [folder for folder in folders if folder.name == split.name] or folders
    if len(folders) != 1 or not (folders[0] / subfolder).is_dir():
        raise InputError(
            f"The split {split.name} has synthetic scenes. Name the folder that holds {subfolder}/ with --synthetic."
        )
    images = None if options.draw_cameras else (folders[0] / "sensor_blobs").absolute()
    return [Unit(kind, path, images, data_split) for path in _log_files(folders[0] / subfolder)]


def _maps(home: Path, options: Options, required: bool) -> Path | None:
    places: list[Path | None] = [options.maps]
    if not options.maps:
        nearby = [home, *list(home.parents)[:2]]
        places = [*(folder / "maps" for folder in nearby), options.default_maps]
    for place in places:
        if place and (place / MAP_INDEX).is_file():
            return place.resolve()
    if required or options.maps:
        raise InputError(f"There is no {MAP_INDEX} in {places[0]}. Name nuPlan's maps with --maps or NUPLAN_MAPS_ROOT.")
    return None
