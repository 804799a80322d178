"""`w4s report`: gather an evaluation's files and fill in the page."""

from __future__ import annotations

import base64
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from world4scorer.analysis.folder import ANALYSES, FOLDER, figures, read_finding
from world4scorer.bench2drive.records import faults
from world4scorer.cameras.audit import pictures_digest
from world4scorer.closed_loop.folder import read_drive, read_route
from world4scorer.cube import folder as cube
from world4scorer.errors import InputError, PlanWarning
from world4scorer.evaluation.folder import CHOICES, FORMAT, INDEX, VERSION, open_evaluated_scenes
from world4scorer.evaluation.pools import SELECTIONS
from world4scorer.evaluation.results import default_traffic
from world4scorer.formats.navsim_results import read_results
from world4scorer.formats.plan_files import read_plans
from world4scorer.jobs.arrays import key_of, open_arrays
from world4scorer.jobs.files import atomic, read_document, read_json
from world4scorer.jobs.progress import note
from world4scorer.jobs.workers import map_in_threads
from world4scorer.planner.selection import utility
from world4scorer.prepare.sources import TOWN_SOURCE
from world4scorer.report.browser import describe, rounded
from world4scorer.report.charts import HEAD_NAMES, HEIGHT, WIDTH, calibration_charts, training_charts
from world4scorer.scene.caveats import Caveats, evaluation_lines, unused_lines
from world4scorer.settings import Recipe, Settings

WORST, SAMPLED, ROUTES = 100, 50, 100


def write_report(
    folder: Path, out: Path, tokens: Sequence[str] = (), scenes: Path | None = None, drives: Sequence[Path] = ()
) -> None:
    """The page of an evaluation, a drive or a cube experiment, with any further `drives` on it."""
    found = read_json(folder / INDEX) if (folder / INDEX).is_file() else {}
    if "_checkpoint" in found:
        content, drives = {"title": "Closed-loop driving"}, [folder, *drives]
    elif isinstance(found, dict) and found.get("format") == cube.FORMAT:
        content = _cube(folder)
    else:
        content = _evaluation(folder, tokens, scenes)
    environment = Environment(loader=PackageLoader("world4scorer.report"), autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.get_template("page.html").render(**content, **_drives(drives))
    with atomic(out) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _cube(folder: Path) -> dict[str, Any]:
    clip = base64.b64encode((folder / cube.CLIP).read_bytes()).decode() if (folder / cube.CLIP).exists() else ""
    return {
        "title": "OGBench-Cube",
        "cube": read_document(folder / cube.INDEX, cube.FORMAT, cube.VERSION),
        "clip": clip,
    }


def _drives(folders: Sequence[Path]) -> dict[str, Any]:
    drives: list[Any] = [read_drive(folder) for folder in folders]
    drives = [{**drive, "caveats": Caveats.from_json(drive.get("caveats", {})).lines()} for drive in drives]
    shown = list(drives[0]["routes"].items())[:ROUTES] if drives else []
    routes: list[Any] = [{**read_route(folders[0] / Path(name).name), "hazard": hazard} for name, hazard in shown]
    return {"drives": drives, "routes": [{**route, "faults": faults(route["record"])} for route in routes]}


def _evaluation(evaluation: Path, tokens: Sequence[str], scenes: Path | None) -> dict[str, Any]:
    """The browser shows the first planner, in the scenes named, or else its worst 100 and 50 sampled ones."""
    results = read_document(evaluation / INDEX, FORMAT, VERSION)
    name, entry = next(iter(results["planners"].items()))
    if not entry["details"]:
        raise InputError(f"{evaluation} has plans but no scores, since its scenes have no annotations.")
    if len(tokens) > WORST + SAMPLED:
        raise InputError(f"A report holds at most {WORST + SAMPLED} scenes, not {len(tokens)}.")
    store = open_evaluated_scenes(evaluation, results, scenes)
    key = next(iter(entry["details"]))
    metric, folder = SELECTIONS[key][0], evaluation / name
    scored, plans = read_results(folder / f"{key}.csv"), read_plans(folder / f"{key}.npz")
    if unknown := [token for token in (*tokens, *scored.tokens) if token not in plans or token not in store]:
        raise InputError(f"The scene {unknown[0]} is not in both {evaluation} and {store.path}.")
    scores, rows = scored.values["score"], {token: row for row, token in enumerate(scored.tokens)}
    order = np.argsort(scores, kind="stable")
    sampled = np.sort(np.random.default_rng(0).permutation(np.arange(WORST, len(order)))[:SAMPLED])
    chosen = sorted({rows[token] for token in tokens}, key=scores.__getitem__) or [*order[:WORST], *order[sampled]]

    traffic, cameras = default_traffic(store, metric), store.source["cameras"] != "none"
    generated = store.source["kind"] == TOWN_SOURCE
    seen = results.get("pictures_digest")
    if seen and not generated and seen != pictures_digest(store, list(plans)):
        note(f"The pictures of {store.path} are not those that were evaluated, so the report shows none.")
        cameras = False

    def draw(place: int) -> dict[str, Any]:
        token = scored.tokens[chosen[place]]
        shown = replace(store[token], image_root=None) if generated else store[token]
        scene = describe(shown, plans[token], metric, traffic, cameras)
        group = "Named scenes" if tokens else "Worst scenes" if place < WORST else "Sampled from the rest"
        return {**scene, "score": round(100 * scores[chosen[place]], 1), "group": group}

    note("Drawing the scenes.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PlanWarning)  # A weak planner's odd headings are no matter of convention.
        by_log = np.argsort(chosen).tolist()  # A log's scenes share their cameras' rays, of which few are cached.
        drawn = dict(zip(by_log, map_in_threads(draw, by_log)))
    browser = [drawn[place] for place in range(len(chosen))]
    calibration = (
        _add_pools(browser, chosen, folder, Settings.from_json(entry["settings"]), key) if "settings" in entry else []
    )

    curves = {planner: about["training"] for planner, about in results["planners"].items() if "training" in about}
    charts = {
        "training": training_charts(curves),
        "calibration": calibration,
        "size": (WIDTH, HEIGHT),
        "trained": list(curves),
    }
    data = {"scenes": browser, "heads": HEAD_NAMES, "metric": key.upper()}
    about: dict[str, Any] = {
        "title": f"{name} on {store.source.get('split') or store.source['kind']}",
        "name": name,
        "key": key,
        "caveats": evaluation_lines(results),
        "unused": unused_lines(results["source"]),
        "sub_scores": _sub_scores,
    }
    about.update(_analyses(evaluation, results))
    return {**about, "results": results, "generated": generated, "charts": charts, "data": data}


def _sub_scores(summary: dict[str, Any]) -> dict[str, dict[str, float | None]]:
    """By stage, or under "" if there is one. Of two stages, release 0.1 saved only products, which mean nothing."""
    if "stage_one" not in summary:
        return {"": summary["sub_scores"]}
    entries = {"stage one": "stage_one_sub_scores", "stage two": "stage_two_sub_scores"}
    return {stage: summary[entry] for stage, entry in entries.items() if entry in summary}


def _analyses(evaluation: Path, results: dict[str, Any]) -> dict[str, Any]:
    """Those that were made from the evaluation's present pools."""
    folder, found = evaluation / FOLDER, []
    run = next(iter(results["inputs"]["runs"]), None)
    key = run and key_of(evaluation / run / "pools")
    for name in ANALYSES:
        if key and (finding := read_finding(folder, name, key)):
            found.append({**finding, "figure": base64.b64encode((folder / f"{name}.png").read_bytes()).decode()})
    return {"analyses": found, "figures": figures}


def _add_pools(
    browser: list[dict[str, Any]], rows: Sequence[int], folder: Path, settings: Settings, key: str
) -> list[Any]:
    """Give each scene its candidates, and return the calibration charts."""
    pools, recipe, metric = open_arrays(folder / "pools"), settings.recipe, SELECTIONS[key][0]
    with np.load(folder / CHOICES) as choices:
        picks = choices[key]
    # With the paper's v1 weights, the utility is the logarithm of the expected PDMS, up to a constant.
    weights = {head: weight for head, weight in Recipe().v1_weights.items() if head in recipe.heads}
    ceiling = utility(np.full(len(recipe.heads), np.inf), recipe.heads, weights)
    for scene, row in zip(browser, rows):
        predicted = np.exp(utility(pools["logits"][row], recipe.heads, weights) - ceiling)
        scene["pool"] = {
            "candidates": rounded(pools["candidates"][row, ..., :2]),
            "predicted": rounded(predicted),
            "true": rounded(pools[f"true_{metric}"][row, :, 0]),
            "chosen": int(picks[row]),
        }
    taught = {head: recipe.labels_of(head) for head in recipe.heads}
    return calibration_charts(pools, {head: own if f"true_{own}" in pools else metric for head, own in taught.items()})
