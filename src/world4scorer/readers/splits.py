"""The devkit's split YAMLs, read from the user's copy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from world4scorer.errors import InputError
from world4scorer.readers.pickles import expecting
from world4scorer.scene.log import HISTORY_FRAMES

DEVKIT_CONFIG = "navsim/planning/script/config"
LOG_LISTS = "default_train_val_test_log_split.yaml"
MAX_BYTES = 64 << 20  # navtrain takes under 3 MB.
_MAX_DEPTH = 50
# Every scalar stays text, since a token such as 1234e56789012345 would otherwise become a number.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("null", "Null", "NULL", "~", "")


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
    top = _read_yaml(path)
    with expecting(path, "a NAVSIM split"):
        rules = top if "num_history_frames" in top or "tokens" in top or "log_names" in top else {}
        for default in top.get("defaults", ()):
            if isinstance(default, dict) and "scene_filter" in default:
                rules = _read_yaml(path.parent / "scene_filter" / f"{default['scene_filter']}.yaml")
        rules = {**rules, **_present(top.get("scene_filter", {}))}
        if not rules:
            raise ValueError("it has no scene filter")
        if int(rules.get("num_history_frames", 4)) != HISTORY_FRAMES + 1:
            raise ValueError(f"num_history_frames must be {HISTORY_FRAMES + 1}")
        future = int(rules.get("num_future_frames", 10))
        interval = int(rules.get("frame_interval", future + HISTORY_FRAMES + 1))
        if future < 0 or interval < 1:
            raise ValueError("num_future_frames or frame_interval is out of range")
        groups = top.get("reactive_all_mapping", ())
        return Split(
            name=path.stem,
            data_split=top.get("data_split"),
            future_frames=future,
            interval=interval,
            has_route=_flag(rules.get("has_route", "true")),
            max_scenes=int(rules["max_scenes"]) if "max_scenes" in rules else None,
            logs=_names(rules, "log_names"),
            tokens=_names(rules, "tokens"),
            synthetic=_flag(rules.get("include_synthetic_scenes", "false")),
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
    return next((tuple(_read_yaml(file).get("val_logs", ())) for file in files if file.is_file()), ())


def _read_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB for a split.")
    try:
        text, depth = path.read_bytes(), 0
        for event in yaml.parse(text, _LOADER):  # PyYAML's loader recurses in C, and would crash the process.
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                raise InputError(f"{path} is not a NAVSIM split: it nests over {_MAX_DEPTH} deep.")
        content = yaml.load(text, _LOADER)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a NAVSIM split: it holds no keys and values.")
    return _present(content)


def _present(content: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if value not in _NULLS}


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "yes", "on")


def _names(rules: dict[str, Any], key: str) -> frozenset[str] | None:
    if isinstance(rules.get(key), (str, dict)):
        raise ValueError(f"{key} must be a list")
    return frozenset(rules[key]) if key in rules else None
