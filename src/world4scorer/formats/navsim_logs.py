"""OpenScene logs, NAVSIM v2's synthetic second-stage scenes, and its private test clips."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from world4scorer.formats.navsim_splits import Split
from world4scorer.formats.pickles import expecting, load_pickle
from world4scorer.scene.drive import Annotations, Drive, Frame, Moment, make_boxes
from world4scorer.scene.frames import world_from_ego
from world4scorer.scene.log import CAMERA, FRAME_US, FUTURE_FRAMES, HISTORY_FRAMES, KINDS, V2
from world4scorer.scene.observation import COMMANDS

CAMERA_NAMES = ("CAM_F0", "CAM_B0", "CAM_L0", "CAM_R0")
CALIBRATION_KEYS = ("sensor2lidar_rotation", "sensor2lidar_translation", "cam_intrinsic", "distortion")  # As in CAMERA.
IMAGE_SIZE = (1920, 1080)
_KIND = {name: kind for kind, name in enumerate(KINDS)}
_CLIP_GAP_US = 10_000_000  # Between clips that have no times, so that none seems to follow another.
_RED = 2  # nuPlan's TrafficLightStatusType.


RawFrame = Mapping[str, Any]  # One frame as the pickle has it.


class LoggedDrive(NamedTuple):
    drive: Drive
    ends: dict[str, str]  # For each scene, the token of its last frame, by which synthetic scenes find it.


class SyntheticDrive(NamedTuple):
    drive: Drive
    follows: str  # The token of the last frame of the original scene.


def read_log(path: Path, split: Split) -> LoggedDrive:
    """The split's scenes in one log, with only the frames that they need."""
    raw = load_pickle(path)
    with expecting(path, "an OpenScene log (a list of frames)"):
        if not isinstance(raw, list):
            raise TypeError(f"it holds a {type(raw).__name__}")
        chosen = _choose_frames(raw, split)
        futures = {now: min(max(FUTURE_FRAMES), len(raw) - 1 - now) for now in chosen}
        annotated = {index for now in chosen for index in range(now, now + futures[now] + 1)}
        history = {index for now in chosen for index in range(now - HISTORY_FRAMES, now)}
        kept = sorted(annotated | history)
        position = {index: place for place, index in enumerate(kept)}

        moments = []
        for now in chosen:
            is_annotated = all(raw[now + k].get("anns") for k in range(futures[now] + 1))
            future = futures[now] if is_annotated else 0
            route = _route(raw[now])
            moments.append(Moment(str(raw[now]["token"]), position[now], HISTORY_FRAMES, future, future, route))
        if chosen and not any(frame.get("anns") for frame in raw):
            raw = _with_times(raw, 0)
        frames = [_logged_frame(raw[index], index in annotated) for index in kept]
        check_frames(frames)

        first: RawFrame = raw[chosen[0]] if chosen else {"cams": {}}
        location = map_name(first.get("map_location"))
        if not location and any(moment.future for moment in moments):
            raise ValueError("its map_location is blank, and its scenes cannot be scored without their map")
        drive = Drive(path.stem, location, frames, moments, _cameras(first["cams"]))
        ends = {str(raw[now]["token"]): str(raw[now + split.future_frames]["token"]) for now in chosen}
        return LoggedDrive(drive, ends)


def _choose_frames(raw: Sequence[RawFrame], split: Split) -> list[int]:
    """The index of each scene's current frame."""
    chosen = []
    for now in range(HISTORY_FRAMES, len(raw) - split.future_frames, split.interval):
        if (_route(raw[now]) or not split.has_route) and split.lists(raw[now]["token"]):
            chosen.append(now)
    return chosen


def read_synthetic_scene(path: Path) -> SyntheticDrive:
    """One second-stage scene."""
    raw = load_pickle(path)
    with expecting(path, "a synthetic NAVSIM scene"):
        metadata = raw["scene_metadata"]
        frames = [_synthetic_frame(frame) for frame in raw["frames"]]
        now = metadata["num_history_frames"] - 1
        if now < HISTORY_FRAMES:
            raise ValueError(f"it has {now + 1} history frames instead of {HISTORY_FRAMES + 1}")
        present = raw["frames"][now]
        annotated = present["annotations"] is not None
        frames[:now] = [frame._replace(boxes=frame.boxes[:0], tracks=()) for frame in frames[:now]]
        frames += _extended_frames(raw, frames[-1])
        frames = frames[: now + 1 + FUTURE_FRAMES[V2]]
        check_frames(frames)

        future = len(frames) - 1 - now if annotated else 0
        location = map_name(metadata["map_name"])
        if future and not location:
            raise ValueError("its map_name is blank, and it cannot be scored without its map")
        moment = Moment(str(metadata["initial_token"]), now, HISTORY_FRAMES, future, 0, _route(present), synthetic=True)
        drive = Drive(str(metadata["log_name"]), location, frames, [moment], _cameras(present["camera_dict"]))
        return SyntheticDrive(drive, str(metadata["corresponding_original_scene"]))


def _extended_frames(raw: Mapping[str, Any], last: Frame) -> list[Frame]:
    """A synthetic scene's future, which has boxes and lights. The ego stays at its last pose."""
    lights = raw.get("extended_traffic_light_data") or []
    frames = []
    for index, detections in enumerate(raw.get("extended_detections_tracks") or []):
        statuses = lights[index].traffic_lights if index < len(lights) else []
        states = [(int(light.lane_connector_id), light.status.args[0] == _RED) for light in statuses]
        boxes, tracks = devkit_boxes(detections.tracked_objects.tracked_objects)
        time_us = last.time_us + (index + 1) * FRAME_US
        frames.append(Frame(time_us, last.pose, boxes=boxes, tracks=tracks, lights=states))
    return frames


def read_clips(path: Path, split: Split, synthetic: bool) -> list[Drive]:
    """The private test split: clips of five frames without annotations, whose last two are scenes.

    Its first stage is one file of many clips, and its second a file for each.
    """
    raw = load_pickle(path)
    with expecting(path, "a file of private test clips"):
        clips = [list(raw)] if synthetic else _group_clips(raw)
        whole_clips = [clip for clip in clips if len(clip) == HISTORY_FRAMES + 2]
        listed = split.stage_two_tokens if synthetic else split.tokens
        drives = [
            _clip_drive(_with_times(clip, number * _CLIP_GAP_US), listed, synthetic)
            for number, clip in enumerate(whole_clips)
        ]
        return sorted(drives, key=lambda drive: (drive.name, drive.frames[0].time_us))


def _group_clips(frames: Sequence[RawFrame]) -> list[list[RawFrame]]:
    clips: dict[str, list[RawFrame]] = {}
    for frame in sorted(frames, key=lambda frame: frame["frame_idx"]):
        clips.setdefault(frame["scene_token"], []).append(frame)
    return list(clips.values())


def _clip_drive(clip: Sequence[RawFrame], listed: frozenset[str] | None, synthetic: bool) -> Drive:
    moments = []
    for now in (HISTORY_FRAMES, HISTORY_FRAMES + 1):
        token = str(clip[now]["token"])
        if listed is None or token in listed:
            moments.append(Moment(token, now, HISTORY_FRAMES, future=0, human=0, synthetic=synthetic))
    frames = [_logged_frame(frame, annotated=False) for frame in clip]
    check_frames(frames)
    last = clip[-1]
    return Drive(str(last["log_name"]), map_name(last.get("map_location")), frames, moments, _cameras(last["cams"]))


def devkit_boxes(objects: Sequence[Any]) -> Annotations:
    """Convert nuPlan's pickled Agents and StaticObjects."""
    rows = []
    for item in objects:
        box = item._box
        pose = (box._center.x, box._center.y, box._center.heading)
        velocity = getattr(item, "_velocity", None)
        velocity_mps = (velocity._x, velocity._y) if velocity else (0, 0)
        rows.append((*pose, box._length, box._width, box._height, *velocity_mps))
    values = np.array(rows, dtype=np.float64).reshape(-1, 8)
    # Indexing the range refuses a type that we do not know.
    kinds = [range(len(KINDS))[item._tracked_object_type.args[0]] for item in objects]
    boxes = make_boxes(values[:, :3], values[:, 3:6], values[:, 6:], kinds)
    return Annotations(boxes, [str(item._metadata.track_token) for item in objects])


def map_name(location: Any) -> str:
    """Empty if the log leaves it blank."""
    if _is_blank(location):
        return ""
    return "us-nv-las-vegas-strip" if location == "las_vegas" else str(location)


def _is_blank(value: Any) -> bool:
    return str(value).strip() in ("", "None", "nan")


def _with_times(frames: list[RawFrame], start_us: int) -> list[RawFrame]:
    """Private frames may have blank times, or all the same one. They are then taken to be 0.5 s apart."""
    times = [frame.get("timestamp") for frame in frames]
    if not any(map(_is_blank, times)) and len(set(times)) > 1:
        return frames
    return [{**frame, "timestamp": start_us + k * FRAME_US} for k, frame in enumerate(frames)]


def check_frames(frames: Sequence[Frame]) -> None:
    for before, frame in zip([None, *frames], frames):
        if before and frame.time_us <= before.time_us:
            raise ValueError(f"its frames are out of order at timestamp {frame.time_us}")
        if len(frame.pose) != 3 or len(frame.motion) != 4 or not math.isfinite(sum(frame.pose) + sum(frame.motion)):
            raise ValueError(f"the ego's pose or motion at timestamp {frame.time_us} is incomplete or not finite")


def _route(raw: RawFrame) -> list[int]:
    """OpenScene writes a missing route as an empty list, or as one blank or "None"."""
    blocks = raw.get("roadblock_ids")
    return [] if blocks is None else [int(block) for block in blocks if block not in ("", "None")]


def _logged_frame(raw: RawFrame, annotated: bool) -> Frame:
    w, x, y, z = map(float, raw["ego2global_rotation"])
    # Parity: pyquaternion's yaw. The textbook's has wz + xy, and differs when the car pitches and rolls.
    yaw = math.atan2(2 * (w * z - x * y), w * w + x * x - y * y - z * z)
    pose = (*map(float, raw["ego2global_translation"][:2]), yaw)
    motion = np.asarray(raw["ego_dynamic_state"], dtype=np.float32).tolist()  # Parity: through float32.
    command = command_index(raw["driving_command"])
    frame = Frame(int(raw["timestamp"]), pose, motion, command, images=_images(raw["cams"]))
    annotations = raw.get("anns")
    if not (annotated and annotations):
        return frame
    boxes = _boxes(annotations["gt_boxes"], annotations["gt_names"], annotations["gt_velocity_3d"], pose)
    return _annotate(frame, boxes, annotations["track_tokens"], raw["traffic_lights"])


def _synthetic_frame(raw: RawFrame) -> Frame:
    status = raw["ego_status"]
    annotations = raw["annotations"]
    pose = [*map(float, status["ego_pose"])]
    motion = [*map(float, status["ego_velocity"]), *map(float, status["ego_acceleration"])]
    command = command_index(status["driving_command"])
    frame = Frame(int(raw["timestamp"]), pose, motion, command, images=_images(raw["camera_dict"]))
    if annotations is None:
        return frame
    boxes = _boxes(annotations["boxes"], annotations["names"], annotations["velocity_3d"], pose)
    return _annotate(frame, boxes, annotations["track_tokens"], raw["traffic_lights"])


def _annotate(frame: Frame, boxes: np.ndarray, tracks: Sequence[str], lights: Sequence[Any]) -> Frame:
    if len(tracks) != len(boxes):
        raise ValueError(
            f"the frame at timestamp {frame.time_us} has {len(boxes)} boxes and {len(tracks)} track tokens"
        )
    states = [(int(connector), bool(red)) for connector, red in lights]
    return frame._replace(boxes=boxes, tracks=list(map(str, tracks)), lights=states)


def _boxes(boxes: Any, names: Any, velocities: Any, ego_pose: Sequence[float]) -> np.ndarray:
    boxes = np.asarray(boxes, dtype=np.float64).reshape(len(names), 7)
    velocity = world_from_ego(np.asarray(velocities).reshape(len(names), 3)[:, :2], (0.0, 0.0, ego_pose[2]))
    kinds = [_KIND[name] for name in np.asarray(names).tolist()]
    return make_boxes(world_from_ego(boxes[:, (0, 1, 6)], ego_pose), boxes[:, 3:6], velocity, kinds)


def command_index(one_hot: Any) -> int:
    values = list(one_hot)[: len(COMMANDS)]
    return values.index(max(values)) if any(values) else COMMANDS.index("unknown")


def _by_camera(cameras: dict[str, Any]) -> list[Any]:
    return [cameras.get(name) or cameras.get(name.lower()) for name in CAMERA_NAMES]


def _images(cameras: dict[str, Any]) -> list[str]:
    paths = [str(camera.get("data_path") or "") if camera else "" for camera in _by_camera(cameras)]
    return [path.replace("\\", "/") for path in paths]  # Files that were written on Windows have backslashes.


def _cameras(cameras: dict[str, Any]) -> np.ndarray:
    """CAMERA records, or none unless all four cameras are calibrated."""
    rows = []
    for camera in _by_camera(cameras):
        if not camera or any(camera.get(key) is None for key in CALIBRATION_KEYS):
            return np.empty(0, CAMERA)
        calibration = [camera[key] for key in CALIBRATION_KEYS]
        rows.append((*calibration, camera.get("image_size", IMAGE_SIZE)))
    return np.array(rows, CAMERA)
