"""The devkit's split YAMLs, read from the user's copy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from world4scorer.errors import InputError, some
from world4scorer.formats.hydra_files import YamlMapping, compose, read_yaml
from world4scorer.formats.pickles import expecting
from world4scorer.scene.log import HISTORY_FRAMES
from world4scorer.scene.store_index import Group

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
    groups: tuple[Group, ...] = ()
    validation_logs: tuple[str, ...] = ()

    def lists(self, token: str) -> bool:
        return self.tokens is None or token in self.tokens

    def lists_synthetic(self, log_name: str, token: str) -> bool:
        """Whether none of the split's lists rules out this synthetic scene."""
        if self.logs is not None and log_name not in self.logs:
            return False
        return all(listed is None or token in listed for listed in (self.synthetic_tokens, self.stage_two_tokens))

    @property
    def listed_second_stage(self) -> frozenset[str]:
        """The second-stage tokens that the split asks for by name."""
        if self.synthetic and self.stage_two_tokens:
            return self.stage_two_tokens
        return frozenset()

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
        history = _count(rules, "num_history_frames", HISTORY_FRAMES + 1)
        if history != HISTORY_FRAMES + 1:
            raise InputError(
                f"{path} has num_history_frames: {history}, which is unsupported. "
                f"Set it to {HISTORY_FRAMES + 1}, as in every official split: neither metric reads more."
            )
        future = _count(rules, "num_future_frames", 10)
        data_split = top.get("data_split")
        if data_split is not None and not isinstance(data_split, str):
            raise ValueError("data_split must be a folder's name")
        # The devkit keeps its lists of logs in a folder `training`, a few levels above its splits.
        list_folders = [path.parent, *(above / "training" for above in list(path.absolute().parents)[:4])]
        return Split(
            name=path.stem,
            data_split=data_split,
            future_frames=future,
            interval=_count(rules, "frame_interval", history + future, least=1),
            has_route=_flag(rules, "has_route", True),
            max_scenes=_count(rules, "max_scenes", 0) if "max_scenes" in rules else None,
            logs=_names(rules, "log_names"),
            tokens=_names(rules, "tokens"),
            synthetic=_flag(rules, "include_synthetic_scenes", False),
            synthetic_tokens=_names(rules, "synthetic_scene_tokens"),
            stage_two_tokens=_names(rules, "reactive_synthetic_initial_tokens"),
            groups=_groups(top.get("reactive_all_mapping", ())),
            validation_logs=validation_logs(list_folders),
        )


def validation_logs(folders: Iterable[Path]) -> tuple[str, ...]:
    """From the devkit's lists of logs, in the first of the folders that has them."""
    for folder in folders:
        if (folder / LOG_LISTS).is_file():
            return tuple(read_yaml(folder / LOG_LISTS).get("val_logs") or ())
    return ()


def _groups(listed: Any) -> tuple[Group, ...]:
    groups = []
    for now, previous, pairs in listed:
        second_stage = tuple((later, earlier) for later, earlier in pairs)
        groups.append((now, previous, second_stage))
    return tuple(groups)


def _scene_filter(top: YamlMapping) -> YamlMapping:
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


def _without_nulls(content: YamlMapping) -> YamlMapping:
    return {key: value for key, value in content.items() if value is not None}


def _count(rules: YamlMapping, key: str, default: int, least: int = 0) -> int:
    text = rules.get(key, str(default))
    if not (isinstance(text, str) and text.replace("_", "").isdecimal() and int(text) >= least):
        raise ValueError(f"{key} must be a whole number from {least} up")
    return int(text)


def _flag(rules: YamlMapping, key: str, default: bool) -> bool:
    text = rules.get(key, str(default))
    if not isinstance(text, str) or text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f"{key} must be true or false")
    return text.lower() in ("true", "yes", "on")


def _names(rules: YamlMapping, key: str) -> frozenset[str] | None:
    if key not in rules:
        return None
    names = rules[key]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{key} must be a list of names")
    return frozenset(names)
