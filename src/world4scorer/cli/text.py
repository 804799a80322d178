"""Results as lines of text."""

from collections.abc import Mapping, Sequence
from typing import Any, Optional


def points(value: Optional[float], bounds: Optional[Sequence[float]] = None, sign: str = "") -> str:
    if value is None:
        return "-"
    return f"{value:{sign}.2f}" + (f" [{bounds[0]:{sign}.2f}, {bounds[1]:{sign}.2f}]" if bounds else "")


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows)


def origin(source: Mapping[str, Any], scenes: int, left_out: int = 0) -> str:
    """Where the scenes came from, and how many are not in the score."""
    parts = [f"{scenes:,} scenes from {source['kind']}", source.get("split") and f"split {source['split']}"]
    parts.append(source["cameras"] == "drawn" and "drawn cameras")
    missing = left_out + source.get("missing_scenes", 0)
    parts.append(missing and f"PARTIAL: {missing:,} scenes are missing or left out")
    parts.append(source.get("missing_logs") and f"PARTIAL: {source['missing_logs']:,} logs are missing")
    return ", ".join(str(part) for part in parts if part)


def evaluation(results: Mapping[str, Any]) -> str:
    rows = [["planner", "PDMS [95%]", "EPDMS [95%]", "not re-ranked", "best in pool (PDMS)"]]
    protocols: set[str] = set()
    for name, entry in results["planners"].items():
        details = entry["details"]
        scores = [points(entry[key], details.get(key, {}).get("interval")) for key in ("pdms", "epdms")]
        rows.append([name, *scores, points(entry.get("epdms_framewise")), points(entry.get("best_in_pool_v1"))])
        protocols.update(summary["protocol"] for summary in details.values())
    lines = [origin(results["source"], results["scenes"], results["left_out"]), *sorted(protocols, reverse=True)]
    return "\n".join([*lines, table(rows)] if protocols else lines)
