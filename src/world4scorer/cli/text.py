"""Results as lines of text."""

from collections.abc import Mapping, Sequence
from typing import Any, Optional

from world4scorer.scene.caveats import Caveats, evaluation_lines, unused_lines


def points(value: Optional[float], bounds: Optional[Sequence[float]] = None, sign: str = "") -> str:
    if value is None:
        return "-"
    text = f"{round(value, 2) + 0.0:{sign}.2f}"  # Adding zero keeps rounding noise from showing as -0.00.
    return f"{text} [{points(bounds[0], sign=sign)}, {points(bounds[1], sign=sign)}]" if bounds else text


def sub_scores(means: Mapping[str, Optional[float]], sign: str = "") -> str:
    return "  ".join(f"{name} {points(mean, sign=sign)}" for name, mean in means.items())


def print_caveats(caveats: Caveats, prefix: str = "") -> None:
    for line in caveats.lines():
        print(prefix + line)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows)


def provenance(source: Mapping[str, Any], scenes: int) -> str:
    """Where the scenes came from."""
    parts = [f"{scenes:,} scenes from {source['kind']}"]
    if source.get("split"):
        parts.append(f"split {source['split']}")
    if source["cameras"] == "drawn":
        parts.append("drawn cameras")
    return ", ".join([*parts, *unused_lines(source)])


def origin(source: Mapping[str, Any], scenes: int) -> str:
    """Where the scenes came from, and which are not among them."""
    return ", ".join([provenance(source, scenes), *Caveats.of_source(source).lines()])


def split_score(summary: Mapping[str, Any]) -> str:
    """A score with its sub-scores, which in two stages belong to the stages."""
    headline = f"{summary['protocol']}: {points(summary['score'], summary['interval'])}"
    parts = _stages(summary) if "stage_one" in summary else [sub_scores(summary["sub_scores"])]
    return "\n".join([headline, *parts])


def _stages(summary: Mapping[str, Any]) -> list[str]:
    lines = []
    for stage in ("stage_one", "stage_two"):
        score = f"{stage.replace('_', ' ')} {points(summary[stage])}"
        lines.append(f"{score}: {sub_scores(summary[f'{stage}_sub_scores'])}")
    return lines


def evaluation(results: Mapping[str, Any]) -> str:
    rows = [["planner", "PDMS [95%]", "EPDMS [95%]", "not re-ranked", "best in pool (PDMS)"]]
    protocols: set[str] = set()
    for name, entry in results["planners"].items():
        details = entry["details"]
        scores = [points(entry[key], details.get(key, {}).get("interval")) for key in ("pdms", "epdms")]
        rows.append([name, *scores, points(entry.get("epdms_framewise")), points(entry.get("best_in_pool_v1"))])
        protocols.update(summary["protocol"] for summary in details.values())
    lines = [provenance(results["source"], results["scenes"]), *sorted(protocols, reverse=True)]
    if protocols:
        lines.append(table(rows))
    name, first = next(iter(results["planners"].items()))
    if "stage_one" in first["details"].get("epdms", {}):
        lines += [f"{name}, {line}" for line in _stages(first["details"]["epdms"])]
    return "\n".join([*lines, *evaluation_lines(results)])


def driving(summary: Mapping[str, Any]) -> str:
    def rate(bounds: Optional[Sequence[float]]) -> str:
        return " to ".join(dict.fromkeys(map(points, bounds))) if bounds else "-"

    def counts(found: Mapping[str, int]) -> str:
        return ", ".join(f"{count} {name}" for name, count in found.items()) or "none"

    no_logs = summary["comfort_logs_missing"]
    rows = [
        ["Driving Score [95%]", points(summary["driving_score"], summary["driving_score_interval"])],
        ["Success", f"{points(summary['success'])} ({summary['successes']} of {summary['routes']} routes)"],
        ["Route completion", points(summary["completion"])],
        ["Efficiency", points(summary["efficiency"])],
        [
            "Comfort",
            f"- ({len(no_logs)} logs are missing: {no_logs[0]}, ...)" if no_logs else points(summary["comfort"]),
        ],
        ["Infractions", counts(summary["infractions"])],
        ["Endings", counts(summary["statuses"])],
    ]
    if missing := summary["routes"] - summary["recorded"]:
        names = ", ".join(summary["missing"] or ["pass --routes to name them"])
        rows.append(["MISSING", f"{missing} routes, counted as failures: {names}"])
    abilities = [["ability", "successes", "rate", "with missing routes"]] + [
        [name, f"{found['successes']}/{found['recorded']}", rate(found["rate"]), rate(found["rate_of_due"])]
        for name, found in summary["abilities"].items()
    ]
    later = [found["rate_in_0.0.4"] for found in summary["abilities"].values() if found.get("rate_in_0.0.4")]
    notes = [f"By the rule of Bench2Drive 0.0.4, traffic signs are {rate(bounds)}." for bounds in later]
    return "\n".join([table(rows), "", table([row[: 3 + bool(missing)] for row in abilities]), *notes])


def manipulation(results: Mapping[str, Any]) -> str:
    arms = ("do_nothing", "random", "baseline", "outcome")
    rows = [["success, %", "tasks", *(arm.replace("_", " ") for arm in arms), "gain [95%]"]]
    for name, own in (("all", results), ("not solved at the start", results["unsolved"])):
        gain = points(own.get("gain"), own.get("interval"), "+")
        rows.append([name, str(own["tasks"]), *(points(own.get(arm)) for arm in arms), gain])
    return f"{table(rows)}\nThe outcome score's weight is {results['weight']}, chosen on the tuning seeds."
