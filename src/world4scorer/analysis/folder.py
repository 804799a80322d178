"""The analyses by name, and their folder: NAME.json, .csv and .png for each. See docs/conventions.md."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Optional, TypedDict, final

from world4scorer.jobs.files import read_typed

FORMAT, VERSION = "finding", 1
FOLDER = "analysis"
RERANKED = "reranked.npz"


class Analysis(NamedTuple):
    title: str
    group: str  # "pools" need only the pools, "model" queries the network, and "retraining" trains new runs.
    module: str = ""  # If it is not named as the analysis is.


ANALYSES = {
    "reassignment": Analysis("State reassignment", "pools"),
    "objectives": Analysis("The v1 against the v2 objective", "pools"),
    "neighbours": Analysis("Candidate-state neighbours", "pools"),
    "taxonomy": Analysis("Extended-comfort failures", "pools"),
    "history": Analysis("History controls and the re-ranking weight", "pools"),
    "geometry": Analysis("Geometry of the future target", "model"),
    "visualiser": Analysis("Feature visualiser", "model"),
    "jacobians": Analysis("Supervision Jacobians", "model"),
    "anchors": Analysis("The future anchor", "retraining", "ablations"),
    "labels": Analysis("The bank and its labels", "retraining", "ablations"),
}


class SavedRow(TypedDict):
    label: str
    value: Optional[float]  # A count is an int.
    interval: Optional[list[float]]
    paper: str
    claim: str
    verdict: str


class _TrainingJob(TypedDict, total=False):
    training: Optional[str]  # The digest of the scenes that were trained on.
    seeds: int
    steps: Optional[int]


class FindingJob(_TrainingJob):
    """What a finding was made from. Only an analysis that trains has more than the key of its pools."""

    pools: str


class _WithCaveats(TypedDict, total=False):
    caveats: Mapping[str, Any]  # Release 0.1 saved none.


@final
class SavedFinding(_WithCaveats):
    """NAME.json."""

    title: str
    source: Mapping[str, Any]
    job: FindingJob
    method: str
    rows: list[SavedRow]


def read_finding(folder: Path, name: str, pools_key: str) -> SavedFinding | None:
    """None unless it is there, and was made from these very pools."""
    path = folder / f"{name}.json"
    if not path.exists():
        return None
    finding = read_typed(path, FORMAT, VERSION, SavedFinding)
    return finding if finding["job"]["pools"] == pools_key else None


def figures(value: float | None, bounds: list[float] | None) -> tuple[str, str]:
    """A row's value and interval as text, with as many decimals as their size calls for."""
    if value is None:
        return "-", ""
    if isinstance(value, int):
        return f"{value:,}", ""
    if not bounds:
        return format(value, _style(abs(value))), ""
    low, high = bounds
    style = _style(max(abs(value), abs(low), abs(high)))
    return f"{value:{style}}", f"[{low:{style}}, {high:{style}}]"


def _style(size: float) -> str:
    if size >= 10:
        return ".1f"
    if size >= 1:
        return ".2f"
    return ".3f" if size >= 1e-3 or size == 0 else ".0e"
