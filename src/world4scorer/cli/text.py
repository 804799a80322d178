"""Results as lines of text."""

from collections.abc import Mapping, Sequence
from typing import Any, Optional

from world4scorer.evaluation.records import Evaluation, Summary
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


def split_score(summary: Summary) -> str:
    """A score with its sub-scores, which in two stages belong to the stages."""
    headline = f"{summary['protocol']}: {points(summary['score'], summary['interval'])}"
    parts = _stages(summary) if "stage_one" in summary else [sub_scores(summary["sub_scores"])]
    return "\n".join([headline, *parts])


def _stages(summary: Summary) -> list[str]:
    return [
        f"stage one {points(summary['stage_one'])}: {sub_scores(summary['stage_one_sub_scores'])}",
        f"stage two {points(summary['stage_two'])}: {sub_scores(summary['stage_two_sub_scores'])}",
    ]


def evaluation(results: Evaluation) -> str:
    rows = [["planner", "PDMS [95%]", "EPDMS [95%]", "not re-ranked", "best in pool (PDMS)"]]
    protocols: set[str] = set()
    for name, planner in results["planners"].items():
        summaries = planner["details"]
        scores = [_score(summaries.get("pdms")), _score(summaries.get("epdms"))]
        rows.append([name, *scores, points(planner.get("epdms_framewise")), points(planner.get("best_in_pool_v1"))])
        protocols.update(summary["protocol"] for summary in summaries.values())
    lines = [provenance(results["source"], results["scenes"]), *sorted(protocols, reverse=True)]
    if protocols:
        lines.append(table(rows))
    first_name, first = next(iter(results["planners"].items()))
    epdms = first["details"].get("epdms")
    if epdms and "stage_one" in epdms:
        lines += [f"{first_name}, {line}" for line in _stages(epdms)]
    return "\n".join([*lines, *evaluation_lines(results)])


def _score(summary: Optional[Summary]) -> str:
    return points(summary["score"], summary["interval"]) if summary else "-"


def driving(summary: Mapping[str, Any]) -> str:
    """A closed-loop result, by Bench2Drive's rules."""
    comfort = points(summary["comfort"])
    if no_logs := summary["comfort_logs_missing"]:
        comfort = f"- ({len(no_logs)} logs are missing: {no_logs[0]}, ...)"
    rows = [
        ["Driving Score [95%]", points(summary["driving_score"], summary["driving_score_interval"])],
        ["Success", f"{points(summary['success'])} ({summary['successes']} of {summary['routes']} routes)"],
        ["Route completion", points(summary["completion"])],
        ["Efficiency", points(summary["efficiency"])],
        ["Comfort", comfort],
        ["Infractions", _counts(summary["infractions"])],
        ["Endings", _counts(summary["statuses"])],
    ]
    missing = summary["routes"] - summary["recorded"]
    if missing:
        names = ", ".join(summary["missing"] or ["pass --routes to name them"])
        rows.append(["MISSING", f"{missing} routes, counted as failures: {names}"])
    return "\n".join([table(rows), "", _abilities(summary["abilities"], routes_are_missing=bool(missing))])


def _abilities(abilities: Mapping[str, Mapping[str, Any]], routes_are_missing: bool) -> str:
    rows = [["ability", "successes", "rate", "with missing routes"]]
    notes = []
    for name, ability in abilities.items():
        successes = f"{ability['successes']}/{ability['recorded']}"
        rows.append([name, successes, _rate(ability["rate"]), _rate(ability["rate_of_due"])])
        if later_rate := ability.get("rate_in_0.0.4"):
            notes.append(f"By the rule of Bench2Drive 0.0.4, traffic signs are {_rate(later_rate)}.")
    if not routes_are_missing:
        rows = [row[:-1] for row in rows]
    return "\n".join([table(rows), *notes])


def _rate(bounds: Optional[Sequence[float]]) -> str:
    """A rate that lies between two bounds, as one figure if they agree."""
    return " to ".join(dict.fromkeys(map(points, bounds))) if bounds else "-"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "none"


def manipulation(results: Mapping[str, Any]) -> str:
    """The results of the Cube experiment."""
    arms = ("do_nothing", "random", "baseline", "outcome")
    rows = [["success, %", "tasks", *(arm.replace("_", " ") for arm in arms), "gain [95%]"]]
    for name, rates in (("all", results), ("not solved at the start", results["unsolved"])):
        gain = points(rates.get("gain"), rates.get("interval"), "+")
        rows.append([name, str(rates["tasks"]), *(points(rates.get(arm)) for arm in arms), gain])
    return f"{table(rows)}\nThe outcome score's weight is {results['weight']}, chosen on the tuning seeds."
