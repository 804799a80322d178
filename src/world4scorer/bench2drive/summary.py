"""The benchmark's figures from route records. A route that was due and has no record is a failure.

Every route weighs the same: its repetitions are averaged first.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Optional, TypedDict

import numpy as np

from world4scorer.bench2drive.comfort import LOG, read_comfort
from world4scorer.bench2drive.records import Record, faults, route_of, scenario_type, succeeded
from world4scorer.errors import InputError
from world4scorer.evaluation.intervals import interval

ROUTES = 220
SIGNS = "traffic signs"
_JUNCTION_FLOWS = {
    "CrossingBicycleFlow",
    "EnterActorFlow",
    "NonSignalizedJunctionLeftTurn",
    "NonSignalizedJunctionLeftTurnEnterFlow",
    "NonSignalizedJunctionRightTurn",
    "SignalizedJunctionLeftTurn",
    "SignalizedJunctionLeftTurnEnterFlow",
    "SignalizedJunctionRightTurn",
}
_JUNCTION_CONFLICTS = {
    "BlockedIntersection",
    "OppositeVehicleRunningRedLight",
    "OppositeVehicleTakingPriority",
    "PedestrianCrossing",
    "VehicleTurningRoute",
    "VehicleTurningRoutePedestrian",
}
_OBSTACLES = ("Accident", "ConstructionObstacle", "HazardAtSideLane", "ParkedObstacle")
# The scenario types that test each of the benchmark's abilities.
ABILITIES = {
    "overtaking": {"VehicleOpensDoorTwoWays", *_OBSTACLES, *(f"{name}TwoWays" for name in _OBSTACLES)},
    "merging": {
        *_JUNCTION_FLOWS,
        "HighwayCutIn",
        "HighwayExit",
        "InterurbanActorFlow",
        "InterurbanAdvancedActorFlow",
        "MergerIntoSlowTraffic",
        "MergerIntoSlowTrafficV2",
        "ParkingExit",
        "SequentialLaneChange",
    },
    "emergency brake": {
        *_JUNCTION_CONFLICTS,
        "ControlLoss",
        "DynamicObjectCrossing",
        "HardBreakRoute",
        "ParkingCrossingPedestrian",
        "ParkingCutIn",
        "StaticCutIn",
    },
    "give way": {"InvadingTurn", "YieldToEmergencyVehicle"},
    SIGNS: {
        *_JUNCTION_FLOWS,
        *_JUNCTION_CONFLICTS,
        "T_Junction",
        "VanillaNonSignalizedTurn",
        "VanillaNonSignalizedTurnEncounterStopsign",
        "VanillaSignalizedTurnEncounterGreenLight",
        "VanillaSignalizedTurnEncounterRedLight",
    },
}
Records = Mapping[str, Record]
Due = Mapping[str, str]  # Each route's id and scenario type.
Routes = Mapping[str, list[Record]]  # Each recorded route's repetitions.
Bounds = Optional[list[float]]  # A least and a most, or None where there are too few routes to tell.

_SignsRate = TypedDict("_SignsRate", {"rate_in_0.0.4": Bounds}, total=False)


class Ability(_SignsRate):
    """Rates are percentages, each a least and a most.

    The two differ for traffic signs alone, half of which is a test of having passed the first junction lawfully.
    For a route that ended early, only CARLA's map can tell.
    """

    successes: float
    recorded: int
    due: Optional[int]
    rate: Bounds  # The benchmark's rate, over the recorded routes.
    rate_of_due: Bounds  # This one counts the missing routes as failures.


class _Repetitions(TypedDict, total=False):
    repetitions: list[int]  # The fewest and the most of any route. Drives of release 0.1 lack the entry.


class Summary(_Repetitions):
    """Scores and rates run from 0 to 100."""

    routes: int
    recorded: int
    missing: Optional[list[str]]  # None without a list of routes.
    driving_score: float
    driving_score_interval: Bounds
    success: float
    successes: float  # A count of routes.
    completion: float
    efficiency: Optional[float]
    comfort: Optional[float]
    comfort_logs_missing: list[str]
    infractions: dict[str, int]
    statuses: dict[str, int]
    abilities: dict[str, Ability]


class Lead(TypedDict):
    """A paired difference in points, with its 95% interval."""

    lead: float
    interval: Bounds


class _Checkpoint(TypedDict):
    records: list[Record]


# The entries of the benchmark's merged.json. Its success rate runs from 0 to 1.
Merged = TypedDict(
    "Merged", {"_checkpoint": _Checkpoint, "driving score": float, "success rate": float, "eval num": int}
)


def summarise(records: Records, due: Due | None = None, logs: Path | None = None) -> Summary:
    """Without `due` there are 220 routes, and the missing ones are counted but not named."""
    routes = _by_route(records)
    names = _names(routes, due)
    scores, success = _per_route(routes, names)
    repetitions = [len(runs) for runs in routes.values()]
    comfort, missing_logs = _comfort(routes, logs)
    infractions = Counter[str]()
    for record in records.values():
        infractions.update(faults(record))
    statuses = Counter(record["status"] for record in records.values())
    abilities = {name: _ability(name, routes, due) for name in ABILITIES}
    return {
        "routes": len(names),
        "recorded": len(routes),
        "repetitions": [min(repetitions, default=0), max(repetitions, default=0)],
        "missing": [name for name in due if name not in routes] if due else None,
        "driving_score": scores.mean(),
        "driving_score_interval": interval(scores, names),
        "success": success.mean(),
        "successes": _count(_total(routes, succeeded)),
        "completion": _total(routes, _completion) / len(names),
        "efficiency": _mean(routes, _efficiency),
        "comfort": comfort,
        "comfort_logs_missing": missing_logs,
        "infractions": dict(infractions.most_common()),
        "statuses": dict(statuses.most_common()),
        "abilities": {name: ability for name, ability in abilities.items() if ability},
    }


def lead(records: Records, others: Records, due: Due | None = None) -> dict[str, Lead]:
    """By how much the first records beat the others, route by route, in Driving Score and in success."""
    ours, theirs = _by_route(records), _by_route(others)
    names = _names({**ours, **theirs}, due)
    scores, success = _per_route(ours, names) - _per_route(theirs, names)
    return {
        "driving_score": Lead(lead=scores.mean(), interval=interval(scores, names)),
        "success": Lead(lead=success.mean(), interval=interval(success, names)),
    }


def merged(records: Sequence[Record], summary: Summary) -> Merged:
    return {
        "_checkpoint": {"records": list(records)},
        "driving score": summary["driving_score"],
        "success rate": summary["success"] / 100,
        "eval num": len(records),
    }


def _by_route(records: Records) -> Routes:
    routes: dict[str, list[Record]] = {}
    for name, record in records.items():
        routes.setdefault(route_of(name), []).append(record)
    return routes


def _names(routes: Routes, due: Due | None) -> list[str]:
    """The routes that count, whether or not they were recorded."""
    if due:
        stray = sorted(routes.keys() - due.keys())
        if stray:
            raise InputError(f"{len(stray)} records, such as {stray[0]}, are of routes that the list of routes lacks.")
        return list(due)
    if len(routes) > ROUTES:
        raise InputError(f"{len(routes)} routes are recorded, and Bench2Drive has {ROUTES}. Pass --routes.")
    return [*routes, *(f"missing {k}" for k in range(ROUTES - len(routes)))]


def _per_route(routes: Routes, names: Sequence[str]) -> np.ndarray:
    """(2, routes): the score, and the percentage of successes."""
    rows = np.zeros((len(names), 2))
    for row, name in enumerate(names):
        if name in routes:
            rows[row] = np.mean([(run["scores"]["score_composed"], 100 * succeeded(run)) for run in routes[name]], 0)
    return rows.T


def _total(routes: Routes, figure: Callable[[Record], float]) -> float:
    """The sum over routes of a figure's mean over each route's repetitions."""
    return sum(sum(map(figure, runs)) / len(runs) for runs in routes.values())


def _mean(routes: Routes, figure: Callable[[Record], float | None]) -> float | None:
    """The mean over the routes for which some repetition has the figure."""
    known = [[value for value in map(figure, runs) if value is not None] for runs in routes.values()]
    means = [np.mean(values) for values in known if values]
    return float(np.mean(means)) if means else None


def _count(routes: float) -> float:
    """A number of routes is whole, unless repetitions disagree."""
    return int(routes) if routes == int(routes) else round(routes, 2)


def _completion(record: Record) -> float:
    return record["scores"]["score_route"]


def _efficiency(record: Record) -> float | None:
    """The car's mean speed as a percentage of the traffic's. As in the benchmark, values above 1000 are left out."""
    messages = record["infractions"].get("min_speed_infractions", ())
    matches = [re.search(r"(\d+\.?\d*)%", message) for message in messages]
    percents = [float(match[1]) for match in matches if match]
    usable = [percent for percent in percents if percent <= 1000]
    return float(np.mean(usable)) if usable else None


def _comfort(routes: Routes, logs: Path | None) -> tuple[float | None, list[str]]:
    """The mean comfort, and the logs that are missing. As in the benchmark, one missing log leaves no mean."""
    if logs is None:
        return None, []

    def log_of(record: Record) -> Path:
        return logs / Path(record["save_name"]).name / LOG

    missing = [log_of(run).parent.name for runs in routes.values() for run in runs if not log_of(run).is_file()]
    if missing:
        return None, missing
    return _mean(routes, lambda record: 100 * read_comfort(log_of(record))), []


def _lawful(record: Record) -> bool:
    return not {"red_light", "stop_infraction"} & faults(record).keys()


def _ability(name: str, routes: Routes, due: Due | None) -> Ability | None:
    """None if no route, recorded or due, tests the ability."""
    tested = {route: runs for route, runs in routes.items() if scenario_type(runs[0]) in ABILITIES[name]}
    expected = sum(kind in ABILITIES[name] for kind in due.values()) if due else None
    if not (tested or expected):
        return None
    successes = _total(tested, succeeded)
    points = [successes, successes]
    if name == SIGNS:
        # Version 0.0.3 averages the test of the first junction with success.
        points = [(successes + passed) / 2 for passed in _passed_first_junction(tested)]
    ability = Ability(
        successes=_count(successes),
        recorded=len(tested),
        due=expected,
        rate=_percentages(points, len(tested)),
        rate_of_due=_percentages(points, expected),
    )
    if name == SIGNS:
        # In version 0.0.4 either is enough, and success implies the test.
        ability["rate_in_0.0.4"] = _percentages(_passed_first_junction(tested), len(tested))
    return ability


def _passed_first_junction(routes: Routes) -> tuple[float, float]:
    """How many routes surely passed it lawfully, and how many perhaps did."""
    surely = _total(routes, lambda record: _lawful(record) and _completion(record) == 100)
    perhaps = _total(routes, lambda record: _lawful(record) and _completion(record) > 0)
    return surely, perhaps


def _percentages(points: Sequence[float], routes: int | None) -> Bounds:
    return [100 * value / routes for value in points] if routes else None
