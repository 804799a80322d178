"""What a selection of scenes inherits from the stores that it was taken from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from world4scorer.errors import InputError
from world4scorer.scene.scene import Scene
from world4scorer.scene.store_index import Group, StoreInfo, StoreSource, group_tokens


def data_split_of(scene: Scene) -> str:
    """A stored scene may have been given another token, and is then known by its log."""
    if scene.store is None:
        return ""
    if scene.token in scene.store:
        return scene.store.entry(scene.token).split
    return next((entry.split for entry in scene.store.logs if entry.name == scene.log_name), "")


def inherited_info(scenes: Sequence[Scene]) -> StoreInfo:
    """What the stores of these scenes say that still holds of them."""
    stores_by_path = {scene.store.path: scene.store for scene in scenes if scene.store is not None}
    stores = list(stores_by_path.values())
    logs = {scene.log_name for scene in scenes}
    validation_logs = {log for store in stores for log in store.info.get("validation_logs", ()) if log in logs}
    return {
        "source": _inherited_source(scenes, stores),
        "validation_logs": sorted(validation_logs),
        "groups": _whole_groups(scenes, stores),
    }


def _inherited_source(scenes: Sequence[Scene], stores: Sequence[Any]) -> StoreSource:
    tokens = {scene.token for scene in scenes}
    kinds = {"own data" if scene.store is None else scene.store.source["kind"] for scene in scenes}
    source: StoreSource = {"kind": " and ".join(sorted(kinds)), "cameras": _cameras(scenes, stores)}
    if len(stores) == 1 and tokens <= stores[0].keys():
        of_store: StoreSource = stores[0].source
        source = {**of_store, **source}
    if missing_scenes := sum(store.source.get("missing_scenes", 0) for store in stores):
        source["missing_scenes"] = missing_scenes
    if missing_logs := sum(store.source.get("missing_logs", 0) for store in stores):
        source["missing_logs"] = missing_logs
    for store in stores:
        takes_part_of_split = store.source.get("split") and not tokens >= store.keys()
        if takes_part_of_split or store.source.get("subset"):
            source["subset"] = True
    return source


def _cameras(scenes: Sequence[Scene], stores: Sequence[Any]) -> str:
    if any(store.source["cameras"] == "none" for store in stores):
        return "none"
    return "files" if all(scene.image_root for scene in scenes) else "drawn"


def _whole_groups(scenes: Sequence[Scene], stores: Sequence[Any]) -> list[Group]:
    tokens = {scene.token for scene in scenes}
    groups = [group for store in stores for group in store.groups]
    whole_groups = [group for group in groups if group_tokens(group) <= tokens]
    has_both_stages = len({scene.synthetic for scene in scenes}) == 2
    if groups and has_both_stages and not whole_groups:
        raise InputError("These scenes are of both stages but make no whole two-stage group. Select whole groups.")
    return whole_groups
