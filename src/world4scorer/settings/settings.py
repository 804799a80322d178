"""A run's settings as a whole: made from names and changes, stored, and read again."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypedDict

from world4scorer.errors import InputError
from world4scorer.settings.checking import changed, named, parse_changes
from world4scorer.settings.migration import RETIRED, is_of_release_0_1, migrate
from world4scorer.settings.presets import PRESETS, Preset
from world4scorer.settings.recipes import RECIPES, TASKS, Recipe, SpatialRecipe


class SettingsDocument(TypedDict):
    """`Settings` in a stored file: each half's fields by name."""

    preset: dict[str, Any]
    recipe: dict[str, Any]


@dataclass(frozen=True)
class Settings:
    """A planner's size and its method."""

    preset: Preset
    recipe: Recipe
    # A run may have been trained with settings that these classes lack: retired ones, or those of a user's own recipe.
    # Those still identify it, so the stored ones are kept here. `replace` makes new settings, and forgets them.
    _stored: SettingsDocument | None = field(default=None, init=False, repr=False, compare=False)

    def to_json(self) -> SettingsDocument:
        return json.loads(json.dumps(self._document()))

    def changes(self) -> dict[str, Any]:
        """What differs from the paper's settings. Unlike `to_json`, it stays the same when a setting is added.

        Stored keys are hashes of its text, so its order and its types must never change.
        """
        document = self._document()
        preset = document["preset"]
        values = {"name": preset["name"], **document["recipe"], "recipe": preset["recipe"], **preset}
        defaults = {**RETIRED, **asdict(SpatialRecipe()), **asdict(Preset())}
        return {name: value for name, value in values.items() if name not in defaults or value != defaults[name]}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Settings:
        """From what `to_json` gave in this release or an earlier one."""
        stored_preset = changed(Preset(), document["preset"])
        stored_recipe = document["recipe"]
        if is_of_release_0_1(stored_recipe):
            settings = cls(*migrate(stored_preset, stored_recipe))
        else:
            settings = cls(stored_preset, _read_recipe(stored_recipe))
        values = {name: tuple(value) if isinstance(value, list) else value for name, value in stored_recipe.items()}
        object.__setattr__(settings, "_stored", SettingsDocument(preset=asdict(stored_preset), recipe=values))
        return settings

    def _document(self) -> SettingsDocument:
        return self._stored or SettingsDocument(preset=asdict(self.preset), recipe=asdict(self.recipe))


def _read_recipe(stored: Mapping[str, Any]) -> Recipe:
    blank = SpatialRecipe() if "layout_weight" in stored else Recipe()
    if stored["name"] in RECIPES:
        return changed(blank, stored)
    # A user's own recipe plans like the one that it extends, so its further settings are not needed.
    return changed(blank, {name: value for name, value in stored.items() if name in asdict(blank)})


def make_settings(
    preset: str,
    recipe: str | Recipe | None = None,
    changes: Sequence[str] = (),
    task: str | None = None,
    **values: Any,
) -> Settings:
    """Named settings, changed by keywords and by texts such as `width=128` or `image_size=[224,128]`."""
    size = named(PRESETS, preset, "preset")
    values = {name: value for name, value in values.items() if value is not None}
    values.update(parse_changes(changes))
    method = values.pop("recipe", None) or recipe or size.recipe
    if not isinstance(method, Recipe):
        method = named(RECIPES, str(method), "recipe")
    if task:
        method = named(TASKS, task, "task")(method)
    size = replace(size, recipe=method.name)
    if isinstance(method, SpatialRecipe):  # Its candidates' states always know the ego status.
        size = replace(size, ego_in_queries=True)

    before = {**asdict(method), **asdict(size)}
    for name in values:
        if name not in before and name in asdict(SpatialRecipe()):
            raise InputError(f"The setting {name} belongs to recipe spatial. Pass --recipe spatial.")
        named(before, name, "setting")
    for_size = {name: value for name, value in values.items() if name in asdict(size)}
    for_method = {name: value for name, value in values.items() if name not in for_size}
    settings = Settings(changed(size, for_size), changed(method, for_method))

    after = {**asdict(settings.recipe), **asdict(settings.preset)}
    for name, (has_effect, condition) in _conditions(settings).items():
        if not has_effect and after[name] != before[name]:
            raise InputError(f"The setting {name} would do nothing here: it needs {condition}.")
    return settings


def _conditions(settings: Settings) -> dict[str, tuple[bool, str]]:
    """For each setting that depends on others: whether it has an effect, and the condition in words."""
    preset, recipe = settings.preset, settings.recipe
    vit = (preset.encoder_kind.has_backbone, "encoder=dinov2")
    convolutions = (preset.encoder == "conv", "encoder=conv")
    cameras = (preset.encoder_kind.has_cameras, "an encoder with cameras")
    bank = (recipe.has_bank_loss, "a positive bank_weight and bank_samples")
    conditions = {
        "pretrained": vit,
        "lora_rank": vit,
        "patch": convolutions,
        "channels": convolutions,
        "crop_top": cameras,
        "jpeg_quality": cameras,
        "teacher_size": (preset.teacher == "dinov2", "teacher=dinov2"),
        "epochs": (preset.steps == 0, "steps=0"),
        "route_blind_first": (recipe.route_point_m > 0, "a route point, such as that of --task driving"),
        "bank_samples": (recipe.bank_weight > 0, "a positive bank_weight"),
        "bank_weight": (recipe.bank_samples > 0, "a positive bank_samples"),
        "bank_file": bank,
        "future_frames": (recipe.needs_teacher, "a positive future_weight, and no file of future targets"),
    }
    if recipe.shuffle == "bank":
        conditions["shuffle"] = bank
    if isinstance(recipe, SpatialRecipe):
        conditions["strict_ttc"] = (recipe.labels == "v2", "labels=v2")
    return conditions
