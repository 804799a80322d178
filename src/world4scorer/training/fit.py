"""The training loop itself: Lightning's, around our step, loader and checkpoints."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch.utils.data import DataLoader

from world4scorer.errors import InputError
from world4scorer.jobs.cluster import place
from world4scorer.planner.networks import make_network
from world4scorer.planner.run_files import RESUME, RunRecord
from world4scorer.planner.run_folder import CACHE, CURVES
from world4scorer.training.batches import Batches
from world4scorer.training.checkpoints import Checkpointer, restore
from world4scorer.training.examples import Examples
from world4scorer.training.hardware import PREFETCH, Hardware, out_of_memory
from world4scorer.training.module import Training
from world4scorer.training.pace import Stopwatch
from world4scorer.training.ranks import trainer_options
from world4scorer.training.signals import LoaderShield
from world4scorer.training.start import warm_start

_PRECISIONS: dict[str, Any] = {"float16": "16-mixed", "bfloat16": "bf16-mixed", "float32": "32-true"}


class Stopped(InputError):
    """A signal asked the run to stop, and it has been saved."""


class _TimedLoader(DataLoader):
    """Only the fetch itself counts as waiting for data, and not Lightning's waiting for the other processes."""

    stopwatch: Stopwatch

    def __iter__(self) -> Any:
        batches = super().__iter__()
        for _ in range(len(self)):
            self.stopwatch.lap("work")
            batch = next(batches)
            self.stopwatch.lap("data")
            yield batch


def _make_loader(training: Training, hardware: Hardware, shield: LoaderShield) -> _TimedLoader:
    workers: dict[str, Any] = {}
    if not training.examples.cached:
        # Lightning shuts down only persistent workers.
        workers = {"num_workers": hardware.loaders, "prefetch_factor": PREFETCH, "persistent_workers": True}
    loader = _TimedLoader(
        training.batches,
        batch_size=None,
        sampler=training.remaining_batches(),
        pin_memory=hardware.device.startswith("cuda"),
        worker_init_fn=shield,
        **workers,
    )
    loader.stopwatch = training.stopwatch
    return loader


def fit(
    examples: Examples,
    hardware: Hardware,
    folder: Path,
    record: RunRecord,
    threads: int | None,
    loggers: Sequence[Logger],
    start: Path | None,
) -> None:
    """Train from the folder's last saved step to the record's last, and keep the record up to date."""
    preset = examples.settings.preset
    on_gpu = hardware.device.startswith("cuda")
    has_weights = start is not None or (folder / RESUME).exists()
    torch.manual_seed(preset.seed)
    network = make_network(examples.settings, pretrained=preset.pretrained and not has_weights)
    if start:
        warm_start(network, start)
    batches = Batches(examples, hardware.device_batch)
    training = Training(network.to(hardware.device), batches, record["steps"], threads)
    restore(training, folder, record)
    if not training.remaining_batches():
        return
    if on_gpu and preset.compile:
        network.compile_encoder()
    shield = LoaderShield()
    loader = _make_loader(training, hardware, shield)
    loggers = [TensorBoardLogger(folder, CURVES, ""), *loggers] if place().rank == 0 else []
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    if threads:
        torch.set_num_threads(threads)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=".*lightning")
        checkpointer = Checkpointer(training, folder, record, loggers)
        trainer = Trainer(
            precision=_PRECISIONS[hardware.precision],
            max_epochs=1,
            gradient_clip_val=preset.clip_gradient or None,
            accumulate_grad_batches=training.accumulation,
            callbacks=[checkpointer],
            barebones=True,
            # Under SLURM, Lightning resumes from any hpc_ckpt_*.ckpt in this folder, by default the working one.
            default_root_dir=folder / CACHE,
            **trainer_options(hardware.device, unused_parameters=not examples.has_future.any()),
        )
        try:
            trainer.fit(training, loader)
        except SIGTERMException:  # Before the first step.
            pass
        except torch.cuda.OutOfMemoryError as error:
            raise out_of_memory(hardware) from error
        finally:
            shield.lower()
            checkpointer.close()
    if checkpointer.step < training.steps:  # Before 2.4, Lightning also returns quietly from Ctrl-C.
        raise Stopped(f"Training was stopped at step {checkpointer.step:,}. Run the same command to resume it.")
