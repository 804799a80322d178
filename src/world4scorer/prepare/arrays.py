"""A `Scene` from plain arrays, for data that is not NAVSIM's. See docs/own-data.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike

from world4scorer.errors import InputError
from world4scorer.prepare import array_checks as checks
from world4scorer.prepare.assemble import assemble
from world4scorer.prepare.route import Router
from world4scorer.scene import map as layer
from world4scorer.scene.drive import Annotations, Drive, Frame, Moment, ScenePolygons, make_boxes
from world4scorer.scene.frames import world_from_ego
from world4scorer.scene.log import FRAME_S, FRAME_US, FUTURE_FRAMES, HISTORY_FRAMES, KINDS
from world4scorer.scene.map_builder import Feature, build_map
from world4scorer.scene.observation import CAMERAS, COMMANDS, Vehicle
from world4scorer.scene.scene import Scene

FRAMES = max(FUTURE_FRAMES) + 1
ROUTE_HALF_WIDTH_M = 1.85
MARKING_HALF_WIDTH_M = 0.12
MAX_VALUE = 1e9


class Track(NamedTuple):
    """Another road user. `poses` are its centre (x, y, heading) in the world frame.

    They are (11, 3), now and every 0.5 s to 5 s, with NaN where it is absent; or (3,) if it does not move.
    `velocity_mps` (11, 2) defaults to the differences of the poses.
    """

    name: str
    kind: str
    length_m: float
    width_m: float
    poses: ArrayLike
    velocity_mps: ArrayLike | None = None
    height_m: float = 1.6


def make_scene(
    token: str,
    *,
    drivable: Sequence[Any],
    centerline: ArrayLike,
    pose: ArrayLike,
    velocity_mps: ArrayLike,
    acceleration_mps2: ArrayLike = (0.0, 0.0),
    tracks: Sequence[Track] = (),
    route_lanes: Sequence[Any] | None = None,
    other_lanes: Sequence[Any] = (),
    intersections: Sequence[Any] = (),
    markings: Sequence[ArrayLike] = (),
    speed_limit_mps: float | None = None,
    history: ArrayLike | None = None,
    red_lights: Sequence[tuple[Any, ArrayLike]] = (),
    human: ArrayLike | None = None,
    command: str = "unknown",
    images: Sequence[str | PathLike[str]] | None = None,
    vehicle: Vehicle | None = None,
    log_name: str | None = None,
    time_us: int = 0,
) -> Scene:
    """Positions are in any one right-handed world frame, in metres. A polygon is (n, 2) or a Shapely polygon.

    `pose` is the rear axle's; `velocity_mps` and `acceleration_mps2` are (forward, left).
    """
    vehicle = vehicle or Vehicle()
    try:
        checks.check_names(token, log_name)
        time_us = checks.whole_microseconds(time_us)
        vehicle = Vehicle(*_numbers(vehicle, "vehicle", 4).tolist())
        if min(vehicle) <= 0 or (speed_limit_mps is not None and not 0 < speed_limit_mps < MAX_VALUE):
            raise ValueError("the vehicle's dimensions and the speed limit must be positive and finite")
        if command not in COMMANDS:
            raise ValueError(f"the command is {command!r}; choose from {', '.join(COMMANDS)}")
        pose = _numbers(pose, "pose", 3)
        motion = [*_numbers(velocity_mps, "velocity_mps", 2), *_numbers(acceleration_mps2, "acceleration_mps2", 2)]
        checks.check_velocity(motion)

        junctions = [_polygon(polygon) for polygon in intersections]
        # NAVSIM tests polygons one by one, so the seams between the user's pieces must go.
        road = shapely.union_all([*map(_polygon, drivable), *junctions])
        checks.check_road(road, pose, vehicle)
        line = _without_repeats(_numbers(centerline, "centerline", -1, 2), "centre-line")
        checks.check_centerline(line, pose, motion)
        if route_lanes is None:
            route_lanes = [shapely.LineString(line).buffer(ROUTE_HALF_WIDTH_M, cap_style="square")]

        router, layout = _make_map(
            junctions=junctions,
            road=road,
            route_lanes=[_polygon(lane) for lane in route_lanes],
            other_lanes=[_polygon(lane) for lane in other_lanes],
            lights=[_light(k, _polygon(polygon), pose[2]) for k, (polygon, _) in enumerate(red_lights)],
            paint=[_marking(k, marking) for k, marking in enumerate(markings)],
            centre=Feature(layer.CENTERLINE, 0, None, line, speed_limit_mps or 0.0),
        )

        future = np.empty((0, 3))
        if human is not None:
            future = _numbers(human, "human", -1, 3)
            checks.check_human(future, pose, motion)
        frames = _frames([pose, *future], tracks, [_red_flags(red) for _, red in red_lights], time_us)
        frames[0] = frames[0]._replace(motion=motion, command=COMMANDS.index(command), images=_image_paths(images))
        past = _history(history, pose, motion, time_us)
    except (ValueError, TypeError, shapely.errors.ShapelyError) as error:
        raise InputError(f"Cannot make scene {token}: {error}") from error
    moment = Moment(token, HISTORY_FRAMES, HISTORY_FRAMES, FRAMES - 1, len(future), layout=layout)
    drive = Drive(log_name or token, "", [*past, *frames], [moment], vehicle=vehicle)
    image_root = None if images is None else Path(Path.cwd().anchor)
    return Scene(token, drive.name, router.map, assemble(drive, router), 0, image_root)


def _make_map(
    junctions: list[Any],
    road: Any,
    route_lanes: list[Any],
    other_lanes: list[Any],
    lights: list[Feature],
    paint: list[Feature],
    centre: Feature,
) -> tuple[Router, ScenePolygons]:
    """The scene's own map, and which of its polygons the rules see. The first four arguments are Shapely shapes."""
    areas = [Feature(layer.INTERSECTION, k, shape) for k, shape in enumerate(junctions)]
    areas += [Feature(layer.ROADBLOCK, k, shape) for k, shape in enumerate(shapely.get_parts(road))]
    # Which lanes are given depends on the route, so they get the negative ids that keep them out of the pictures.
    lanes = [Feature(layer.LANE, -1 - k, shape) for k, shape in enumerate((*route_lanes, *other_lanes))]
    router = Router(build_map([*areas, *lanes, *lights, *paint, centre]))
    layout = ScenePolygons(
        nearby=router.indices([*areas, *lanes, *lights]),
        route=router.indices([*lanes[: len(route_lanes)], *lights]),
        signalled=router.indices(lights),
        centerline=router.indices([centre]),
    )
    return router, layout


def _without_repeats(line: np.ndarray, name: str) -> np.ndarray:
    moves = np.diff(line, axis=0).any(axis=1)
    if not moves.any():
        raise ValueError(f"it needs two {name} points that differ")
    return line[np.concatenate([[True], moves])]


def _light(number: int, polygon: Any, ego_heading: float) -> Feature:
    """A lamp hangs over the middle of its connector's baseline. This one faces the ego, whatever the route."""
    centre = polygon.centroid
    baseline = world_from_ego([(-1, 0), (0, 0), (1, 0)], (centre.x, centre.y, ego_heading))
    return Feature(layer.LANE_CONNECTOR, number, polygon, baseline)


def _marking(number: int, points: ArrayLike) -> Feature:
    """Stop lines are the layer that is drawn as white paint and never scored."""
    line = shapely.LineString(_without_repeats(_numbers(points, "a marking", -1, 2), "marking"))
    return Feature(layer.STOP_LINE, number, line.buffer(MARKING_HALF_WIDTH_M, quad_segs=1))


def _red_flags(red: Any) -> np.ndarray:
    flags = np.asarray(red)
    if flags.dtype.kind not in "biuf" or flags.shape not in ((), (1,), (FRAMES,)) or not np.isin(flags, (0, 1)).all():
        raise ValueError(f"a light's flag is {red!r}; give True for red or False, once or for each of {FRAMES} frames")
    return np.broadcast_to(flags.astype(bool), FRAMES)


def _image_paths(images: Sequence[str | PathLike[str]] | None) -> list[str]:
    if images is None:
        return [""] * len(CAMERAS)
    if isinstance(images, (str, Mapping)) or len(images) != len(CAMERAS):
        raise ValueError(f"images must be a list of four files: {', '.join(CAMERAS)}")
    return [str(Path(image).absolute()) for image in images]


def _frames(poses: list[np.ndarray], tracks: Sequence[Track], reds: list[np.ndarray], time_us: int) -> list[Frame]:
    """The present and the future. Where the ego's recorded poses end, the present one stands in."""
    frames = []
    for k, (boxes, names) in enumerate(_box_frames(tracks)):
        pose = poses[k] if k < len(poses) else poses[0]
        lights = [(number, bool(red[k])) for number, red in enumerate(reds)]
        frames.append(Frame(time_us + k * FRAME_US, pose.tolist(), boxes=boxes, tracks=names, lights=lights))
    return frames


def _numbers(values: Any, name: str, *shape: int, gaps: bool = False) -> np.ndarray:
    array = np.asarray(values, dtype=np.float64)
    if array.ndim != len(shape) or any(size not in (-1, given) for size, given in zip(shape, array.shape)):
        raise ValueError(f"{name} has shape {array.shape}; expected {str(shape).replace('-1', 'n')}")
    if np.isinf(array).any() or (np.isnan(array).any() and not gaps):
        raise ValueError(f"{name} holds values that are not finite")
    if (np.abs(array) > MAX_VALUE).any():
        raise ValueError(f"{name} holds values beyond ±{MAX_VALUE:.0e}")
    return array


def _polygon(polygon: Any) -> Any:
    shape = polygon if isinstance(polygon, shapely.Geometry) else shapely.Polygon(_numbers(polygon, "a polygon", -1, 2))
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(shape)))
    areas = [part for part in parts if part.area > 0]
    if not areas:
        raise ValueError("a polygon has no area")
    return areas[0] if len(areas) == 1 else shapely.MultiPolygon(areas)


def _history(history: Any, pose: np.ndarray, motion: list[float], time_us: int) -> list[Frame]:
    """Rows of x, y, heading, ax, ay at -1.5, -1 and -0.5 s. By default the ego went straight, accelerating as now."""
    before = np.arange(-HISTORY_FRAMES, 0)
    if history is None:
        poses = world_from_ego(np.outer(before * FRAME_S, (motion[0], 0, 0)), pose)
        history = np.column_stack([poses, np.tile(motion[2:], (HISTORY_FRAMES, 1))])
    rows = _numbers(history, "history", HISTORY_FRAMES, 5)
    checks.check_history(rows[-1, :3], pose, motion)
    return [Frame(time_us + int(k) * FRAME_US, row[:3], [*motion[:2], *row[3:]]) for k, row in zip(before, rows)]


def _box_frames(tracks: Sequence[Track]) -> list[Annotations]:
    """For each frame, the tracks that are present in it."""
    names = [str(track.name) for track in tracks]
    if len(set(names)) < len(names):
        raise ValueError("two tracks have the same name")
    poses = np.empty((len(tracks), FRAMES, 3))
    velocities = np.empty((len(tracks), FRAMES, 2))
    for row, track in enumerate(tracks):
        if track.kind not in KINDS[:-1]:
            raise ValueError(f"track {track.name} is a {track.kind!r}; choose from {', '.join(KINDS[:-1])}")
        poses[row] = _track_poses(track)
        velocities[row] = _track_velocities(track, poses[row])
    sizes = np.array([(track.length_m, track.width_m, track.height_m) for track in tracks], np.float64).reshape(-1, 3)
    if not (sizes > 0).all():
        raise ValueError("a track's size is not positive")
    kinds = np.array([KINDS.index(track.kind) for track in tracks], int)

    frames = []
    for k in range(FRAMES):
        present = np.flatnonzero(~np.isnan(poses[:, k, 0]))
        boxes = make_boxes(poses[present, k], sizes[present], velocities[present, k], kinds[present].tolist())
        frames.append(Annotations(boxes, [names[row] for row in present]))
    return frames


def _track_poses(track: Track) -> np.ndarray:
    """(11, 3), with NaN in x and y where the track is absent."""
    given = np.tile(track.poses, (FRAMES, 1)) if np.ndim(track.poses) == 1 else track.poses
    poses = _numbers(given, f"track {track.name}", FRAMES, 3, gaps=True)
    gaps = np.isnan(poses)
    absent = gaps[:, :2].all(axis=1)
    if gaps[~absent].any():
        raise ValueError(f"track {track.name} has a pose that is partly NaN; only NaN in x and y means absent")
    return poses


def _track_velocities(track: Track, poses: np.ndarray) -> np.ndarray:
    """(11, 2), as given or else from the differences of the poses."""
    present = np.flatnonzero(~np.isnan(poses[:, 0]))
    if track.velocity_mps is not None:
        given = _numbers(track.velocity_mps, f"the velocity of {track.name}", FRAMES, 2, gaps=True)
        if np.isnan(given[present]).any():
            raise ValueError(f"the velocity of {track.name} is NaN in a frame where it has a pose")
        return given
    velocities = np.zeros((FRAMES, 2))
    if len(present) > 1:
        velocities[present] = np.gradient(poses[present, :2], present * FRAME_S, axis=0)
    return velocities
