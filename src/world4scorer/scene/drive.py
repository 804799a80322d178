"""What every reader hands to `prepare`: a drive's frames, and the moments of it that are to become scenes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from world4scorer.scene.log import BICYCLE, BOX, CAMERA, EGO
from world4scorer.scene.observation import CAMERAS, COMMANDS, Vehicle


class Annotations(NamedTuple):
    """The other road users in one frame."""

    boxes: np.ndarray  # BOX
    tracks: list[str]  # Each box's name.


class Frame(NamedTuple):
    """As FRAME, with its boxes and strings in place."""

    time_us: int
    pose: Sequence[float]
    motion: Sequence[float] = (0.0, 0.0, 0.0, 0.0)
    command: int = COMMANDS.index("unknown")
    boxes: np.ndarray = np.empty(0, BOX)  # `track` is not yet set.
    tracks: Sequence[str] = ()
    lights: Sequence[tuple[int, bool]] = ()  # A lane connector's id, and whether it is red.
    images: Sequence[str] = ("",) * len(CAMERAS)


class ScenePolygons(NamedTuple):
    """The map polygons that matter to one scene, by their indices. SCENE describes the four lists."""

    nearby: Sequence[int]
    route: Sequence[int]
    signalled: Sequence[int]
    centerline: Sequence[int]


class Moment(NamedTuple):
    token: str
    frame: int
    history: int
    future: int  # Annotated frames after `frame`.
    human: int  # Recorded ego poses after `frame`.
    route: Sequence[int] = ()  # Roadblock and connector ids, as logged.
    layout: ScenePolygons | None = None  # Given by sources that have no lane graph.
    reference: tuple[int, np.ndarray] | None = None  # An imported PDM-Closed plan: its metric, and world poses (41, 3).
    synthetic: bool = False


class Drive(NamedTuple):
    name: str
    map_name: str
    frames: Sequence[Frame]
    moments: Sequence[Moment]
    cameras: np.ndarray = np.empty(0, CAMERA)
    vehicle: Vehicle = Vehicle()
    # Whether progress is also measured against the recorded drive. PDM-Closed never goes round a closed lane.
    paced_by_human: bool = False


def make_boxes(poses: np.ndarray, sizes_m: np.ndarray, velocity_mps: np.ndarray, kinds: Sequence[int]) -> np.ndarray:
    """BOX records from world poses (n, 3), lengths, widths and heights (n, 3), and world velocities (n, 2)."""
    if not (np.isfinite(poses).all() and np.isfinite(sizes_m).all()):
        raise ValueError("a box has a position or size that is not finite")
    boxes = np.zeros(len(poses), BOX)
    boxes["pose"] = poses
    boxes["kind"] = kinds
    boxes["length_m"], boxes["width_m"] = sizes_m[:, 0], sizes_m[:, 1]
    boxes["height_cm"] = np.clip(sizes_m[:, 2] * 100 + 0.5, 0, 60_000)
    can_move = (boxes["kind"] <= BICYCLE) | (boxes["kind"] == EGO)
    boxes["velocity_mps"] = np.where(can_move[:, None], velocity_mps, 0.0)
    return boxes
