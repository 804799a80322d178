"""What must be said beside a score. It is saved with every result, and shown by whatever reads one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Caveats:
    """The default has none."""

    missing_scenes: int = 0  # Asked for, and not in the score.
    missing_logs: int = 0
    subset: bool = False  # Only some of a split's scenes were asked for.
    seen_in_training: int = 0  # Scenes of logs that the planner trained or validated on.
    unfinished: bool = False  # The planner's training.
    no_extended_comfort: bool = False
    derived_headings: bool = False
    doubted_convention: str = ""  # Why the plans look wrong, where the user insisted on them.

    @classmethod
    def of_source(cls, source: Mapping[str, Any], left_out: int = 0) -> Caveats:
        """Those of a store's `source`, when `left_out` of the store's own scenes are not in the score."""
        return cls(
            missing_scenes=source.get("missing_scenes", 0) + left_out,
            missing_logs=source.get("missing_logs", 0),
            subset=bool(source.get("subset")),
        )

    @classmethod
    def of_result(cls, result: Mapping[str, Any]) -> Caveats:
        """Those of a saved result. One without the entry "caveats" has them spread over other entries."""
        if "caveats" in result:
            return cls.from_json(result["caveats"])
        of_scenes = cls.of_source(result.get("source", {}), result.get("left_out", 0))
        return of_scenes | cls(no_extended_comfort=result.get("extended_comfort_scenes") == 0)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Caveats:
        types = {field.name: type(field.default) for field in fields(cls)}
        for name, value in saved.items():
            if type(value) is not types.get(name):
                raise ValueError(f"it has the caveat {name} = {value!r}, which this release does not know")
        return cls(**saved)

    def to_json(self) -> dict[str, Any]:
        """Only the caveats that hold."""
        return {name: value for name, value in asdict(self).items() if value}

    def __or__(self, other: Caveats) -> Caveats:
        """Those of both. Two counts are of the same scenes, so the larger one stands."""
        return Caveats(**{name: max(value, getattr(other, name)) for name, value in asdict(self).items()})

    @property
    def incomplete(self) -> bool:
        """Whether the scenes are fewer than their split has."""
        return bool(self.missing_scenes or self.missing_logs or self.subset)

    def lines(self) -> list[str]:
        """One phrase for each caveat that holds."""
        return [_PHRASES[name].format(value) for name, value in self.to_json().items()]


_PHRASES = {
    "missing_scenes": "PARTIAL: {:,} scenes are missing or left out",
    "missing_logs": "PARTIAL: {:,} logs are missing",
    "subset": "SUBSET: these are only some of the split's scenes",
    "seen_in_training": "SEEN IN TRAINING: the planner trained or validated on the logs of {:,} scenes",
    "unfinished": "UNFINISHED: the planner has not finished training",
    "no_extended_comfort": "NO EXTENDED COMFORT: no pairs of adjacent frames were scored, so the weights sum to 14",
    "derived_headings": "DERIVED HEADINGS: the plans had only x and y, so their headings follow the path",
    "doubted_convention": "TAKEN AS GIVEN, although {}",
}
