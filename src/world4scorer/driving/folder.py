"""A drive's folder: `results.json`, and a folder for each route. See docs/conventions.md."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from world4scorer.files import read_document

FORMAT, ROUTE_FORMAT, VERSION = "closed-loop drive", "driven route", 1
INDEX, ROUTE, VIDEO = "results.json", "route.json", "video.mp4"


def read_drive(folder: Path) -> dict[str, Any]:
    return read_document(folder / INDEX, FORMAT, VERSION)


def read_route(folder: Path) -> dict[str, Any]:
    return read_document(folder / ROUTE, ROUTE_FORMAT, VERSION)
