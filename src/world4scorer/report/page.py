"""`w4s report`: gather an evaluation's, a drive's or a cube experiment's files, and fill in the page."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from world4scorer.analysis.folder import ANALYSES, FOLDER, SavedFinding, figures, read_finding
from world4scorer.bench2drive.records import faults
from world4scorer.closed_loop.folder import read_drive, read_route
from world4scorer.cube import folder as cube
from world4scorer.evaluation.folder import INDEX, POOLS
from world4scorer.evaluation.records import Evaluation, stage_sub_scores
from world4scorer.jobs.arrays import key_of
from world4scorer.jobs.files import atomic, read_json
from world4scorer.report.evaluation import EvaluationSection, evaluation_section
from world4scorer.scene.caveats import Caveats

ROUTES = 100


class AnalysisCard(NamedTuple):
    finding: SavedFinding
    figure: str  # A PNG file in base 64.


class CubeSection(NamedTuple):
    results: Mapping[str, Any]
    clip: str  # A WebP file in base 64, or "".


class DriveRow(NamedTuple):
    results: Mapping[str, Any]
    caveats: list[str]


class RouteCard(NamedTuple):
    route: Mapping[str, Any]  # Its route.json.
    hazard: str
    faults: Mapping[str, int]  # How often each infraction occurred.


class Page(NamedTuple):
    """All that the templates show."""

    title: str
    evaluation: EvaluationSection | None = None
    analyses: Sequence[AnalysisCard] = ()
    cube: CubeSection | None = None
    drives: Sequence[DriveRow] = ()
    routes: Sequence[RouteCard] = ()  # Of the first drive.


def write_report(
    folder: Path, out: Path, tokens: Sequence[str] = (), scenes: Path | None = None, drives: Sequence[Path] = ()
) -> None:
    """The page of an evaluation, a drive or a cube experiment, with any further `drives` on it."""
    index = read_json(folder / INDEX) if (folder / INDEX).is_file() else {}
    if "_checkpoint" in index:
        page = Page("Closed-loop driving")
        drives = [folder, *drives]
    elif isinstance(index, dict) and index.get("format") == cube.FORMAT:
        page = Page("OGBench-Cube", cube=_cube(folder))
    else:
        section = evaluation_section(folder, tokens, scenes)
        page = Page(section.title, section, _analyses(folder, section.results))
    if drives:
        rows = [_drive_row(drive) for drive in drives]
        page = page._replace(drives=rows, routes=_routes(drives[0], rows[0].results))
    text = _render(page)
    with atomic(out) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _render(page: Page) -> str:
    environment = Environment(loader=PackageLoader("world4scorer.report"), autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals.update(figures=figures, sub_scores=stage_sub_scores)
    return environment.get_template("page.html").render(page=page)


def _base64(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


def _cube(folder: Path) -> CubeSection:
    results = cube.read_cube(folder)
    clip = folder / cube.CLIP
    return CubeSection(results, _base64(clip) if clip.exists() else "")


def _drive_row(folder: Path) -> DriveRow:
    drive = read_drive(folder)
    return DriveRow(drive, Caveats.from_json(drive.get("caveats", {})).lines())


def _routes(folder: Path, drive: Mapping[str, Any]) -> list[RouteCard]:
    cards = []
    for name, hazard in list(drive["routes"].items())[:ROUTES]:
        route = read_route(folder / Path(name).name)
        cards.append(RouteCard(route, hazard, faults(route["record"])))
    return cards


def _analyses(evaluation: Path, results: Evaluation) -> list[AnalysisCard]:
    """Those that were made from the present pools of the evaluation's first run."""
    runs = list(results["inputs"]["runs"])
    if not runs:
        return []
    key = key_of(evaluation / runs[0] / POOLS)
    folder = evaluation / FOLDER
    cards = []
    for name in ANALYSES:
        if finding := read_finding(folder, name, key):
            cards.append(AnalysisCard(finding, _base64(folder / f"{name}.png")))
    return cards
