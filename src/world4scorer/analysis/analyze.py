"""`w4s analyze`: run the analyses that have their input, and save each as a table and a figure."""

from __future__ import annotations

import csv
from collections.abc import Collection, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, final

from matplotlib import rc_context
from matplotlib.figure import Figure

from world4scorer.analysis.finding import Finding, Lacking
from world4scorer.analysis.folder import (
    ANALYSES,
    FOLDER,
    FORMAT,
    RERANKED,
    VERSION,
    FindingJob,
    SavedFinding,
    SavedRow,
    read_finding,
)
from world4scorer.analysis.history import reranked_plans
from world4scorer.analysis.pool import Pool, file_key, from_evaluation, from_file
from world4scorer.cameras.audit import pictures_digest
from world4scorer.errors import InputError
from world4scorer.formats.plan_files import write_plans
from world4scorer.jobs.arrays import array_files
from world4scorer.jobs.files import atomic, digest, write_document
from world4scorer.jobs.outputs import JobRecord, Kind, open_output, read_earlier_index
from world4scorer.jobs.progress import note
from world4scorer.scene.log import METRICS
from world4scorer.scene.store import SceneStore

TRUE_SCORES = "true-scores"
_STYLE: Any = {"font.size": 9, "axes.titlesize": 9, "axes.spines.top": False, "axes.spines.right": False}


@final
class NotRun(TypedDict):
    lacking: str  # What the analysis lacks, and how to get it.


class TrainingOptions(NamedTuple):
    """For the analyses that train: the visualiser and the ablations."""

    store: SceneStore | None
    retrain: bool
    seeds: int
    steps: int | None


def analysis_files(names: Collection[str]) -> list[str]:
    """Patterns for what these analyses write. The ablations' runs take hours and are filed by content, so they stay."""
    files = [f"{name}.{suffix}" for name in names for suffix in ("json", "csv", "png")]
    if "history" in names:
        files.append(RERANKED)
    return files + array_files(TRUE_SCORES, METRICS)


def _read_release_0_1(folder: Path) -> JobRecord | None:
    if not (folder / ".analysis.json").exists():
        return None
    findings = [read_earlier_index(folder / f"{name}.json", FORMAT) for name in ANALYSES]
    keys = {finding["job"]["pools"] for finding in findings if finding}
    job = {"pools": keys.pop()} if len(keys) == 1 else {}  # In any case, each finding names its own pools.
    return JobRecord(job, analysis_files(ANALYSES), finished=True)


ANALYSIS = Kind("analysis", "analyses", _read_release_0_1)


def analyze(
    source: Path,
    only: Sequence[str] = (),
    scenes: Path | None = None,
    out: Path | None = None,
    training: SceneStore | None = None,
    retrain: bool = False,
    seeds: int = 3,
    steps: int | None = None,
    overwrite: bool = False,
) -> dict[str, SavedFinding | NotRun]:
    """Analyze an evaluation, or a pool file of `scenes`. Finished analyses are kept.

    Returns each one's saved content, or what it lacks. One that is named in `only` must run.
    """
    names = _chosen(only)
    if retrain and not training:
        raise InputError("--retrain needs the scenes to train on. Name them with --training.")
    if source.is_file() and not (scenes and out):
        raise InputError(f"{source} is a pool file, so name its scene store with --scenes and a folder with --out.")
    pool = None if source.is_file() else from_evaluation(source, scenes)
    store = pool.store if pool else SceneStore(scenes or "")
    job = {"pools": pool.key if pool else file_key(source, store), "scenes": store.content_digest}
    inputs = [source, store.path, *([training.path] if training else [])]
    # The analyses in an evaluation's own folder go with it: once it is replaced, so are they.
    follows_evaluation = out is None and not overwrite
    out = out or source / FOLDER
    options = TrainingOptions(training, retrain, seeds, steps)
    writes = analysis_files(names)
    findings: dict[str, SavedFinding | NotRun] = {}
    with open_output(
        out, ANALYSIS, job, writes, overwrite or follows_evaluation, inputs, keep_finished=follows_evaluation
    ):
        pool = pool or from_file(source, store, out / TRUE_SCORES)
        for name in names:
            try:
                findings[name] = _read_or_run(name, pool, out, options)
            except Lacking as lack:
                if name in only:
                    raise InputError(f"The analysis {name} cannot run: {lack}") from None
                findings[name] = NotRun(lacking=str(lack))
    return findings


def _chosen(only: Sequence[str]) -> list[str]:
    """The analyses that `only` names, by themselves or by their group."""
    groups = dict.fromkeys(analysis.group for analysis in ANALYSES.values())
    if unknown := [name for name in only if name not in ANALYSES and name not in groups]:
        raise InputError(f"There is no analysis {unknown[0]!r}. Choose from {', '.join([*ANALYSES, *groups])}.")
    return [name for name, analysis in ANALYSES.items() if not only or name in only or analysis.group in only]


def _read_or_run(name: str, pool: Pool, out: Path, options: TrainingOptions) -> SavedFinding:
    """A saved analysis stands, unless it involves training and is asked for anew with other scenes, seeds or steps."""
    saved = read_finding(out, name, pool.key)
    job = _job(name, pool, options)
    if saved and (saved["job"] == job or not _asks_to_train(name, saved, options)):
        saved["caveats"] = pool.caveats.to_json()  # Release 0.1 saved none.
        return saved
    note(f"{ANALYSES[name].title} ...")
    return _save(out, name, job, _run(name, pool, out, options), pool)


def _is_ablation(name: str) -> bool:
    return ANALYSES[name].group == "retraining"


def _job(name: str, pool: Pool, options: TrainingOptions) -> FindingJob:
    if name != "visualiser" and not _is_ablation(name):
        return {"pools": pool.key}
    store = options.store
    return {
        "pools": pool.key,
        "training": digest(store.content_digest, pictures_digest(store, list(store))) if store else None,
        "seeds": options.seeds,
        "steps": options.steps if _is_ablation(name) else None,
    }


def _asks_to_train(name: str, saved: SavedFinding, options: TrainingOptions) -> bool:
    if _is_ablation(name):
        return options.retrain
    if name == "visualiser":
        # A decoder that learned from named scenes is not replaced by one that has only the evaluation's.
        return bool(options.store) or not saved["job"]["training"]
    return False


def _run(name: str, pool: Pool, out: Path, options: TrainingOptions) -> Finding:
    # The modules are imported only now, so that the analyses of pools do not wait for torch.
    module = import_module(f"world4scorer.analysis.{ANALYSES[name].module or name}")
    function = getattr(module, name)
    if _is_ablation(name):
        from world4scorer.analysis.retraining import Retraining

        store = options.store if options.retrain else None
        return function(pool, Retraining(store, out / "runs", options.seeds, options.steps))
    if name == "visualiser":
        return function(pool, options.store, options.seeds)
    return function(pool)


def _save(out: Path, name: str, job: FindingJob, finding: Finding, pool: Pool) -> SavedFinding:
    """The JSON file comes last, so it vouches for the others."""
    (out / f"{name}.json").unlink(missing_ok=True)
    rows = [row.to_json() for row in finding.rows]
    _save_figure(out / f"{name}.png", finding)
    _save_table(out / f"{name}.csv", rows)
    if name == "history":
        write_plans(out / RERANKED, reranked_plans(pool), pool.caveats.of_planner)
    saved: SavedFinding = {
        "title": ANALYSES[name].title,
        "source": pool.store.source,
        "job": job,
        "method": finding.method,
        "rows": rows,
        "caveats": pool.caveats.to_json(),
    }
    write_document(out / f"{name}.json", FORMAT, VERSION, saved)
    return saved


def _save_figure(path: Path, finding: Finding) -> None:
    with rc_context(_STYLE), atomic(path) as temporary:
        figure = Figure((10, 2.8), dpi=130, layout="constrained")
        finding.draw(figure)
        figure.savefig(temporary)


def _save_table(path: Path, rows: Sequence[SavedRow]) -> None:
    with atomic(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["measure", "value", "low", "high", "paper", "claim", "verdict"])
        for row in rows:
            bounds = row["interval"] or ("", "")
            writer.writerow([row["label"], row["value"], *bounds, row["paper"], row["claim"], row["verdict"]])
