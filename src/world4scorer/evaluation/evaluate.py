"""`w4s evaluate`: runs and baselines on a store, in both metrics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Optional, cast

import numpy as np

from world4scorer.cameras.audit import with_images
from world4scorer.errors import InputError
from world4scorer.evaluation.baselines import BASELINES
from world4scorer.evaluation.folder import (
    CHOICES,
    EVALUATION,
    FORMAT,
    INDEX,
    POOLS,
    SUBMISSION,
    VERSION,
    evaluation_files,
    has_users_submission,
    writing_submission,
)
from world4scorer.evaluation.intervals import interval
from world4scorer.evaluation.pools import (
    BASELINE_SCORES,
    SELECTIONS,
    TRUTH,
    LoadedRun,
    choose_all,
    make_pools,
    pools_key,
)
from world4scorer.evaluation.records import Evaluation, Headline, Lead, PlannerResults, RunDetails
from world4scorer.evaluation.results import Results, score_split
from world4scorer.evaluation.submissions import require_whole_split, submit_seeds
from world4scorer.formats.plan_files import write_plans
from world4scorer.jobs.cluster import place
from world4scorer.jobs.files import atomic, digest, write_document
from world4scorer.jobs.outputs import Output, open_output
from world4scorer.jobs.progress import note
from world4scorer.planner.run_files import INDEX as RUN_INDEX
from world4scorer.scene.caveats import NO_CAVEATS, Caveats
from world4scorer.scene.log import METRICS
from world4scorer.scene.store import SceneStore

Plans = dict[str, dict[str, np.ndarray]]  # By selection, and then by token.
Scores = dict[str, Results]  # By selection.
Planners = dict[str, Optional[LoadedRun]]  # By name, in the order of the results. A baseline has no run.


class _Split(NamedTuple):
    """The scenes that every planner is evaluated on."""

    store: SceneStore
    tokens: list[str]
    metrics: list[str]
    pictures: str | None  # Their digest, if any planner uses the cameras.


def evaluate(
    runs: Sequence[str | Path],
    store: SceneStore,
    out: Path,
    partial: bool = False,
    overwrite: bool = False,
    team: dict[str, str] | None = None,
    exact: bool = False,
    allow_photographs: bool = False,
) -> Evaluation | None:
    """Evaluate run folders or baselines by name, beside every baseline that applies.

    `exact` keeps the networks in float32. `allow_photographs` shows them to runs that know only drawn cameras.
    Returns `results.json`. Of several launched processes, all but the first only help with the pools, and return None.
    """
    if team:
        require_whole_split(store)
    planners = _load_planners(runs, exact)
    tokens = list(store)
    pictures = None
    if any(run and run.uses_cameras for run in planners.values()):
        tokens, pictures = with_images(store, tokens, partial)
    if team and len(tokens) < len(store):
        raise InputError("A submission needs a plan for every scene, so it cannot come from a partial evaluation.")
    loaded = {name: run.for_scenes(store, tokens, allow_photographs) for name, run in planners.items() if run}
    split = _Split(store, tokens, common_metrics(store, tokens), pictures)
    if not split.metrics:
        note(f"{store.path} has no annotations, so its plans are saved and not scored.")
    names = list(dict.fromkeys([*planners, *_baselines_for(split)]))

    with _open_folder(out, split, names, loaded, overwrite, submits=bool(team)) as output:
        if place().rank == 0:
            results = _evaluate_all(names, loaded, split, out, team)
            write_document(out / INDEX, FORMAT, VERSION, results)
            return results
        if not output.finished:
            for name, run in loaded.items():
                make_pools(run, store, tokens, pictures, split.metrics, out / name / POOLS)
        return None


def _load_planners(runs: Sequence[str | Path], exact: bool) -> Planners:
    planners: Planners = {}
    for given in runs:
        if str(given) in BASELINES and not (Path(given) / RUN_INDEX).exists():
            planners[str(given)] = None
            continue
        if not Path(given).is_dir():
            raise InputError(f"{given} is neither a run's folder nor a baseline ({', '.join(BASELINES)}).")
        run = LoadedRun.load(Path(given), exact)
        name = "world4scorer" if run.uses_cameras else "blind"
        if name in planners:
            name = f"{name}_{len(planners) + 1}"
        planners[name] = run
    return planners


def common_metrics(store: SceneStore, tokens: Sequence[str]) -> list[str]:
    """Those that every scene supports. A mixture would make the mean depend on which scenes dropped out."""
    support = {token: store[token].metrics for token in tokens}
    metrics = [metric for metric in METRICS if all(metric in offered for offered in support.values())]
    if not metrics and any(support.values()):
        odd = min(support, key=lambda token: len(support[token]))
        raise InputError(
            f"No metric fits all scenes of {store.path}: {odd} supports {support[odd] or 'none'}, unlike others."
        )
    return metrics


def _baselines_for(split: _Split) -> list[str]:
    if not split.metrics:
        return []
    recorded = all(split.store[token].has_human for token in split.tokens)
    return [name for name in BASELINES if recorded or name != "human"]


def _open_folder(
    out: Path, split: _Split, names: Sequence[str], runs: Mapping[str, LoadedRun], overwrite: bool, submits: bool
) -> AbstractContextManager[Output]:
    store, tokens = split.store, split.tokens
    job = {
        "scenes": store.digest,
        "selection of scenes": digest(store.content_digest, tokens),
        "pictures": split.pictures,
        "runs": {name: pools_key(run.digest, run.planner.settings, store, tokens) for name, run in runs.items()},
        "first planner": names[0],
        "precision": sorted({run.precision for run in runs.values()}),
    }
    writes = evaluation_files(names, list(runs))
    inputs = [store.path, *(run.folder for run in runs.values())]
    keep = [SUBMISSION] if has_users_submission(out) else []
    if submits and keep:
        raise InputError(f"{out / SUBMISSION} has changed since this evaluation wrote it. Move it away first.")
    if submits:
        writes.append(SUBMISSION)
    return open_output(out, EVALUATION, job, writes, overwrite, inputs, keep, shared=True)


def _evaluate_all(
    names: Sequence[str], runs: Mapping[str, LoadedRun], split: _Split, out: Path, team: dict[str, str] | None
) -> Evaluation:
    """Plan and score with each planner in turn. The first is submitted, and is compared with the others."""
    store = split.store
    first, *others = names
    scene_caveats = Caveats.of_source(store.source, left_out=len(store) - len(split.tokens))
    scores: dict[str, Scores] = {}
    planners: dict[str, PlannerResults] = {}
    for name in names:
        if name in runs:
            plans, run_details = _run_plans(runs[name], split, out / name)
            planner_caveats = runs[name].caveats
        else:
            plans = _baseline_plans(name, split)
            run_details = RunDetails()
            planner_caveats = NO_CAVEATS
        scores[name] = _save_and_score(plans, split, out / name, planner_caveats)
        planners[name] = _planner_results(scores[name], scene_caveats | planner_caveats, run_details)
        if team and name == first:
            _submit(out, store, plans, team, planner_caveats)
    return {
        "source": store.source,
        "caveats": scene_caveats.to_json(),
        "inputs": {"scenes": str(store.path), "runs": {name: str(run.folder.absolute()) for name, run in runs.items()}},
        "scenes": len(split.tokens),
        "planners": planners,
        "differences": {other: _leads(scores[first], scores[other]) for other in others},
        "scenes_digest": store.digest,
        "content_digest": store.content_digest,
        "pictures_digest": split.pictures,
    }


def _baseline_plans(name: str, split: _Split) -> Plans:
    plans = {}
    for selection in BASELINE_SCORES:
        metric = SELECTIONS[selection].metric
        if split.metrics and metric not in split.metrics:
            metric = split.metrics[0]  # These plans are saved but not scored. PDM-Closed has only the other metric's.
        plans[selection] = {token: BASELINES[name](split.store[token], metric) for token in split.tokens}
    return plans


def _run_plans(run: LoadedRun, split: _Split, folder: Path) -> tuple[Plans, RunDetails]:
    """Make the run's pools, and choose from them in every way that is reported."""
    store, tokens, metrics, pictures = split
    pools = make_pools(run, store, tokens, pictures, metrics, folder / POOLS)
    choices = choose_all(run.planner.settings, store, tokens, pools)
    with atomic(folder / CHOICES) as temporary:
        np.savez(temporary, tokens=np.array(tokens), **choices)  # type: ignore[arg-type]
    rows = np.arange(len(tokens))
    plans = {
        selection: dict(zip(tokens, pools["candidates"][rows, chosen].astype(np.float64)))
        for selection, chosen in choices.items()
    }
    return plans, _run_details(run, pools)


def _run_details(run: LoadedRun, pools: Mapping[str, np.ndarray]) -> RunDetails:
    details: RunDetails = {
        "settings": run.record["settings"],
        "precision": run.precision,
        "training": {"losses": run.record["losses"], "validation": run.record["validation"]},
    }
    if "true_v1" in pools:
        details["best_in_pool_v1"], details["random_in_pool_v1"] = _best_and_mean(pools["true_v1"])
    if "true_v2" in pools:
        details["best_in_pool_v2"], details["random_in_pool_v2"] = _best_and_mean(pools["true_v2"])
    return details


def _best_and_mean(truth: np.ndarray) -> tuple[float, float]:
    """The split's score if each scene took its best candidate, and if it took a random one."""
    scores = 100 * truth[..., TRUTH.index("score")].astype(np.float64)
    return scores.max(axis=1).mean(), scores.mean()


def _save_and_score(plans: Plans, split: _Split, folder: Path, caveats: Caveats) -> Scores:
    """Save the plans and their scores, both with the planner's `caveats`."""
    scores = {}
    for selection, chosen in plans.items():
        write_plans(folder / f"{selection}.npz", chosen, caveats)
        metric = SELECTIONS[selection].metric
        if metric in split.metrics:
            scores[selection] = score_split(split.store, chosen, metric).with_caveats(caveats)
            scores[selection].write(folder / f"{selection}.csv", {"source": split.store.source})
    return scores


def _planner_results(scores: Scores, caveats: Caveats, run_details: RunDetails) -> PlannerResults:
    summaries = {selection: results.summary() for selection, results in scores.items()}
    headline = dict.fromkeys(BASELINE_SCORES) | {name: summary["score"] for name, summary in summaries.items()}
    return {**cast(Headline, headline), "details": summaries, "caveats": caveats.to_json(), **run_details}


def _leads(first: Scores, other: Scores) -> dict[str, Lead]:
    """The first planner's lead over another, scene by scene, in each score that both have."""
    leads = {}
    for selection, results in first.items():
        if selection in other:
            lead = 100 * (results.units["score"] - other[selection].units["score"])
            leads[selection] = Lead(lead=lead.mean(), interval=interval(lead, results.unit_logs))
    return leads


def _submit(out: Path, store: SceneStore, plans: Plans, team: dict[str, str], caveats: Caveats) -> None:
    chosen = plans["epdms" if store.has_second_stage else "pdms"]
    with writing_submission(out) as path:
        leaderboard = submit_seeds(path, store, [chosen], team, caveats)
    note(f"Wrote {path} for the {leaderboard} leaderboard.")
