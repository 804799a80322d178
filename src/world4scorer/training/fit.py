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
from world4scorer.model.network import World4Scorer
from world4scorer.planner.run_files import RESUME
from world4scorer.planner.run_folder import CACHE, CURVES
from world4scorer.training.batches import Batches
from world4scorer.training.checkpoints import Keeper, restore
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


def fit(
    examples: Examples,
    hardware: Hardware,
    folder: Path,
    record: dict[str, Any],
    threads: int | None,
    loggers: Sequence[Logger],
    start: Path | None,
) -> None:
    """Train from the folder's last saved step to the record's last, and keep the record up to date."""
    preset, on_gpu = examples.settings.preset, hardware.device.startswith("cuda")
    torch.manual_seed(preset.seed)
    network = World4Scorer(examples.settings, preset.pretrained and not (start or (folder / RESUME).exists()))
    if start:
        warm_start(network, start)
    batches = Batches(examples, hardware.device_batch)
    training = Training(network.to(hardware.device), batches, record["steps"], threads)
    restore(training, folder, record)
    if not (remaining := training.remaining_batches()):
        return
    if on_gpu and preset.compile:
        network.compile_encoder()
    shield = LoaderShield()
    # Lightning shuts down only persistent workers.
    workers: dict[str, Any] = {"num_workers": hardware.loaders, "prefetch_factor": PREFETCH, "persistent_workers": True}
    loader = _TimedLoader(
        batches,
        None,
        sampler=remaining,
        pin_memory=on_gpu,
        worker_init_fn=shield,
        **({} if examples.cached else workers),
    )
    loader.stopwatch = training.stopwatch
    loggers = [TensorBoardLogger(folder, CURVES, ""), *loggers] if place().rank == 0 else []
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    if threads:
        torch.set_num_threads(threads)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=".*lightning")
        keeper = Keeper(training, folder, record, loggers)
        trainer = Trainer(
            precision=_PRECISIONS[hardware.precision],
            max_epochs=1,
            gradient_clip_val=preset.clip_gradient or None,
            accumulate_grad_batches=training.accumulation,
            callbacks=[keeper],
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
            keeper.close()
    if keeper.step < training.steps:  # Before 2.4, Lightning also returns quietly from Ctrl-C.
        raise Stopped(f"Training was stopped at step {keeper.step:,}. Run the same command to resume it.")
