"""Bench2Drive's record of one route, and the files that hold such records."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from world4scorer.errors import InputError
from world4scorer.files import read_json
from world4scorer.readers.pickles import expecting

MAX_TICKS = 4000  # At 20 Hz.
MAX_BYTES = 256 << 20
# What each event multiplies a route's score by.
INFRACTIONS = {
    "collisions_layout": 0.65,
    "collisions_pedestrian": 0.5,
    "collisions_vehicle": 0.6,
    "red_light": 0.7,
    "stop_infraction": 0.8,
    "outside_route_lanes": 1.0,  # By its percentage instead.
    "min_speed_infractions": 1.0,
    "yield_emergency_vehicle_infractions": 0.7,
    "scenario_timeouts": 0.7,
    "route_dev": 1.0,
    "vehicle_blocked": 1.0,
    "route_timeout": 1.0,
}
SPEED_MESSAGE = "Average speed is {}% of the surrounding traffic's one"  # The benchmark's tools parse this.
Record = dict[str, Any]


def route_id(number: object) -> str:
    return f"RouteScenario_{number}_rep0"


def score_route(status: str, completion: float, infractions: Mapping[str, list[str]], outside: float) -> Record:
    """A record's verdict. `completion` and `outside`, the share driven outside the lanes, are percentages."""
    penalty = math.prod(INFRACTIONS[name] ** len(events) for name, events in infractions.items()) * (1 - outside / 100)
    count = sum(map(len, infractions.values()))
    scores = {"score_route": completion, "score_penalty": penalty, "score_composed": completion * penalty}
    return {
        "status": "Perfect" if status == "Completed" and not count else status,
        "num_infractions": count,
        "infractions": dict(infractions),
        "scores": {name: round(value, 6) for name, value in scores.items()},
    }


def faults(record: Record) -> dict[str, int]:
    """How often each infraction happened. Speed messages are not faults."""
    counts = {name: len(events) for name, events in record["infractions"].items()}
    return {name: count for name, count in counts.items() if count and name != "min_speed_infractions"}


def succeeded(record: Record) -> bool:
    return record["status"] in ("Completed", "Perfect") and not faults(record)


def scenario_type(record: Record) -> str:
    return re.sub(r"_\d+$", "", record["scenario_name"])


class Evaluation(NamedTuple):
    """A file of `w4s drive` also gives the routes that were due, which towns they lay in, and its comfort logs."""

    records: dict[str, Record]  # By route id.
    due: dict[str, str] | None = None
    logs: Path | None = None

    def paired(self, other: Evaluation) -> dict[str, Record]:
        """The other's records, once it is clear that the same ids mean the same routes."""
        towns = [
            (record.get("town_name"), other.records.get(name, record).get("town_name"))
            for name, record in self.records.items()
        ]
        if self.due != other.due or any(ours != theirs for ours, theirs in towns):
            raise InputError("The two evaluations are not of the same routes, so they cannot be compared in pairs.")
        return other.records


def read_evaluation(paths: Sequence[Path]) -> Evaluation:
    """From result files, and folders of them."""
    evaluation, homes = Evaluation({}), dict[str, Path]()
    for path in (file for given in paths for file in _files(given)):
        content = read_json(_small(path))
        with expecting(path, "a Bench2Drive result file"):
            found = [_checked(record) for record in content["_checkpoint"]["records"]]
            if "routes" in content:
                evaluation = evaluation._replace(due={**(evaluation.due or {}), **content["routes"]}, logs=path.parent)
        for record in found:
            if (name := record["route_id"]) in homes:
                where = path if homes[name] == path else f"{homes[name]} and {path}"
                raise InputError(f"{name} is recorded twice, in {where}. Remove the record that should not count.")
            evaluation.records[name], homes[name] = record, path
    return evaluation


def read_routes(path: Path) -> dict[str, str]:
    """Each route's id and scenario type, from a routes file such as bench2drive220.xml."""
    try:
        routes = ElementTree.parse(_small(path)).getroot().findall("route")
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}") from error
    types = [[scenario.get("type", "") for scenario in route.iter("scenario")] for route in routes]
    due = {route_id(route.get("id")): (*kinds, "")[0] for route, kinds in zip(routes, types)}
    if not routes or len(due) < len(routes):
        raise InputError(f"{path} lists {'a route twice' if routes else 'no routes'}.")
    return due


def _files(path: Path) -> list[Path]:
    """A folder's merged file repeats the others, so it counts only on its own."""
    if not path.is_dir():
        return [path]
    files = sorted(path.glob("[!.]*.json"))
    parts = [file for file in files if not file.name.endswith(("merged.json", "_ability.json"))]
    if not (chosen := parts or [file for file in files if file.name.endswith("merged.json")]):
        raise InputError(f"{path} holds no result files (*.json).")
    return chosen


def _small(path: Path) -> Path:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB.")
    return path


def _checked(record: Record) -> Record:
    texts = [record[key] for key in ("route_id", "status", "scenario_name", "save_name")]
    lists = record["infractions"].values()
    if not all(isinstance(events, list) for events in lists):
        raise ValueError(f"the infractions of {texts[0]} are not lists of messages")
    if not all(isinstance(text, str) for text in (*texts, *(event for events in lists for event in events))):
        raise ValueError(f"the record of {texts[0]} has a name or a message that is not text")
    if not all(0 <= record["scores"][key] <= 100 for key in ("score_route", "score_composed")):
        raise ValueError(f"{texts[0]} has a score outside 0 to 100")
    return record
