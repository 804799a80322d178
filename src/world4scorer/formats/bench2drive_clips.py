"""Bench2Drive's training clips: every fifth annotation of a 10 Hz drive, with the images left where they are."""

from __future__ import annotations

import gzip
import json
import math
import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from world4scorer.errors import InputError
from world4scorer.formats.carla import AXLE_M, MANOEUVRES, MOUNTS, ego_motion
from world4scorer.formats.limits import MB, check_unpacked_size
from world4scorer.formats.pickles import expecting
from world4scorer.scene import log
from world4scorer.scene.drive import Frame, make_boxes
from world4scorer.scene.frames import world_from_ego
from world4scorer.scene.route import Route

STRIDE = 5
MAX_BYTES = 64 * MB  # This limits one unpacked annotation. A real one takes well under 1 MB.
_FIRST = "anno/00000.json.gz"
_GO = 2  # carla.TrafficLightState.Green; 0 is red and 1 yellow.
_OTHER_LEVEL_M = 4.0  # What lies further above or below is on a bridge, or parked under the map until it is needed.
_STANDING_MPS, _AT_SIGN_M = 0.5, 8.0


class Halt(NamedTuple):
    """A traffic light or a stop sign near the drive. It governs the lanes that cross its trigger volume."""

    pose: np.ndarray  # Of the trigger volume's centre, in the world frame. Its heading lies across the road.
    half_size_m: np.ndarray  # (2,): along that heading, and across it.
    height_m: float
    red: np.ndarray  # bool (frames,). A stop sign is red until the recorded driver has stopped, or slowed most, for it.


class Clip(NamedTuple):
    frames: list[Frame]  # Without commands and lights, which need the route and the map.
    heights_m: np.ndarray  # (frames,)
    route: Route
    halts: list[Halt]


def find_clips(root: Path) -> list[Path]:
    clips = (path.parents[1] for depth in ("", "*/", "*/*/") for path in root.glob(depth + _FIRST))
    return sorted(clips, key=lambda clip: clip.name)


def town_of(clip: Path) -> str:
    match = re.search(r"(?:^|_)(Town\d+(?:HD)?)(?:_|$)", clip.name)
    if not match:
        raise InputError(f"The name of the clip {clip} does not say its town, as in Accident_Town03_Route156_Weather0.")
    return match[1]


def read_clip(folder: Path) -> Clip | None:
    """Returns None if the clip is too short for a scene."""
    present = sorted(int(path.name[:5]) for path in (folder / "anno").glob("[0-9]" * 5 + ".json.gz"))
    numbers = range(0, present[-1] + 1, STRIDE)
    if len(numbers) <= max(log.FUTURE_FRAMES):
        return None
    annotations, frames, nodes = [], [], []
    # The route takes the annotations in between too, since a lane change lasts only two of its nodes.
    for number in sorted({*numbers, *(number for number in present if number < numbers[-1])}):
        path = folder / "anno" / f"{number:05d}.json.gz"
        annotation = _annotation(path)
        with expecting(path, "a Bench2Drive annotation"):
            near = _place((annotation["x_command_near"], annotation["y_command_near"]))
            nodes.append((near, annotation["command_near"]))
            if number in numbers:
                annotations.append(annotation)
                frames.append(_frame(annotation, number))
    with expecting(folder, "a Bench2Drive clip"):
        _set_walkers_velocities(frames)
        heights_m = np.array([_ego(annotation)["location"][2] for annotation in annotations])
        return Clip(frames, heights_m, _route(nodes, annotations[-1], frames), _halts(annotations, frames))


def _annotation(path: Path) -> Any:
    try:
        with gzip.open(path) as file:
            text = file.read(MAX_BYTES + 1)
        check_unpacked_size(len(text), MAX_BYTES)
        return json.loads(text)
    except (OSError, EOFError, ValueError, RecursionError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def _ego(annotation: Any) -> Any:
    return {box["class"]: box for box in annotation["bounding_boxes"]}["ego_vehicle"]


def _place(point: Any) -> np.ndarray:
    return np.array([point[0], -point[1]], np.float64)


def _heading(box: Any) -> float:
    if "world2vehicle" in box:  # A parked vehicle's `rotation` is wrong. This matrix's first row is its forward axis.
        return math.atan2(-box["world2vehicle"][0][1], box["world2vehicle"][0][0])
    return -math.radians(box["rotation"][2])


def _kind(box: Any) -> int | None:
    """Props are filed as traffic signs, but have no trigger volume."""
    if box["class"] == "vehicle":
        return log.BICYCLE if box.get("base_type") == "bicycle" else log.VEHICLE
    if box["class"] == "traffic_sign" and "trigger_volume_location" not in box and "dirtdebris" not in box["type_id"]:
        return log.TRAFFIC_CONE if "cone" in box["type_id"] else log.GENERIC_OBJECT
    return log.PEDESTRIAN if box["class"] == "walker" else None


def _frame(annotation: Any, number: int) -> Frame:
    """The pose is the ego box's, since `x` and `y` carry half a metre of GNSS noise."""
    ego = _ego(annotation)
    pose = world_from_ego((-AXLE_M, 0.0, 0.0), (*_place(ego["location"]), _heading(ego)))
    if not np.isfinite(pose).all():
        raise ValueError("the ego's pose is not finite")
    level = [box for box in annotation["bounding_boxes"] if abs(box["center"][2] - ego["center"][2]) < _OTHER_LEVEL_M]
    others = {str(box["id"]): box for box in level if _kind(box) is not None and max(box["extent"][:2]) > 0}
    poses = np.array([(*_place(box["center"]), _heading(box)) for box in others.values()]).reshape(-1, 3)
    sizes_m = np.maximum(2 * np.array([box["extent"] for box in others.values()], np.float64).reshape(-1, 3), 0.4)
    speeds = np.array([box.get("speed") or 0.0 for box in others.values()])
    velocities = np.column_stack([speeds * np.cos(poses[:, 2]), speeds * np.sin(poses[:, 2])])
    boxes = make_boxes(poses, sizes_m, velocities, [_kind(box) or 0 for box in others.values()])
    images = [f"camera/{camera}/{number:05d}.jpg" for camera in MOUNTS]
    motion = ego_motion(annotation["speed"], annotation["acceleration"])
    time_us = number * log.FRAME_US // STRIDE
    return Frame(time_us, pose.tolist(), motion, boxes=boxes, tracks=list(others), images=images)


def _set_walkers_velocities(frames: list[Frame]) -> None:
    """Walkers' velocities are logged as zero, so they are set from the next frame's positions."""
    for frame, following in zip(frames, frames[1:]):
        later = dict(zip(following.tracks, following.boxes))
        for name, box in zip(frame.tracks, frame.boxes):
            if box["kind"] == log.PEDESTRIAN and name in later:
                box["velocity_mps"] = (later[name]["pose"][:2] - box["pose"][:2]) / log.FRAME_S


def _route(nodes: list[tuple[np.ndarray, int]], last: Any, frames: list[Frame]) -> Route:
    """The first place, the dense route's nodes as they came up, and the last of the sparse route's if it is ahead."""
    heading = frames[-1].pose[2]
    far = _place((last["x_command_far"], last["y_command_far"]))
    if (far - nodes[-1][0]) @ (math.cos(heading), math.sin(heading)) > 1:
        nodes.append((far, last["command_far"]))
    points = np.array([frames[0].pose[:2], *(place for place, _ in nodes)])
    return Route(points, ["", *(MANOEUVRES.get(option, "") for _, option in nodes)])


def _halts(annotations: list[Any], frames: list[Frame]) -> list[Halt]:
    """Every light and stop sign that the clip saw.

    `affects_ego` is no guide, since the collector tests only one of the lanes that a light governs.
    """
    by_frame = [
        {str(box["id"]): box for box in annotation["bounding_boxes"] if "trigger_volume_location" in box}
        for annotation in annotations
    ]
    last_sightings = {name: box for boxes in by_frame for name, box in boxes.items()}
    halts = []
    for name, box in last_sightings.items():
        place = _place(box["trigger_volume_location"])
        if box["class"] == "traffic_light":
            red = np.array([name in boxes and boxes[name]["state"] < _GO for boxes in by_frame])
        elif box["type_id"] == "traffic.stop":
            red = _before_stopping(place, frames)
        else:
            continue
        pose = np.array([*place, -math.radians(box["trigger_volume_rotation"][2])])
        half_size_m = np.array(box["trigger_volume_extent"][:2], np.float64)
        if not np.isfinite([*pose, *half_size_m]).all():
            raise ValueError(f"the trigger volume of {name} is not finite")
        halts.append(Halt(pose, half_size_m, float(box["trigger_volume_location"][2]), red))
    return halts


def _before_stopping(sign: np.ndarray, frames: list[Frame]) -> np.ndarray:
    """For each frame, whether the driver has yet to stop, or to slow down most, at the sign."""
    speeds = [frame.motion[0] if math.dist(frame.pose[:2], sign) < _AT_SIGN_M else math.inf for frame in frames]
    stopped = np.argmin(np.maximum(speeds, _STANDING_MPS)) if min(speeds) < math.inf else len(frames)
    return np.arange(len(frames)) < stopped
