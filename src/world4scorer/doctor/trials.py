"""The real training step, the real training loop and the real planner, each tried briefly on random weights."""

from __future__ import annotations

import copy
import gc
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_lightning.loggers.logger import DummyLogger
from torch import Tensor
from torch.nn import functional

from world4scorer.cameras.views import read_images
from world4scorer.model.network import World4Scorer
from world4scorer.model.precision import half_precision
from world4scorer.planner.inputs import network_inputs
from world4scorer.planner.networks import make_network
from world4scorer.planner.planner import Planner
from world4scorer.planner.run_files import RunRecord
from world4scorer.scene.observation import EgoState, Observation
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings
from world4scorer.training.batches import Batches
from world4scorer.training.data import choose_data
from world4scorer.training.examples import Examples
from world4scorer.training.fit import Stopped
from world4scorer.training.hardware import fit_hardware
from world4scorer.training.module import Training
from world4scorer.training.run import train

_LOSS_SCALE = 256.0  # As in training, it keeps fp16's gradients from rounding to zero.
_MOST_CALLS = 50


class StepTrial(NamedTuple):
    """Forward and backward on one device batch that is already on the device."""

    device_batch: int
    loss: float
    cosine: float  # Between the encoder's gradient and that of the first trial, which is eager float32.
    samples_per_s: float
    peak_gib: float | None  # On a GPU.


class TrainingTrial(NamedTuple):
    """`w4s train`, from JPEG files."""

    steps: int
    resumed: bool  # It saved on a signal, and went on from that very step.
    samples_per_s: float
    waiting_for_data: float  # Shares of the time.
    waiting_for_labels: float


class PlanningTrial(NamedTuple):
    network_ms: float  # From resized images on the host to scored candidates on the host.
    files_to_plan_ms: float
    logit_error: float  # The largest, against eager float32.


def median_seconds(work: Callable[[], Any], budget_s: float) -> float:
    """Over as many calls as fit the budget, after one to warm up. `work` must wait for its device."""
    work()
    times: list[float] = []
    while not times or (sum(times) < budget_s and len(times) < _MOST_CALLS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def random_network(settings: Settings) -> World4Scorer:
    """A new ViT's LayerScale and LoRA are almost zero, which would hide any fault in its blocks, so these are not."""
    torch.manual_seed(0)
    network = make_network(settings)
    for name, parameter in network.named_parameters():
        if name.endswith(".gamma"):
            torch.nn.init.constant_(parameter, 0.5)
        elif ".linear_b_" in name or name.endswith("scene_tokens"):
            torch.nn.init.normal_(parameter, std=0.02)
    return network


def try_steps(
    store: SceneStore, settings: Settings, device: str, folder: Path, budget_s: float
) -> Iterator[tuple[str, StepTrial]]:
    """The same batch and weights in each way of computing that a run may use."""
    # Random masks would differ between the precisions.
    steady = replace(settings.preset, dropout=0.0, drop_path=0.0, grid_mask=0.0, mixed_precision=False)
    settings = replace(settings, preset=steady)
    examples = Examples(choose_data(store, settings, ["none"]), settings, folder, use_cache=False)
    batches = Batches(examples, fit_hardware(steady, device).device_batch)
    reference = None
    for name in ("float32", "half", "compiled"):
        network = random_network(settings).to(device)
        if name == "compiled" and not (device.startswith("cuda") and network.compile_encoder()):
            break
        trial, gradient = _try_step(Training(network, batches, 1, None), name != "float32", reference, budget_s)
        if reference is None:
            reference = gradient
        yield name, trial


def _try_step(training: Training, half: bool, reference: Tensor | None, budget_s: float) -> tuple[StepTrial, Tensor]:
    network = training.network
    size = training.batches.size
    device = network.status_scale.device
    _start_afresh(device)
    batch = training.transfer_batch_to_device(training.batches[0], device, 0)

    def step() -> float:
        network.zero_grad()
        with half_precision(str(device), half):
            loss = training.training_step(batch, 0)
        (_LOSS_SCALE * loss).backward()
        return loss.item()

    loss = step()
    gradient = torch.cat([part.grad.flatten().cpu() for part in network.encoder.parameters() if part.grad is not None])
    if reference is None:
        reference = gradient
    cosine = functional.cosine_similarity(gradient.double(), reference.double(), 0)
    rate = size / median_seconds(step, budget_s)
    peak_gib = torch.cuda.max_memory_allocated(device) / 2**30 if device.type == "cuda" else None
    return StepTrial(size, loss, cosine.item(), rate, peak_gib), gradient


def _start_afresh(device: torch.device) -> None:
    """Graphs compiled for another trial's shapes would make this one's dynamic, and slower than a real run's."""
    gc.collect()
    if "torch._dynamo" in sys.modules:  # Older torch imports it only to compile.
        torch._dynamo.reset()
    if device.type == "cuda":
        torch.cuda.init()  # Until then there are no statistics to reset.
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)


class _Interrupter(DummyLogger):
    """Sends this process a scheduler's signal at one step, and notes the steps that were logged."""

    def __init__(self, step: int) -> None:
        super().__init__()
        self.step = step
        self.steps: list[int | None] = []

    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        self.steps.append(step)
        if step == self.step:
            signal.raise_signal(signal.SIGTERM)


def try_training(store: SceneStore, settings: Settings, device: str, folder: Path, steps: int) -> TrainingTrial:
    """Stopped after two steps, and resumed. The pace is that of the rest. `steps` is from 7 to 50."""
    _start_afresh(torch.device(device))
    settings = replace(settings, preset=replace(settings.preset, steps=steps, checks=1))
    interrupter = _Interrupter(step=1)

    def run() -> RunRecord:
        kind = device.partition(":")[0]
        return train(store, folder, settings, ["none"], loggers=[interrupter], device=kind, use_cache=False)

    stopped = False
    try:
        record = run()
    except Stopped:
        stopped = True
    if stopped:  # This stands outside the handler, whose traceback holds the first run's memory.
        gc.collect()
        record = run()
    resumed = stopped and interrupter.steps == list(range(1, steps + 1))
    waiting = record["waiting"]
    return TrainingTrial(steps, resumed, record["samples_per_s"], waiting["data"], waiting["labels"])


def try_planning(paths: Sequence[Path], settings: Settings, device: str, budget_s: float) -> PlanningTrial:
    _start_afresh(torch.device(device))
    network = random_network(settings).to(device)
    exact = copy.deepcopy(network).for_inference(exact=True)
    planner = Planner(network.for_inference(), settings, rerank=False)

    def observe() -> Observation:
        return Observation(read_images(paths), EgoState(5.0), "straight", route_point_m=(20.0, 0.0))

    inputs = network_inputs([observe()], settings)
    error = np.abs(network.predict(*inputs)[1] - exact.predict(*inputs)[1]).max()
    network_s = median_seconds(lambda: network.predict(*inputs), budget_s)
    files_to_plan_s = median_seconds(lambda: planner.plan(observe()), budget_s)
    return PlanningTrial(1e3 * network_s, 1e3 * files_to_plan_s, float(error))
