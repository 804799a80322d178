"""Settings are checked, never silently idle, and read as release 0.1 stored them."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from world4scorer.errors import InputError
from world4scorer.settings import PRESETS, RECIPES, Settings, make_settings

# Release 0.1's own `to_json`, and the text of its `changes`, which stored keys are hashes of.
STORED = json.loads((Path(__file__).parents[1] / "stored/version-1/settings.json").read_text())


@pytest.mark.parametrize(
    "change",
    [
        *("dropout=5", "patch=0", 'channels=["a"]', "channels=[]", "learning_rate=NaN", "width=true", "seed=-1"),
        *("image_size=[112]", 'v1_weights={"nc":"a"}', "bank_samples=65", "shuffle=3", "mirror=1"),
    ],
)
def test_a_wrong_value_is_refused_by_name(change):
    with pytest.raises(InputError, match=f"The setting {change.partition('=')[0]} is"):
        make_settings("tiny", None, [change])


def test_replacing_a_value_checks_it_too():
    with pytest.raises(InputError, match="dropout"):
        replace(PRESETS["tiny"], dropout=5)


@pytest.mark.parametrize(
    ("preset", "changes", "condition"),
    [
        ("tiny", ["lora_rank=8"], "encoder=dinov2"),
        ("paper", ["patch=2"], "encoder=conv"),
        ("tiny", ["epochs=3"], "steps=0"),
        ("tiny", ["teacher_size=224"], "teacher=dinov2"),
        ("tiny", ["route_blind_first=true"], "a route point"),
        ("tiny", ["bank_weight=0", "shuffle=bank"], "a positive bank_weight"),
        ("town", ["future_frames=2"], "a positive future_weight"),
        ("tiny", ["layout_weight=20"], "--recipe spatial"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(preset, changes, condition):
    with pytest.raises(InputError, match=f"{changes[-1].partition('=')[0]} .*{condition}"):
        make_settings(preset, None, changes)


def test_any_recipe_takes_the_driving_task():
    assert make_settings("town", "paper", task="driving") == make_settings("town", "driving")
    assert make_settings("town", "driving", task="driving") == make_settings("town", "driving")
    assert make_settings("town", task="driving").recipe == replace(RECIPES["spatial"], route_point_m=20)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("preset", PRESETS)
def test_settings_come_back_from_json_with_the_same_key(preset, recipe):
    settings = make_settings(preset, recipe, seed=1)
    again = Settings.from_json(settings.to_json())
    assert (again, repr(again.changes())) == (settings, repr(settings.changes()))


@pytest.mark.parametrize("name", STORED)
def test_settings_of_release_0_1_keep_their_key_and_their_record(name):
    settings = Settings.from_json(STORED[name]["settings"])
    assert repr(settings.changes()) == STORED[name]["changes"]
    assert settings.to_json() == STORED[name]["settings"]


def test_the_commands_of_release_0_1_still_make_its_paper_and_driving_runs():
    made = {
        "paper": make_settings("paper"),
        "tiny with keep_last": make_settings("tiny", keep_last=True),
        "bench2drive": make_settings("bench2drive"),
    }
    for name, settings in made.items():
        assert (settings, repr(settings.changes())) == (
            Settings.from_json(STORED[name]["settings"]),
            STORED[name]["changes"],
        )


def test_migrated_settings_hold_the_values_that_training_used():
    stored = Settings.from_json(STORED["spatial at the paper's size"]["settings"])
    assert stored.recipe == RECIPES["spatial"]
    assert (stored.preset.weight_decay, stored.preset.ego_in_queries) == (0.2, True)
    assert stored.preset.learning_rate == pytest.approx(3e-4)
    assert stored.changes() != make_settings("paper", "spatial").changes()
    mixed = Settings.from_json(STORED["paper with a layout"]["settings"]).recipe
    assert (mixed.layout_weight, mixed.self_attention, mixed.shared_trunk) == (20, True, False)
