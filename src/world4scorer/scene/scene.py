"""One moment of a drive, with everything that the scorer knows about it, the future included."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from world4scorer.errors import InputError
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.log import METRICS, Log
from world4scorer.scene.map import HEADING, Map, measure_line
from world4scorer.scene.observation import CAMERAS, COMMANDS, EgoState, Vehicle


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """Row `index` of `log.scenes`. `image_root` holds the camera files; None means that the views are drawn."""

    token: str
    log_name: str
    map: Map
    log: Log
    index: int
    image_root: Path | None = None
    store: Any = None  # The SceneStore that it was read from, if any.

    def __repr__(self) -> str:
        return f"Scene({self.token!r}, log {self.log_name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A stored scene pickles as its place in the store, since its map is a whole city's."""
        if self._is_as_stored():
            return _reopen_scene, (type(self.store), self.store.path, self.store.digest, self.token)
        return Scene, (self.token, self.log_name, self.map, self.log, self.index, self.image_root)

    def _is_as_stored(self) -> bool:
        """False for a scene that `dataclasses.replace` has changed."""
        if self.store is None or self.token not in self.store:
            return False
        stored = self.store[self.token]
        same_arrays = stored.map is self.map and stored.log is self.log and stored.index == self.index
        return same_arrays and stored.log_name == self.log_name and stored.image_root == self.image_root

    @property
    def record(self) -> np.void:
        return self.log.scenes[self.index]

    @property
    def metrics(self) -> tuple[str, ...]:
        """The metrics that can be computed here: none in a split without annotations."""
        return tuple(metric for metric, scorable in zip(METRICS, self.record["scorable"]) if scorable)

    @property
    def synthetic(self) -> bool:
        return bool(self.record["synthetic"])

    @property
    def drive(self) -> str:
        """Names the scenes that may follow each other. No plan leads to a synthetic one."""
        return f"{self.log_name}/{self.token}" if self.synthetic else self.log_name

    @property
    def vehicle(self) -> Vehicle:
        return Vehicle(*self.record["vehicle"].tolist())

    @property
    def pose(self) -> np.ndarray:
        """The rear axle (x, y, heading) in the world frame."""
        return self.frame()["pose"].copy()

    @property
    def ego(self) -> EgoState:
        frame = self.frame()
        vx, vy, ax, ay = frame["motion"].tolist()
        return EgoState(vx, vy, ax, ay, int(frame["time_us"]))

    @property
    def command(self) -> str:
        return COMMANDS[self.frame()["command"]]

    def frame(self, ahead: int = 0) -> np.void:
        """The FRAME record `ahead` half-seconds from now."""
        record = self.record
        if not -record["history"] <= ahead <= record["future"]:
            raise IndexError(f"{self} has frames {-record['history']} to {record['future']}, not {ahead}.")
        return self.log.frames[record["frame"] + ahead]

    def boxes(self, ahead: int = 0) -> np.ndarray:
        return self.log.boxes[slice(*self.frame(ahead)["boxes"])]

    def lights(self, ahead: int = 0) -> np.ndarray:
        return self.log.lights[slice(*self.frame(ahead)["lights"])]

    def polygons(self, which: str) -> np.ndarray:
        """Map polygon indices: "nearby", "route", "signalled" or "centerline" (see SCENE)."""
        return self.log.polygons[slice(*self.record[which])]

    def image_paths(self, ahead: int = 0) -> list[Path | None]:
        """Each camera's file, or None where the log names none. The file may still be missing."""
        first = self.frame(ahead)["images"]
        names = [self.log.string(first + camera) for camera in range(len(CAMERAS))]
        return [self.image_root / name if name and self.image_root else None for name in names]

    @property
    def has_human(self) -> bool:
        """Whether the recorded drive covers a whole plan's 8 poses."""
        return bool(self.record["human"] >= 8)

    def human_future(self) -> np.ndarray:
        """The recorded poses (up to 10, 3) from 0.5 s on, in the ego frame. The first 8 are the human's plan."""
        first = self.record["frame"] + 1
        return ego_from_world(self.log.frames["pose"][first : first + self.record["human"]], self.pose)

    def reference_plan(self, metric: str) -> np.ndarray:
        """PDM-Closed's plan (8, 3) for that metric, in the ego frame."""
        return self.record["reference"][METRICS.index(metric), 5::5].copy()

    def centerline(self) -> np.ndarray:
        """The route's centre line (n, 4) in the world frame: x, y, heading, arc length. It starts behind the ego."""
        return join_baselines(self.map, self.polygons("centerline"))


def _reopen_scene(store_class: Any, path: Path, digest: str, token: str) -> Scene:
    return _reopen_store(store_class, path, digest)[token]


@lru_cache(8)
def _reopen_store(store_class: Any, path: Path, digest: str) -> Any:
    """Scenes that reach a process one by one share an open store."""
    store = store_class(path)
    if store.digest != digest:
        raise InputError(f"{path} has changed since a scene of it was pickled. Take the scene from the store again.")
    return store


def join_baselines(road_map: Map, lanes: np.ndarray) -> np.ndarray:
    joined = np.concatenate([road_map.baseline(lane) for lane in lanes])
    return measure_line(joined[:, :HEADING], joined[:, HEADING])
