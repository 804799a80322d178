"""What `w4s cube` leaves in its folder. Reading it needs neither torch nor MuJoCo."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

from world4scorer.cube.results import CubeResults
from world4scorer.jobs.arrays import array_files
from world4scorer.jobs.files import digest, read_typed, write_document
from world4scorer.jobs.outputs import JobRecord, Kind, open_output

FORMAT = "cube experiment"
VERSION = 1
INDEX = "results.json"
CLIP = "clip.webp"
WORLD_MODEL = "world-model.safetensors"
HEAD = "head.safetensors"
_MODEL_JOB = ".cube-model.json"
_ARRAYS = {
    "episodes": ("action", "qpos", "qvel", "observation"),
    "pictures": ("pixels",),
    "candidates": ("latents", "plans", "snapshot", "made"),
    "replays": ("places_m",),
}


class _JobMarker(TypedDict):
    job: Mapping[str, Any]


def _weight_files(name: str) -> list[str]:
    return [Path(name).with_suffix(suffix).name for suffix in (".safetensors", ".resume", ".best")]


# These stages know what they were made from, so other settings keep those that they do not bear on.
_STAGES = [
    *_weight_files(WORLD_MODEL),
    *(file for name, arrays in _ARRAYS.items() for file in array_files(name, arrays)),
]
_WRITES = [
    *_STAGES,
    *_weight_files(HEAD),
    *array_files("tuning", ["success"]),
    *array_files("report", ["success"]),
    INDEX,
    CLIP,
]


def _read_release_0_1(folder: Path) -> JobRecord | None:
    marker = folder / ".cube-run.json"
    if not marker.exists():
        return None
    job = read_typed(marker, "cube-run", 1, _JobMarker)["job"]
    return JobRecord(job, [*_WRITES, marker.name], finished=(folder / INDEX).exists())


EXPERIMENT = Kind(FORMAT, "results", _read_release_0_1)


@contextmanager
def open_experiment(
    folder: Path, job: Mapping[str, Any], model_job: Mapping[str, Any], overwrite: bool, inputs: Sequence[Path]
) -> Iterator[None]:
    """`model_job` is the part of `job` that the world model depends on."""
    with open_output(folder, EXPERIMENT, job, _WRITES, overwrite, inputs, keep=_STAGES):
        marker = folder / _MODEL_JOB
        earlier = read_typed(marker, "cube-model", 1, _JobMarker)["job"] if marker.exists() else None
        if digest(earlier) != digest(model_job):
            for name in _weight_files(WORLD_MODEL):
                (folder / name).unlink(missing_ok=True)
            write_document(marker, "cube-model", 1, {"job": model_job})
        yield


def read_cube(folder: Path) -> CubeResults:
    return read_typed(folder / INDEX, FORMAT, VERSION, CubeResults)
