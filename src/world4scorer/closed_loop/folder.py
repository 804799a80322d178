"""A drive's folder: `results.json`, and a folder for each route. See docs/conventions.md."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from world4scorer.bench2drive.comfort import LOG
from world4scorer.bench2drive.records import Record, route_id
from world4scorer.bench2drive.summary import Merged, Summary
from world4scorer.jobs.files import read_typed
from world4scorer.jobs.outputs import JobRecord, Kind

FORMAT = "closed-loop drive"
ROUTE_FORMAT = "driven route"
VERSION = 1
INDEX = "results.json"
ROUTE = "route.json"
VIDEO = "video.mp4"


class _JobDetails(TypedDict, total=False):
    """Drives of release 0.1 may lack these."""

    settings: Mapping[str, Any]  # The planner's.
    precision: str
    town_version: int


class DriveJob(_JobDetails):
    """All that decides how a route goes."""

    weights: str  # A digest, or "expert".
    towns: str
    seed: int
    aids: dict[str, bool]  # Which of the driver's additions to the planner were on.


class _DriveCaveats(TypedDict, total=False):
    caveats: Mapping[str, Any]  # Drives of release 0.1 lack the entry.


class DriveResults(Merged, _DriveCaveats):
    """`results.json`: the benchmark's merged file, with what was driven and its summary."""

    source: str
    driver: str
    job: DriveJob
    routes: dict[str, str]  # The hazard of each route that was due.
    summary: Summary


class RoutePicture(TypedDict):
    """A route from above. Points are x and y in the world frame."""

    square: list[float]  # The lowest x and y, and the side, of a square around the route and the path.
    roads: list[list[list[float]]]  # The outline of each street and junction.
    route: list[list[float]]
    path: list[list[float]]  # Where the car's centre went.
    marks: list[tuple[str, float, float]]  # The kind and the place of each infraction that has one.


class DrivenRoute(TypedDict):
    """`route.json`."""

    record: Record
    picture: RoutePicture


class _Release01Marker(TypedDict):
    job: DriveJob


def drive_files(video: bool) -> list[str]:
    """Patterns for what a drive writes."""
    names = (ROUTE, LOG, VIDEO) if video else (ROUTE, LOG)
    return [INDEX, *(f"{route_id('*')}/{name}" for name in names)]


def _read_release_0_1(folder: Path) -> JobRecord | None:
    marker = folder / ".drive.json"
    if not marker.exists():
        return None
    job = {**read_typed(marker, "drive", 1, _Release01Marker)["job"], "town_version": 1}
    return JobRecord(job, [*drive_files(video=True), marker.name], finished=(folder / INDEX).exists())


DRIVE = Kind("drive", "routes", _read_release_0_1)


def read_drive(folder: Path) -> DriveResults:
    return read_typed(folder / INDEX, FORMAT, VERSION, DriveResults)


def read_route(folder: Path) -> DrivenRoute:
    return read_typed(folder / ROUTE, ROUTE_FORMAT, VERSION, DrivenRoute)
