"""YAML files that inherit from others through Hydra's `defaults` list. What we cannot compose as it does is refused."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from world4scorer.errors import InputError

MAX_BYTES = 64 << 20  # navtrain takes under 3 MB.
_MAX_DEPTH = 50
_NULLS = ("null", "Null", "NULL", "~", "")
_FILE_NAME = re.compile(r"[\w-][\w.-]*")
_GROUP = re.compile(r"(override )?(\w+)")
_PACKAGE_HEADER = re.compile(rb"^(\xef\xbb\xbf)?#\s*@package\s+(?!\s|_group_\s)", re.MULTILINE)


class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """Scalars stay text, since a token such as 1234e56789012345 would otherwise become a number. A null is None."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, Any]:
        content = super().construct_mapping(node, deep)
        if len(content) < len(node.value):
            repeated, _ = Counter(key.value for key, _ in node.value).most_common(1)[0]
            raise yaml.YAMLError(f"it has the key {repeated} twice.")
        return {key: None if value in _NULLS else value for key, value in content.items()}


def read_yaml(path: Path) -> dict[str, Any]:
    """One file's own keys and values."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB for a split.")
    text, depth = path.read_bytes(), 0
    if _PACKAGE_HEADER.search(text):
        raise InputError(f"{path} moves its keys with `# @package`, which is unsupported.")
    try:
        for event in yaml.parse(text, _Loader):  # PyYAML's loader recurses in C, and would crash the process.
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                raise InputError(f"{path} is not a NAVSIM split: it nests over {_MAX_DEPTH} deep.")
            if isinstance(event, yaml.ScalarEvent) and ("${" in event.value or event.value == "???"):
                raise InputError(f"{path} leaves {event.value} to be filled in, which is unsupported. Write the value.")
        content = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a NAVSIM split: it holds no keys and values.")
    return content


def compose(path: Path) -> dict[str, Any]:
    """A file merged with those in its `defaults`, in their order. Its own keys come last unless `_self_` is listed.

    An entry is a file beside it (`base`), a file of a group's folder whose keys go under the group's name
    (`group: name`), or another choice for a group that an inherited file names (`override group: name`).
    """
    composer = _Composer()
    content = composer.compose(path)
    if unused := composer.overrides.keys() - composer.groups:
        raise InputError(f"{path} overrides {min(unused).name}, which none of its defaults names.")
    return content


class _Composer:
    def __init__(self) -> None:
        self.overrides: dict[Path, str] = {}  # By the group's folder. The outermost file's choice stands.
        self.groups: set[Path] = set()
        self.files: set[Path] = set()

    def compose(self, path: Path) -> dict[str, Any]:
        self.files.add(path)
        own = read_yaml(path)
        entries = _defaults(path, own.pop("defaults", None) or [])
        for override, group, name in entries:
            if override:
                self.overrides.setdefault(path.parent / group, name)
        content: dict[str, Any] = {}
        for override, group, name in entries:
            if override:
                continue
            if group:
                part = {group: self._inherit(path, self._choose(path, group, name))}
            else:
                part = own if name == "_self_" else self._inherit(path, path.with_name(f"{name}.yaml"))
            content = _merge(content, part)
        return content

    def _choose(self, path: Path, group: str, name: str) -> Path:
        folder = path.parent / group
        if folder in self.groups:
            raise InputError(f"The defaults of {path} name {group} twice. Write `override {group}` to replace one.")
        self.groups.add(folder)
        return folder / f"{self.overrides.get(folder, name)}.yaml"

    def _inherit(self, path: Path, parent: Path) -> dict[str, Any]:
        if not parent.is_file():
            raise InputError(f"The defaults of {path} need {parent}, which does not exist.")
        if parent in self.files:
            raise InputError(f"The defaults of {path} take in {parent} a second time.")
        return self.compose(parent)


def _defaults(path: Path, listed: Any) -> list[tuple[bool, str, str]]:
    """For each entry: whether it overrides, its group or "", and the file's name without .yaml."""
    if not isinstance(listed, list):
        raise InputError(f"In {path}, defaults must be a list.")
    entries = []
    for number, entry in enumerate(listed if "_self_" in listed else [*listed, "_self_"], 1):
        key, name = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else (None, entry)
        group = None if key is None else _GROUP.fullmatch(key)
        if not (isinstance(name, str) and _FILE_NAME.fullmatch(name)) or (key is not None and not group):
            shown = key or (name if isinstance(name, str) else f"number {number}")
            raise InputError(
                f"In the defaults of {path}, the entry {shown} is unsupported. "
                "Write `NAME`, `scene_filter: NAME`, `override scene_filter: NAME` or `_self_`."
            )
        name = name.removesuffix(".yaml")
        entries.append((bool(group[1]), group[2], name) if group else (False, "", name))
    return entries


def _merge(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """A group's keys are merged one by one. Any other value replaces the earlier one, be it a list or a null."""
    merged = {**earlier, **later}
    for key in earlier.keys() & later.keys():
        if isinstance(earlier[key], dict) and isinstance(later[key], dict):
            merged[key] = {**earlier[key], **later[key]}
    return merged
