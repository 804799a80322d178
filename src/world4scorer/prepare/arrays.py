"""A `Scene` from plain arrays, for data that is not NAVSIM's. See docs/own-data.md."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike

from world4scorer.errors import InputError
from world4scorer.prepare.assemble import assemble
from world4scorer.prepare.route import Router
from world4scorer.readers.drive import Drive, Frame, Layout, Moment, make_boxes
from world4scorer.readers.map_builder import Feature, build_map
from world4scorer.scene import map as layer
from world4scorer.scene.frames import world_from_ego
from world4scorer.scene.log import FRAME_S, FRAME_US, FUTURE_FRAMES, HISTORY_FRAMES, KINDS
from world4scorer.scene.observation import CAMERAS, COMMANDS, Vehicle
from world4scorer.scene.scene import Scene

FRAMES = max(FUTURE_FRAMES) + 1
ROUTE_HALF_WIDTH_M = 1.85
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
    try:
        pose, line = _numbers(pose, "pose", 3), _numbers(centerline, "centerline", -1, 2)
        line = line[np.concatenate([[True], np.diff(line, axis=0).any(axis=1)])]
        if len(line) < 2 or command not in COMMANDS or (images is not None and len(images) != len(CAMERAS)):
            raise ValueError(f"it needs two centre-line points, a command of {COMMANDS} and no images or {CAMERAS}")
        vehicle = Vehicle(*_numbers(vehicle or Vehicle(), "vehicle", 4).tolist())
        if not abs(time_us) < 2**62:
            raise ValueError(f"time_us is {time_us}")
        if min(vehicle) <= 0 or (speed_limit_mps is not None and not speed_limit_mps > 0):
            raise ValueError("the vehicle's dimensions and the speed limit must be positive")
        motion = [*_numbers(velocity_mps, "velocity_mps", 2), *_numbers(acceleration_mps2, "acceleration_mps2", 2)]
        future = np.empty((0, 3)) if human is None else _numbers(human, "human", -1, 3)[: FRAMES - 1]
        if human is not None and len(future) < 8:
            raise ValueError(f"human has {len(future)} poses; give 8 to 10, from 0.5 s on")

        if route_lanes is None:
            route_lanes = [shapely.LineString(line).buffer(ROUTE_HALF_WIDTH_M, cap_style="square")]
        # NAVSIM tests polygons one by one, so the seams between the user's pieces must go.
        road = shapely.union_all([_polygon(polygon) for polygon in (*drivable, *intersections)])
        shapes = {
            layer.INTERSECTION: [_polygon(polygon) for polygon in intersections],
            layer.ROADBLOCK: list(shapely.get_parts(road)),
            layer.LANE: [_polygon(polygon) for polygon in (*route_lanes, *other_lanes)],
            layer.LANE_CONNECTOR: [_polygon(polygon) for polygon, _ in red_lights],
        }
        if not shapes[layer.ROADBLOCK]:
            raise ValueError("drivable has no polygon")
        features = [Feature(kind, k, shape) for kind, members in shapes.items() for k, shape in enumerate(members)]
        router = Router(build_map([*features, Feature(layer.CENTERLINE, 0, None, line, speed_limit_mps or 0.0)]))
        lights = [router.index[layer.LANE_CONNECTOR, k] for k in range(len(red_lights))]
        route = [router.index[layer.LANE, k] for k in range(len(route_lanes))] + lights
        layout = Layout(range(len(features)), route, lights, [len(features)])

        reds = [np.broadcast_to(np.asarray(red, dtype=bool), FRAMES) for _, red in red_lights]
        frames = [
            Frame(
                time_us + k * FRAME_US,
                where.tolist(),
                lights=[(j, bool(red[k])) for j, red in enumerate(reds)],
                **boxes,
            )
            for k, (where, boxes) in enumerate(zip([pose, *future, *[pose] * FRAMES], _box_frames(tracks)))
        ]
        paths = [str(Path(image).absolute()) for image in images] if images else frames[0].images
        frames[0] = frames[0]._replace(motion=motion, command=COMMANDS.index(command), images=paths)
        past = _history(history, pose, motion, time_us)
    except (ValueError, TypeError, shapely.errors.ShapelyError) as error:
        raise InputError(f"Cannot make scene {token}: {error}") from error
    moment = Moment(token, HISTORY_FRAMES, HISTORY_FRAMES, FRAMES - 1, len(future), layout=layout)
    drive = Drive(log_name or token, "", [*past, *frames], [moment], vehicle=vehicle)
    return Scene(token, drive.name, router.map, assemble(drive, router), 0, Path(Path.cwd().anchor) if images else None)


def _numbers(values: Any, name: str, *shape: int, gaps: bool = False) -> np.ndarray:
    array = np.asarray(values, dtype=np.float64)
    if array.ndim != len(shape) or any(size not in (-1, found) for size, found in zip(shape, array.shape)):
        raise ValueError(f"{name} has shape {array.shape}; expected {str(shape).replace('-1', 'n')}")
    if np.isinf(array).any() or (np.isnan(array).any() and not gaps):
        raise ValueError(f"{name} holds values that are not finite")
    if (np.abs(array) > MAX_VALUE).any():
        raise ValueError(f"{name} holds values beyond ±{MAX_VALUE:.0e}")
    return array


def _polygon(polygon: Any) -> Any:
    shape = polygon if isinstance(polygon, shapely.Geometry) else shapely.Polygon(_numbers(polygon, "a polygon", -1, 2))
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(shape)))
    if not (areas := [part for part in parts if part.area > 0]):
        raise ValueError("a polygon has no area")
    return areas[0] if len(areas) == 1 else shapely.MultiPolygon(areas)


def _history(history: Any, pose: np.ndarray, motion: list[float], time_us: int) -> list[Frame]:
    """Rows of x, y, heading, ax, ay at -1.5, -1 and -0.5 s. By default the ego went straight, accelerating as now."""
    before = np.arange(-HISTORY_FRAMES, 0)
    if history is None:
        poses = world_from_ego(np.outer(before * FRAME_S, (motion[0], 0, 0)), pose)
        history = np.column_stack([poses, np.tile(motion[2:], (HISTORY_FRAMES, 1))])
    rows = _numbers(history, "history", HISTORY_FRAMES, 5)
    return [Frame(time_us + int(k) * FRAME_US, row[:3], [*motion[:2], *row[3:]]) for k, row in zip(before, rows)]


def _box_frames(tracks: Sequence[Track]) -> list[dict[str, Any]]:
    if len({track.name for track in tracks}) < len(tracks):
        raise ValueError("two tracks have the same name")
    poses, velocities = np.empty((len(tracks), FRAMES, 3)), np.zeros((len(tracks), FRAMES, 2))
    for row, track in enumerate(tracks):
        if track.kind not in KINDS[:-1]:
            raise ValueError(f"track {track.name} is a {track.kind!r}; choose from {', '.join(KINDS[:-1])}")
        given = np.tile(track.poses, (FRAMES, 1)) if np.ndim(track.poses) == 1 else track.poses
        poses[row] = _numbers(given, f"track {track.name}", FRAMES, 3, gaps=True)
        seen = np.flatnonzero(~np.isnan(poses[row]).any(axis=1))
        if track.velocity_mps is not None:
            velocities[row] = _numbers(track.velocity_mps, f"the velocity of {track.name}", FRAMES, 2, gaps=True)
        elif len(seen) > 1:
            velocities[row, seen] = np.gradient(poses[row, seen, :2], seen * FRAME_S, axis=0)
    sizes = np.array([(track.length_m, track.width_m, track.height_m) for track in tracks], np.float64).reshape(-1, 3)
    if not (sizes > 0).all():
        raise ValueError("a track's size is not positive")
    kinds = np.array([KINDS.index(track.kind) for track in tracks], int)
    return [
        {
            "boxes": make_boxes(poses[seen, k], sizes[seen], velocities[seen, k], kinds[seen].tolist()),
            "tracks": [str(tracks[row].name) for row in np.flatnonzero(seen).tolist()],
        }
        for k, seen in enumerate(~np.isnan(poses.sum(axis=2).T))
    ]
