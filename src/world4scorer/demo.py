"""`w4s demo`: the commands in a row, on the built-in town. Each of them resumes, so the demo does too."""

from __future__ import annotations

import json
import math
import shutil
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import torch

from world4scorer.closed_loop.drive import EXPERT, drive
from world4scorer.errors import InputError
from world4scorer.evaluation.evaluate import evaluate
from world4scorer.evaluation.folder import INDEX, read_evaluation
from world4scorer.evaluation.records import Evaluation
from world4scorer.jobs.files import atomic, read_typed
from world4scorer.jobs.outputs import JobRecord, Kind, open_output
from world4scorer.jobs.progress import note
from world4scorer.jobs.workers import head_start, usable_cores
from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import MARKER as TOWN_MARKER
from world4scorer.prepare.sources import Options
from world4scorer.report.page import write_report
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings
from world4scorer.town.dataset import TownPlan, make_towns
from world4scorer.training.run import train

REPORT = "report.html"
ROUTES = 10
# Each stage guards its own folder. The demo also claims the first stage's marker, so it is guarded from the start.
_GUARD = f"town/{TOWN_MARKER}"
_RESUMED_S = 5  # A stage that took less was only resumed.
_OLD_MARKER = "demo.json"


class _Stage(NamedTuple):
    title: str
    share: float  # Its usual share of the time.


_STAGES = (
    _Stage("Building the towns", 0.15),
    _Stage("Preparing the scenes", 0.05),
    _Stage("Training World4Scorer, and beside it the blind baseline", 0.66),
    _Stage("Evaluating on the test towns", 0.03),
    _Stage("Driving a few routes in a closed loop", 0.08),
    _Stage("Writing the report", 0.03),
)


class _Progress:
    """Announces stages, with the time left at the pace of those done. One that was only resumed sets no pace."""

    def __init__(self) -> None:
        self._started = 0  # How many stages have started.
        self._start_s = time.monotonic()
        # The time and the usual share of the stages that set the pace.
        self._timed_s = 0.0
        self._timed_share = 0.0

    def next_stage(self) -> None:
        elapsed_s = time.monotonic() - self._start_s
        if self._started and elapsed_s > _RESUMED_S:
            self._timed_s += elapsed_s
            self._timed_share += _STAGES[self._started - 1].share
        note(f"[{self._started + 1}/{len(_STAGES)}] {_STAGES[self._started].title}{self._time_left()}")
        self._started += 1
        self._start_s = time.monotonic()

    def _time_left(self) -> str:
        if not self._timed_share:
            return ""
        share_left = sum(stage.share for stage in _STAGES[self._started :])
        minutes = round(self._timed_s / self._timed_share * share_left / 60)
        return f" (about {max(minutes, 1)} min left in all)"


# What tells one demo from another. A refusal names the entries that differ, so their names are words.
_Job = TypedDict("_Job", {"recipe": str, "settings": Mapping[str, Any], "number of scenes": int})


class _OldJob(TypedDict):
    settings: Mapping[str, Any]
    scenes: int


class _OldMarker(TypedDict):
    """The demo.json of release 0.1."""

    job: _OldJob


def _job(settings: Settings, scenes: int) -> _Job:
    return {"recipe": settings.recipe.name, "settings": settings.changes(), "number of scenes": scenes}


def _read_release_0_1(folder: Path) -> JobRecord | None:
    try:
        marker = read_typed(folder / _OLD_MARKER, "demo", 1, _OldMarker)
    except InputError:  # The file is absent, or is someone else's.
        return None
    job = _job(Settings.from_json(marker["job"]["settings"]), marker["job"]["scenes"])
    as_stored = json.loads(json.dumps(job))  # Tuples become lists.
    return JobRecord(as_stored, [INDEX, REPORT, _GUARD, _OLD_MARKER], finished=(folder / REPORT).exists())


DEMO = Kind("demo", "results", _read_release_0_1)


def run_demo(out: Path, settings: Settings, scenes: int, overwrite: bool = False) -> Evaluation:
    """The preset's seed also seeds the towns. Returns `results.json`."""
    preset = settings.preset
    progress = _Progress()
    with open_output(out, DEMO, _job(settings, scenes), [INDEX, REPORT, _GUARD], overwrite, keep=[_GUARD]):
        progress.next_stage()
        plan = TownPlan.of(scenes, seed=preset.seed, image_size=preset.image_size)
        make_towns(out / "town", plan, overwrite=overwrite)

        progress.next_stage()
        training = prepare(out / "town", out / "training-scenes", Options("town_train"), overwrite)
        test = prepare(out / "town", out / "scenes", Options("town_test"), overwrite)

        progress.next_stage()
        _train_both(training, out, settings, overwrite)

        progress.next_stage()
        evaluate([out / "run", out / "blind"], test, out / "evaluation", overwrite=overwrite)
        with atomic(out / INDEX) as temporary:
            shutil.copyfile(out / "evaluation" / INDEX, temporary)

        progress.next_stage()
        routes = min(ROUTES, math.ceil(len(test) / 10))
        drives = {out / "drives" / Path(driver).name: driver for driver in (out / "run", out / "blind", EXPERT)}
        for folder, driver in drives.items():
            drive(driver, folder, routes, seed=preset.seed, overwrite=overwrite)

        progress.next_stage()
        write_report(out / "evaluation", out / REPORT, drives=list(drives))
        return read_evaluation(out)


def _train_both(training: SceneStore, out: Path, settings: Settings, overwrite: bool) -> None:
    """Train the planner, and beside it a baseline without cameras."""
    preset = settings.preset
    blind = replace(settings, preset=replace(preset, encoder="none"))
    # Networks this small gain little from a second thread, so each gets half of the cores.
    threads = max(usable_cores() // 2, 1)
    # Training would set this too, unless it is done already. A resumed demo must round as an unbroken one does.
    torch.set_num_threads(threads)
    train_blind = partial(train, training, out / "blind", blind, threads=threads)
    with head_start(partial(train_blind, overwrite=overwrite)):
        train(training, out / "run", settings, overwrite=overwrite, threads=threads)
    train_blind()  # This finishes whatever the head start left.
