"""YAML files that inherit from others through Hydra's `defaults` list. What we cannot compose as it does is refused."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple, Union

import yaml

from world4scorer.errors import InputError
from world4scorer.formats.limits import MB, check_file_size

MAX_BYTES = 64 * MB  # navtrain takes under 3 MB.
_MAX_DEPTH = 50
_NULLS = ("null", "Null", "NULL", "~", "")
_FILE_NAME = re.compile(r"[\w-][\w.-]*")
_GROUP = re.compile(r"(override )?(\w+)")
_PACKAGE_HEADER = re.compile(rb"^(\xef\xbb\xbf)?#\s*@package\s+(?!\s|_group_\s)", re.MULTILINE)


YamlMapping = dict[str, Union[str, list[Any], dict[str, Any], None]]  # Every scalar is text, or a null.


class _Default(NamedTuple):
    """One entry of a `defaults` list."""

    overrides: bool
    group: str  # Empty for a file beside this one.
    name: str  # The file's name without .yaml, or `_self_`.


class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """Scalars stay text, since a token such as 1234e56789012345 would otherwise become a number. A null is None."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> YamlMapping:
        content = super().construct_mapping(node, deep)
        if len(content) < len(node.value):
            repeated, _ = Counter(key.value for key, _ in node.value).most_common(1)[0]
            raise yaml.YAMLError(f"it has the key {repeated} twice.")
        return {key: None if value in _NULLS else value for key, value in content.items()}


def read_yaml(path: Path) -> YamlMapping:
    """One file's own keys and values."""
    check_file_size(path, MAX_BYTES, "a split")
    text = path.read_bytes()
    if _PACKAGE_HEADER.search(text):
        raise InputError(f"{path} moves its keys with `# @package`, which is unsupported.")
    try:
        _check_events(path, text)
        content = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a NAVSIM split: it holds no keys and values.")
    return content


def _check_events(path: Path, text: bytes) -> None:
    """Refuse Hydra's placeholders, and deep nesting, on which PyYAML's loader would crash the process."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > _MAX_DEPTH:
            raise InputError(f"{path} is not a NAVSIM split: it nests over {_MAX_DEPTH} deep.")
        if isinstance(event, yaml.ScalarEvent) and ("${" in event.value or event.value == "???"):
            raise InputError(f"{path} leaves {event.value} to be filled in, which is unsupported. Write the value.")


def compose(path: Path) -> YamlMapping:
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

    def compose(self, path: Path) -> YamlMapping:
        self.files.add(path)
        own_keys = read_yaml(path)
        defaults = _defaults(path, own_keys.pop("defaults", None) or [])
        for default in defaults:
            if default.overrides:
                self.overrides.setdefault(path.parent / default.group, default.name)
        content: YamlMapping = {}
        for default in defaults:
            if default.overrides:
                continue
            part: YamlMapping
            if default.group:
                part = {default.group: self._inherit(path, self._choose(path, default.group, default.name))}
            elif default.name == "_self_":
                part = own_keys
            else:
                part = self._inherit(path, path.with_name(f"{default.name}.yaml"))
            content = _merge(content, part)
        return content

    def _choose(self, path: Path, group: str, name: str) -> Path:
        folder = path.parent / group
        if folder in self.groups:
            raise InputError(f"The defaults of {path} name {group} twice. Write `override {group}` to replace one.")
        self.groups.add(folder)
        return folder / f"{self.overrides.get(folder, name)}.yaml"

    def _inherit(self, path: Path, parent: Path) -> YamlMapping:
        if not parent.is_file():
            raise InputError(f"The defaults of {path} need {parent}, which does not exist.")
        if parent in self.files:
            raise InputError(f"The defaults of {path} take in {parent} a second time.")
        return self.compose(parent)


def _defaults(path: Path, listed: Any) -> list[_Default]:
    if not isinstance(listed, list):
        raise InputError(f"In {path}, defaults must be a list.")
    if "_self_" not in listed:
        listed = [*listed, "_self_"]
    return [_parse_default(path, entry, number) for number, entry in enumerate(listed, 1)]


def _parse_default(path: Path, entry: Any, number: int) -> _Default:
    if isinstance(entry, dict) and len(entry) == 1:
        ((key, name),) = entry.items()
    else:
        key, name = None, entry
    if isinstance(name, str) and _FILE_NAME.fullmatch(name):
        name = name.removesuffix(".yaml")
        if key is None:
            return _Default(False, "", name)
        if match := _GROUP.fullmatch(key):
            return _Default(bool(match[1]), match[2], name)
    shown = key or (name if isinstance(name, str) else f"number {number}")
    raise InputError(
        f"In the defaults of {path}, the entry {shown} is unsupported. "
        "Write `NAME`, `scene_filter: NAME`, `override scene_filter: NAME` or `_self_`."
    )


def _merge(earlier: YamlMapping, later: YamlMapping) -> YamlMapping:
    """A group's keys are merged one by one. Any other value replaces the earlier one, be it a list or a null."""
    merged = dict(earlier)
    for key, value in later.items():
        before = earlier.get(key)
        if isinstance(before, dict) and isinstance(value, dict):
            merged[key] = {**before, **value}
        else:
            merged[key] = value
    return merged
