"""`w4s analyze`: run the analyses that have their input, and save each as a table and a figure."""

from __future__ import annotations

import csv
from collections.abc import Collection, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from world4scorer.analysis.finding import Finding, Lacking
from world4scorer.analysis.folder import ANALYSES, FOLDER, FORMAT, RERANKED, VERSION, read_finding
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


class Training(NamedTuple):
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
) -> dict[str, dict[str, Any]]:
    """Analyze an evaluation, or a pool file of `scenes`. Finished analyses are kept.

    Returns each one's saved content, or {"lacking": what and how to get it}. One that is named in `only` must run.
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
    out, found = out or source / FOLDER, {}
    with open_output(
        out,
        ANALYSIS,
        job,
        analysis_files(names),
        overwrite or follows_evaluation,
        inputs,
        keep_finished=follows_evaluation,
    ):
        pool = pool or from_file(source, store, out / TRUE_SCORES)
        for name in names:
            try:
                found[name] = _find(name, pool, out, Training(training, retrain, seeds, steps))
            except Lacking as lack:
                if name in only:
                    raise InputError(f"The analysis {name} cannot run: {lack}") from None
                found[name] = {"lacking": str(lack)}
    return found


def _chosen(only: Sequence[str]) -> list[str]:
    groups = dict.fromkeys(about.group for about in ANALYSES.values())
    if unknown := [name for name in only if name not in ANALYSES and name not in groups]:
        raise InputError(f"There is no analysis {unknown[0]!r}. Choose from {', '.join([*ANALYSES, *groups])}.")
    return [name for name, about in ANALYSES.items() if not only or name in only or about.group in only]


def _find(name: str, pool: Pool, out: Path, training: Training) -> dict[str, Any]:
    """A saved analysis stands, unless it involves training and is asked for anew with other scenes, seeds or steps."""
    about, saved, (store, retrain, seeds, steps) = ANALYSES[name], read_finding(out, name, pool.key), training
    job: dict[str, Any] = {"pools": pool.key}
    if trains := name == "visualiser" or about.group == "retraining":
        job.update(
            training=store and _identity(store), seeds=seeds, steps=steps if about.group == "retraining" else None
        )
    asked = trains and (retrain if about.group == "retraining" else store or not (saved and saved["job"]["training"]))
    if saved and (saved["job"] == job or not asked):
        return {**saved, "caveats": pool.caveats.to_json()}  # Release 0.1 saved none.
    note(f"{about.title} ...")
    # Imported only now, so that the analyses of pools do not wait for torch.
    function = getattr(import_module(f"world4scorer.analysis.{about.module or name}"), name)
    if about.group == "retraining":
        from world4scorer.analysis.retraining import Retraining

        finding = function(pool, Retraining(store if retrain else None, out / "runs", seeds, steps))
    else:
        finding = function(pool, store, seeds) if trains else function(pool)
    return _save(out, name, job, finding, pool)


def _identity(store: SceneStore) -> str:
    return digest(store.content_digest, pictures_digest(store, list(store)))


def _save(out: Path, name: str, job: dict[str, Any], finding: Finding, pool: Pool) -> dict[str, Any]:
    """The JSON file comes last, so it vouches for the others."""
    (out / f"{name}.json").unlink(missing_ok=True)
    rows = [row.to_json() for row in finding.rows]
    with rc_context(_STYLE), atomic(out / f"{name}.png") as temporary:
        finding.draw(figure := Figure((10, 2.8), 130, layout="constrained"))
        figure.savefig(temporary)
    with atomic(out / f"{name}.csv") as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        table = [
            [r["label"], r["value"], *(r["interval"] or ("", "")), r["paper"], r["claim"], r["verdict"]] for r in rows
        ]
        csv.writer(file).writerows([["measure", "value", "low", "high", "paper", "claim", "verdict"], *table])
    if name == "history":
        write_plans(out / RERANKED, reranked_plans(pool), pool.caveats.of_planner)
    content: dict[str, Any] = {
        "title": ANALYSES[name].title,
        "source": pool.store.source,
        "job": job,
        "method": finding.method,
    }
    content.update(rows=rows, caveats=pool.caveats.to_json())
    write_document(out / f"{name}.json", FORMAT, VERSION, content)
    return content
