"""A drive as flat arrays: frames 0.5 s apart, their boxes and lights, and the scenes cut from them.

Positions and headings are in the world frame, as float64. A `span` is a (start, stop) range of rows in another array.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FRAME_S, FRAME_US = 0.5, 500_000
HISTORY_FRAMES = 3  # Before the current one.
# In place of an image's path, where a source keeps only what concerns the route, so that a drawing would reveal it.
UNDRAWABLE = "-"

KINDS = ("vehicle", "pedestrian", "bicycle", "traffic_cone", "barrier", "czone_sign", "generic_object", "ego")
VEHICLE, PEDESTRIAN, BICYCLE, TRAFFIC_CONE, BARRIER, CZONE_SIGN, GENERIC_OBJECT, EGO = range(len(KINDS))

METRICS = ("v1", "v2")
V1, V2 = range(len(METRICS))
FUTURE_FRAMES = (10, 8)  # What each metric reads.

FRAME = np.dtype(
    [
        ("time_us", "<i8"),
        ("pose", "<f8", (3,)),  # Rear axle: x, y, heading.
        ("motion", "<f8", (4,)),  # vx, vy, ax, ay in the frame's own axes.
        ("boxes", "<i4", (2,)),  # Span of Log.boxes; empty in frames that serve only as history.
        ("lights", "<i4", (2,)),  # Span of Log.lights.
        ("images", "<i4"),  # First of four strings: each camera's path under the image folder, or "".
        ("command", "<i4"),  # Index into COMMANDS.
    ],
    align=True,
)
BOX = np.dtype(
    [
        ("pose", "<f8", (3,)),  # Centre: x, y, heading.
        ("velocity_mps", "<f8", (2,)),  # Zero for static kinds.
        ("length_m", "<f8"),
        ("width_m", "<f8"),
        ("track", "<i4"),  # The string that names the object across frames.
        ("height_cm", "<u2"),  # For drawing only.
        ("kind", "<u2"),  # Index into KINDS.
    ],
    align=True,
)
LIGHT = np.dtype([("polygon", "<i4"), ("red", "<i4")], align=True)  # The lane connector that the light governs.
CAMERA = np.dtype(
    [
        # Camera axes are x right, y down, z forward: p_ego = rotation @ p_camera + translation_m.
        ("rotation", "<f8", (3, 3)),
        ("translation_m", "<f8", (3,)),
        ("intrinsics", "<f8", (3, 3)),  # Pixels of an image of `size`.
        ("distortion", "<f8", (5,)),  # k1, k2, p1, p2, k3.
        ("size", "<i4", (2,)),  # Width, height.
    ],
    align=True,
)
SCENE = np.dtype(
    [
        ("vehicle", "<f8", (4,)),  # As in Vehicle.
        ("reference", "<f8", (2, 41, 3)),  # Per metric: the PDM-Closed poses at 10 Hz, in the ego frame.
        ("reference_progress_m", "<f8", (2,)),  # Per metric: its progress times its multipliers, with log replay.
        ("frame", "<i4"),  # The current frame.
        ("history", "<i4"),  # Frames before it: HISTORY_FRAMES, or 0.
        ("future", "<i4"),  # Frames after it with boxes and lights.
        ("human", "<i4"),  # Frames after it with a recorded ego pose: 0 in synthetic scenes.
        # Spans of Log.polygons:
        ("nearby", "<i4", (2,)),  # The polygons that the rules see.
        ("route", "<i4", (2,)),  # Lanes and connectors of the corrected route.
        ("signalled", "<i4", (2,)),  # Connectors whose red light counts: those of the logged route.
        ("centerline", "<i4", (2,)),  # Lanes and connectors whose baselines form the centre line.
        ("scorable", "u1", (2,)),  # Per metric.
        ("reactive", "u1"),  # Whether the map has the lanes that reactive traffic needs.
        ("forgiven", "u1"),  # The v2 rules that the human fails with log replay, one bit each.
        ("synthetic", "u1"),
    ],
    align=True,
)


class Log(NamedTuple):
    frames: np.ndarray  # FRAME
    boxes: np.ndarray  # BOX, by frame and then in annotation order
    lights: np.ndarray  # LIGHT
    cameras: np.ndarray  # CAMERA, one per entry of CAMERAS; empty without a calibration
    scenes: np.ndarray  # SCENE, in time order
    polygons: np.ndarray  # int32 indices into Map.polygons
    text: np.ndarray  # uint8: all strings in UTF-8, end to end
    text_starts: np.ndarray  # int32 (strings + 1,)

    def string(self, index: int) -> str:
        return self.text[self.text_starts[index] : self.text_starts[index + 1]].tobytes().decode()


LOG_DTYPES = (FRAME, BOX, LIGHT, CAMERA, SCENE, np.dtype("<i4"), np.dtype("u1"), np.dtype("<i4"))


def pack_strings(strings: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """`Log.text` and `Log.text_starts`."""
    encoded = [string.encode() for string in strings]
    return np.frombuffer(bytearray().join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)], dtype=np.int32)


def spans(lengths: Sequence[int]) -> np.ndarray:
    """Spans (n, 2) of pieces laid end to end."""
    stops = np.cumsum(lengths, dtype=np.int64)
    return np.stack([stops - np.asarray(lengths, dtype=np.int64), stops], axis=1)
