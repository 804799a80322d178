"""Run every check and trial, and name each fault with what to do about it."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

import torch

from world4scorer.doctor.sample import (
    Exactness,
    check_scorer,
    make_future_targets,
    make_photographs,
    unpack_sample,
    with_photographs,
)
from world4scorer.doctor.trials import PlanningTrial, StepTrial, TrainingTrial, try_planning, try_steps, try_training
from world4scorer.errors import InputError
from world4scorer.jobs.cluster import place
from world4scorer.jobs.progress import note
from world4scorer.jobs.workers import usable_cores
from world4scorer.model.precision import device_for
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings, changed, make_settings
from world4scorer.training.hardware import (
    Hardware,
    choose_device,
    cores_fault,
    fit_hardware,
    shared_memory_fault,
    why_no_gpu,
)

NAVTRAIN_SCENES = 103_288
# Half precision differs from float32 by far less than this, and a wrong kernel by far more.
LEAST_COSINE = 0.95
MOST_LOSS_ERROR = 0.02
MOST_LOGIT_ERROR = 0.05
_MOST_WAITING = 0.25
_TRAINING_S = 25.0
_TIMING_S = 2.0
_MINIATURE = {"name": "paper, in miniature", "image_size": (56, 28), "hidden": 64, "batch": 2, "device_batch": 1}


@dataclass
class Examination:
    """A part that could not be tried is None, and `faults` says why."""

    preset: str
    versions: dict[str, str]
    cores: int
    gpus: int
    no_gpu: str | None  # Why torch sees none.
    scorer: Exactness | None = None
    hardware: Hardware | None = None
    batch: int | None = None
    steps: dict[str, StepTrial] = field(default_factory=dict)
    training: TrainingTrial | None = None
    planning: PlanningTrial | None = None
    navtrain_hours: float | None = None  # On one such GPU, without validation and future targets.
    faults: list[str] = field(default_factory=list)


def examine(preset: str | None = None, photographs: list[Path] | None = None) -> Examination:
    """Without a `preset`, that is `paper` on an NVIDIA GPU, and a miniature of it elsewhere."""
    if place().size > 1:
        raise InputError("The doctor examines one device. Run it as one task, such as with srun --ntasks 1.")
    on_gpu = torch.cuda.is_available()
    settings = make_settings(preset or "paper", pretrained=False, route_blind_first=False)
    if not (preset or on_gpu):
        settings = replace(settings, preset=changed(settings.preset, _MINIATURE))
    versions = {name: version(name) for name in ("numpy", "numba", "torch", "pytorch-lightning", "timm")}
    versions.update(python=platform.python_version(), cuda=torch.version.cuda or "none", driver=_driver() or "none")
    no_gpu = None if on_gpu else why_no_gpu()
    result = Examination(settings.preset.name, versions, usable_cores(), torch.cuda.device_count(), no_gpu)
    if not on_gpu and versions["driver"] != "none" and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        result.faults.append(f"The driver sees a GPU, and torch does not. {no_gpu}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store, official = unpack_sample(folder)
        with _trying(result, "the scorer", "Install numpy, numba and llvmlite again."):
            result.scorer = check_scorer(store, official)
        with _trying(result, "the machine", "Check `nvidia-smi`, and that torch was built for its driver."):
            result.hardware = fit_hardware(settings.preset, choose_device(settings.preset))
        if result.hardware:
            paths = photographs or make_photographs(folder)
            _run_trials(result, settings, with_photographs(store, paths, folder / "photographed"), paths, folder)
    result.faults += _wrong_results(result)
    return result


def _driver() -> str | None:
    """The NVIDIA driver's version, if it sees a GPU."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.split()[0] if answer.returncode == 0 and answer.stdout.strip() else None


@contextmanager
def _trying(result: Examination, what: str, advice: str) -> Iterator[None]:
    """Whatever goes wrong is a finding, and the other checks still run. Our own errors come with their advice."""
    note(f"Checking {what}.")
    try:
        yield
    except InputError as error:
        result.faults.append(str(error))
    except Exception as error:
        traceback.print_exc()  # For a bug report.
        first_line = str(error).strip().partition("\n")[0]
        result.faults.append(f"Trying {what} raised {type(error).__name__}: {first_line} {advice}")


def _run_trials(result: Examination, settings: Settings, store: SceneStore, paths: list[Path], folder: Path) -> None:
    preset = settings.preset
    device = device_for(preset)
    hardware = result.hardware
    assert hardware is not None
    result.batch = preset.batch
    if settings.recipe.future_weight:
        make_future_targets(store, folder / "future.pt")
        settings = replace(settings, recipe=replace(settings.recipe, future_file=str(folder / "future.pt")))
    advice = "If compiling failed, install a C compiler or set TORCHDYNAMO_DISABLE=1. If memory ran out, free the GPU."
    timing_s = _TIMING_S if device != "cpu" else 0.0
    if fault := cores_fault(preset, hardware):
        result.faults.append(fault)
    with _trying(result, "a training step", advice):
        for name, trial in try_steps(store, settings, device, folder, timing_s):
            result.steps[name] = trial
    with _trying(result, "training, with a save and a resume", advice):
        if fault := shared_memory_fault(preset, hardware):
            raise InputError(fault)
        rate = max(trial.samples_per_s for trial in result.steps.values()) if result.steps and timing_s else 0.0
        steps = min(max(round(_TRAINING_S * rate / preset.batch), 7), 50)
        result.training = try_training(store, settings, device, folder / "run", steps)
        if preset.needs_gpu:
            samples = preset.steps_for(NAVTRAIN_SCENES) * preset.batch
            result.navtrain_hours = samples / result.training.samples_per_s / 3600
    with _trying(result, "the planner", advice):
        result.planning = try_planning(paths, settings, device, timing_s)


def _wrong_results(result: Examination) -> Iterator[str]:
    """The comparisons are so written that a result which is not finite fails them."""
    if result.scorer and result.scorer.differing:
        yield (
            f"The scorer differs from the official devkit on {result.scorer.differing} of {result.scorer.plans} plans. "
            "Trust no score from this machine. Install numpy, numba and llvmlite again, and report it if it stays."
        )
    for name, trial in result.steps.items():
        loss_error = abs(trial.loss / result.steps["float32"].loss - 1)
        if not (trial.cosine >= LEAST_COSINE and loss_error <= MOST_LOSS_ERROR):
            setting = "compile" if name == "compiled" else "mixed_precision"
            yield f"The {name} step disagrees with eager float32. Train with --set {setting}=false."
    if result.training and not result.training.resumed:
        yield "A run that was stopped by a signal did not go on from that step. Please report this."
    if result.navtrain_hours and result.training and result.training.waiting_for_data > _MOST_WAITING:
        yield f"The GPU waits for data {result.training.waiting_for_data:.0%} of the time. Give the job more cores."
    if result.planning and not result.planning.logit_error <= MOST_LOGIT_ERROR:
        yield "The fast planner disagrees with float32. Evaluate with --exact, and load planners with exact=True."
