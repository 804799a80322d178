"""The part of the page that shows an evaluation: its scores, its charts and the scene browser's data."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from world4scorer.cameras.audit import pictures_digest
from world4scorer.errors import InputError, PlanWarning
from world4scorer.evaluation.folder import CHOICES, POOLS, open_evaluated_scenes, read_evaluation
from world4scorer.evaluation.pools import SELECTIONS, TRUTH
from world4scorer.evaluation.records import Evaluation
from world4scorer.evaluation.results import default_traffic
from world4scorer.formats.navsim_results import ResultFile, read_results
from world4scorer.formats.plan_files import read_plans
from world4scorer.jobs.arrays import open_arrays
from world4scorer.jobs.progress import note
from world4scorer.jobs.workers import map_in_threads
from world4scorer.planner.selection import utility
from world4scorer.prepare.sources import TOWN_SOURCE
from world4scorer.report.browser import PoolData, SceneData, describe, rounded
from world4scorer.report.charts import HEIGHT, WIDTH, CalibrationChart, LineChart, calibration_charts, training_charts
from world4scorer.scene.caveats import evaluation_lines, unused_lines
from world4scorer.scene.metrics import SUB_SCORES, metric_weights
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings

WORST = 100
SAMPLED = 50


class Charts(NamedTuple):
    training: list[LineChart]
    calibration: list[CalibrationChart]
    trained: list[str]  # The planners that have curves. A planner's place gives its colour.
    size: tuple[float, float] = (WIDTH, HEIGHT)


class BrowserData(TypedDict):
    """What page.js reads."""

    scenes: list[SceneData]
    heads: dict[str, str]  # Each sub-score's title.
    metric: str


class EvaluationSection(NamedTuple):
    title: str
    results: Evaluation
    planner: str  # The first one, which the browser shows.
    selection: str  # Its first score, which orders the browser's scenes.
    generated: bool  # Whether the scenes are the built-in town's.
    caveats: list[str]
    unused: list[str]  # What the scenes' source held that gave no scene.
    charts: Charts
    browser: BrowserData


class _Listed(NamedTuple):
    """A scene in the browser's list."""

    row: int  # In the result table, and in the pools.
    group: str


def evaluation_section(evaluation: Path, tokens: Sequence[str], scenes: Path | None) -> EvaluationSection:
    """The browser shows the first planner, in the scenes named, or else its worst 100 and 50 sampled ones."""
    results = read_evaluation(evaluation)
    name, planner = next(iter(results["planners"].items()))
    if not planner["details"]:
        raise InputError(f"{evaluation} has plans but no scores, since its scenes have no annotations.")
    if len(tokens) > WORST + SAMPLED:
        raise InputError(f"A report holds at most {WORST + SAMPLED} scenes, not {len(tokens)}.")
    store = open_evaluated_scenes(evaluation, results, scenes)
    selection = next(iter(planner["details"]))
    metric = SELECTIONS[selection].metric
    folder = evaluation / name
    table = read_results(folder / f"{selection}.csv")
    plans = read_plans(folder / f"{selection}.npz")
    if unknown := [token for token in (*tokens, *table.tokens) if token not in plans or token not in store]:
        raise InputError(f"The scene {unknown[0]} is not in both {evaluation} and {store.path}.")

    listed = _named_scenes(table, tokens) if tokens else _worst_and_sampled(table)
    cameras = _has_its_pictures(store, results, list(plans))
    shown = _describe_scenes(store, table, plans, listed, metric, cameras)
    calibration = []
    if "settings" in planner:  # It is a run, and so has pools.
        settings = Settings.from_json(planner["settings"])
        pools = open_arrays(folder / POOLS)
        with np.load(folder / CHOICES) as choices:
            chosen = choices[selection]
        for scene, (row, _) in zip(shown, listed):
            scene["pool"] = _pool_data(pools, row, int(chosen[row]), settings, metric)
        calibration = calibration_charts(pools, _label_metrics(pools, settings, metric))

    curves = {name: entry["training"] for name, entry in results["planners"].items() if "training" in entry}
    titles = {key: sub_score.title for key, sub_score in SUB_SCORES.items()}
    return EvaluationSection(
        title=f"{name} on {store.source.get('split') or store.source['kind']}",
        results=results,
        planner=name,
        selection=selection,
        generated=_is_generated(store),
        caveats=evaluation_lines(results),
        unused=unused_lines(results["source"]),
        charts=Charts(training_charts(curves), calibration, trained=list(curves)),
        browser={"scenes": shown, "heads": titles, "metric": selection.upper()},
    )


def _named_scenes(table: ResultFile, tokens: Sequence[str]) -> list[_Listed]:
    rows = {token: row for row, token in enumerate(table.tokens)}
    worst_first = sorted({rows[token] for token in tokens}, key=lambda row: table.values["score"][row])
    return [_Listed(row, "Named scenes") for row in worst_first]


def _worst_and_sampled(table: ResultFile) -> list[_Listed]:
    worst_first = np.argsort(table.values["score"], kind="stable")
    other_ranks = np.arange(WORST, len(worst_first))
    sampled_ranks = np.sort(np.random.default_rng(0).permutation(other_ranks)[:SAMPLED])
    return [
        *(_Listed(row, "Worst scenes") for row in worst_first[:WORST]),
        *(_Listed(row, "Sampled from the rest") for row in worst_first[sampled_ranks]),
    ]


def _is_generated(store: SceneStore) -> bool:
    return store.source["kind"] == TOWN_SOURCE


def _has_its_pictures(store: SceneStore, results: Evaluation, tokens: Sequence[str]) -> bool:
    """Whether the store can show the pictures that were evaluated. The town's are drawn again, so it always can."""
    evaluated = results.get("pictures_digest")
    if evaluated and not _is_generated(store) and evaluated != pictures_digest(store, tokens):
        note(f"The pictures of {store.path} are not those that were evaluated, so the report shows none.")
        return False
    return store.source["cameras"] != "none"


def _describe_scenes(
    store: SceneStore,
    table: ResultFile,
    plans: Mapping[str, np.ndarray],
    listed: Sequence[_Listed],
    metric: str,
    cameras: bool,
) -> list[SceneData]:
    traffic = default_traffic(store, metric)

    def describe_one(entry: _Listed) -> SceneData:
        token = table.tokens[entry.row]
        scene = store[token]
        if _is_generated(store):
            scene = replace(scene, image_root=None)  # Its views are then drawn, at the page's size.
        data = describe(scene, plans[token], metric, traffic, cameras)
        data["score"] = round(100 * table.values["score"][entry.row], 1)
        data["group"] = entry.group
        return data

    note("Drawing the scenes.")
    # The rows are in the order of their logs. A log's scenes share their cameras' rays, of which few are cached.
    by_log = sorted(listed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PlanWarning)  # A weak planner's odd headings are no matter of convention.
        described = dict(zip(by_log, map_in_threads(describe_one, by_log)))
    return [described[entry] for entry in listed]


def _pool_data(pools: Mapping[str, np.ndarray], row: int, chosen: int, settings: Settings, metric: str) -> PoolData:
    # With the metric's own weights, the utility is the logarithm of the expected PDMS, up to a constant.
    recipe = settings.recipe
    weights = {head: weight for head, weight in metric_weights("v1").items() if head in recipe.heads}
    ceiling = utility(np.full(len(recipe.heads), np.inf), recipe.heads, weights)
    predicted = np.exp(utility(pools["logits"][row], recipe.heads, weights) - ceiling)
    return {
        "candidates": rounded(pools["candidates"][row, ..., :2]),
        "predicted": rounded(predicted),
        "true": rounded(pools[f"true_{metric}"][row, :, TRUTH.index("score")]),
        "chosen": chosen,
    }


def _label_metrics(pools: Mapping[str, np.ndarray], settings: Settings, fallback: str) -> dict[str, str]:
    """For each head, the metric that labelled it in training, or `fallback` if the pools were not scored in that."""
    recipe = settings.recipe
    taught = {head: recipe.labels_of(head) for head in recipe.heads}
    return {head: metric if f"true_{metric}" in pools else fallback for head, metric in taught.items()}
