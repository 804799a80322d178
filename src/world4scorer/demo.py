"""`w4s demo`: the commands in a row, on the built-in town. Each of them resumes, so the demo does too."""

from __future__ import annotations

import json
import shutil
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from world4scorer.closed_loop.drive import EXPERT, drive
from world4scorer.evaluation.evaluate import evaluate
from world4scorer.evaluation.folder import INDEX
from world4scorer.jobs.files import atomic
from world4scorer.jobs.outputs import JobRecord, Kind, open_output, read_earlier_index
from world4scorer.jobs.progress import note
from world4scorer.jobs.workers import head_start, usable_cores
from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import MARKER as TOWN_MARKER
from world4scorer.prepare.sources import Options
from world4scorer.report.page import write_report
from world4scorer.settings import Settings
from world4scorer.town.dataset import TownPlan, make_towns
from world4scorer.training.run import train

REPORT = "report.html"
# Each stage guards its own folder. The demo also lists the first file of the first, so as to be guarded from the start.
_GUARD = f"town/{TOWN_MARKER}"
ROUTES = 10
# Each stage, and its usual share of the time.
_STAGES = (
    ("Building the towns", 0.15),
    ("Preparing the scenes", 0.05),
    ("Training World4Scorer, and beside it the blind baseline", 0.66),
    ("Evaluating on the test towns", 0.03),
    ("Driving a few routes in a closed loop", 0.08),
    ("Writing the report", 0.03),
)


class _Clock:
    """Announces stages, with the time left at the pace of those done. One that was only resumed sets no pace."""

    def __init__(self) -> None:
        self._stage, self._since, self._seconds, self._share = 0, time.monotonic(), 0.0, 0.0

    def next_stage(self) -> None:
        if self._stage and (seconds := time.monotonic() - self._since) > 5:
            self._seconds, self._share = self._seconds + seconds, self._share + _STAGES[self._stage - 1][1]
        rest = sum(share for _, share in _STAGES[self._stage :])
        left = (
            f" (about {max(round(self._seconds / self._share * rest / 60), 1)} min left in all)" if self._share else ""
        )
        note(f"[{self._stage + 1}/{len(_STAGES)}] {_STAGES[self._stage][0]}{left}")
        self._stage, self._since = self._stage + 1, time.monotonic()


def _job(settings: Settings, scenes: int) -> dict[str, Any]:
    return {"recipe": settings.recipe.name, "settings": settings.changes(), "number of scenes": scenes}


def _read_release_0_1(folder: Path) -> JobRecord | None:
    if not (marker := read_earlier_index(folder / "demo.json", "demo")):
        return None
    job = _job(Settings.from_json(marker["job"]["settings"]), marker["job"]["scenes"])
    return JobRecord(
        json.loads(json.dumps(job)), [INDEX, REPORT, _GUARD, "demo.json"], finished=(folder / REPORT).exists()
    )


DEMO = Kind("demo", "results", _read_release_0_1)


def run_demo(out: Path, settings: Settings, scenes: int, overwrite: bool = False) -> dict[str, Any]:
    """The preset's seed also seeds the towns. Returns `results.json`."""
    preset, clock = settings.preset, _Clock()
    with open_output(out, DEMO, _job(settings, scenes), [INDEX, REPORT, _GUARD], overwrite, keep=[_GUARD]):
        clock.next_stage()
        make_towns(
            out / "town", TownPlan.of(scenes, seed=preset.seed, image_size=preset.image_size), overwrite=overwrite
        )
        clock.next_stage()
        training = prepare(out / "town", out / "training-scenes", Options("town_train"), overwrite)
        test = prepare(out / "town", out / "scenes", Options("town_test"), overwrite)
        clock.next_stage()
        # Networks this small gain little from a second thread, so each gets half of the cores.
        threads, blind = max(usable_cores() // 2, 1), replace(settings, preset=replace(preset, encoder="none"))
        train_blind = partial(train, training, out / "blind", blind, threads=threads)
        with head_start(partial(train_blind, overwrite=overwrite)):
            train(training, out / "run", settings, overwrite=overwrite, threads=threads)
        train_blind()
        clock.next_stage()
        results = evaluate([out / "run", out / "blind"], test, out / "evaluation", overwrite=overwrite)
        with atomic(out / INDEX) as temporary:
            shutil.copyfile(out / "evaluation" / INDEX, temporary)
        clock.next_stage()
        drives = {out / "drives" / Path(who).name: who for who in (out / "run", out / "blind", EXPERT)}
        for folder, who in drives.items():
            drive(who, folder, min(ROUTES, -(-len(test) // 10)), seed=preset.seed, overwrite=overwrite)
        clock.next_stage()
        write_report(out / "evaluation", out / REPORT, drives=list(drives))
    return results
