"""`w4s train`: from a scene store to a run folder, with no step in between."""

from __future__ import annotations

import hashlib
import logging
import math
import shutil
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException
from llvmlite.binding import get_host_cpu_features
from torch.utils.data import DataLoader

from world4scorer.cameras.views import with_images
from world4scorer.errors import InputError, PlanWarning
from world4scorer.files import exclusive
from world4scorer.model.checkpoint import best_device
from world4scorer.model.network import World4Scorer
from world4scorer.planner.run import INDEX, RESUME, WEIGHTS, read_run, write_run
from world4scorer.progress import note
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings
from world4scorer.training.batches import Batches
from world4scorer.training.checkpoints import Keeper, restore
from world4scorer.training.examples import make_examples
from world4scorer.training.module import Training
from world4scorer.training.split import divide
from world4scorer.workers import usable_cores

CACHE, REPLACED = "training-cache", "replaced"


def train(
    store: SceneStore,
    folder: Path,
    settings: Settings,
    validation: Sequence[str] = (),
    partial: bool = False,
    overwrite: bool = False,
    threads: int | None = None,
) -> dict[str, Any]:
    """Train, resume, or find the run finished. Returns the content of `run.json`."""
    preset = settings.preset
    training, held_out = divide(store, settings.recipe.labels, validation)
    wanted = len(training) + len(held_out)
    if preset.encoder != "none":
        usable = set(with_images(store, [*training, *held_out], partial))
        training, held_out = ([token for token in part if token in usable] for part in (training, held_out))
        if not training:
            raise InputError(f"No training scene of {store.path} has all its images.")
    data = {
        "source": store.source,
        "digest": hashlib.sha256(repr((store.digest, training, held_out)).encode()).hexdigest()[:16],
        "scenes": {
            "training": len(training),
            "validation": len(held_out),
            "left_out": wanted - len(training + held_out),
        },
        "training_logs": sorted({store.entry(token).name for token in training}),
        "validation_logs": sorted({store.entry(token).name for token in held_out}),
    }
    steps = preset.steps or math.ceil(math.ceil(len(training) / preset.batch) * preset.epochs)
    record: dict[str, Any] = {"settings": settings.to_json(), "data": data, "steps": steps, "finished": False}
    with exclusive(folder):
        record = _open(folder, {**record, "losses": [], "validation": []}, overwrite)
        if record["finished"]:
            note(f"{folder} is trained.")
            return record
        note(
            f"Training on {len(training):,} scenes for {steps:,} steps; {len(held_out):,} are held out for validation."
        )
        examples = make_examples(store, training + held_out, len(training), settings, folder / CACHE, best_device())
        if "has_future" in examples:
            record["future_coverage"] = float(examples["has_future"].mean())
            note(f"The future target's image is on disk for {record['future_coverage']:.0%} of the training scenes.")
        _fit(Batches(store, training + held_out, len(training), examples, settings), folder, record, threads)
        record["finished"] = True
        write_run(folder, record)
        (folder / RESUME).unlink()
        shutil.rmtree(folder / CACHE)
        shutil.rmtree(folder / REPLACED, ignore_errors=True)
    return record


def _open(folder: Path, record: dict[str, Any], overwrite: bool) -> dict[str, Any]:
    if (folder / INDEX).exists() and not overwrite:
        settings, earlier = read_run(folder)
        # The device batch may change, since it is what one lowers after running out of memory.
        settings = replace(
            settings, preset=replace(settings.preset, device_batch=record["settings"]["preset"]["device_batch"])
        )
        if settings.to_json() != record["settings"] or earlier["data"] != record["data"]:
            what = "scenes" if earlier["data"] != record["data"] else "settings"
            raise InputError(f"{folder} holds a run with other {what}. Choose another folder, or pass --overwrite.")
        return {**earlier, "settings": record["settings"]}
    if (folder / WEIGHTS).exists():
        if not overwrite:
            raise InputError(f"{folder} holds {WEIGHTS} but no {INDEX}. Choose another folder, or pass --overwrite.")
        (folder / REPLACED).mkdir(exist_ok=True)  # The old planner stays until the new one is finished.
        for path in folder.glob("*"):
            if path.name in (INDEX, WEIGHTS):
                path.replace(folder / REPLACED / path.name)
    (folder / RESUME).unlink(missing_ok=True)
    write_run(folder, record)
    return record


def _precision(device: str) -> Literal["16-mixed", "bf16-mixed", "32-true"]:
    if device == "cuda":
        return "16-mixed"
    return "bf16-mixed" if get_host_cpu_features().get("avx512bf16") else "32-true"  # Emulated bf16 is slower.


def _fit(batches: Batches, folder: Path, record: dict[str, Any], threads: int | None) -> None:
    settings, device = batches.settings, best_device()
    torch.manual_seed(settings.preset.seed)
    network = World4Scorer(settings, settings.preset.pretrained and not (folder / RESUME).exists())
    training = Training(network.to(device), batches, record["steps"], threads)
    restore(training, folder, record)
    remaining = range(training.first_step * training.accumulation, training.steps * training.accumulation)
    if not remaining:
        return
    workers = 0 if "images" in batches.examples else min(usable_cores(), 4)  # Each decodes on several threads.
    loader = DataLoader(batches, None, sampler=remaining, num_workers=workers, pin_memory=device == "cuda")
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    if threads:
        torch.set_num_threads(threads)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PlanWarning)  # An untrained generator's headings mean nothing.
        warnings.filterwarnings("ignore", module="lightning")
        trainer = Trainer(
            accelerator=device,
            devices=1,
            precision=_precision(device),
            max_epochs=1,
            accumulate_grad_batches=training.accumulation,
            callbacks=[keeper := Keeper(training, folder, record)],
            plugins=[LightningEnvironment()],  # One process, even in a SLURM job of several tasks.
            barebones=True,
        )
        try:
            trainer.fit(training, loader)
        except SIGTERMException:  # Raised between batches.
            keeper.save()
        finally:
            keeper.close()
    if keeper.step < training.steps:  # Before 2.4, Lightning also returns quietly from Ctrl-C.
        raise InputError(f"Training was stopped at step {keeper.step:,}. Run the same command to resume it.")
