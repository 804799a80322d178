"""`w4s train`: from a scene store to a run folder, with no step in between."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from pytorch_lightning.loggers import Logger

from world4scorer.errors import InputError
from world4scorer.jobs.cluster import place
from world4scorer.jobs.progress import note
from world4scorer.model.encoder import fetch_backbone
from world4scorer.planner.run_files import Coverage, RunRecord, new_run, weights_digest, write_run
from world4scorer.planner.run_folder import CACHE, IMAGE_CHECK, ROUTE_BLIND, has_first_stage, open_run
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings
from world4scorer.training.data import TrainingData, choose_data, keep_image_check
from world4scorer.training.examples import Examples, fit_the_cache
from world4scorer.training.fit import fit
from world4scorer.training.hardware import Hardware, choose_device, cores_fault, fit_hardware, shared_memory_fault
from world4scorer.training.objectives import make_objective
from world4scorer.training.ranks import from_all, from_first, joined
from world4scorer.training.start import check_start

_FULL_COVERAGE = 0.99


def train(
    store: SceneStore,
    folder: Path,
    settings: Settings,
    validation: Sequence[str] = (),
    partial: bool = False,
    overwrite: bool = False,
    threads: int | None = None,
    loggers: Sequence[Logger] = (),
    start: Path | None = None,
    device: str | None = None,
    teacher_cache: Path | None = None,
    use_cache: bool = True,
) -> RunRecord:
    """Train, resume, or find the run finished. Curves go to TensorBoard and to `loggers`. Returns `run.json`.

    `start` is a finished run whose weights to begin with. `device` is "cpu", "cuda" or "mps"; by default, the best.
    Runs that are given the same folder as `teacher_cache` share their future targets.
    Without `use_cache`, even a small set is read by loader processes, as a large one is.
    """
    settings = replace(settings)  # Settings that were read from a run forget what only that run was trained with.
    make_objective(settings)  # A recipe without one is refused before any work is done.
    device = choose_device(settings.preset, device)
    with joined(device):
        # What fails quickly comes before the images are checked.
        hardware = fit_hardware(settings.preset, device)
        _announce(hardware, settings, has_loaders=not (use_cache and fit_the_cache(len(store), settings)))

        def read_data() -> TrainingData:
            if _needs_backbone(settings, start):
                fetch_backbone()
            return choose_data(store, settings, validation, partial, folder / IMAGE_CHECK)

        data = from_first(read_data)
        return _Job(data, hardware, overwrite, threads, loggers, teacher_cache, use_cache).run(folder, settings, start)


def _announce(hardware: Hardware, settings: Settings, has_loaders: bool) -> None:
    preset = settings.preset
    note(f"Training on {hardware.describe(preset.batch)}.")
    if hardware.device.startswith("cuda") and hardware.processes_here < torch.cuda.device_count():
        note(f"That is {hardware.processes_here} of this machine's {torch.cuda.device_count()} GPUs.")
    if has_loaders:
        if fault := shared_memory_fault(preset, hardware):
            raise InputError(fault)
        if fault := cores_fault(preset, hardware):
            note(fault)


def _needs_backbone(settings: Settings, start: Path | None) -> bool:
    preset, recipe = settings.preset, settings.recipe
    for_encoder = preset.encoder_kind.has_backbone and preset.pretrained and not start
    for_teacher = preset.teacher == "dinov2" and recipe.needs_teacher
    return for_encoder or for_teacher


@dataclass(frozen=True)
class _Job:
    """What the stages of one command share."""

    data: TrainingData
    hardware: Hardware
    overwrite: bool
    threads: int | None
    loggers: Sequence[Logger]
    teacher_cache: Path | None
    use_cache: bool

    def run(self, folder: Path, settings: Settings, start: Path | None, is_stage: bool = False) -> RunRecord:
        with ExitStack() as stack:

            def hold_folder() -> RunRecord:
                inputs = [self.data.store.path, start] if start else [self.data.store.path]
                wanted = self._new_record(folder, settings, start)
                return stack.enter_context(open_run(folder, wanted, self.overwrite, inputs, is_stage))

            record = from_first(hold_folder)
            if record["finished"]:
                note(f"{folder} is trained.")
                return record
            if place().rank == 0:
                keep_image_check(self.data, folder / IMAGE_CHECK)
            if has_first_stage(settings) and not start:
                start = folder / ROUTE_BLIND
                note(f"The first of two stages, without the route point, goes in {start}.")
                route_blind = replace(settings, recipe=replace(settings.recipe, route_point_m=0.0))
                self.run(start, route_blind, start=None, is_stage=True)
                record["data"]["first_stage"] = from_first(lambda: weights_digest(folder / ROUTE_BLIND))
            self._train(folder, settings, record, start)
            from_all(None)  # Nobody is reading the cache any more.
            record["finished"] = True
            if place().rank == 0:
                write_run(folder, record)
        return record

    def _new_record(self, folder: Path, settings: Settings, start: Path | None) -> RunRecord:
        data = self.data.describe()
        if start:
            data["start"], logs = check_start(start, folder, settings)
            data["training_logs"] = sorted({*data["training_logs"], *logs})
        record = new_run(settings, data)
        record["steps"] = settings.preset.steps_for(self.data.training)
        return record

    def _train(self, folder: Path, settings: Settings, record: RunRecord, start: Path | None) -> None:
        data = self.data
        if not data.validation:
            checked = "there is no validation"
        elif settings.preset.train_on_validation:
            checked = (
                f"{data.validation:,} validation scenes are among them, as in the paper, so validation measures fit"
            )
        else:
            checked = f"{data.validation:,} validation scenes are held out"
        note(f"{data.training:,} scenes train for {record['steps']:,} steps; {checked}.")
        examples = Examples(data, settings, folder / CACHE, self.hardware.device, self.teacher_cache, self.use_cache)
        record["hardware"] = asdict(self.hardware)
        record["coverage"] = Coverage(
            future=float(examples.has_future[: data.training].mean()),
            bank=float(examples.has_bank[: data.training].mean()),
        )
        _note_coverage(settings, **record["coverage"])
        fit(examples, self.hardware, folder, record, self.threads, self.loggers, start)


def _note_coverage(settings: Settings, future: float, bank: float) -> None:
    recipe = settings.recipe
    if recipe.future_weight:
        note(f"Future targets cover {future:.0%} of them.")
        if future < _FULL_COVERAGE and not recipe.future_file:
            note(
                "The authors had one for every scene, and report 94.0 PDMS with them and 93.0 without. Download the "
                "cameras of the whole data split, or pass their file with --future-targets."
            )
    if recipe.bank_file:
        note(f"The bank covers {bank:.0%} of them.")
