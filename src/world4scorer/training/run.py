"""`w4s train`: from a scene store to a run folder, with no step in between."""

from __future__ import annotations

import functools
import hashlib
import logging
import shutil
import signal
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch.utils.data import DataLoader

from world4scorer.cameras.audit import with_images
from world4scorer.cluster import place, shared_output
from world4scorer.errors import InputError
from world4scorer.model.network import World4Scorer
from world4scorer.model.precision import best_device, half_type
from world4scorer.planner.run import INDEX, RESUME, WEIGHTS, read_run, write_run
from world4scorer.progress import note
from world4scorer.readers.bank_files import read_bank
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings
from world4scorer.training.batches import Batches
from world4scorer.training.checkpoints import Keeper, restore
from world4scorer.training.examples import Examples
from world4scorer.training.module import Training
from world4scorer.training.ranks import from_all, joined, trainer_options
from world4scorer.training.split import divide
from world4scorer.training.start import check_start, warm_start
from world4scorer.workers import usable_cores

CACHE, REPLACED, CURVES, ROUTE_BLIND = "training-cache", "replaced", "curves", "route-blind"
_FREE_ON_RESUME = ("device_batch", "mixed_precision", "compile")  # What one changes after a failure.
_PRECISIONS: dict[Any, Any] = {torch.float16: "16-mixed", torch.bfloat16: "bf16-mixed", None: "32-true"}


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
) -> dict[str, Any]:
    """Train, resume, or find the run finished. Curves go to TensorBoard and to `loggers`. Returns `run.json`.

    `start` is a finished run whose weights to begin with.
    """
    recipe, run = settings.recipe, functools.partial(_train, store, validation, partial, overwrite, threads, loggers)
    with joined():
        if settings.preset.route_blind_first and recipe.route_point_m and not start:
            start = folder / ROUTE_BLIND
            if (folder / INDEX).exists() and not (overwrite or (start / INDEX).exists()):
                raise InputError(f"{folder} holds another run. Choose another folder, or pass --overwrite.")
            note(f"The first of two stages, without the route point, goes in {start}.")
            run(start, replace(settings, recipe=replace(recipe, route_point_m=0.0)), None, reuse=True)
        return run(folder, settings, start)


def _train(
    store: SceneStore,
    validation: Sequence[str],
    partial: bool,
    overwrite: bool,
    threads: int | None,
    loggers: Sequence[Logger],
    folder: Path,
    settings: Settings,
    start: Path | None,
    reuse: bool = False,
) -> dict[str, Any]:
    """With `reuse`, even `overwrite` keeps the very same run if it is finished."""
    preset, first, size = settings.preset, place().rank == 0, _device_batch(settings)
    with shared_output(folder):
        opened = None
        if first:
            wanted, training, held_out = _begin(store, folder, settings, validation, partial, start)
            opened = _open(folder, wanted, overwrite, reuse), training, held_out
        record, training, held_out = from_all(opened)[0]  # type: ignore[misc]
        if record["finished"]:
            note(f"{folder} is trained.")
            return record
        shared = held_out if preset.train_on_validation else []
        tokens, count = training + held_out, len(training + shared)
        use = "among them, as in the paper, so validation measures fit" if shared else "held out"
        checked = f"{len(held_out):,} validation scenes are {use}" if held_out else "there is no validation"
        note(f"Training on {count:,} scenes for {record['steps']:,} steps; {checked}.")
        bank = read_bank(Path(settings.recipe.bank_file)) if settings.recipe.bank_file else None
        examples = Examples(store, tokens, count, len(held_out), settings, folder / CACHE, bank, best_device())
        record["coverage"] = {"future": examples.has_future[:count].mean(), "bank": examples.has_bank[:count].mean()}
        note("Future images cover {future:.0%} of them, and the bank {bank:.0%}.".format(**record["coverage"]))
        if not examples.has_bank.any():
            raise InputError(f"{settings.recipe.bank_file} has no rows for any scene of {store.path}.")
        _fit(Batches(examples, size), folder, record, threads, loggers, start)
        from_all(None)  # Nobody is reading the cache any more.
        if first:
            record["finished"] = True
            write_run(folder, record)
            (folder / RESUME).unlink()
            for name in (CACHE, REPLACED):
                shutil.rmtree(folder / name, ignore_errors=True)
    return record


def _device_batch(settings: Settings) -> int:
    """The most that fits `device_batch` and divides each process's share, so that the batch is always the same."""
    batch, ranks = settings.preset.batch, place().size
    if batch % ranks:
        raise InputError(f"The batch of {batch} does not divide among {ranks} processes. Change one of them.")
    return max(size for size in range(1, settings.preset.device_batch + 1) if batch // ranks % size == 0)


def _begin(
    store: SceneStore,
    folder: Path,
    settings: Settings,
    validation: Sequence[str],
    partial: bool,
    start: Path | None,
) -> tuple[dict[str, Any], list[str], list[str]]:
    """Check the data. Returns a new run's record, and the tokens of the training and validation logs."""
    preset = settings.preset
    training, held_out = divide(store, settings.recipe.labels, validation, preset.train_on_validation)
    wanted = len(training) + len(held_out)
    if preset.encoder != "none":
        usable = set(with_images(store, [*training, *held_out], partial))
        training, held_out = ([token for token in part if token in usable] for part in (training, held_out))
    used = training + held_out if preset.train_on_validation else training
    if not used:
        raise InputError(f"No training scene of {store.path} has all its images.")
    data: dict[str, Any] = {
        "source": store.source,
        "digest": hashlib.sha256(repr((store.digest, training, held_out)).encode()).hexdigest()[:16],
        "scenes": {"training": len(used), "validation": len(held_out), "left_out": wanted - len(training + held_out)},
        "training_logs": sorted({store.entry(token).name for token in used}),
        "validation_logs": sorted({store.entry(token).name for token in held_out}),
    }
    if start:
        data["start"], logs = check_start(start, folder, settings)
        data["training_logs"] = sorted({*data["training_logs"], *logs})
    record = {"settings": settings.to_json(), "data": data, "steps": preset.steps_for(len(used)), "finished": False}
    return {**record, "losses": [], "validation": []}, training, held_out


def _open(folder: Path, record: dict[str, Any], overwrite: bool, reuse: bool) -> dict[str, Any]:
    if (folder / INDEX).exists() and (reuse or not overwrite or (folder / RESUME).exists()):
        settings, earlier = read_run(folder)
        free = {name: record["settings"]["preset"][name] for name in _FREE_ON_RESUME}
        same = replace(settings, preset=replace(settings.preset, **free)).to_json() == record["settings"]
        if same and earlier["data"] == record["data"]:  # Under --overwrite too: a requeued job repeats its command.
            return {**earlier, "settings": record["settings"]}
        # A requeued job must not lose its progress because its preset's default recipe has changed.
        if settings.recipe.name != record["settings"]["recipe"]["name"] and not (overwrite and earlier["finished"]):
            raise InputError(
                f"{folder} holds a run of recipe {settings.recipe.name}. Pass --recipe {settings.recipe.name} to go on "
                "with it, or choose another folder."
            )
        if not overwrite:
            what = "scenes" if earlier["data"] != record["data"] else "settings"
            raise InputError(f"{folder} holds a run with other {what}. Choose another folder, or pass --overwrite.")
    if (folder / WEIGHTS).exists():
        if not overwrite:
            raise InputError(f"{folder} holds {WEIGHTS} but no {INDEX}. Choose another folder, or pass --overwrite.")
        if not (folder / REPLACED).exists():  # The last finished planner stays until the new one is.
            (folder / REPLACED).mkdir()
            for path in filter(Path.exists, (folder / INDEX, folder / WEIGHTS)):
                path.replace(folder / REPLACED / path.name)
        (folder / WEIGHTS).unlink(missing_ok=True)
        shutil.rmtree(folder / CURVES, ignore_errors=True)
    (folder / RESUME).unlink(missing_ok=True)
    write_run(folder, record)
    return record


def _outlive_sigterm(_worker: int) -> None:
    """Launchers signal every process, and the step under way needs its loader to finish before the run is saved."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _fit(
    batches: Batches,
    folder: Path,
    record: dict[str, Any],
    threads: int | None,
    loggers: Sequence[Logger],
    start: Path | None,
) -> None:
    examples, device = batches.examples, best_device()
    settings, on_gpu = examples.settings, device != "cpu"
    torch.manual_seed(settings.preset.seed)
    network = World4Scorer(settings, settings.preset.pretrained and not (start or (folder / RESUME).exists()))
    if start:
        warm_start(network, start)
    training = Training(network.to(device), batches, record["steps"], threads)
    restore(training, folder, record)
    if not (remaining := training.remaining_batches()):
        return
    if on_gpu and settings.preset.compile:
        network.compile_encoder()
    workers = 0 if examples.cached else min(usable_cores(), 4)  # Each decodes on several threads.
    # Lightning shuts down only persistent workers, and ours would otherwise outlast a failed run.
    with_workers = {"num_workers": workers, "worker_init_fn": _outlive_sigterm, "persistent_workers": workers > 0}
    loader = DataLoader(batches, None, sampler=remaining, pin_memory=on_gpu, **with_workers)  # type: ignore[arg-type]
    loggers = [TensorBoardLogger(folder, CURVES, ""), *loggers] if place().rank == 0 else []
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    if threads:
        torch.set_num_threads(threads)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=".*lightning")
        trainer = Trainer(
            precision=_PRECISIONS[half_type(device) if settings.preset.mixed_precision else None],
            max_epochs=1,
            gradient_clip_val=settings.preset.clip_gradient or None,
            accumulate_grad_batches=training.accumulation,
            callbacks=[keeper := Keeper(training, folder, record, loggers)],
            barebones=True,
            **trainer_options(unused_parameters=not examples.has_future.any()),
        )
        try:
            trainer.fit(training, loader)
        except SIGTERMException:  # Before the first step.
            pass
        finally:
            keeper.close()
    if keeper.step < training.steps:  # Before 2.4, Lightning also returns quietly from Ctrl-C.
        raise InputError(f"Training was stopped at step {keeper.step:,}. Run the same command to resume it.")
