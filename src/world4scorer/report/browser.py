"""What the page's scene browser knows of one scene. Lengths are metres in the ego frame."""

from __future__ import annotations

import base64
from io import BytesIO
from typing import Any, NamedTuple, TypedDict

import numpy as np
import shapely
from PIL import Image

from world4scorer.cameras.audit import image_fault
from world4scorer.cameras.rig import project
from world4scorer.cameras.views import rig_of, views
from world4scorer.pdm.explain import Explanation, explain
from world4scorer.pdm.rollout import STEPS, STEPS_PER_FRAME
from world4scorer.scene import map as layer
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.observation import CAMERAS
from world4scorer.scene.scene import Scene


class _View(NamedTuple):
    size: tuple[int, int]
    max_bytes: int


# These limits, and that on scenes, keep a page under 30 MB.
_FRONT_VIEW = _View((800, 450), max_bytes=45_000)
_OTHER_VIEW = _View((320, 180), max_bytes=12_000)
_MOST_TRACKS = 80
_MOST_MAP_NUMBERS = 7000
_VIEW_M = (-35.0, -65.0, 95.0, 65.0)  # The top view's bounds: back, right, ahead and left.
_DRAWN = {
    **dict.fromkeys((layer.INTERSECTION, layer.ROADBLOCK, layer.CARPARK), "road"),
    layer.WALKWAY: "walkway",
    layer.CROSSWALK: "crosswalk",
    layer.LANE: "lane",
}


class TrackData(TypedDict):
    name: str
    size: list[float]
    poses: list[list[float | None]]  # (9, 3), every 0.5 s; null while it is absent.


class MapShape(TypedDict):
    kinds: list[str]  # The layers that it is drawn in.
    rings: list[list[float]]  # Each is x, y, x, y, ...
    red: list[bool]  # In each frame, whether its light is red.


class PoolData(TypedDict):
    candidates: list[list[list[float]]]  # (n, 8, 2)
    predicted: list[float]  # Scores from 0 to 1.
    true: list[float]
    chosen: int


class _FromEvaluation(TypedDict, total=False):
    """The page adds these to what `describe` gives."""

    score: float  # From 0 to 100.
    group: str  # Its heading in the list.
    pool: PoolData  # A baseline has none.


class SceneData(_FromEvaluation):
    """One scene, as page.js reads it."""

    token: str
    log: str
    speed: float
    command: str
    vehicle: list[float]
    outcomes: dict[str, float]
    failures: list[dict[str, object]]  # The fields of each `Failure`.
    plan: list[list[float]]  # (8, 2)
    rollout: list[list[float]]  # (41, 3)
    human: list[list[float]]  # (8, 2)
    tracks: list[TrackData]
    map: list[MapShape]
    pictures: list[str]  # Data URLs, or none.
    ribbon: list[list[list[float | None]]]


def describe(scene: Scene, plan: np.ndarray, metric: str, traffic: str, cameras: bool) -> SceneData:
    explanation = explain(scene, plan, metric, traffic)
    outcomes = explanation.outcomes._asdict()
    return {
        "token": scene.token,
        "log": scene.log_name,
        "speed": round(scene.ego.vx_mps, 1),
        "command": scene.command,
        "vehicle": list(scene.vehicle),
        "outcomes": {name: round(float(value[0]), 3) for name, value in outcomes.items() if value is not None},
        "failures": [failure._asdict() for failure in explanation.failures],
        "plan": rounded(plan[:, :2]),
        "rollout": rounded(explanation.rollout),
        "human": rounded(scene.human_future()[:8, :2]),
        "tracks": _tracks(explanation),
        "map": _map(scene),
        "pictures": _pictures(scene) if cameras else [],
        "ribbon": _ribbon(scene, explanation.rollout),
    }


def rounded(values: np.ndarray, decimals: int = 2) -> list[Any]:
    """Nested lists for JSON, with null for NaN."""
    return np.where(np.isnan(values), None, np.round(values.astype(np.float64), decimals)).tolist()  # type: ignore[call-overload]


def _tracks(explanation: Explanation) -> list[TrackData]:
    """The road users that a failure names, and then those that come nearest to a point 20 m ahead."""
    names = explanation.track_names
    poses = explanation.track_poses[:, :STEPS:STEPS_PER_FRAME]
    distances_m = np.nan_to_num(np.hypot(poses[..., 0] - 20, poses[..., 1]), nan=np.inf).min(axis=1)
    distances_m[np.isin(names, [failure.track or "" for failure in explanation.failures])] = 0
    shown = [k for k in np.argsort(distances_m)[:_MOST_TRACKS] if distances_m[k] < 70]
    return [
        {"name": names[k], "size": rounded(explanation.track_sizes_m[k]), "poses": rounded(poses[k])} for k in shown
    ]


def _map(scene: Scene) -> list[MapShape]:
    route = set(scene.polygons("route").tolist())
    signalled = set(scene.polygons("signalled").tolist())
    frames = range(min(scene.record["future"], 8) + 1)
    red_by_frame = [{polygon for polygon, red in scene.lights(frame).tolist() if red} & signalled for frame in frames]
    shapes: list[MapShape] = []
    numbers = 0
    for polygon in _nearest_first(scene):
        red = [polygon in red_polygons for red_polygons in red_by_frame]
        kinds = []
        if kind := _DRAWN.get(scene.map.polygons["layer"][polygon]):
            kinds.append(kind)
        if polygon in route:
            kinds.append("route")
        if any(red):
            kinds.append("red")
        if not kinds:
            continue
        rings = _visible_rings(scene, polygon)
        numbers += sum(map(len, rings)) + 15  # Its flags take about that much room.
        if numbers > _MOST_MAP_NUMBERS:  # A dense map loses its furthest polygons.
            break
        if rings:
            shapes.append({"kinds": kinds, "rings": rings, "red": red})
    return shapes


def _nearest_first(scene: Scene) -> list[int]:
    """The map's polygons around the ego, by the distance to their bounds."""
    position = scene.pose[:2]
    near = scene.map.near(position[0], position[1], 100.0)
    bounds = scene.map.polygons["bounds"][near]
    distances_m = np.hypot(*(np.clip(position, bounds[:, :2], bounds[:, 2:]) - position).T)
    return near[distances_m.argsort(kind="stable")].tolist()


def _visible_rings(scene: Scene, polygon: int) -> list[list[float]]:
    """A polygon's rings, simplified and cut to the view."""
    outlines = [shapely.polygons(ego_from_world(ring, scene.pose)) for ring in scene.map.rings(polygon)]
    simplified = shapely.make_valid(shapely.simplify(outlines, 0.05))
    parts = shapely.get_parts(shapely.intersection(simplified, shapely.box(*_VIEW_M)))
    return [rounded(shapely.get_coordinates(ring)[:-1].ravel(), 1) for ring in shapely.get_rings(parts)]


def _pictures(scene: Scene) -> list[str]:
    if scene.image_root and any(map(image_fault, scene.image_paths())):
        return []
    pictures = []
    for camera in range(len(CAMERAS)):
        view = _FRONT_VIEW if camera == 0 else _OTHER_VIEW
        picture = Image.fromarray(views(scene, view.size, cameras=slice(camera, camera + 1))[0])
        picture.thumbnail(view.size)
        pictures.append("data:image/jpeg;base64," + base64.b64encode(_jpeg(picture, view.max_bytes)).decode())
    return pictures


def _jpeg(picture: Image.Image, max_bytes: int) -> bytes:
    """At the best of a few qualities that fits, or else at the worst."""
    for quality in (85, 70, 50, 25, 5):
        encoded = BytesIO()
        picture.save(encoded, "JPEG", quality=quality)
        if encoded.tell() <= max_bytes:
            break
    return encoded.getvalue()


def _ribbon(scene: Scene, rollout: np.ndarray) -> list[Any]:
    """The two front corners at each step (41, 2, 2), as shares of the front image's width and height."""
    front_m = scene.vehicle.front_m
    left_m = np.array([0.5, -0.5]) * scene.vehicle.width_m
    cos, sin = np.cos(rollout[:, 2:]), np.sin(rollout[:, 2:])
    x = rollout[:, :1] + front_m * cos - left_m * sin
    y = rollout[:, 1:2] + front_m * sin + left_m * cos
    on_the_ground = np.stack([x, y, np.zeros_like(x)], axis=-1)
    return rounded(project(rig_of(scene)[0], on_the_ground), 4)
