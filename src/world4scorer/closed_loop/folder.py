"""A drive's folder: `results.json`, and a folder for each route. See docs/conventions.md."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from world4scorer.bench2drive.comfort import LOG
from world4scorer.bench2drive.records import route_id
from world4scorer.jobs.files import read_document
from world4scorer.jobs.outputs import JobRecord, Kind

FORMAT, ROUTE_FORMAT, VERSION = "closed-loop drive", "driven route", 1
INDEX, ROUTE, VIDEO = "results.json", "route.json", "video.mp4"


def drive_files(video: bool) -> list[str]:
    """Patterns for what a drive writes."""
    names = (ROUTE, LOG, VIDEO) if video else (ROUTE, LOG)
    return [INDEX, *(f"{route_id('*')}/{name}" for name in names)]


def _read_release_0_1(folder: Path) -> JobRecord | None:
    marker = folder / ".drive.json"
    if not marker.exists():
        return None
    job = {**read_document(marker, "drive", 1, ["job"])["job"], "town_version": 1}
    return JobRecord(job, [*drive_files(video=True), marker.name], finished=(folder / INDEX).exists())


DRIVE = Kind("drive", "routes", _read_release_0_1)


def read_drive(folder: Path) -> dict[str, Any]:
    return read_document(folder / INDEX, FORMAT, VERSION)


def read_route(folder: Path) -> dict[str, Any]:
    return read_document(folder / ROUTE, ROUTE_FORMAT, VERSION)
