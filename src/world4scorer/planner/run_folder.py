"""A run's folder under the rule of `outputs`: what identifies a run, what it writes, and what outlasts it."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from world4scorer.errors import InputError
from world4scorer.jobs.files import digest, digest_files
from world4scorer.jobs.outputs import RECORD, JobRecord, Kind, open_output, read_earlier_index
from world4scorer.planner.run_files import (
    FORMAT,
    INDEX,
    RESUME,
    WEIGHTS,
    RunRecord,
    read_run,
    weights_digest,
    write_run,
)
from world4scorer.settings import Settings

CACHE = "training-cache"
REPLACED = "replaced"
CURVES = "curves"
ROUTE_BLIND = "route-blind"
IMAGE_CHECK = f"{CACHE}/image-check.json"
_PLANNER = (INDEX, WEIGHTS)
_EARLIER_PLANNER = tuple(f"{REPLACED}/{name}" for name in _PLANNER)
_WRITES = (*_PLANNER, *_EARLIER_PLANNER, RESUME, CACHE, f"{CURVES}/events.out.tfevents.*", f"{CURVES}/hparams.yaml")
_FIRST_STAGE = tuple(f"{ROUTE_BLIND}/{name}" for name in (*_WRITES, RECORD, ".lock"))
# The first three are what one changes after a failure. The others are paths, whose content is recorded instead.
_NOT_THE_JOB = ("device_batch", "mixed_precision", "compile", "bank_file", "future_file")
# These are the entries of a run's `data` that identify it, with their names in a refusal.
_INPUTS = {"digest": "scenes", "pictures": "pictures", "bank": "bank", "future_targets": "future targets"}


def has_first_stage(settings: Settings) -> bool:
    """Whether a run that is given no start trains its own, without the route point, in ROUTE_BLIND."""
    return settings.preset.route_blind_first and settings.recipe.route_point_m > 0


def _job_of(record: RunRecord) -> dict[str, object]:
    settings = Settings.from_json(record["settings"])
    data = record["data"]
    changes = {name: value for name, value in settings.changes().items() if name not in _NOT_THE_JOB}
    job: dict[str, object] = {
        "settings": digest(changes, settings.recipe.name),
        "starting weights": data.get("start", data["source"].get("sha256")),
        **{name: data.get(entry) for entry, name in _INPUTS.items()},
    }
    if "pictures" not in data:  # Release 0.1 knew nothing of its pictures, and its bank only by its path.
        del job["pictures"]
        job["bank"] = _digest_bank(settings.recipe.bank_file)
    return job


def _digest_bank(path: str) -> str | None:
    if not path:
        return None
    return digest_files(Path(path)) if Path(path).exists() else path


def _read_release_0_1(folder: Path) -> JobRecord | None:
    first_stage = list(_FIRST_STAGE) if (folder / ROUTE_BLIND / INDEX).exists() else []
    if not (folder / INDEX).exists():
        return JobRecord({}, first_stage, finished=False) if first_stage else None
    record = _read_record(folder)
    return JobRecord(_job_of(record), [*_WRITES, *first_stage], record["finished"])


def _read_record(folder: Path) -> RunRecord:
    record = read_run(folder)[1]
    data = record["data"]
    first_stage = folder / ROUTE_BLIND
    # Release 0.1 recorded a run's own first stage as its start.
    if "pictures" not in data and (first_stage / WEIGHTS).exists() and data.get("start") == weights_digest(first_stage):
        del data["start"]
    return record


RUN = Kind("training run", "weights", _read_release_0_1)


@contextmanager
def open_run(
    folder: Path, wanted: RunRecord, overwrite: bool, inputs: Sequence[Path], is_stage: bool = False
) -> Iterator[RunRecord]:
    """Hold the folder for the run that `wanted` describes, and yield its record: the saved one, if it is under way.

    A planner that is being replaced stays in REPLACED until the block ends well.
    """
    job = _job_of(wanted)
    stages = _FIRST_STAGE if has_first_stage(Settings.from_json(wanted["settings"])) else ()
    # The caches and the first stage know by themselves what they were made from.
    keep = [*_PLANNER, *_EARLIER_PLANNER, CACHE, *stages]
    with open_output(folder, RUN, job, [*_WRITES, *stages], overwrite, inputs, keep, is_stage) as output:
        # After a kill just here, run.json could still be the earlier job's.
        saved = _read_record(folder) if output.resumed and (folder / INDEX).exists() else None
        if saved and _can_go_on(folder, saved, job):
            if saved["finished"] and not is_stage and _is_mixed_precision(saved) != _is_mixed_precision(wanted):
                raise InputError(
                    f"{folder} already holds other weights, made with other precision. "
                    "Choose another folder, or pass --overwrite."
                )
            saved["settings"] = wanted["settings"]
            yield saved
        else:
            _set_planner_aside(folder)
            write_run(folder, wanted)
            yield wanted
        for name in (RESUME, *_EARLIER_PLANNER):
            (folder / name).unlink(missing_ok=True)
        shutil.rmtree(folder / CACHE, ignore_errors=True)
        with suppress(OSError):  # The user may have files of their own in it.
            (folder / REPLACED).rmdir()


def _is_mixed_precision(record: RunRecord) -> bool:
    """It may change while a run is under way, but a finished run does not pass for one in the other precision."""
    return Settings.from_json(record["settings"]).preset.mixed_precision


def _can_go_on(folder: Path, saved: RunRecord, job: dict[str, object]) -> bool:
    has_lost_its_weights = saved["finished"] and not (folder / WEIGHTS).exists()
    return not has_lost_its_weights and _job_of(saved).items() <= job.items()


def _set_planner_aside(folder: Path) -> None:
    """The last planner that was finished is kept, or failing that an unfinished one."""
    earlier = read_earlier_index(folder / INDEX, FORMAT) or {}
    if (folder / WEIGHTS).exists() and (earlier.get("finished") or not (folder / REPLACED / WEIGHTS).exists()):
        (folder / REPLACED).mkdir(exist_ok=True)
        for name in _PLANNER:
            if (folder / name).exists():
                (folder / name).replace(folder / REPLACED / name)
    for name in (WEIGHTS, RESUME):
        (folder / name).unlink(missing_ok=True)
