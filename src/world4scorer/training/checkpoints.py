"""Validate, record and save a run as it goes, and pick it up again."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from world4scorer.jobs.progress import note, progress_bar
from world4scorer.model.checkpoint import load_tensors, load_weights, save_tensors
from world4scorer.planner.run_files import RESUME, WEIGHTS, RunRecord, ValidationPoint, Waiting, write_run
from world4scorer.training.module import Training
from world4scorer.training.optimiser import optimiser_tensors, restore_optimiser
from world4scorer.training.ranks import from_all
from world4scorer.training.signals import on_stop_signals
from world4scorer.training.validation import validation_pdms

SAVE_EVERY_S = 600.0
_CURVE_POINTS = 100
UNTIMED_STEPS = 3  # They compile, and use up the batches that were loaded meanwhile.
_FIRST_PACE_STEPS = 50  # Soon enough to cancel a job that starves its GPU.


def restore(training: Training, folder: Path, record: RunRecord) -> None:
    """Return the network, the optimiser and the curves to the last saved step."""
    if (folder / RESUME).exists():
        tensors = load_tensors(folder / RESUME)
        training.first_step = int(tensors.pop("step"))
        training.skipped_steps = record.get("skipped_steps", 0)
        load_weights(training.network, tensors, folder / RESUME, "network.")
        restore_optimiser(training.optimiser, tensors)
        for name, value in tensors.items():
            if name.startswith("scaler."):
                training.scaler_state[name.removeprefix("scaler.")] = value.item()
        note(f"Resuming {folder} at step {training.first_step:,}.")
    record["losses"] = [point for point in record["losses"] if point["step"] <= training.first_step]
    record["validation"] = [point for point in record["validation"] if point["step"] <= training.first_step]


class Checkpointer(Callback):
    """The planner's weights are the best validated so far or, with `keep_last` or no validation logs, the latest."""

    def __init__(self, training: Training, folder: Path, record: RunRecord, loggers: Sequence[Logger]) -> None:
        self._training = training
        self._folder = folder
        self._record = record
        self._loggers = loggers
        self._first = training.rank == 0  # Only the first process writes.
        self.step = training.first_step
        steps = training.steps
        evenly_spaced = np.linspace(0, steps, min(training.preset.checks, steps) + 1)
        self._checks = set(evenly_spaced.round().astype(int).tolist())
        self._bar = progress_bar(desc=f"Training {folder.name}", total=steps, initial=self.step, smoothing=0.02)
        self._saved_at = time.perf_counter()
        self._stop_asked = threading.Event()
        self._handlers = ExitStack()

    def on_train_start(self, trainer: Any, _module: Any) -> None:
        self._trainer = trainer
        if self._training.scaler_state and trainer.precision_plugin.state_dict():
            trainer.precision_plugin.load_state_dict(self._training.scaler_state)
        # Ours must replace the handler that Lightning has just set, which talks to the other processes in mid-step.
        self._handlers.enter_context(on_stop_signals(self._stop_asked.set))

    def on_train_batch_end(self, _trainer: Any, _module: Any, _outputs: Any, _batch: Any, index: int) -> None:
        training = self._training
        training.stopwatch.lap("work")
        if (index + 1) % training.accumulation:
            return
        step = training.first_step + (index + 1) // training.accumulation
        self.step = step
        self._bar.update()
        stopping = any(from_all(self._stop_asked.is_set()))
        self._trainer.should_stop = stopping
        self._time_step(report=stopping or step in self._checks)
        if step % max(training.steps // _CURVE_POINTS, 1) == 0:
            self._record_losses(step)
        if step in self._checks:
            self._check(step)
        if step in self._checks or stopping or time.perf_counter() - self._saved_at > SAVE_EVERY_S:
            self._save()
        if stopping:
            from_all(None)  # A launcher kills every process once one has exited, so none may before the run is saved.
        training.stopwatch.lap("pause")

    def on_train_end(self, *_: Any) -> None:
        self._handlers.close()

    def on_exception(self, *_: Any) -> None:
        self._handlers.close()

    def close(self) -> None:
        self._bar.close()
        for logger in self._loggers:
            logger.finalize("success" if self.step == self._training.steps else "failed")

    def _record_losses(self, step: int) -> None:
        if means := self._training.mean_losses():
            self._record["losses"].append({"step": step, **means})
            self._log("losses", step, means)

    def _log(self, curve: str, step: int, values: dict[str, float]) -> None:
        for logger in self._loggers:
            logger.log_metrics({f"{curve}/{name}": value for name, value in values.items()}, step)

    def _time_step(self, report: bool) -> None:
        """The pace is the worst process's, since all wait for it."""
        training = self._training
        training.stopwatch.end_step(training.preset.batch)
        steps = self.step - training.first_step
        if steps <= UNTIMED_STEPS:
            training.stopwatch.read()
        elif report or steps == _FIRST_PACE_STEPS:
            paces = from_all(training.stopwatch.read())
            rate = min(pace.samples_per_s for pace in paces)
            labels = max(pace.labels for pace in paces)
            data = max(pace.data for pace in paces)
            self._record["samples_per_s"] = rate
            self._record["waiting"] = Waiting(labels=labels, data=data)
            skipped = f"; {training.skipped_steps} steps skipped as not finite" if training.skipped_steps else ""
            waits = f"{labels:.0%} waiting for labels, {data:.0%} for data"
            note(f"Step {self.step:,}: {rate:,.1f} samples/s; {waits}{skipped}.")

    def _check(self, step: int) -> None:
        training = self._training
        record = self._record
        pdms = validation_pdms(training)
        if not self._first:
            return
        if pdms is None or training.recipe.keep_last or all(pdms >= point["pdms"] for point in record["validation"]):
            save_tensors(self._folder / WEIGHTS, training.network.state_dict())
            record["chosen_step"] = step
        if pdms is not None:
            record["validation"].append(ValidationPoint(step=step, pdms=pdms))
            self._log("validation", step, {"pdms": pdms})
            note(f"Step {step:,}: validation PDMS {pdms:.1f}.")

    def _save(self) -> None:
        training = self._training
        if not self._first:
            return
        tensors = {**training.network.state_dict(prefix="network."), **optimiser_tensors(training.optimiser)}
        for name, value in self._trainer.precision_plugin.state_dict().items():  # fp16's loss scale.
            tensors[f"scaler.{name}"] = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
        self._record["skipped_steps"] = training.skipped_steps
        write_run(self._folder, self._record)
        save_tensors(self._folder / RESUME, {**tensors, "step": torch.tensor(self.step)})
        self._saved_at = time.perf_counter()
