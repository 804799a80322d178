"""The benchmark's figures from route records. A route that was due and has no record is a failure."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from world4scorer.bench2drive.comfort import LOG, read_comfort
from world4scorer.bench2drive.records import Record, faults, scenario_type, succeeded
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


def summarise(records: Records, due: Due | None = None, logs: Path | None = None) -> dict[str, Any]:
    """Scores from 0 to 100. Without `due` there are 220 routes, and the missing ones are counted but not named."""
    names = _names(records, due)
    scores, wins = _per_route(records, names)
    speeds = [speed for speed in map(_efficiency, records.values()) if speed is not None]
    counts = sum((Counter(faults(record)) for record in records.values()), Counter[str]())
    return {
        "routes": len(names),
        "recorded": len(records),
        "missing": [name for name in due if name not in records] if due else None,
        "driving_score": scores.mean(),
        "driving_score_interval": interval(scores, names),
        "success": wins.mean(),
        "successes": int(np.count_nonzero(wins)),
        "completion": sum(record["scores"]["score_route"] for record in records.values()) / len(names),
        "efficiency": np.mean(speeds) if speeds else None,
        **_comfort(records.values(), logs),
        "infractions": dict(counts.most_common()),
        "statuses": dict(Counter(record["status"] for record in records.values()).most_common()),
        "abilities": {name: found for name in ABILITIES if (found := _ability(name, records, due))},
    }


def lead(records: Records, others: Records, due: Due | None = None) -> dict[str, Any]:
    """By how much the first records beat the others, route by route, with 95% intervals."""
    names = _names({**records, **others}, due)
    leads = zip(("driving_score", "success"), _per_route(records, names) - _per_route(others, names))
    return {key: {"lead": values.mean(), "interval": interval(values, names)} for key, values in leads}


def merged(records: Sequence[Record], summary: Mapping[str, Any]) -> dict[str, Any]:
    """The layout of the benchmark's merged.json."""
    return {
        "_checkpoint": {"records": list(records)},
        "driving score": summary["driving_score"],
        "success rate": summary["success"] / 100,
        "eval num": len(records),
    }


def _names(records: Records, due: Due | None) -> list[str]:
    if due and (stray := sorted(records.keys() - due.keys())):
        raise InputError(f"{len(stray)} records, such as {stray[0]}, are of routes that the list of routes lacks.")
    if not due and len(records) > ROUTES:
        raise InputError(f"There are {len(records)} records, and Bench2Drive has {ROUTES} routes. Pass --routes.")
    return list(due or [*records, *(f"missing {k}" for k in range(ROUTES - len(records)))])


def _per_route(records: Records, names: Sequence[str]) -> np.ndarray:
    """(2, routes): the score, and 100 for a success."""
    rows = [(r["scores"]["score_composed"], 100 * succeeded(r)) if r else (0, 0) for r in map(records.get, names)]
    return np.array(rows, np.float64).T


def _efficiency(record: Record) -> float | None:
    messages = record["infractions"].get("min_speed_infractions", ())
    percents = [float(found[1]) for message in messages if (found := re.search(r"(\d+\.?\d*)%", message))]
    usable = [percent for percent in percents if percent <= 1000]
    return float(np.mean(usable)) if usable else None


def _comfort(records: Iterable[Record], logs: Path | None) -> dict[str, Any]:
    """Like the benchmark's own script, this gives no mean unless every recorded route has its log."""
    paths = [logs / Path(record["save_name"]).name / LOG for record in records] if logs else []
    absent = [path.parent.name for path in paths if not path.is_file()]
    value = 100 * np.mean([read_comfort(path) for path in paths]) if paths and not absent else None
    return {"comfort": value, "comfort_logs_missing": absent}


def _ability(name: str, records: Records, due: Due | None) -> dict[str, Any] | None:
    """`rate` is the benchmark's, over the recorded routes; `rate_of_due` counts the missing ones as failures.

    Each is a least and a most. They differ for traffic signs alone, half of which is a test of having passed the first
    junction lawfully: for a route that ended early, only CARLA's map can tell.
    """
    found = [record for record in records.values() if scenario_type(record) in ABILITIES[name]]
    expected = sum(kind in ABILITIES[name] for kind in due.values()) if due else None
    if not (found or expected):
        return None
    wins = sum(map(succeeded, found))

    def rate(points: Any, count: int | None) -> list[float] | None:
        return (100 * np.asarray(points) / count).tolist() if count else None

    points, more = np.array([wins, wins], np.float64), {}
    if name == SIGNS:
        lawful = [r for r in found if not {"red_light", "stop_infraction"} & faults(r).keys()]
        ends = [r["scores"]["score_route"] for r in lawful]
        passed = sum(end == 100 for end in ends), sum(end > 0 for end in ends)
        # Version 0.0.3 averages that test with success. In 0.0.4 either is enough, and success implies the test.
        points, more = np.add(points, passed) / 2, {"rate_in_0.0.4": rate(passed, len(found))}
    rates = {"rate": rate(points, len(found)), "rate_of_due": rate(points, expected), **more}
    return {"successes": wins, "recorded": len(found), "due": expected, **rates}
