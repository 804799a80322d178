"""What the page's scene browser knows of one scene. Lengths are metres in the ego frame."""

from __future__ import annotations

import base64
from io import BytesIO
from typing import Any

import numpy as np
import shapely
from PIL import Image

from world4scorer.cameras.audit import image_fault
from world4scorer.cameras.rig import project
from world4scorer.cameras.views import rig_of, views
from world4scorer.pdm.explain import explain
from world4scorer.pdm.rollout import STEPS, STEPS_PER_FRAME
from world4scorer.scene import map as layer
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.scene import Scene

# The front view and the three others. These limits, and that on scenes, keep a page under 30 MB.
_SIZES, _MAX_BYTES = ((800, 450), *[(320, 180)] * 3), (45_000, *[12_000] * 3)
_MOST_TRACKS, _MOST_MAP_NUMBERS = 80, 7000
_VIEW_M = (-35.0, -65.0, 95.0, 65.0)
_DRAWN = {
    **dict.fromkeys((layer.INTERSECTION, layer.ROADBLOCK, layer.CARPARK), "road"),
    layer.WALKWAY: "walkway",
    layer.CROSSWALK: "crosswalk",
    layer.LANE: "lane",
}


def describe(scene: Scene, plan: np.ndarray, metric: str, traffic: str, cameras: bool) -> dict[str, Any]:
    why = explain(scene, plan, metric, traffic)
    poses = why.track_poses[:, :STEPS:STEPS_PER_FRAME]
    distances_m = np.nan_to_num(np.hypot(poses[..., 0] - 20, poses[..., 1]), nan=np.inf).min(axis=1)
    distances_m[np.isin(why.track_names, [failure.track or "" for failure in why.failures])] = 0
    shown = [k for k in np.argsort(distances_m)[:_MOST_TRACKS] if distances_m[k] < 70]
    return {
        "token": scene.token,
        "log": scene.log_name,
        "speed": round(scene.ego.vx_mps, 1),
        "command": scene.command,
        "vehicle": list(scene.vehicle),
        "outcomes": {
            name: round(float(value[0]), 3) for name, value in why.outcomes._asdict().items() if value is not None
        },
        "failures": [failure._asdict() for failure in why.failures],
        "plan": rounded(plan[:, :2]),
        "rollout": rounded(why.rollout),
        "human": rounded(scene.human_future()[:8, :2]),
        "tracks": [
            {"name": why.track_names[k], "size": rounded(why.track_sizes_m[k]), "poses": rounded(poses[k])}
            for k in shown
        ],
        "map": _map(scene),
        "pictures": _pictures(scene) if cameras else [],
        "ribbon": _ribbon(scene, why.rollout),
    }


def rounded(values: np.ndarray, decimals: int = 2) -> list[Any]:
    """Nested lists for JSON, with null for NaN."""
    return np.where(np.isnan(values), None, np.round(values.astype(np.float64), decimals)).tolist()  # type: ignore[call-overload]


def _map(scene: Scene) -> list[dict[str, Any]]:
    route, signalled = (set(scene.polygons(which).tolist()) for which in ("route", "signalled"))
    frames = range(min(scene.record["future"], 8) + 1)
    red = [{polygon for polygon, on in scene.lights(frame).tolist() if on} & signalled for frame in frames]
    near = scene.map.near(scene.pose[0], scene.pose[1], 100.0)
    bounds = scene.map.polygons["bounds"][near]
    distances_m = np.hypot(*(np.clip(scene.pose[:2], bounds[:, :2], bounds[:, 2:]) - scene.pose[:2]).T)
    shapes, numbers = [], 0
    for polygon in near[distances_m.argsort(kind="stable")].tolist():  # A dense map loses its furthest polygons.
        kinds = [_DRAWN.get(scene.map.polygons["layer"][polygon]), "route" if polygon in route else None]
        kinds.append("red" if any(polygon in shown for shown in red) else None)
        if not any(kinds):
            continue
        outlines = [shapely.polygons(ego_from_world(ring, scene.pose)) for ring in scene.map.rings(polygon)]
        seen = shapely.get_parts(
            shapely.intersection(shapely.make_valid(shapely.simplify(outlines, 0.05)), shapely.box(*_VIEW_M))
        )
        rings = [rounded(shapely.get_coordinates(ring)[:-1].ravel(), 1) for ring in shapely.get_rings(seen)]
        numbers += sum(map(len, rings)) + 15  # Its flags take about that much room.
        if numbers > _MOST_MAP_NUMBERS:
            break
        if rings:
            shapes.append(
                {"kinds": [kind for kind in kinds if kind], "rings": rings, "red": [polygon in shown for shown in red]}
            )
    return shapes


def _pictures(scene: Scene) -> list[str]:
    if scene.image_root and any(map(image_fault, scene.image_paths())):
        return []
    pictures = []
    for camera, (size, max_bytes) in enumerate(zip(_SIZES, _MAX_BYTES)):
        picture = Image.fromarray(views(scene, size, cameras=slice(camera, camera + 1))[0])
        picture.thumbnail(size)
        for quality in (85, 70, 50, 25, 5):
            picture.save(encoded := BytesIO(), "JPEG", quality=quality)
            if encoded.tell() <= max_bytes:
                break
        pictures.append("data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode())
    return pictures


def _ribbon(scene: Scene, rollout: np.ndarray) -> list[Any]:
    """The two front corners at each step (41, 2, 2), as shares of the front image's width and height."""
    vehicle, cos, sin = scene.vehicle, np.cos(rollout[:, 2:]), np.sin(rollout[:, 2:])
    left_m = np.array([0.5, -0.5]) * vehicle.width_m
    x, y = rollout[:, :1] + vehicle.front_m * cos - left_m * sin, rollout[:, 1:2] + vehicle.front_m * sin + left_m * cos
    return rounded(project(rig_of(scene)[0], np.stack([x, y, np.zeros_like(x)], axis=-1)), 4)
