"""`w4s town`: many towns, as one data set with its training, validation and test scenes in different ones."""

from __future__ import annotations

import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from PIL import Image

from world4scorer.cameras.draw import draw_views
from world4scorer.cameras.rig import standard_rig
from world4scorer.errors import InputError
from world4scorer.formats.navsim_logs import CAMERA_NAMES
from world4scorer.formats.navsim_splits import LOG_LISTS
from world4scorer.formats.nuplan_map import MAP_INDEX
from world4scorer.jobs.files import atomic, read_document, sync, write_document
from world4scorer.jobs.outputs import JobRecord, Kind, open_output, read_earlier_index
from world4scorer.jobs.progress import note, track
from world4scorer.jobs.workers import map_in_processes, map_over_disk
from world4scorer.prepare.sources import MARKER, MARKER_FORMAT, MARKER_VERSION, TOWN_SOURCE
from world4scorer.town import TOWN_VERSION
from world4scorer.town.drives import Drives, TownDrive
from world4scorer.town.layout import MapRow, image_name, map_rows, write_log, write_map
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


PARTS = {
    "train": Part("trainval", "us-ma-boston", "9.12.1817", 32619, "berlin", 300, 2),
    "validation": Part("trainval", "us-pa-pittsburgh-hazelwood", "9.17.1937", 32617, None, 125, 1),
    "test": Part("test", "us-nv-las-vegas-strip", "9.15.1915", 32611, "braunschweig", 125, 1),
}
_UNUSED_MAP = Part("", "sg-one-north", "9.17.1964", 32648, None, 0, 0)  # The devkit opens all four.
_ORIGIN, _PITCH_M, _ROW = (330_000.0, 4_500_000.0), 2048.0, 44
_RECORDING_S, _TRIES = 32.0, 40
_SPLITS = {"town_train": ("train", "validation"), "town_validation": ("validation",), "town_test": ("test",)}
_CONFIG, _DONE = "config/train_test_split", ".towns"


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


def _town_files(seed: int) -> list[str]:
    """Patterns for what a data set consists of."""
    maps = [f"maps/{part.map_name}/{part.map_version}/map.gpkg" for part in (*PARTS.values(), _UNUSED_MAP)]
    lists = [f"{_CONFIG}/{name}" for name in (LOG_LISTS, *(f"{split}.yaml" for split in _SPLITS))]
    logs = [f"navsim_logs/*/town{seed}_*.pkl", f"sensor_blobs/*/town{seed}_*"]
    return [MARKER, _DONE, f"maps/{MAP_INDEX}", *maps, *lists, *logs]


def _read_release_0_1(folder: Path) -> JobRecord | None:
    marker = read_earlier_index(folder / MARKER, MARKER_FORMAT)
    if not marker or "plan" not in marker:
        return None
    return JobRecord(
        {"settings": marker["plan"], "town_version": 1}, _town_files(marker["plan"]["seed"]), marker["finished"]
    )


TOWN = Kind("town data set", "towns", _read_release_0_1)


def make_towns(out: Path, plan: TownPlan, workers: int | None = None, overwrite: bool = False) -> dict[str, Any]:
    """Write or resume a data set, and return its marker. The same plan gives the same files."""
    wanted = json.loads(json.dumps(asdict(plan)))
    job = {"settings": wanted, "town_version": TOWN_VERSION}
    with open_output(out, TOWN, job, _town_files(plan.seed), overwrite) as output:
        if output.finished:
            note(f"{out} is up to date.")
            return read_document(out / MARKER, MARKER_FORMAT, MARKER_VERSION)
        marker = {"source": TOWN_SOURCE, "town_version": TOWN_VERSION, "plan": wanted, "finished": False}
        write_document(out / MARKER, MARKER_FORMAT, MARKER_VERSION, marker)
        towns = [(name, k) for name, part in PARTS.items() for k in range(-(-wanted[name] // part.town_scenes))]
        made = iter(
            track(map_in_processes(partial(_make_town, out, plan), towns, workers), "Building towns", len(towns))
        )
        logs, tally = {name: list[str]() for name in PARTS}, Counter[str]()

        def rows_of(name: str) -> Iterator[MapRow]:
            for _, (about, rows) in zip([town for town in towns if town[0] == name], made):
                logs[name] += about.pop("logs")
                tally.update(about)
                yield from rows

        for name, part in (*PARTS.items(), ("", _UNUSED_MAP)):
            write_map(out / "maps" / part.map_name / part.map_version / "map.gpkg", part.epsg, rows_of(name))
        _write_lists(out, logs)
        marker.update(finished=True, towns=len(towns), **tally)
        write_document(out / MARKER, MARKER_FORMAT, MARKER_VERSION, marker)
    return marker


def _write_lists(out: Path, logs: dict[str, list[str]]) -> None:
    versions = {part.map_name: {"version": part.map_version, "layers": {}} for part in (*PARTS.values(), _UNUSED_MAP)}
    texts = {f"maps/{MAP_INDEX}": json.dumps(versions, indent=1)}
    for split, parts in _SPLITS.items():
        rules = {"_target_": "navsim.common.dataclasses.SceneFilter", "_convert_": "all", "num_history_frames": 4}
        rules.update(num_future_frames=10, frame_interval=1, log_names=[log for part in parts for log in logs[part]])
        content = {"data_split": PARTS[parts[0]].data_split, "scene_filter": rules}
        texts[f"{_CONFIG}/{split}.yaml"] = yaml.safe_dump(content)
    lists = {"train_logs": logs["train"], "val_logs": logs["validation"], "test_logs": logs["test"]}
    texts[f"{_CONFIG}/{LOG_LISTS}"] = yaml.safe_dump(lists)
    for name, text in texts.items():
        with atomic(out / name) as temporary:
            temporary.write_text(text)


def _make_town(out: Path, plan: TownPlan, town: tuple[str, int]) -> tuple[dict[str, Any], list[MapRow]]:
    """Write one town's logs and images unless that is done already, and return its part of the map."""
    (name, number), part = town, PARTS[town[0]]
    rng = np.random.default_rng([plan.seed, list(PARTS).index(name), number])
    label, done = f"town{plan.seed}_{name}_{number:04d}", out / _DONE / f"{name}_{number}.json"
    with tempfile.TemporaryDirectory() as folder:
        real = part.real if number == 1 and not plan.left_hand else None
        network = real_network(Path(folder), real) if real else random_network(Path(folder), rng, plan.left_hand)
        origin = np.add(_ORIGIN, np.multiply(divmod(number, _ROW), _PITCH_M))
        roads = Roads(network, origin.tolist(), (number + 1) * 100_000)
        if not done.exists():
            wanted = min(part.town_scenes, getattr(plan, name) - number * part.town_scenes)
            about: dict[str, Any] = {"logs": [], "scenes": 0, "moments_tried": 0, "expert_failed": 0}
            for found in _drives(roads, network, label, part.stride, rng):
                count = min(len(found.scenes), wanted - about["scenes"])
                about["moments_tried"] += found.tried
                about["expert_failed"] += found.expert_failed
                if count:
                    _write_drive(out, part, plan.image_size, found, count)
                    about["logs"].append(found.drive.name)
                    about["scenes"] += count
                if about["scenes"] == wanted:
                    break
            folders = [out / "sensor_blobs" / part.data_split / log for log in about["logs"]]
            pictures = [path for folder in folders for path in folder.iterdir()]
            list(map_over_disk(sync, [*pictures, *folders]))
            with atomic(done) as temporary:
                temporary.write_text(json.dumps(about))
    return json.loads(done.read_text()), map_rows(roads.features, part.epsg)


def _drives(roads: Roads, network: Path, label: str, stride: int, rng: np.random.Generator) -> Iterator[TownDrive]:
    for day in range(_TRIES):
        yield from Drives(roads, simulate(roads, network, _RECORDING_S, rng), f"{label}_{day}").all(stride, rng)
    raise InputError(f"The expert finds too few scenes in {label}. Try another seed.")


def _write_drive(out: Path, part: Part, size: tuple[int, int], found: TownDrive, count: int) -> None:
    drive, rig = found.drive._replace(map_name=part.map_name, moments=found.drive.moments[:count]), standard_rig()
    rig["intrinsics"][:, :2] *= np.divide(size, rig["size"][0])[:, None]
    rig["size"] = size
    images = out / "sensor_blobs" / part.data_split
    (images / drive.name).mkdir(parents=True, exist_ok=True)
    views = {
        moment.frame + FUTURE_VIEW_FRAMES: (scene, FUTURE_VIEW_FRAMES, 1)
        for moment, scene in zip(drive.moments, found.scenes)
    }
    views.update({moment.frame: (scene, 0, len(rig)) for moment, scene in zip(drive.moments, found.scenes)})
    for frame, (scene, ahead, cameras) in views.items():
        pictures = draw_views(
            scene.map, rig[:cameras], scene.frame(ahead)["pose"], scene.boxes(ahead), scene.lights(ahead), size
        )
        for camera, picture in zip(CAMERA_NAMES, pictures):
            Image.fromarray(picture).save(encoded := BytesIO(), "JPEG", quality=92, subsampling=0)
            (images / image_name(drive.name, frame, camera)).write_bytes(encoded.getvalue())
    write_log(out / "navsim_logs" / part.data_split / f"{drive.name}.pkl", drive, found.commands, rig)
