"""`w4s cube`: every stage in a row. Each keeps its work in the folder, so the command resumes anywhere."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from world4scorer.cube.clip import write_clip
from world4scorer.cube.episodes import Episodes, Split, Task, collect, split
from world4scorer.cube.folder import CLIP, FORMAT, HEAD, INDEX, VERSION, WORLD_MODEL, open_experiment
from world4scorer.cube.labels import label
from world4scorer.cube.outcome import train_head
from world4scorer.cube.pretraining import standardise, train_world_model
from world4scorer.cube.protocol import Policy, at_random, do_nothing, fill_by_playing, planner, play, world_for
from world4scorer.cube.released import WEIGHTS, import_world_model, read_dataset, with_sizes
from world4scorer.cube.results import Comparison, CubeResults, SeedRates, Sources
from world4scorer.cube.search import Head, Search, planning_type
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
) -> CubeResults:
    """`checkpoint` is the folder of LeWM's released files, and `dataset` its HDF5 file. Returns `results.json`.

    With `overwrite`, other settings replace those of the folder, and only the stages that they bear on run again.
    """
    settings = with_sizes(settings, checkpoint) if checkpoint else settings
    training_device = best_device() if settings.image_size else "cpu"
    device = "cpu" if settings.has_small_predictor else best_device()
    model = import_world_model(checkpoint, settings) if checkpoint else None
    episodes = read_dataset(dataset, settings) if dataset else None
    if settings.image_size:
        # If MuJoCo cannot draw, this fails now and not hours later.
        world_for(settings).picture(settings.image_size, settings.plain_pictures)
    sources = Sources(
        checkpoint=hashlib.sha256((checkpoint / WEIGHTS).read_bytes()).hexdigest() if checkpoint else None,
        dataset=episodes.digest() if episodes else None,
    )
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
            model.to(device).eval().requires_grad_(False)
            standardise(model, episodes, np.arange(len(episodes.first)))
        else:
            model = train_world_model(episodes, tasks.training, settings, out / WORLD_MODEL, training_device)
        search = Search(model.to(device), settings)

        note("[3/6] Labels")
        labels = label(out, repr((decided_by(settings, "labels"), sources)), search, episodes, tasks.training)

        note("[4/6] The outcome head")
        with torch_threads(1 if settings.has_small_predictor else None):
            head, head_report = train_head(search, episodes, labels, out / HEAD)

        note("[5/6] Choosing the weight")
        weight, tuning = _choose_weight(out, search, head, episodes, tasks)

        note("[6/6] The paired evaluation")
        planners = {"baseline": planner(search), "outcome": planner(replace(search, head=head, weight=weight))}
        arms = {**planners, "do_nothing": do_nothing, "random": at_random}
        success = _trial(out / "report", arms, episodes, tasks.report, settings.report_seeds, settings)
        unsolved = episodes.unsolved(tasks.report)
        demonstrations = episodes.episode_of(tasks.report)
        results: CubeResults = {
            **_compare(success, demonstrations, np.ones_like(unsolved)),
            "unsolved": _compare(success, demonstrations, unsolved),
            "weight": weight,
            "tuning": tuning,
            "seeds": _by_seed(success, settings.report_seeds),
            "head": head_report,
            "settings": asdict(settings),
            "sources": sources,
            "precision": precision,
        }
        write_document(out / INDEX, FORMAT, VERSION, results)

        row, column = _task_to_film(success, unsolved)
        task = episodes.task(int(tasks.report[row, column]))
        _film(out / CLIP, planners, task, settings.report_seeds[row], settings)
    return results


def _choose_weight(
    out: Path, search: Search, head: Head, episodes: Episodes, tasks: Split
) -> tuple[float, dict[str, float]]:
    """The outcome score's best weight on the tuning tasks, the earliest on a tie, and each arm's success there."""
    settings = search.settings
    arms = {"baseline": planner(search)}
    for weight in settings.weights:
        arms[f"weight {weight}"] = planner(replace(search, head=head, weight=weight))
    success = _trial(out / "tuning", arms, episodes, tasks.tuning, settings.tuning_seeds, settings)
    rates = {arm: 100 * solved.mean() for arm, solved in success.items()}
    return max(settings.weights, key=lambda weight: rates[f"weight {weight}"]), rates


def _compare(success: Mapping[str, np.ndarray], demonstrations: np.ndarray, chosen: np.ndarray) -> Comparison:
    """Compare the arms on the tasks that the mask `chosen` (seeds, tasks) marks."""
    return summary({arm: solved[chosen] for arm, solved in success.items()}, demonstrations[chosen])


def _by_seed(success: Mapping[str, np.ndarray], seeds: Sequence[int]) -> list[SeedRates]:
    return [
        SeedRates(seed=seed, baseline=100 * baseline.mean(), outcome=100 * outcome.mean())
        for seed, baseline, outcome in zip(seeds, success["baseline"], success["outcome"])
    ]


def _task_to_film(success: Mapping[str, np.ndarray], unsolved: np.ndarray) -> tuple[int, int]:
    """The row and column of the first task that the head wins, or else of the first that does not start solved."""
    won = success["outcome"] & ~success["baseline"]
    interest = 2 * won + unsolved
    return divmod(int(interest.argmax()), interest.shape[1])


def _trial(
    folder: Path,
    arms: Mapping[str, Policy],
    episodes: Episodes,
    starts: np.ndarray,
    seeds: Sequence[int],
    settings: CubeSettings,
) -> dict[str, np.ndarray]:
    """Whether each arm solves each of the tasks (seeds, tasks)."""
    tasks = [(episodes.task(start), seed) for starts_of_seed, seed in zip(starts, seeds) for start in starts_of_seed]
    work = partial(_play_all, list(arms.values()), tasks, settings)
    played = fill_by_playing(folder, repr(list(arms)), len(tasks), work, "Playing", 2, settings)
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
