"""`w4s cube`: every stage in a row. Each keeps its work in the folder, so the command resumes anywhere."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from world4scorer.cube.clip import write_clip
from world4scorer.cube.episodes import Episodes, Task, collect, split
from world4scorer.cube.folder import CLIP, FORMAT, HEAD, INDEX, VERSION, WORLD_MODEL, open_experiment
from world4scorer.cube.labels import label
from world4scorer.cube.outcome import train_head
from world4scorer.cube.pretraining import standardise, train_world_model
from world4scorer.cube.protocol import Policy, at_random, do_nothing, fill_by_playing, planner, play, world_for
from world4scorer.cube.released import WEIGHTS, import_world_model, read_dataset, with_sizes
from world4scorer.cube.search import Search, planning_type
from world4scorer.cube.settings import CubeSettings, decided_by
from world4scorer.cube.statistics import summary
from world4scorer.errors import InputError
from world4scorer.jobs.files import write_document
from world4scorer.jobs.progress import note
from world4scorer.model.precision import best_device, torch_threads


def run_cube(
    out: Path,
    settings: CubeSettings,
    checkpoint: Path | None = None,
    dataset: Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """`checkpoint` is the folder of LeWM's released files, and `dataset` its HDF5 file. Returns `results.json`.

    With `overwrite`, other settings replace those of the folder, and only the stages that they bear on run again.
    """
    settings = with_sizes(settings, checkpoint) if checkpoint else settings
    training_device = best_device() if settings.image_size else "cpu"
    device = "cpu" if settings.has_small_predictor else best_device()
    model, episodes = (
        checkpoint and import_world_model(checkpoint, settings),
        dataset and read_dataset(dataset, settings),
    )
    if settings.image_size:
        world_for(settings).picture(settings.image_size, settings.plain_pictures)  # Fail now, not hours in.
    sources = {
        "checkpoint": checkpoint and hashlib.sha256((checkpoint / WEIGHTS).read_bytes()).hexdigest(),
        "dataset": episodes and episodes.digest(),
    }
    precision = f"{planning_type(settings, device)} on {device.partition(':')[0]}"
    job = {**asdict(settings), **sources, "precision": precision}
    model_job = {**decided_by(settings, "world model"), **sources}
    inputs = [path for path in (checkpoint, dataset) if path]
    with open_experiment(out, job, model_job, overwrite, inputs), torch_threads(None if settings.image_size else 1):
        note("[1/6] Demonstrations")
        episodes = episodes or collect(out, settings)
        tasks = split(episodes, settings)
        note("[2/6] The world model")
        if model:
            standardise(model.to(device).eval().requires_grad_(False), episodes, np.arange(len(episodes.first)))
        model = model or train_world_model(episodes, tasks.training, settings, out / WORLD_MODEL, training_device)
        search = Search(model.to(device), settings)
        note("[3/6] Labels")
        labels = label(out, repr((decided_by(settings, "labels"), sources)), search, episodes, tasks.training)
        note("[4/6] The outcome head")
        with torch_threads(1 if settings.has_small_predictor else None):
            head, about_head = train_head(search, episodes, labels, out / HEAD)
        searches = {weight: replace(search, head=head, weight=weight) for weight in settings.weights}

        note("[5/6] Choosing the weight")
        trial = partial(_trial, out, episodes, settings)
        arms = {"baseline": planner(search), **{f"weight {weight}": planner(own) for weight, own in searches.items()}}
        tuned = {
            arm: 100 * own.mean() for arm, own in trial("tuning", arms, tasks.tuning, settings.tuning_seeds).items()
        }
        weight = max(settings.weights, key=lambda weight: tuned[f"weight {weight}"])  # The earliest, on a tie.

        note("[6/6] The paired evaluation")
        arms = {"baseline": arms["baseline"], "outcome": arms[f"weight {weight}"]}
        success = trial(
            "report", {**arms, "do_nothing": do_nothing, "random": at_random}, tasks.report, settings.report_seeds
        )
        owners, unsolved = episodes.episode_of(tasks.report), episodes.unsolved(tasks.report)

        def over(chosen: Any) -> dict[str, Any]:
            return summary({arm: own[chosen].ravel() for arm, own in success.items()}, owners[chosen].ravel())

        seeds = [
            {"seed": seed, **{arm: 100 * success[arm][row].mean() for arm in arms}}
            for row, seed in enumerate(settings.report_seeds)
        ]
        results = {**over(...), "unsolved": over(unsolved), "weight": weight, "tuning": tuned, "seeds": seeds}
        results.update(head=about_head, settings=asdict(settings), sources=sources, precision=precision)
        write_document(out / INDEX, FORMAT, VERSION, results)
        # The first task that the head wins, or else the first that is not solved already.
        row, column = np.unravel_index(
            (2 * (success["outcome"] & ~success["baseline"]) + unsolved).argmax(), unsolved.shape
        )
        task = episodes.task(int(tasks.report[row, column]))
        _film(out / CLIP, arms, task, settings.report_seeds[row], settings)
    return results


def _trial(
    out: Path,
    episodes: Episodes,
    settings: CubeSettings,
    name: str,
    arms: Mapping[str, Policy],
    starts: np.ndarray,
    seeds: Sequence[int],
) -> dict[str, np.ndarray]:
    """Whether each arm solves each of the tasks (seeds, tasks)."""
    tasks = [(episodes.task(start), seed) for own, seed in zip(starts, seeds) for start in own]
    work = partial(_play_all, list(arms.values()), tasks, settings)
    played = fill_by_playing(out / name, repr(list(arms)), len(tasks), work, "Playing", 2, settings)
    return dict(zip(arms, played["success"].T.reshape(len(arms), *starts.shape)))


def _play_all(
    arms: Sequence[Policy], tasks: Sequence[tuple[Task, int]], settings: CubeSettings, rows: range
) -> dict[str, np.ndarray]:
    return {"success": np.array([[play(arm, *tasks[row], settings).success for arm in arms] for row in rows])}


def _film(path: Path, arms: Mapping[str, Policy], task: Task, seed: int, settings: CubeSettings) -> None:
    try:
        if not path.exists():
            write_clip(path, {arm: play(policy, task, seed, settings) for arm, policy in arms.items()}, task.target_m)
    except InputError as error:
        note(f"The report has no clip. {error}")
