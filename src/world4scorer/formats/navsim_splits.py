"""The devkit's split YAMLs, read from the user's copy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from world4scorer.errors import InputError, some
from world4scorer.formats.hydra_files import compose, read_yaml
from world4scorer.formats.pickles import expecting
from world4scorer.scene.log import HISTORY_FRAMES

DEVKIT_CONFIG = "navsim/planning/script/config"
LOG_LISTS = "default_train_val_test_log_split.yaml"
_SPLIT_KEYS = {"data_split", "scene_filter", "reactive_all_mapping"}
_FILTER_KEYS = {
    *("num_history_frames", "num_future_frames", "frame_interval", "has_route", "max_scenes", "log_names", "tokens"),
    *("include_synthetic_scenes", "synthetic_scene_tokens", "reactive_synthetic_initial_tokens"),
    # The devkit takes these too, but they choose no scene of an official run.
    *("_target_", "_convert_", "all_mapping", "non_reactive_synthetic_initial_tokens"),
}


@dataclass(frozen=True)
class Split:
    """Which scenes to take. The defaults take them all; None means no limit."""

    name: str = ""
    data_split: str | None = None
    future_frames: int = 10
    interval: int = 1
    has_route: bool = True
    max_scenes: int | None = None
    logs: frozenset[str] | None = None
    tokens: frozenset[str] | None = None
    synthetic: bool = False
    synthetic_tokens: frozenset[str] | None = None  # None: those that follow a chosen scene.
    stage_two_tokens: frozenset[str] | None = None
    groups: tuple[Any, ...] = ()  # Two-stage groups: (now, previous, ((now, previous), ...)).
    validation_logs: tuple[str, ...] = ()

    def lists(self, token: str) -> bool:
        return self.tokens is None or token in self.tokens

    @property
    def why_scenes_may_be_missed(self) -> str:
        """A sentence for the message about listed scenes that were not found, or ""."""
        if self.tokens is None or self.interval == 1:
            return ""
        return f"Its frame_interval is {self.interval}, so it skips most frames; set frame_interval: 1 to try them all."


def find_split(name: str, folders: Iterable[Path]) -> Path:
    """A split given as a file, or by its name in one of the folders."""
    folders = list(folders)
    for path in (Path(name), *(folder / f"{name}.yaml" for folder in folders)):
        if path.is_file():
            return path
    known = sorted({path.stem for folder in folders for path in folder.glob("*.yaml")})
    hint = f"Known splits: {', '.join(known)}." if known else "Give its YAML file, or the devkit's folder as --devkit."
    raise InputError(f"There is no split {name!r}. {hint}")


def read_split(path: Path) -> Split:
    """A split file, or a bare scene filter."""
    with expecting(path, "a NAVSIM split"):
        top = _without_nulls(compose(path))
        rules = _scene_filter(top)
        if (history := _count(rules, "num_history_frames", HISTORY_FRAMES + 1)) != HISTORY_FRAMES + 1:
            raise InputError(
                f"{path} has num_history_frames: {history}, which is unsupported. "
                f"Set it to {HISTORY_FRAMES + 1}, as in every official split: neither metric reads more."
            )
        future = _count(rules, "num_future_frames", 10)
        groups = top.get("reactive_all_mapping", ())
        if not isinstance(top.get("data_split", ""), str):
            raise ValueError("data_split must be a folder's name")
        return Split(
            name=path.stem,
            data_split=top.get("data_split"),
            future_frames=future,
            interval=_count(rules, "frame_interval", history + future, least=1),
            has_route=_flag(rules, "has_route", True),
            max_scenes=_count(rules, "max_scenes", 0) if "max_scenes" in rules else None,
            logs=_names(rules, "log_names"),
            tokens=_names(rules, "tokens"),
            synthetic=_flag(rules, "include_synthetic_scenes", False),
            synthetic_tokens=_names(rules, "synthetic_scene_tokens"),
            stage_two_tokens=_names(rules, "reactive_synthetic_initial_tokens"),
            groups=tuple((now, before, tuple((a, b) for a, b in pairs)) for now, before, pairs in groups),
            validation_logs=validation_logs(
                [path.parent, *(up / "training" for up in list(path.absolute().parents)[:4])]
            ),
        )


def validation_logs(folders: Iterable[Path]) -> tuple[str, ...]:
    """From the devkit's lists of logs, in the first of the folders that has them."""
    files = (folder / LOG_LISTS for folder in folders)
    return next((tuple(read_yaml(file).get("val_logs") or ()) for file in files if file.is_file()), ())


def _scene_filter(top: dict[str, Any]) -> dict[str, Any]:
    """The entry `scene_filter`, or else the file's own keys. A key that would have no effect is refused."""
    outside = {key: value for key, value in top.items() if key not in _SPLIT_KEYS}
    rules = top.get("scene_filter", outside)
    if not isinstance(rules, dict):
        raise ValueError("scene_filter must hold keys and values. To name a file, list it under defaults")
    if unknown := [key for key in {**outside, **rules} if key not in _FILTER_KEYS]:
        known = ", ".join(sorted(_FILTER_KEYS))
        raise ValueError(f"it has the unknown keys {some(unknown)}. A scene filter takes {known}")
    if outside and "scene_filter" in top:
        raise ValueError(f"{some(outside)} must stand under scene_filter; the devkit would ignore it here")
    if not rules:
        raise ValueError("it has no scene filter")
    return _without_nulls(rules)


def _without_nulls(content: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if value is not None}


def _count(rules: dict[str, Any], key: str, default: int, least: int = 0) -> int:
    text = rules.get(key, str(default))
    if not (isinstance(text, str) and text.replace("_", "").isdecimal() and int(text) >= least):
        raise ValueError(f"{key} must be a whole number from {least} up")
    return int(text)


def _flag(rules: dict[str, Any], key: str, default: bool) -> bool:
    text = rules.get(key, str(default))
    if not isinstance(text, str) or text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f"{key} must be true or false")
    return text.lower() in ("true", "yes", "on")


def _names(rules: dict[str, Any], key: str) -> frozenset[str] | None:
    if key not in rules:
        return None
    if not isinstance(rules[key], list) or not all(isinstance(name, str) for name in rules[key]):
        raise ValueError(f"{key} must be a list of names")
    return frozenset(rules[key])
