"""Give a Bench2Drive clip its own small map, cut from the town's, and its scenes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from scipy.spatial import KDTree

from world4scorer.errors import InputError
from world4scorer.formats.bench2drive_clips import STRIDE, Clip, Halt, town_of
from world4scorer.formats.bench2drive_map import check_hd_map, hd_map_file
from world4scorer.formats.carla import LINCOLN, rig
from world4scorer.jobs.progress import note
from world4scorer.prepare.route import MAP_RADIUS_M, Router
from world4scorer.scene import map as layer
from world4scorer.scene.drive import Drive, Frame, Moment, ScenePolygons
from world4scorer.scene.frames import box_corners, world_from_ego
from world4scorer.scene.log import FUTURE_FRAMES, HISTORY_FRAMES
from world4scorer.scene.map import ARC, HEADING, measure_line, nearest_vertex
from world4scorer.scene.map_builder import Feature, build_map
from world4scorer.scene.observation import COMMANDS

_SHOULDER_M = 0.5  # As far as the benchmark lets a car stray from a lane.
_BESIDE_M, _ALONG_COS = 9.0, 0.7  # A lane of the route runs this near to it, and its way.
_STEEPEST, _CLEARANCE_M = 0.15, 3.0  # A road that is higher or lower than this allows is on another level.
_GATE_M = (2.0, 11.0)  # A stop line's length and width.
_VOLUME_SHARE = 0.9  # The benchmark gives a light the lanes that lie under so much of its trigger volume's length.
_HALF_LANE_M = 1.75
_LEAD_IN_M = 20  # A clip may begin between a trigger volume and its junction.
_SLOWEST_LIMIT_MPS, _PARKING_M = 5.0, 2.5
_FUTURE = max(FUTURE_FRAMES)


def clips_with_maps(clips: Sequence[Path], maps: Path, partial: bool) -> list[Path]:
    """The clips whose town has a usable map. Any other stops the job before it starts, unless it may be partial."""
    towns = sorted({town_of(clip) for clip in clips})
    faults = {}
    for town in towns:
        try:
            check_hd_map(hd_map_file(maps, town))
        except InputError as error:
            faults[town] = str(error)
    message = " ".join(faults.values())
    if len(faults) == len(towns):
        raise InputError(message)
    if faults and not partial:
        raise InputError(f"{message} Pass --partial to go on without the clips of {', '.join(faults)}.")
    if faults:
        note(f"{message} The clips of {', '.join(faults)} are left out.")
    return [clip for clip in clips if town_of(clip) not in faults]


def place_clip(clip: Clip, town: np.ndarray, folder: Path) -> tuple[Drive, Router]:
    """`town` holds the LANE_POINT records of the whole map."""
    line = clip.route.line
    poses = np.array([frame.pose for frame in clip.frames])
    lanes = _lanes_near(town, poses, clip.heights_m, folder)
    lane_features = [_lane_feature(k, lane) for k, lane in enumerate(lanes)]
    junctions = _joined([feature.shape for feature in lane_features if feature.layer == layer.LANE_CONNECTOR])
    road = _joined([*(feature.shape for feature in lane_features), _driven_strip(poses)])
    areas = [Feature(layer.INTERSECTION, k, shape) for k, shape in enumerate(junctions)]
    areas += [Feature(layer.ROADBLOCK, k, shape) for k, shape in enumerate(road)]

    approach = _with_lead_in(line)
    halts = [halt for halt in clip.halts if _governs(halt, approach, lanes)]
    gates = [_gate(len(lanes) + k, approach, halt.pose, junctions) for k, halt in enumerate(halts)]
    # The maps have no speed limits, so PDM-Closed keeps to the recorded top speed.
    limit_mps = max(_SLOWEST_LIMIT_MPS, *(frame.motion[0] for frame in clip.frames))
    centerline = Feature(layer.CENTERLINE, 0, None, line[:, :2], limit_mps)
    router = Router(build_map([*areas, *lane_features, *gates, centerline]))

    tree = KDTree(line[:, :2])
    route_lanes = [feature for feature, lane in zip(lane_features, lanes) if _runs_along(lane, line, tree)]
    layout = ScenePolygons(
        nearby=range(len(areas) + len(lanes)),
        route=router.indices([*route_lanes, *gates]),
        signalled=router.indices(gates),
        centerline=router.indices([centerline]),
    )
    frames = _with_commands_and_lights(clip, gates, halts)
    moments = [_moment(folder.name, k, layout) for k in range(len(frames) - _FUTURE)]
    return Drive(folder.name, "", frames, moments, rig(), LINCOLN, paced_by_human=True), router


def _lane_feature(number: int, lane: np.ndarray) -> Feature:
    centre = shapely.linestrings(lane["xy"]).simplify(0.02)
    strip = shapely.buffer(centre, lane["half_width_m"][0], quad_segs=2, cap_style="square")
    return Feature(layer.LANE_CONNECTOR if lane["junction"][0] else layer.LANE, number, strip)


def _driven_strip(poses: np.ndarray) -> Any:
    """The maps lack parking lanes, so wherever the car was counts as road."""
    last_bumper = world_from_ego((LINCOLN.front_m, 0), poses[-1])
    return shapely.linestrings(np.concatenate([poses[:, :2], [last_bumper]])).buffer(_PARKING_M / 2, 2)


def _with_commands_and_lights(clip: Clip, gates: Sequence[Feature], halts: Sequence[Halt]) -> list[Frame]:
    frames = []
    for k, frame in enumerate(clip.frames):
        pose = np.array(frame.pose)
        clip.route.advance(pose)
        lights = [(gate.id, bool(halt.red[k])) for gate, halt in zip(gates, halts)]
        frames.append(frame._replace(command=COMMANDS.index(clip.route.command(pose)), lights=lights))
    return frames


def _moment(clip_name: str, frame: int, layout: ScenePolygons) -> Moment:
    token = f"{clip_name}_{frame * STRIDE:05d}"
    history = HISTORY_FRAMES if frame >= HISTORY_FRAMES else 0
    return Moment(token, frame, history, future=_FUTURE, human=_FUTURE, layout=layout)


def _lanes_near(town: np.ndarray, poses: np.ndarray, heights_m: np.ndarray, folder: Path) -> list[np.ndarray]:
    """Unbroken runs of lane points on the drive's own level, each wholly inside or outside a junction."""
    low, high = poses[:, :2].min(axis=0) - MAP_RADIUS_M, poses[:, :2].max(axis=0) + MAP_RADIUS_M
    rows = np.flatnonzero((town["xy"][:, 0] > low[0]) & (town["xy"][:, 0] < high[0]))
    rows = rows[(town["xy"][rows, 1] > low[1]) & (town["xy"][rows, 1] < high[1])]
    distances_m, nearest = KDTree(poses[:, :2]).query(town["xy"][rows])
    level = np.abs(town["z"][rows] - heights_m[nearest]) < _CLEARANCE_M + _STEEPEST * distances_m
    if not (level & (distances_m < _BESIDE_M)).any():
        raise InputError(f"The clip {folder} does not lie on the roads of its town's HD map. Check the maps' names.")
    rows = rows[level & (distances_m < MAP_RADIUS_M)]
    points = town[rows]
    breaks = (np.diff(rows) > 1) | (np.diff(points["line"]) != 0) | (np.diff(points["junction"]) != 0)
    return [lane for lane in np.split(points, np.flatnonzero(breaks) + 1) if len(lane) > 1]


def _joined(strips: list[Any]) -> list[Any]:
    """The separate areas that the strips cover together, with a shoulder."""
    if not strips:
        return []
    area = shapely.union_all(strips).buffer(_SHOULDER_M, 1).simplify(0.05)
    return list(shapely.get_parts(area))


def _runs_along(lane: np.ndarray, line: np.ndarray, tree: KDTree) -> bool:
    distances_m, nearest = tree.query(lane["xy"])
    along = np.cos(measure_line(lane["xy"])[:, HEADING] - line[nearest, HEADING]) > _ALONG_COS
    return bool((along & (distances_m < _BESIDE_M)).sum() >= min(len(lane), 5))


def _with_lead_in(line: np.ndarray) -> np.ndarray:
    behind = world_from_ego(np.outer(np.arange(-_LEAD_IN_M, 0), (1, 0)), line[0, :ARC])
    return measure_line(np.concatenate([behind, line[:, :2]]))


def _governs(halt: Halt, route: np.ndarray, lanes: list[np.ndarray]) -> bool:
    """Whether the route's lane lies under the trigger volume, and the lane at the volume's centre runs the same way.

    The second test leaves out the light of oncoming traffic, whose volume may reach over the middle of the road.
    """
    volume = shapely.Polygon(box_corners(halt.pose, *2 * _VOLUME_SHARE * halt.half_size_m))
    if shapely.distance(volume, shapely.linestrings(route[:, :2])) > _HALF_LANE_M:
        return False
    # Inside a junction, lanes cross in every direction.
    streets = [lane for lane in lanes if not lane["junction"][0]] or lanes
    lane = min(streets, key=lambda lane: np.hypot(*(lane["xy"] - halt.pose[:2]).T).min())
    lane_line = measure_line(lane["xy"])
    under = nearest_vertex(lane_line, halt.pose)
    turn_rad = lane_line[under, HEADING] - route[nearest_vertex(route, halt.pose), HEADING]
    same_level = abs(lane["z"][under] - halt.height_m) < _CLEARANCE_M
    return bool(same_level and np.cos(turn_rad) > _ALONG_COS)


def _gate(name: int, line: np.ndarray, place: np.ndarray, junctions: list[Any]) -> Feature:
    """A strip across the route where it next enters a junction after a trigger volume, or else just past that."""
    ahead = line[nearest_vertex(line, place) :][:30]
    inside = shapely.contains_xy(shapely.union_all(junctions), ahead[:, 0], ahead[:, 1])
    # The junction's outline includes the shoulder and the lanes' square ends.
    pose = world_from_ego((2.5 + _GATE_M[0] / 2, 0.0, 0.0), ahead[inside.argmax(), :ARC])
    across = world_from_ego([(-1.0, 0.0), (1.0, 0.0)], pose)
    return Feature(layer.LANE_CONNECTOR, name, shapely.Polygon(box_corners(pose, *_GATE_M)), across)
