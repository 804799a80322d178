"""PDM-Closed, the rule-based planner whose progress every plan is measured against.

It sees only the current frame. It drives 15 IDM proposals (three paths, five speeds) through a constant-velocity
forecast and keeps the one that scores best. Each scene starts afresh, whereas the devkit lets state leak between them.
"""

from __future__ import annotations

import numpy as np
import shapely
from shapely.ops import substring

from world4scorer.pdm.closed import forecast_traffic, project_points, propose_along_path
from world4scorer.pdm.rollout import UNTIMED, track_plans
from world4scorer.pdm.scorer import Judge
from world4scorer.prepare.route import MAP_RADIUS_M, ego_centre, ego_shape
from world4scorer.readers.map_builder import Shapes
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.log import BICYCLE, EGO, METRICS, TRAFFIC_CONE, V2
from world4scorer.scene.map import ARC, HEADING, measure_line
from world4scorer.scene.scene import Scene

OFFSETS_M = (0.0, -1.0, 1.0)
DEFAULT_LIMIT_MPS = 15.0
HORIZON_S = 5.0
MOST_OBJECTS = (50, 25, 10, 50)  # Vehicles, pedestrians, bicycles, static objects.


def plan_references(scene: Scene, shapes: Shapes) -> None:
    """Fill in `reference` for each of the scene's metrics, which may prefer different proposals."""
    record, pose, vehicle = scene.record, scene.pose, scene.vehicle
    tracks = forecast_traffic(scene.log.boxes, _nearest_boxes(scene), pose, record["vehicle"])
    lights = scene.lights()
    route = set(scene.polygons("route").tolist())
    red = np.array([light for light in lights["polygon"][lights["red"] > 0].tolist() if light in route], dtype=np.intp)
    if len(red):
        red = red[~shapely.within(ego_shape(pose.tolist(), vehicle), shapes[red])]
    limit_mps = scene.map.polygons["speed_limit_mps"][scene.polygons("centerline")[0]] or DEFAULT_LIMIT_MPS

    centerline = scene.centerline()
    left = np.column_stack([-np.sin(centerline[:, HEADING]), np.cos(centerline[:, HEADING])])
    paths = [measure_line(centerline[:, :HEADING] + offset_m * left, centerline[:, HEADING]) for offset_m in OFFSETS_M]
    proposals = ego_from_world(np.concatenate([_propose(scene, p, limit_mps, tracks, red, shapes) for p in paths]), pose)
    rollouts = track_plans(proposals, scene.frame()["motion"], UNTIMED, record["vehicle"])
    for metric in scene.metrics:
        judge = Judge(scene, metric)
        # Among the proposals, progress is measured against the best of them.
        best_m = judge.apply_rules(rollouts, tracks, plan=True)["safe_progress_m"].max()
        scores = judge.apply_rules(rollouts, tracks, float(best_m), plan=True)["score"]
        record["reference"][METRICS.index(metric)] = proposals[scores.argmax()]


def settle_scene(scene: Scene) -> None:
    """Fill in what log replay fixes once for all plans: the reference's progress, and the human's failures."""
    record = scene.record
    for metric in scene.metrics:
        judge, index = Judge(scene, metric), METRICS.index(metric)
        rollout = judge.roll_out(record["reference"][index : index + 1])
        record["reference_progress_m"][index] = judge.apply_rules(rollout, judge.traffic(rollout))["safe_progress_m"][0]
        if index == V2:
            record["forgiven"] = judge.human_failures()


def _nearest_boxes(scene: Scene) -> np.ndarray:
    boxes = scene.boxes()
    distances_m = np.hypot(*(boxes["pose"][:, :2] - ego_centre(scene.pose.tolist(), scene.vehicle)[:2]).T)
    order = distances_m.argsort()
    order = order[(distances_m[order] <= MAP_RADIUS_M) & (boxes["kind"][order] != EGO)]
    groups = np.minimum(boxes["kind"][order], BICYCLE + 1)
    kept = [order[groups == group][: MOST_OBJECTS[group]] for group in (TRAFFIC_CONE, *range(BICYCLE + 1))]
    return np.concatenate(kept) + int(scene.frame()["boxes"][0])


def _propose(
    scene: Scene, path: np.ndarray, limit_mps: float, tracks: np.ndarray, red: np.ndarray, shapes: Shapes
) -> np.ndarray:
    record, now = scene.record, scene.record["frame"]
    start_m = project_points(path, scene.pose[None, :2].copy()).item()
    end_m = min(start_m + HORIZON_S * limit_mps, path[-1, ARC])
    ahead = path[np.searchsorted(path[:, ARC], start_m) : np.searchsorted(path[:, ARC], end_m, side="right"), :HEADING]
    line = shapely.linestrings(ahead) if len(ahead) > 1 else substring(shapely.linestrings(path[:, :2]), start_m, end_m)
    # GEOS's own buffer, since its simplification decides which objects graze the corridor.
    corridor = shapely.buffer(line, scene.vehicle.width_m / 2, quad_segs=16, cap_style="square")
    gap = np.full((1, 2), np.nan)
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(corridor))]
    outline = np.concatenate([part for ring in rings for part in (ring, gap)] or [gap])

    lights = np.empty((0, 3))
    if len(red):
        red = red[shapely.intersects(corridor, shapes[red])]
        arcs_m = project_points(path, shapely.get_coordinates(shapely.centroid(shapes[red])))
        lights = np.column_stack([scene.map.polygons["vertices"][red], arcs_m])
    ego = (scene.log.frames[now : now + 1], record["vehicle"])
    others = (scene.log.boxes, tracks, scene.map.vertices, np.ascontiguousarray(lights))
    return propose_along_path(path, start_m, outline, shapely.bounds(corridor), float(limit_mps), *ego, *others)
