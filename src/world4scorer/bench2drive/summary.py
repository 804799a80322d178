"""The benchmark's figures from route records. A route that was due and has no record is a failure.

Every route weighs the same: its repetitions are averaged first.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from world4scorer.bench2drive.comfort import LOG, read_comfort
from world4scorer.bench2drive.records import Record, faults, route_of, scenario_type, succeeded
from world4scorer.errors import InputError
from world4scorer.evaluation.intervals import interval

ROUTES = 220
_TURNS = ("LeftTurn", "RightTurn", "LeftTurnEnterFlow")
_FLOWS = {"CrossingBicycleFlow", "EnterActorFlow"} | {f"{n}SignalizedJunction{t}" for n in ("", "Non") for t in _TURNS}
_CROSSINGS = {"BlockedIntersection", "OppositeVehicleTakingPriority", "OppositeVehicleRunningRedLight"}
_CROSSINGS |= {"PedestrianCrossing", "VehicleTurningRoute", "VehicleTurningRoutePedestrian"}
_OBSTACLES = ("Accident", "ConstructionObstacle", "HazardAtSideLane", "ParkedObstacle")
SIGNS = "traffic signs"
ABILITIES = {
    "overtaking": {"VehicleOpensDoorTwoWays", *_OBSTACLES, *(f"{name}TwoWays" for name in _OBSTACLES)},
    "merging": _FLOWS
    | {"HighwayExit", "HighwayCutIn", "InterurbanActorFlow", "InterurbanAdvancedActorFlow", "ParkingExit"}
    | {"MergerIntoSlowTraffic", "MergerIntoSlowTrafficV2", "SequentialLaneChange"},
    "emergency brake": _CROSSINGS
    | {"DynamicObjectCrossing", "HardBreakRoute", "ParkingCutIn", "ParkingCrossingPedestrian", "StaticCutIn"}
    | {"ControlLoss"},
    "give way": {"InvadingTurn", "YieldToEmergencyVehicle"},
    SIGNS: _FLOWS
    | _CROSSINGS
    | {"T_Junction", "VanillaNonSignalizedTurn", "VanillaNonSignalizedTurnEncounterStopsign"}
    | {"VanillaSignalizedTurnEncounterGreenLight", "VanillaSignalizedTurnEncounterRedLight"},
}
Records = Mapping[str, Record]
Due = Mapping[str, str]  # Each route's id and scenario type.
Routes = Mapping[str, list[Record]]  # Each recorded route's repetitions.


def summarise(records: Records, due: Due | None = None, logs: Path | None = None) -> dict[str, Any]:
    """Scores from 0 to 100. Without `due` there are 220 routes, and the missing ones are counted but not named."""
    routes = _by_route(records)
    names = _names(routes, due)
    scores, wins = _per_route(routes, names)
    repetitions = [len(runs) for runs in routes.values()]
    counts = sum((Counter(faults(record)) for record in records.values()), Counter[str]())
    return {
        "routes": len(names),
        "recorded": len(routes),
        "repetitions": [min(repetitions, default=0), max(repetitions, default=0)],
        "missing": [name for name in due if name not in routes] if due else None,
        "driving_score": scores.mean(),
        "driving_score_interval": interval(scores, names),
        "success": wins.mean(),
        "successes": _count(_total(routes, succeeded)),
        "completion": _total(routes, _completion) / len(names),
        "efficiency": _mean(routes, _efficiency),
        **_comfort(routes, logs),
        "infractions": dict(counts.most_common()),
        "statuses": dict(Counter(record["status"] for record in records.values()).most_common()),
        "abilities": {name: found for name in ABILITIES if (found := _ability(name, routes, due))},
    }


def lead(records: Records, others: Records, due: Due | None = None) -> dict[str, Any]:
    """By how much the first records beat the others, route by route, with 95% intervals."""
    ours, theirs = _by_route(records), _by_route(others)
    names = _names({**ours, **theirs}, due)
    leads = zip(("driving_score", "success"), _per_route(ours, names) - _per_route(theirs, names))
    return {key: {"lead": values.mean(), "interval": interval(values, names)} for key, values in leads}


def merged(records: Sequence[Record], summary: Mapping[str, Any]) -> dict[str, Any]:
    """The layout of the benchmark's merged.json."""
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
    if due and (stray := sorted(routes.keys() - due.keys())):
        raise InputError(f"{len(stray)} records, such as {stray[0]}, are of routes that the list of routes lacks.")
    if not due and len(routes) > ROUTES:
        raise InputError(f"{len(routes)} routes are recorded, and Bench2Drive has {ROUTES}. Pass --routes.")
    return list(due or [*routes, *(f"missing {k}" for k in range(ROUTES - len(routes)))])


def _per_route(routes: Routes, names: Sequence[str]) -> np.ndarray:
    """(2, routes): the score, and the percentage of successes."""
    rows = np.zeros((len(names), 2))
    for row, name in enumerate(names):
        if name in routes:
            rows[row] = np.mean([(run["scores"]["score_composed"], 100 * succeeded(run)) for run in routes[name]], 0)
    return rows.T


def _total(routes: Routes, figure: Callable[[Record], float]) -> float:
    return sum(sum(map(figure, runs)) / len(runs) for runs in routes.values())


def _mean(routes: Routes, figure: Callable[[Record], float | None]) -> float | None:
    """Over the routes for which some repetition has the figure."""
    known = [[value for value in map(figure, runs) if value is not None] for runs in routes.values()]
    means = [np.mean(values) for values in known if values]
    return float(np.mean(means)) if means else None


def _count(routes: float) -> float:
    """A number of routes is whole, unless repetitions disagree."""
    return int(routes) if routes == int(routes) else round(routes, 2)


def _completion(record: Record) -> float:
    return record["scores"]["score_route"]


def _efficiency(record: Record) -> float | None:
    messages = record["infractions"].get("min_speed_infractions", ())
    percents = [float(found[1]) for message in messages if (found := re.search(r"(\d+\.?\d*)%", message))]
    usable = [percent for percent in percents if percent <= 1000]
    return float(np.mean(usable)) if usable else None


def _comfort(routes: Routes, logs: Path | None) -> dict[str, Any]:
    """Like the benchmark's own script, this gives no mean unless every record has its log."""
    if logs is None:
        return {"comfort": None, "comfort_logs_missing": []}

    def log_of(record: Record) -> Path:
        return logs / Path(record["save_name"]).name / LOG

    absent = [log_of(run).parent.name for runs in routes.values() for run in runs if not log_of(run).is_file()]
    value = None if absent else _mean(routes, lambda record: 100 * read_comfort(log_of(record)))
    return {"comfort": value, "comfort_logs_missing": absent}


def _lawful(record: Record) -> bool:
    return not {"red_light", "stop_infraction"} & faults(record).keys()


def _ability(name: str, routes: Routes, due: Due | None) -> dict[str, Any] | None:
    """`rate` is the benchmark's, over the recorded routes; `rate_of_due` counts the missing ones as failures.

    Each is a least and a most. They differ for traffic signs alone, half of which is a test of having passed the first
    junction lawfully: for a route that ended early, only CARLA's map can tell.
    """
    found = {route: runs for route, runs in routes.items() if scenario_type(runs[0]) in ABILITIES[name]}
    expected = sum(kind in ABILITIES[name] for kind in due.values()) if due else None
    if not (found or expected):
        return None
    wins = _total(found, succeeded)

    def rate(points: Any, count: int | None) -> list[float] | None:
        return (100 * np.asarray(points) / count).tolist() if count else None

    points, more = np.array([wins, wins], np.float64), {}
    if name == SIGNS:
        surely = _total(found, lambda record: _lawful(record) and _completion(record) == 100)
        perhaps = _total(found, lambda record: _lawful(record) and _completion(record) > 0)
        passed = surely, perhaps
        # Version 0.0.3 averages that test with success. In 0.0.4 either is enough, and success implies the test.
        points, more = np.add(points, passed) / 2, {"rate_in_0.0.4": rate(passed, len(found))}
    rates = {"rate": rate(points, len(found)), "rate_of_due": rate(points, expected), **more}
    return {"successes": _count(wins), "recorded": len(found), "due": expected, **rates}
