"""What must be said beside a score. It is saved with every result, and shown by whatever reads one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import reduce
from operator import or_
from typing import Any


@dataclass(frozen=True)
class Caveats:
    """The caveats of one score. By default there are none."""

    missing_scenes: int = 0  # Scenes that were asked for, and are not in the score.
    missing_logs: int = 0
    subset: bool = False  # Only some of a split's scenes were asked for.
    seen_in_training: int = 0  # Scenes of logs that the planner trained or validated on.
    unfinished: bool = False  # The planner has not finished training.
    photographs: bool = False  # Photographs were shown to a planner that was trained on drawn cameras.
    no_extended_comfort: bool = False
    derived_headings: bool = False
    doubted_convention: str = ""  # Why the plans look wrong, where the user insisted on them.

    @classmethod
    def of_source(cls, source: Mapping[str, Any], left_out: int = 0) -> Caveats:
        """The caveats of a store's `source`, when `left_out` of the store's own scenes are not in the score."""
        return cls(
            missing_scenes=source.get("missing_scenes", 0) + left_out,
            missing_logs=source.get("missing_logs", 0),
            subset=bool(source.get("subset")),
        )

    @classmethod
    def of_result(cls, result: Mapping[str, Any]) -> Caveats:
        """The caveats of a saved result. Release 0.1 spread them over other entries than "caveats"."""
        if "caveats" in result:
            return cls.from_json(result["caveats"])
        of_scenes = cls.of_source(result.get("source", {}), result.get("left_out", 0))
        return of_scenes | cls(
            seen_in_training=result.get("scenes_seen_in_training", 0),
            no_extended_comfort=result.get("extended_comfort_scenes") == 0,
        )

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Caveats:
        types = {field.name: type(field.default) for field in fields(cls)}
        for name, value in saved.items():
            if type(value) is not types.get(name):
                raise ValueError(f"it has the caveat {name} = {value!r}, which this release does not know")
        return cls(**saved)

    def to_json(self) -> dict[str, int | str]:
        """Only the caveats that hold, by the names of their fields."""
        return {name: value for name, value in asdict(self).items() if value}

    def __or__(self, other: Caveats) -> Caveats:
        """The caveats of both. Two counts are of the same scenes, so the larger one stands."""
        return Caveats(**{name: max(value, getattr(other, name)) for name, value in asdict(self).items()})

    @property
    def incomplete(self) -> bool:
        """Whether the scenes are fewer than their split has."""
        return bool(self.missing_scenes or self.missing_logs or self.subset)

    @property
    def of_planner(self) -> Caveats:
        """The caveats that stay with the plans, whichever scenes they are scored on."""
        return replace(self, missing_scenes=0, missing_logs=0, subset=False, no_extended_comfort=False)

    def lines(self) -> list[str]:
        """One phrase for each caveat that holds."""
        return [_PHRASES[name].format(value) for name, value in self.to_json().items()]


NO_CAVEATS = Caveats()


def planner_caveats(evaluation: Mapping[str, Any]) -> dict[str, Caveats]:
    """All that hold for each planner of an evaluation's `results.json`: of the scenes, its own, and its scores'."""
    caveats = {}
    for name, entry in evaluation["planners"].items():
        results = [evaluation, entry, *entry["details"].values()]
        caveats[name] = reduce(or_, map(Caveats.of_result, results))
    return caveats


def evaluation_lines(evaluation: Mapping[str, Any]) -> list[str]:
    """The caveats that all its planners share, and then each one's own after its name."""
    lines = {name: caveats.lines() for name, caveats in planner_caveats(evaluation).items()}
    first_planner = next(iter(lines))
    shared = [line for line in lines[first_planner] if all(line in lines[name] for name in lines)]
    individual = [f"{name}: {line}" for name in lines for line in lines[name] if line not in shared]
    return shared + individual


def unused_lines(source: Mapping[str, Any]) -> list[str]:
    """What a store's source held that gave no scene. The split is whole without it, so it is no caveat."""
    return [phrase.format(source[count]) for count, phrase in _UNUSED.items() if source.get(count)]


_UNUSED = {
    "logs_without_scenes": "{:,} logs gave no scene",
    "second_stage_left_out": "{:,} second-stage scenes are left out",
}
_PHRASES = {
    "missing_scenes": "PARTIAL: {:,} scenes are missing or left out",
    "missing_logs": "PARTIAL: {:,} logs are missing",
    "subset": "SUBSET: these are only some of the split's scenes",
    "seen_in_training": "SEEN IN TRAINING: the planner trained or validated on the logs of {:,} scenes",
    "unfinished": "UNFINISHED: the planner has not finished training",
    "photographs": "PHOTOGRAPHS: the planner was trained on drawn cameras, and was shown photographs",
    "no_extended_comfort": "NO EXTENDED COMFORT: no pairs of adjacent frames were scored, so the weights sum to 14",
    "derived_headings": "DERIVED HEADINGS: the plans had only x and y, so their headings follow the path",
    "doubted_convention": "TAKEN AS GIVEN, although {}",
}
