"""`w4s evaluate`: runs and baselines on a store, in both metrics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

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
from world4scorer.evaluation.pools import SELECTIONS, Entrant, choose_all, make_pools, pools_key
from world4scorer.evaluation.results import Results, score_split
from world4scorer.evaluation.submissions import require_whole_split, submit_seeds
from world4scorer.formats.plan_files import write_plans
from world4scorer.jobs.cluster import place
from world4scorer.jobs.files import atomic, digest, write_document
from world4scorer.jobs.outputs import open_output
from world4scorer.jobs.progress import note
from world4scorer.planner.run_files import INDEX as RUN_INDEX
from world4scorer.scene.caveats import NO_CAVEATS, Caveats
from world4scorer.scene.log import METRICS
from world4scorer.scene.store import SceneStore

Plans = dict[str, dict[str, np.ndarray]]  # By selection, then by token.


def evaluate(
    runs: Sequence[str | Path],
    store: SceneStore,
    out: Path,
    partial: bool = False,
    overwrite: bool = False,
    team: dict[str, str] | None = None,
    exact: bool = False,
    allow_photographs: bool = False,
) -> dict[str, Any]:
    """Evaluate run folders or baselines by name, beside every baseline that applies. Returns `results.json`.

    `exact` keeps the networks in float32. `allow_photographs` shows them to runs that know only drawn cameras.
    """
    if team:
        require_whole_split(store)
    named = _name(runs, exact)
    tokens, pictures = list(store), None
    if any(run and run.sees for run in named.values()):
        tokens, pictures = with_images(store, tokens, partial)
    if team and len(tokens) < len(store):
        raise InputError("A submission needs a plan for every scene, so it cannot come from a partial evaluation.")
    loaded = {name: run.facing(store, tokens, allow_photographs) for name, run in named.items() if run}
    metrics = common_metrics(store, tokens)
    if metrics:
        recorded = all(store[token].has_human for token in tokens)
        named.update({name: None for name in BASELINES if recorded or name != "human"})
    else:
        note(f"{store.path} has no annotations, so its plans are saved and not scored.")

    job = {
        "scenes": store.digest,
        "selection of scenes": digest(store.content_digest, tokens),
        "pictures": pictures,
        "runs": {name: pools_key(run.digest, run.planner.settings, store, tokens) for name, run in loaded.items()},
        "first planner": next(iter(named)),
        "precision": sorted({run.precision for run in loaded.values()}),
    }
    writes = evaluation_files(list(named), list(loaded))
    inputs = [store.path, *(run.folder for run in loaded.values())]
    keep = [SUBMISSION] if has_users_submission(out) else []
    if team and keep:
        raise InputError(f"{out / SUBMISSION} has changed since this evaluation wrote it. Move it away first.")
    if team:
        writes.append(SUBMISSION)
    with open_output(out, EVALUATION, job, writes, overwrite, inputs, keep, shared=True) as output:
        if place().rank > 0:  # The other processes only help with the pools.
            for name, entrant in loaded.items() if not output.finished else ():
                make_pools(entrant, store, tokens, pictures, metrics, out / name / POOLS)
            return {}
        of_scenes = Caveats.of_source(store.source, left_out=len(store) - len(tokens))
        planners: dict[str, Any] = {}
        scored: dict[str, dict[str, Results]] = {}
        for name in named:
            if name in loaded:
                plans, entry = _run_plans(loaded[name], store, tokens, pictures, metrics, out / name)
            else:
                plans, entry = _baseline_plans(name, store, tokens, metrics), {}
            own = loaded[name].caveats if name in loaded else NO_CAVEATS
            scored[name] = _score(plans, store, metrics, out / name, own)
            planners[name] = {**_headline(scored[name]), "caveats": (of_scenes | own).to_json(), **entry}
            if team and len(planners) == 1:
                _submit(out, store, plans, team, own)
        first, *others = scored
        run_paths = {name: str(run.folder.absolute()) for name, run in loaded.items()}
        content = {
            "source": store.source,
            "caveats": of_scenes.to_json(),
            "inputs": {"scenes": str(store.path), "runs": run_paths},
            "scenes": len(tokens),
            "planners": planners,
            "differences": {other: _differences(scored[first], scored[other]) for other in others},
            "scenes_digest": store.digest,
            "content_digest": store.content_digest,
            "pictures_digest": pictures,
        }
        write_document(out / INDEX, FORMAT, VERSION, content)
    return content


def _submit(out: Path, store: SceneStore, plans: Plans, team: dict[str, str], caveats: Caveats) -> None:
    chosen = plans["epdms" if store.has_second_stage else "pdms"]
    with writing_submission(out) as path:
        leaderboard = submit_seeds(path, store, [chosen], team, caveats)
    note(f"Wrote {path} for the {leaderboard} leaderboard.")


def _name(runs: Sequence[str | Path], exact: bool) -> dict[str, Entrant | None]:
    """A baseline has no entrant."""
    named: dict[str, Entrant | None] = {}
    for run in runs:
        if str(run) in BASELINES and not (Path(run) / RUN_INDEX).exists():
            named[str(run)] = None
            continue
        if not Path(run).is_dir():
            raise InputError(f"{run} is neither a run's folder nor a baseline ({', '.join(BASELINES)}).")
        entrant = Entrant.load(Path(run), exact)
        name = "world4scorer" if entrant.sees else "blind"
        named[f"{name}_{len(named) + 1}" if name in named else name] = entrant
    return named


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


def _baseline_plans(name: str, store: SceneStore, tokens: Sequence[str], metrics: Sequence[str]) -> Plans:
    keys = {"pdms": "v1", "epdms": "v2"}
    return {
        key: {
            token: BASELINES[name](store[token], metric if metric in metrics else (*metrics, metric)[0])
            for token in tokens
        }
        for key, metric in keys.items()
    }


def _run_plans(
    entrant: Entrant,
    store: SceneStore,
    tokens: Sequence[str],
    pictures: str | None,
    metrics: Sequence[str],
    folder: Path,
) -> tuple[Plans, dict[str, Any]]:
    planner, record = entrant.planner, entrant.record
    pools = make_pools(entrant, store, tokens, pictures, metrics, folder / POOLS)
    chosen, rows = choose_all(planner, store, tokens, pools), np.arange(len(tokens))
    with atomic(folder / CHOICES) as temporary:
        np.savez(temporary, tokens=np.array(tokens), **chosen)  # type: ignore[arg-type]
    entry: dict[str, Any] = {"settings": record["settings"], "precision": entrant.precision}
    entry["training"] = {curve: record[curve] for curve in ("losses", "validation")}
    for metric in metrics:  # With log replay and without extended comfort, which depends on the previous choice.
        truth = 100 * pools[f"true_{metric}"][..., 0].astype(np.float64)
        entry[f"best_in_pool_{metric}"], entry[f"random_in_pool_{metric}"] = truth.max(axis=1).mean(), truth.mean()
    return {
        key: dict(zip(tokens, pools["candidates"][rows, picks].astype(np.float64))) for key, picks in chosen.items()
    }, entry


def _score(
    plans: Plans, store: SceneStore, metrics: Sequence[str], folder: Path, caveats: Caveats
) -> dict[str, Results]:
    """Save the plans and their scores, both with the planner's own `caveats`."""
    scored = {}
    for key, chosen in plans.items():
        write_plans(folder / f"{key}.npz", chosen, caveats)
        if SELECTIONS[key][0] in metrics:
            scored[key] = score_split(store, chosen, SELECTIONS[key][0]).with_caveats(caveats)
            scored[key].write(folder / f"{key}.csv", {"source": store.source})
    return scored


def _headline(scored: Mapping[str, Results]) -> dict[str, Any]:
    details = {key: results.summary() for key, results in scored.items()}
    return {
        "pdms": None,
        "epdms": None,
        **{key: summary["score"] for key, summary in details.items()},
        "details": details,
    }


def _differences(first: Mapping[str, Results], other: Mapping[str, Results]) -> dict[str, Any]:
    """The first planner's lead over another, scene by scene."""
    leads = {key: 100 * (first[key].units["score"] - other[key].units["score"]) for key in first if key in other}
    return {key: {"lead": lead.mean(), "interval": interval(lead, first[key].unit_logs)} for key, lead in leads.items()}
