"""The analyses by name, and their folder: NAME.json, .csv and .png for each. See docs/conventions.md."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from world4scorer.jobs.files import read_document

FORMAT, VERSION, FOLDER = "finding", 1, "analysis"
RERANKED = "reranked.npz"


class About(NamedTuple):
    title: str
    group: str
    module: str = ""  # If it is not named as the analysis is.


ANALYSES = {
    "reassignment": About("State reassignment", "pools"),
    "objectives": About("The v1 against the v2 objective", "pools"),
    "neighbours": About("Candidate-state neighbours", "pools"),
    "taxonomy": About("Extended-comfort failures", "pools"),
    "history": About("History controls and the re-ranking weight", "pools"),
    "geometry": About("Geometry of the future target", "model"),
    "visualiser": About("Feature visualiser", "model"),
    "jacobians": About("Supervision Jacobians", "model"),
    "anchors": About("The future anchor", "retraining", "ablations"),
    "labels": About("The bank and its labels", "retraining", "ablations"),
}


def read_finding(folder: Path, name: str, pools_key: str) -> dict[str, Any] | None:
    """None unless it is there, and was made from these very pools."""
    path = folder / f"{name}.json"
    content = read_document(path, FORMAT, VERSION) if path.exists() else None
    return content if content and content["job"]["pools"] == pools_key else None


def figures(value: float | None, bounds: list[float] | None) -> tuple[str, str]:
    """A row's value and interval as text, with as many decimals as their size calls for."""
    if value is None or isinstance(value, int):
        return "-" if value is None else f"{value:,}", ""
    size = max(map(abs, (value, *(bounds or ()))))
    style = ".1f" if size >= 10 else ".2f" if size >= 1 else ".3f" if size >= 1e-3 or not size else ".0e"
    return f"{value:{style}}", f"[{bounds[0]:{style}}, {bounds[1]:{style}}]" if bounds else ""
