"""`w4s town`: many towns, as one data set with its training, validation and test scenes in different ones."""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
import yaml
from PIL import Image

from world4scorer.cameras.draw import draw_views
from world4scorer.cameras.rig import standard_rig
from world4scorer.errors import InputError
from world4scorer.formats.navsim_logs import CAMERA_NAMES
from world4scorer.formats.navsim_splits import LOG_LISTS
from world4scorer.formats.nuplan_map import MAP_INDEX
from world4scorer.jobs.files import atomic, read_typed, sync, write_document
from world4scorer.jobs.outputs import JobRecord, Kind, open_output, read_earlier_index
from world4scorer.jobs.progress import note
from world4scorer.jobs.workers import map_over_disk, map_with_progress
from world4scorer.prepare.sources import MARKER, MARKER_FORMAT, MARKER_VERSION, TOWN_SOURCE
from world4scorer.town import TOWN_VERSION
from world4scorer.town.drives import Drives, TownDrive
from world4scorer.town.navsim_files import MapRow, image_name, map_rows, write_log, write_map
from world4scorer.town.roads import Roads
from world4scorer.town.streets import random_network, real_network
from world4scorer.town.traffic import simulate

MAX_SCENES = 500_000
FUTURE_VIEW_FRAMES = 4


class Part(NamedTuple):
    """The devkit accepts only nuPlan's four maps, so each part's towns lie side by side on one that borrows a name."""

    data_split: str
    map_name: str
    map_version: str
    epsg: int
    real: str | None  # A real street network, which is the part's second town.
    town_scenes: int  # Scenes from each town.
    stride: int  # Training takes every second frame, since neighbours teach little more.

    @property
    def map_file(self) -> str:
        return f"maps/{self.map_name}/{self.map_version}/map.gpkg"


PARTS = {
    "train": Part("trainval", "us-ma-boston", "9.12.1817", 32619, "berlin", 300, 2),
    "validation": Part("trainval", "us-pa-pittsburgh-hazelwood", "9.17.1937", 32617, None, 125, 1),
    "test": Part("test", "us-nv-las-vegas-strip", "9.15.1915", 32611, "braunschweig", 125, 1),
}
_UNUSED_MAP = Part("", "sg-one-north", "9.17.1964", 32648, None, 0, 0)  # The devkit opens all four.
# A part's towns lie on a grid in the world frame.
_ORIGIN_M = (330_000.0, 4_500_000.0)
_TOWN_SPACING_M = 2048.0
_TOWNS_IN_A_ROW = 44
_IDS_PER_TOWN = 100_000
_RECORDING_S = 32.0
_MOST_RECORDINGS = 40  # A town's traffic is simulated anew until it has given enough scenes.
_SPLITS = {"town_train": ("train", "validation"), "town_validation": ("validation",), "town_test": ("test",)}
_CONFIG = "config/train_test_split"
_DONE = ".towns"  # It holds a `_TownTally` for each town that is complete.


class StoredPlan(TypedDict):
    """A `TownPlan` as JSON."""

    train: int
    validation: int
    test: int
    seed: int
    image_size: list[int]
    left_hand: bool


class _MarkerDetails(TypedDict, total=False):
    town_version: int  # Release 0.1, whose towns are of version 1, did not write it.
    # The counts are added when the data set is finished.
    towns: int
    scenes: int
    moments_tried: int
    expert_failed: int


class TownMarker(_MarkerDetails):
    """`world4scorer.json`, which tells `w4s prepare` that the data is generated."""

    source: str
    plan: StoredPlan
    finished: bool


class _TownTally(TypedDict):
    logs: list[str]
    scenes: int
    moments_tried: int
    expert_failed: int


@dataclass(frozen=True)
class TownPlan:
    """Scenes for each part, and the rest of what decides the data."""

    train: int
    validation: int
    test: int
    seed: int = 0
    image_size: tuple[int, int] = (112, 64)
    left_hand: bool = False

    @classmethod
    def of(cls, scenes: int, **options: Any) -> TownPlan:
        held_out = max(min(scenes // 10, 2000), 1)
        if not 3 <= scenes <= MAX_SCENES:
            raise InputError(f"A town data set has 3 to {MAX_SCENES:,} scenes, not {scenes:,}.")
        return cls(scenes - 2 * held_out, held_out, held_out, **options)

    def to_json(self) -> StoredPlan:
        return {
            "train": self.train,
            "validation": self.validation,
            "test": self.test,
            "seed": self.seed,
            "image_size": list(self.image_size),
            "left_hand": self.left_hand,
        }

    def scenes_by_town(self, part: str) -> list[int]:
        """How many scenes each town of a part gives. Only the last may give fewer than the others."""
        scenes = getattr(self, part)
        most = PARTS[part].town_scenes
        return [min(most, scenes - number * most) for number in range(math.ceil(scenes / most))]


def _town_files(seed: int) -> list[str]:
    """Patterns for what a data set consists of."""
    maps = [part.map_file for part in (*PARTS.values(), _UNUSED_MAP)]
    lists = [f"{_CONFIG}/{name}" for name in (LOG_LISTS, *(f"{split}.yaml" for split in _SPLITS))]
    logs = [f"navsim_logs/*/town{seed}_*.pkl", f"sensor_blobs/*/town{seed}_*"]
    return [MARKER, _DONE, f"maps/{MAP_INDEX}", *maps, *lists, *logs]


def _read_release_0_1(folder: Path) -> JobRecord | None:
    marker = read_earlier_index(folder / MARKER, MARKER_FORMAT)
    if not marker or "plan" not in marker:
        return None
    job = {"settings": marker["plan"], "town_version": 1}
    return JobRecord(job, _town_files(marker["plan"]["seed"]), marker["finished"])


TOWN = Kind("town data set", "towns", _read_release_0_1)


def make_towns(out: Path, plan: TownPlan, workers: int | None = None, overwrite: bool = False) -> TownMarker:
    """Write or resume a data set, and return its marker. The same plan gives the same files."""
    job = {"settings": plan.to_json(), "town_version": TOWN_VERSION}
    with open_output(out, TOWN, job, _town_files(plan.seed), overwrite) as output:
        if output.finished:
            note(f"{out} is up to date.")
            return read_typed(out / MARKER, MARKER_FORMAT, MARKER_VERSION, TownMarker)
        marker = TownMarker(source=TOWN_SOURCE, town_version=TOWN_VERSION, plan=plan.to_json(), finished=False)
        write_document(out / MARKER, MARKER_FORMAT, MARKER_VERSION, marker)

        tallies = _write_towns(out, plan, workers)
        _write_lists(out, {name: [log for town in tallies[name] for log in town["logs"]] for name in PARTS})

        towns = [town for name in PARTS for town in tallies[name]]
        marker["finished"] = True
        marker["towns"] = len(towns)
        marker["scenes"] = sum(town["scenes"] for town in towns)
        marker["moments_tried"] = sum(town["moments_tried"] for town in towns)
        marker["expert_failed"] = sum(town["expert_failed"] for town in towns)
        write_document(out / MARKER, MARKER_FORMAT, MARKER_VERSION, marker)
    return marker


def _write_towns(out: Path, plan: TownPlan, workers: int | None) -> dict[str, list[_TownTally]]:
    """Write all logs, images and maps, and return each part's tallies. Each town goes into its map as it arrives."""
    counts = {name: len(plan.scenes_by_town(name)) for name in PARTS}
    towns = [(name, number) for name in PARTS for number in range(counts[name])]
    made = map_with_progress(partial(_make_town, out, plan), towns, "Building towns", workers)
    tallies: dict[str, list[_TownTally]] = {name: [] for name in PARTS}

    def rows_of(name: str) -> Iterator[MapRow]:
        for tally, rows in islice(made, counts[name]):
            tallies[name].append(tally)
            yield from rows

    for name, part in PARTS.items():
        write_map(out / part.map_file, part.epsg, rows_of(name))
    write_map(out / _UNUSED_MAP.map_file, _UNUSED_MAP.epsg, [])
    return tallies


def _write_lists(out: Path, logs: dict[str, list[str]]) -> None:
    """Write the index of the maps, and the devkit's files for the splits."""
    versions = {part.map_name: {"version": part.map_version, "layers": {}} for part in (*PARTS.values(), _UNUSED_MAP)}
    texts = {f"maps/{MAP_INDEX}": json.dumps(versions, indent=1)}
    for split, parts in _SPLITS.items():
        scene_filter = {
            "_target_": "navsim.common.dataclasses.SceneFilter",
            "_convert_": "all",
            "num_history_frames": 4,
            "num_future_frames": 10,
            "frame_interval": 1,
            "log_names": [log for part in parts for log in logs[part]],
        }
        content = {"data_split": PARTS[parts[0]].data_split, "scene_filter": scene_filter}
        texts[f"{_CONFIG}/{split}.yaml"] = yaml.safe_dump(content)
    lists = {"train_logs": logs["train"], "val_logs": logs["validation"], "test_logs": logs["test"]}
    texts[f"{_CONFIG}/{LOG_LISTS}"] = yaml.safe_dump(lists)
    for name, text in texts.items():
        with atomic(out / name) as temporary:
            temporary.write_text(text)


def _make_town(out: Path, plan: TownPlan, town: tuple[str, int]) -> tuple[_TownTally, list[MapRow]]:
    """Write one town's logs and images unless that is done already, and return its part of the map."""
    name, number = town
    part = PARTS[name]
    rng = np.random.default_rng([plan.seed, list(PARTS).index(name), number])
    done = out / _DONE / f"{name}_{number}.json"
    with tempfile.TemporaryDirectory() as folder:
        if part.real and number == 1 and not plan.left_hand:
            network = real_network(Path(folder), part.real)
        else:
            network = random_network(Path(folder), rng, plan.left_hand)
        origin = np.add(_ORIGIN_M, np.multiply(divmod(number, _TOWNS_IN_A_ROW), _TOWN_SPACING_M))
        roads = Roads(network, origin.tolist(), (number + 1) * _IDS_PER_TOWN)
        if not done.exists():
            drives = _drives(roads, network, f"town{plan.seed}_{name}_{number:04d}", part.stride, rng)
            tally = _write_drives(out, part, plan.image_size, drives, plan.scenes_by_town(name)[number])
            with atomic(done) as temporary:
                temporary.write_text(json.dumps(tally))
    return json.loads(done.read_text()), map_rows(roads.features, part.epsg)


def _drives(roads: Roads, network: Path, label: str, stride: int, rng: np.random.Generator) -> Iterator[TownDrive]:
    for day in range(_MOST_RECORDINGS):
        yield from Drives(roads, simulate(roads, network, _RECORDING_S, rng), f"{label}_{day}").all(stride, rng)
    raise InputError(f"The expert finds too few scenes in {label}. Try another seed.")


def _write_drives(out: Path, part: Part, size: tuple[int, int], drives: Iterator[TownDrive], wanted: int) -> _TownTally:
    """Write drives until they hold `wanted` scenes, and wait until their pictures would outlast a power cut."""
    tally = _TownTally(logs=[], scenes=0, moments_tried=0, expert_failed=0)
    for town_drive in drives:
        count = min(len(town_drive.scenes), wanted - tally["scenes"])
        tally["moments_tried"] += town_drive.tried
        tally["expert_failed"] += town_drive.expert_failed
        if count:
            _write_drive(out, part, size, town_drive, count)
            tally["logs"].append(town_drive.drive.name)
            tally["scenes"] += count
        if tally["scenes"] == wanted:
            break
    folders = [out / "sensor_blobs" / part.data_split / log for log in tally["logs"]]
    pictures = [path for folder in folders for path in folder.iterdir()]
    list(map_over_disk(sync, [*pictures, *folders]))
    return tally


def _write_drive(out: Path, part: Part, size: tuple[int, int], town_drive: TownDrive, count: int) -> None:
    """Write the log and the pictures of a drive's first `count` scenes."""
    drive = town_drive.drive._replace(map_name=part.map_name, moments=town_drive.drive.moments[:count])
    rig = standard_rig()
    rig["intrinsics"][:, :2] *= np.divide(size, rig["size"][0])[:, None]
    rig["size"] = size
    images = out / "sensor_blobs" / part.data_split
    (images / drive.name).mkdir(parents=True, exist_ok=True)
    # A scene's frame is drawn by all cameras. Its future target needs only the front one, unless it is a scene too.
    scenes = {moment.frame: scene for moment, scene in zip(drive.moments, town_drive.scenes)}
    views = {frame + FUTURE_VIEW_FRAMES: (scene, FUTURE_VIEW_FRAMES, rig[:1]) for frame, scene in scenes.items()}
    views.update({frame: (scene, 0, rig) for frame, scene in scenes.items()})
    for frame, (scene, ahead, cameras) in views.items():
        pose = scene.frame(ahead)["pose"]
        pictures = draw_views(scene.map, cameras, pose, scene.boxes(ahead), scene.lights(ahead), size)
        for camera, picture in zip(CAMERA_NAMES, pictures):
            encoded = BytesIO()
            Image.fromarray(picture).save(encoded, "JPEG", quality=92, subsampling=0)
            (images / image_name(drive.name, frame, camera)).write_bytes(encoded.getvalue())
    write_log(out / "navsim_logs" / part.data_split / f"{drive.name}.pkl", drive, town_drive.commands, rig)
