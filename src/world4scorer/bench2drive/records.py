"""Bench2Drive's record of one route, and the files that hold such records."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict
from xml.etree import ElementTree

from world4scorer.errors import InputError
from world4scorer.formats.limits import MB, check_file_size
from world4scorer.formats.pickles import expecting
from world4scorer.jobs.files import read_json
from world4scorer.scene.caveats import NO_CAVEATS, Caveats

MAX_TICKS = 4000  # At 20 Hz.
MAX_BYTES = 256 * MB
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
_OTHER_SET = "These are results on another set of routes; versions 0.0.3 and 0.0.4 each have their own."
_STATUS = re.compile(r"Perfect|Completed|Started|Failed( - .+)?")


class _ScorePenalty(TypedDict, total=False):
    score_penalty: float  # The product of the infractions' factors, from 0 to 1.


class Scores(_ScorePenalty):
    score_route: float  # The percentage of the route that was completed.
    score_composed: float  # The Driving Score: completion times penalty.


class Meta(TypedDict):
    route_length: float  # In metres.
    duration_game: float  # In simulated seconds.
    duration_system: float  # In seconds on the clock.


class Verdict(TypedDict):
    """The part of a record that says how the route went."""

    status: str
    num_infractions: int
    infractions: dict[str, list[str]]
    scores: Scores


class _RecordDetails(TypedDict, total=False):
    """The town's records have all of these, but no figure needs them, so other result files may lack them."""

    weather_id: str
    num_infractions: int
    meta: Meta
    town_name: str


class Record(_RecordDetails):
    """One repetition of one route, as the leaderboard stores it."""

    route_id: str  # Such as RouteScenario_7_rep0.
    scenario_name: str  # The scenario type and a number, such as StaticCutIn_1.
    save_name: str  # The folder of the route's comfort log.
    status: str  # Perfect, Completed, Started, or Failed with a reason.
    infractions: dict[str, list[str]]  # A message for each event, by the names in `INFRACTIONS`.
    scores: Scores


def route_id(number: object) -> str:
    return f"RouteScenario_{number}_rep0"


def route_of(name: str) -> str:
    """A record's route, which is named as its first repetition is."""
    return re.sub(r"_rep\d+$", "_rep0", name)


def score_route(status: str, completion: float, infractions: Mapping[str, list[str]], outside: float) -> Verdict:
    """`completion` and `outside`, the share driven outside the lanes, are percentages."""
    penalty = math.prod(INFRACTIONS[name] ** len(events) for name, events in infractions.items())
    penalty *= 1 - outside / 100
    count = sum(map(len, infractions.values()))
    return {
        "status": "Perfect" if status == "Completed" and not count else status,
        "num_infractions": count,
        "infractions": dict(infractions),
        "scores": {
            "score_route": round(completion, 6),
            "score_penalty": round(penalty, 6),
            "score_composed": round(completion * penalty, 6),
        },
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
    """The records of one evaluation. A file of `w4s drive` also gives the routes that were due, and comfort logs."""

    records: dict[str, Record]  # By their `route_id`, which includes the repetition.
    due: dict[str, str] | None = None  # Each route's scenario type.
    logs: Path | None = None
    town_version: int | None = None  # Of the built-in town; None for CARLA's.
    caveats: Caveats = NO_CAVEATS

    def routes(self) -> dict[str, Record]:
        """One record of each route."""
        return {route_of(name): record for name, record in self.records.items()}

    def within(self, due: dict[str, str], origin: Path) -> Evaluation:
        """The records of the routes that were read from `origin`, which may be a subset such as Dev10."""
        routes = self.routes()
        shared = routes.keys() & due.keys()
        for name in sorted(shared):
            recorded = scenario_type(routes[name])
            if due[name] not in ("", recorded):
                raise InputError(f"{name} is a {due[name]} in {origin}, but a {recorded} in the results. {_OTHER_SET}")
        if len(shared) < len(routes) and len(shared) <= len(due) / 2:
            raise InputError(
                f"{origin} lacks {len(routes) - len(shared)} of the {len(routes)} recorded routes, and only "
                f"{len(shared)} of its {len(due)} are recorded. {_OTHER_SET}"
            )
        records = {name: record for name, record in self.records.items() if route_of(name) in due}
        return self._replace(records=records, due=due)

    def check_paired(self, other: Evaluation) -> None:
        """Refuse two evaluations that have few routes in common, or whose ids mean different routes."""
        ours, theirs = self.routes(), other.routes()
        shared = ours.keys() & theirs.keys()
        alike = all(_town_and_scenario(ours[name]) == _town_and_scenario(theirs[name]) for name in shared)
        overlapping = len(shared) > min(len(ours), len(theirs)) / 2
        if not (alike and overlapping and self.due == other.due and self.town_version == other.town_version):
            raise InputError("The two evaluations are not of the same routes, so they cannot be compared in pairs.")


def _town_and_scenario(record: Record) -> tuple[str | None, str]:
    return record.get("town_name"), scenario_type(record)


def read_evaluation(paths: Sequence[Path]) -> Evaluation:
    """From result files, and folders of them."""
    evaluation = Evaluation({})
    file_of: dict[str, Path] = {}
    for path in (file for given in paths for file in _result_files(given)):
        check_file_size(path, MAX_BYTES)
        content = read_json(path)
        with expecting(path, "a Bench2Drive result file"):
            records = [_checked(record) for record in content["_checkpoint"]["records"]]
            if "routes" in content:  # Only `w4s drive` lists the routes that were due.
                due = {**(evaluation.due or {}), **content["routes"]}
                town_version = content.get("job", {}).get("town_version", 1)
                caveats = evaluation.caveats | Caveats.from_json(content.get("caveats", {}))
                evaluation = Evaluation(evaluation.records, due, path.parent, town_version, caveats)
        for record in records:
            name = record["route_id"]
            if name in file_of:
                where = path if file_of[name] == path else f"{file_of[name]} and {path}"
                raise InputError(f"{name} is recorded twice, in {where}. Remove the record that should not count.")
            evaluation.records[name] = record
            file_of[name] = path
    return evaluation


def read_routes(path: Path) -> dict[str, str]:
    """Each route's id and scenario type, from a file such as bench2drive_0.0.4_val.xml, or a folder of its parts."""
    files = sorted(path.glob("[!.]*.xml")) if path.is_dir() else [path]
    due: dict[str, str] = {}
    for file in files:
        for name, kind in _routes_in(file).items():
            # The benchmark splits a file into parts beside it, so a folder may list a route twice.
            if due.setdefault(name, kind) != kind:
                raise InputError(f"{name} is a {kind} in {file}, and a {due[name]} in another file of {path}.")
    if not due:
        raise InputError(f"{path} lists no routes.")
    return due


def _routes_in(path: Path) -> dict[str, str]:
    check_file_size(path, MAX_BYTES)
    try:
        routes = ElementTree.parse(path).getroot().findall("route")
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}") from error
    due = {}
    for route in routes:
        scenario = route.find(".//scenario")
        due[route_id(route.get("id"))] = "" if scenario is None else scenario.get("type", "")
    if len(due) < len(routes):
        raise InputError(f"{path} lists a route twice.")
    return due


def _result_files(path: Path) -> list[Path]:
    """A folder's merged file repeats the others, so it counts only on its own."""
    if not path.is_dir():
        return [path]
    files = sorted(path.glob("[!.]*.json"))
    parts = [file for file in files if not file.name.endswith(("merged.json", "_ability.json"))]
    chosen = parts or [file for file in files if file.name.endswith("merged.json")]
    if not chosen:
        raise InputError(f"{path} holds no result files (*.json).")
    return chosen


def _checked(record: Any) -> Record:
    """Check what the figures need of a record. Unlike a schema's message, these name the route."""
    name = record["route_id"]
    for field in ("route_id", "status", "scenario_name", "save_name"):
        if not isinstance(record.get(field), str):
            raise ValueError(f"the {field} of {name} is {record.get(field)!r}, not text")
    if not _STATUS.fullmatch(record["status"]):
        raise ValueError(f"the status of {name} is {record['status']!r}, not Perfect, Completed, Started or Failed")
    for field in ("infractions", "scores"):
        if not isinstance(record.get(field), dict):
            raise ValueError(f"{name} has no table of {field}")
    for field, events in record["infractions"].items():
        if not isinstance(events, list) or not all(isinstance(event, str) for event in events):
            raise ValueError(f"the {field} of {name} are not a list of messages")
    for field in ("score_route", "score_composed"):
        score = record["scores"].get(field)
        if type(score) not in (int, float) or not 0 <= score <= 100:
            raise ValueError(f"the {field} of {name} is {score!r}, not a number from 0 to 100")
    return record
