"""Groups of settings that msgspec checks against their annotations, and changes to them by name."""

from __future__ import annotations

import difflib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from world4scorer.errors import InputError

LIMIT = 10**9
Whole = Annotated[int, Meta(ge=0, lt=LIMIT)]
Count = Annotated[int, Meta(ge=1, lt=LIMIT)]
Amount = Annotated[float, Meta(ge=0, lt=LIMIT)]
Share = Annotated[float, Meta(ge=0, le=1)]

T = TypeVar("T")
G = TypeVar("G", bound="Group")


@dataclass(frozen=True)
class Group:
    """Every field is checked, and converted to its type, whenever a group is made or `replace`d."""

    def __post_init__(self) -> None:
        for name, annotation in self._annotations().items():
            value = _convert(name, getattr(self, name), annotation, example=getattr(type(self), name, None))
            object.__setattr__(self, name, value)

    @classmethod
    @cache
    def _annotations(cls) -> Mapping[str, Any]:
        return get_type_hints(cls, include_extras=True)


def changed(group: G, values: Mapping[str, Any]) -> G:
    """A copy with those values, which may come from a user or a file."""
    annotations = group._annotations()
    converted = {}
    for name, value in values.items():
        annotation = named(annotations, name, "setting")
        converted[name] = _convert(name, value, annotation, example=getattr(group, name))
    return replace(group, **converted)


def parse_changes(changes: Sequence[str]) -> dict[str, object]:
    """Texts such as `width=128` or `image_size=[224,128]`. A value that is not JSON is taken as text."""
    values = {}
    for change in changes:
        name, _, text = change.partition("=")
        try:
            values[name.strip()] = json.loads(text.replace("True", "true").replace("False", "false"))
        except ValueError:
            values[name.strip()] = text
    return values


def named(options: Mapping[str, T], name: str, what: str) -> T:
    """The option of that name. A wrong name is answered with the nearest right one."""
    if name not in options:
        close = difflib.get_close_matches(str(name), list(options), 1)
        hint = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(options)}."
        raise InputError(f"There is no {what} {name!r}. {hint}")
    return options[name]


def _convert(name: str, value: object, annotation: Any, example: object) -> Any:
    if get_origin(annotation) is Literal and isinstance(value, str):
        named(dict.fromkeys(get_args(annotation)), value, name)
    try:
        return msgspec.convert(value, annotation)
    except msgspec.ValidationError as error:
        hint = "" if example is None else f"; expected something like {json.dumps(example)}"
        raise InputError(f"The setting {name} is {value!r}{hint}. {error}.") from None
