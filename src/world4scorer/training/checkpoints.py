"""Validate, record and save a run as it goes, and pick it up again."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger
from tqdm import tqdm

from world4scorer.model.checkpoint import load_tensors, load_weights, save_tensors
from world4scorer.model.optimiser import optimiser_tensors, restore_optimiser
from world4scorer.planner.run import RESUME, WEIGHTS, write_run
from world4scorer.progress import note
from world4scorer.training.module import Training
from world4scorer.training.ranks import from_all

SAVE_EVERY_S = 600.0
_CURVE_POINTS = 100
_LOSSES = ("imitation", "score", "bank", "future", "mined", "layout", "timing")


def restore(training: Training, folder: Path, record: dict[str, Any]) -> None:
    """Return the network, the optimiser and the curves to the last saved step."""
    if (folder / RESUME).exists():
        tensors = load_tensors(folder / RESUME)
        training.first_step = int(tensors.pop("step"))
        load_weights(training.network, tensors, folder / RESUME, "network.")
        restore_optimiser(training.optimiser, tensors)
        for name, value in tensors.items():
            if name.startswith("scaler."):
                training.scaler_state[name.removeprefix("scaler.")] = value.item()
        note(f"Resuming {folder} at step {training.first_step:,}.")
    for curve in ("losses", "validation"):
        record[curve] = [point for point in record[curve] if point["step"] <= training.first_step]


class Keeper(Callback):
    """The planner's weights are the best validated so far or, with `keep_last` or no validation logs, the latest."""

    def __init__(self, training: Training, folder: Path, record: dict[str, Any], loggers: Sequence[Logger]) -> None:
        self._training, self._folder, self._record = training, folder, record
        self._first, self._loggers = training.rank == 0, loggers  # Only the first process writes.
        steps, self.step = training.steps, training.first_step
        self._checks = set(np.linspace(0, steps, min(training.preset.checks, steps) + 1).round().astype(int).tolist())
        self._bar = tqdm(
            desc=f"Training {folder.name}",
            total=steps,
            initial=training.first_step,
            mininterval=2.0,
            smoothing=0.02,
            disable=not self._first,
        )
        self._saved_at = self._ended_at = time.perf_counter()
        self._terminated = threading.Event()
        self._seconds = {"step": 0.0, "data": 0.0}

    def on_train_start(self, trainer: Any, _module: Any) -> None:
        self._trainer = trainer
        if self._training.scaler_state and trainer.precision_plugin.state_dict():
            trainer.precision_plugin.load_state_dict(self._training.scaler_state)
        # Lightning's handler, which it puts back afterwards, talks to the other processes in the middle of a step.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: self._terminated.set())
        self._ended_at = time.perf_counter()

    def on_train_batch_start(self, *_: Any) -> None:
        self._seconds["data"] += time.perf_counter() - self._ended_at

    def on_train_batch_end(self, _trainer: Any, _module: Any, _outputs: Any, _batch: Any, index: int) -> None:
        training = self._training
        self._seconds["step"] += time.perf_counter() - self._ended_at
        if (index + 1) % training.accumulation == 0:
            step = self.step = training.first_step + (index + 1) // training.accumulation
            self._bar.update()
            if step % max(training.steps // _CURVE_POINTS, 1) == 0:
                count = training.sums.pop("batches")
                means = {name: training.sums.pop(name) / count for name in _LOSSES if name in training.sums}
                self._log("losses", step, means)
            if step in self._checks:
                self._check(step)
            self._trainer.should_stop = any(from_all(self._terminated.is_set()))
            if step in self._checks or self._trainer.should_stop or time.perf_counter() - self._saved_at > SAVE_EVERY_S:
                self._save()
        self._ended_at = time.perf_counter()

    def close(self) -> None:
        self._bar.close()
        for logger in self._loggers:
            logger.finalize("success" if self.step == self._training.steps else "failed")

    def _log(self, curve: str, step: int, values: dict[str, float]) -> None:
        self._record[curve].append({"step": step, **values})
        for logger in self._loggers:
            logger.log_metrics({f"{curve}/{name}": value for name, value in values.items()}, step)

    def _check(self, step: int) -> None:
        training, record, seconds = self._training, self._record, self._seconds
        pdms = training.validation_pdms()
        if not self._first:
            return
        waits = {"labels": training.sums.pop("labels_s") / seconds["step"], "data": seconds["data"] / seconds["step"]}
        if pdms is None or training.recipe.keep_last or all(pdms >= point["pdms"] for point in record["validation"]):
            save_tensors(self._folder / WEIGHTS, training.network.state_dict())
            record["chosen_step"] = step
        if pdms is not None:
            self._log("validation", step, {"pdms": pdms})
        record["waiting"] = waits
        seconds.update(step=0.0, data=0.0)
        score = "" if pdms is None else f"validation PDMS {pdms:.1f}; "
        note(f"Step {step:,}: {score}{waits['labels']:.0%} waiting for labels, {waits['data']:.0%} for data.")

    def _save(self) -> None:
        training = self._training
        if not self._first:
            return
        tensors = {**training.network.state_dict(prefix="network."), **optimiser_tensors(training.optimiser)}
        for name, value in self._trainer.precision_plugin.state_dict().items():  # fp16's loss scale.
            tensors[f"scaler.{name}"] = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
        write_run(self._folder, self._record)
        save_tensors(self._folder / RESUME, {**tensors, "step": torch.tensor(self.step)})
        self._saved_at = time.perf_counter()
