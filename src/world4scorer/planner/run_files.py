"""A run folder: `run.json` (settings, data, curves) and the weights. See docs/conventions.md."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from world4scorer.errors import InputError
from world4scorer.jobs.files import read_typed, write_document
from world4scorer.scene.caveats import Caveats
from world4scorer.settings import Settings, SettingsDocument

FORMAT, VERSION = "training run", 1
INDEX = "run.json"
WEIGHTS = "planner.safetensors"
RESUME = "resume.safetensors"
_TOWN_SOURCE = "the built-in town"  # As run.json has it.


class SceneCounts(TypedDict):
    training: int
    validation: int
    left_out: int


class _OptionalData(TypedDict, total=False):
    """An imported checkpoint has none of these."""

    scenes: SceneCounts
    # These are digests, by which a run knows its inputs.
    digest: str  # Of the scenes.
    pictures: str
    bank: str
    future_targets: str
    start: str  # Of the weights that it was given to begin with.
    first_stage: str  # Of the weights of its own stage without the route point.


class RunData(_OptionalData):
    """What a run was trained on."""

    source: Mapping[str, Any]  # As in its store's `store.json`.
    training_logs: list[str]  # These include the logs that its start has seen.
    validation_logs: list[str]


class ValidationPoint(TypedDict):
    step: int
    pdms: float


class Coverage(TypedDict):
    """The shares of the training scenes that have a future target, and a bank."""

    future: float
    bank: float


class Waiting(TypedDict):
    """The shares of the time that the device stood idle."""

    labels: float
    data: float


class _Progress(TypedDict, total=False):
    """These appear as training gets to them."""

    steps: int
    chosen_step: int  # The step whose weights are the planner's.
    skipped_steps: int
    hardware: dict[str, Any]  # The fields of `training.hardware.Hardware`.
    coverage: Coverage
    samples_per_s: float
    waiting: Waiting


class RunRecord(_Progress):
    """The content of `run.json`."""

    settings: SettingsDocument
    data: RunData
    finished: bool
    losses: list[dict[str, float]]  # Each has the `step`, and the mean of each of the objective's losses by name.
    validation: list[ValidationPoint]


def new_run(settings: Settings, data: RunData) -> RunRecord:
    return RunRecord(settings=settings.to_json(), data=data, finished=False, losses=[], validation=[])


def read_run(folder: Path) -> tuple[Settings, RunRecord]:
    record = read_typed(folder / INDEX, FORMAT, VERSION, RunRecord)
    try:
        return Settings.from_json(record["settings"]), record
    except (KeyError, TypeError, InputError) as error:
        raise InputError(f"{folder / INDEX} has unusable settings: {error}") from error


def write_run(folder: Path, record: RunRecord) -> None:
    write_document(folder / INDEX, FORMAT, VERSION, record)


def trained_on_drawings(record: RunRecord) -> bool:
    """The town's pictures are drawn too, although they are stored as files."""
    source = record["data"]["source"]
    return source.get("cameras") == "drawn" or source.get("kind") == _TOWN_SOURCE


def run_caveats(record: RunRecord) -> Caveats:
    """Those that hold wherever the run is used."""
    return Caveats(unfinished=not record["finished"])


def weights_digest(run: Path) -> str:
    """Of a run's folder, or of an exported file."""
    path = run / WEIGHTS if run.is_dir() else run
    return hashlib.sha256(path.read_bytes()).hexdigest()
