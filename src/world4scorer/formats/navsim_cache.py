"""The devkit's metric caches (v1 and v2), turned back into drives of one scene each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from world4scorer.errors import InputError
from world4scorer.formats.navsim_logs import check_frames, devkit_boxes, map_name
from world4scorer.formats.pickles import expecting, load_pickle
from world4scorer.scene import map as layer
from world4scorer.scene.drive import Annotations, Drive, Frame, Moment, ScenePolygons
from world4scorer.scene.frames import world_from_ego
from world4scorer.scene.log import FRAME_US, FUTURE_FRAMES, UNDRAWABLE, V1, V2
from world4scorer.scene.map import Map
from world4scorer.scene.map_builder import Feature, build_map
from world4scorer.scene.observation import CAMERAS, Vehicle

CACHE_FILES = "*/*/metric_cache.pkl"  # Under a log's folder.
_LAYERS = {0: layer.LANE, 1: layer.INTERSECTION, 11: layer.LANE_CONNECTOR, 15: layer.CARPARK, 17: layer.ROADBLOCK}
_RED_LIGHT = "red_light_"
_SYNTHETIC = 1  # The devkit's SceneFrameType.
_CACHE_STEPS_PER_FRAME = 5  # A cache has a step every 0.1 s.

Key = tuple[int, int]  # A polygon's layer and id.


class CachedScene(NamedTuple):
    path: Path
    drive: Drive  # Its one moment has no layout yet.
    nearby: list[Key]
    outlines: dict[Key, bytes]  # WKB of the nearby polygons and the red connectors.
    route_ids: list[int]
    centerline: np.ndarray  # World poses (n, 3).


def read_cache(path: Path) -> CachedScene:
    cache = load_pickle(path, compressed=True)
    with expecting(path, "an official NAVSIM metric cache"):
        if hasattr(cache, "pdm_progress"):
            raise ValueError("it is a training cache, whose map is rounded to float32; prepare from the logs instead")
        metric = V2 if hasattr(cache, "scene_type") else V1
        ids, types, shapes = cache.drivable_area_map.args[:3]
        nearby = [(_LAYERS[kind.args[0]], int(name)) for name, kind in zip(ids, types)]
        outlines = dict(zip(nearby, shapes))

        history = [_frame(state) for state in cache.past_human_trajectory.args[0][:-1]] if metric == V2 else []
        human = getattr(cache, "human_trajectory", None)
        frames = _present_and_future(cache, metric, human)
        if metric == V2:
            for k in range(FUTURE_FRAMES[V2] + 1):
                red = _red_connectors(cache, k)
                outlines.update({(layer.LANE_CONNECTOR, name): polygon for name, polygon in red})
                frames[k] = frames[k]._replace(lights=[(name, True) for name, _ in red])
        check_frames([*history, *frames])

        reference = np.array([_frame(state).pose for state in cache.trajectory.args[0][:41]]).reshape(41, 3)
        moment = Moment(
            token=path.parent.name,
            frame=len(history),
            history=len(history),
            future=FUTURE_FRAMES[metric],
            human=len(frames) - 1 if human else 0,
            reference=(metric, reference),
            synthetic=metric == V2 and cache.scene_type.args[0] == _SYNTHETIC,
        )
        location = map_name(cache.map_parameters.map_name) if metric == V2 else ""
        vehicle = _vehicle(cache.ego_state)
        drive = Drive(path.parents[2].name, location, [*history, *frames], [moment], vehicle=vehicle)
        centerline = np.array([(pose.x, pose.y, pose.heading) for pose in cache.centerline.args[0]], dtype=np.float64)
        return CachedScene(path, drive, nearby, outlines, [int(name) for name in cache.route_lane_ids], centerline)


def _present_and_future(cache: Any, metric: int, human: Any) -> list[Frame]:
    """The frames with their boxes. Without a `human` trajectory, the ego stays where it is."""
    now = _frame(cache.ego_state)
    poses = world_from_ego(human.poses, now.pose) if human else [now.pose] * FUTURE_FRAMES[metric]
    frames = [now, *(Frame(now.time_us + k * FRAME_US, pose) for k, pose in enumerate(poses, 1))]
    annotations = _v2_boxes(cache) if metric == V2 else _v1_boxes(cache.observation)
    for k, (boxes, tracks) in enumerate(annotations):
        frames[k] = frames[k]._replace(boxes=boxes, tracks=tracks)
    # A cache keeps only the red lights of the route, so its lamps would show the way.
    return [frame._replace(images=(UNDRAWABLE,) * len(CAMERAS)) for frame in frames]


def _red_connectors(cache: Any, frame: int) -> list[tuple[int, bytes]]:
    """The id and WKB outline of each lane connector that is red in a frame of a v2 cache."""
    names, polygons = cache.observation._occupancy_maps_tl[_CACHE_STEPS_PER_FRAME * frame]
    return [(int(name.removeprefix(_RED_LIGHT)), polygon) for name, polygon in zip(names, polygons)]


def map_from_caches(scenes: Sequence[CachedScene]) -> Map:
    """The polygons and centre lines that some caches hold, each once. It has no lane graph."""
    outlines = {key: wkb for scene in scenes for key, wkb in scene.outlines.items()}
    lines = {scene.centerline.tobytes(): scene.centerline for scene in scenes}
    try:
        features = [Feature(*key, shapely.from_wkb(wkb)) for key, wkb in outlines.items()]
    except (shapely.errors.ShapelyError, TypeError) as error:
        raise InputError(f"A cache under {scenes[0].path.parents[2]} has a damaged polygon: {error}") from error
    return build_map(features + [Feature(layer.CENTERLINE, k, None, line) for k, line in enumerate(lines.values())])


def place_on_map(scene: CachedScene, road_map: Map, index: dict[Key, int]) -> Drive:
    """The drive, with its layout on the city's map or on `map_from_caches`."""
    if missing := [key for key in scene.outlines if key not in index]:
        raise InputError(
            f"{scene.path} was made with another map: ours has no {layer.LAYERS[missing[0][0]]} {missing[0][1]}."
        )
    keys = ((kind, name) for name in scene.route_ids for kind in (layer.LANE, layer.LANE_CONNECTOR))
    route = [index[key] for key in keys if key in index]
    red = sorted({index[layer.LANE_CONNECTOR, name] for frame in scene.drive.frames for name, _ in frame.lights})
    centerline = _trace_centerline(scene, road_map, route)
    layout = ScenePolygons([index[key] for key in scene.nearby], route, red, centerline)
    return scene.drive._replace(moments=[scene.drive.moments[0]._replace(layout=layout)])


def _trace_centerline(scene: CachedScene, road_map: Map, route: Sequence[int]) -> list[int]:
    """The polygons whose baselines, laid end to end, are the cache's centre line. Longer ones are tried first."""
    candidates = [*np.flatnonzero(road_map.polygons["layer"] == layer.CENTERLINE), *route]
    baselines = [(polygon, road_map.baseline(polygon)[:, :2]) for polygon in candidates]
    baselines.sort(key=lambda item: -len(item[1]))
    traced = []
    rest = scene.centerline[:, :2]
    while len(rest):
        for polygon, line in baselines:
            if 0 < len(line) <= len(rest) and np.abs(line - rest[: len(line)]).max() < 1e-6:
                traced.append(polygon)
                rest = rest[len(line) :]
                break
        else:
            raise InputError(f"{scene.path} was made with another map: its centre line follows none of our lanes.")
    return traced


def _vehicle(state: Any) -> Vehicle:
    width, front, rear, _, wheelbase = map(float, state._car_footprint._vehicle_parameters.args[:5])
    return Vehicle(width, front, rear, wheelbase)


def _frame(state: Any) -> Frame:
    centre = state._car_footprint._center
    dynamics = state._dynamic_car_state
    axle = world_from_ego((-_vehicle(state).centre_m, 0.0), (centre.x, centre.y, centre.heading))
    velocity, acceleration = dynamics._rear_axle_velocity_2d, dynamics._rear_axle_acceleration_2d
    motion = [float(value) for value in (velocity._x, velocity._y, acceleration._x, acceleration._y)]
    return Frame(int(state._time_point.time_us), (*axle.tolist(), float(centre.heading)), motion)


def _v1_boxes(observation: Any) -> Iterator[Annotations]:
    """Every fifth step is a logged frame. v1 keeps only corners, with the rest from each track's first sighting."""
    first, names = devkit_boxes(list(observation._unique_objects.values()))
    rows = {name: row for row, name in enumerate(names)}
    for step in observation._occupancy_maps[: _CACHE_STEPS_PER_FRAME * FUTURE_FRAMES[V1] + 1 : _CACHE_STEPS_PER_FRAME]:
        tracks, shapes = step.args[:2]
        boxes = first[[rows[name] for name in tracks]]
        corners = shapely.get_coordinates(shapely.from_wkb(np.array(shapes, dtype=object))).reshape(-1, 5, 2)
        forward = corners[:, 0] - corners[:, 1]
        centres = (corners[:, 0] + corners[:, 2]) / 2
        boxes["pose"] = np.column_stack([centres, np.arctan2(forward[:, 1], forward[:, 0])])
        yield Annotations(boxes, list(tracks))


def _v2_boxes(cache: Any) -> Iterator[Annotations]:
    now = cache.current_tracked_objects[0].tracked_objects.tracked_objects
    steps = [
        step.tracked_objects.tracked_objects for step in cache.observation._detections_tracks[::_CACHE_STEPS_PER_FRAME]
    ]
    # What step 0 has beyond the annotated frame was seen once, later on. It goes back to being one sighting.
    once = {item._metadata.track_token for item in steps[0]} - {item._metadata.track_token for item in now}
    yield devkit_boxes(now)
    yield devkit_boxes(steps[1])
    for objects in steps[2 : FUTURE_FRAMES[V2] + 1]:
        yield devkit_boxes([item for item in objects if item._metadata.track_token not in once])
