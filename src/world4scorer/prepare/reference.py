"""PDM-Closed, the rule-based planner whose progress every plan is measured against.

It sees only the current frame. It drives 15 IDM proposals (three paths, five speeds) through a constant-velocity
forecast and keeps the one that scores best. Each scene starts afresh, whereas the devkit lets state leak between them.
"""

from __future__ import annotations

import numpy as np
import shapely
from shapely.ops import substring

from world4scorer.pdm.closed import forecast_traffic, project_points, propose_along_path
from world4scorer.pdm.rollout import STEPS, UNTIMED, track_plans
from world4scorer.pdm.scorer import Judge
from world4scorer.prepare.route import MAP_RADIUS_M, ego_centre, ego_shape
from world4scorer.scene.frames import box_corners, ego_from_world, world_from_ego
from world4scorer.scene.log import BICYCLE, EGO, TRAFFIC_CONE, V2
from world4scorer.scene.map import ARC, HEADING, measure_line
from world4scorer.scene.map_builder import Shapes
from world4scorer.scene.scene import Scene

OFFSETS_M = (0.0, -1.0, 1.0)
DEFAULT_LIMIT_MPS = 15.0
HORIZON_S = 5.0
MOST_OBJECTS = (50, 25, 10, 50)  # Vehicles, pedestrians, bicycles, static objects.
_EVERYWHERE = shapely.box(-1e12, -1e12, 1e12, 1e12)


class _Obstacles:
    """What PDM-Closed expects: the forecast tracks and the route's red connectors, less those it is on already."""

    def __init__(self, scene: Scene, shapes: Shapes) -> None:
        self._pose = scene.pose
        self._tracks, self._clear = forecast_traffic(
            scene.log.boxes, _nearest_boxes(scene), self._pose, scene.record["vehicle"]
        )
        route = set(scene.polygons("route").tolist())
        red = np.array(
            [connector for connector, is_red in scene.lights().tolist() if is_red and connector in route], dtype=np.intp
        )
        self._lights = shapes[red]
        ahead = ~shapely.within(ego_shape(self._pose.tolist(), scene.vehicle), self._lights)
        self.tracks = self._tracks[self._clear]
        self.red = red[ahead]
        self.red_shapes = self._lights[ahead]
        self._kept = np.concatenate([self._clear, ahead])
        self.ranks = np.zeros((STEPS, self._kept.sum()), np.int64)

    def rank(self, step: int) -> None:
        """Parity: of several shapes that the ego overlaps, the leader is the first in the devkit's spatial index."""
        tracks = self._tracks
        x, y = tracks["x"][:, step], tracks["y"][:, step]
        heading = np.arctan2(tracks["sin"][:, 0], tracks["cos"][:, 0])
        poses = world_from_ego(np.column_stack([x, y, heading]), self._pose)
        boxes = shapely.polygons(box_corners(poses, 2 * tracks["half_length_m"], 2 * tracks["half_width_m"]))
        order = shapely.STRtree(np.concatenate([boxes, self._lights]), 10).query(_EVERYWHERE)
        self.ranks[step] = np.argsort(order)[self._kept]


def plan_references(scene: Scene, shapes: Shapes) -> None:
    """Fill in `reference` for each of the scene's metrics, which may prefer different proposals."""
    record = scene.record
    obstacles = _Obstacles(scene, shapes)
    tracks = obstacles.tracks
    limit_mps = scene.map.polygons["speed_limit_mps"][scene.polygons("centerline")[0]] or DEFAULT_LIMIT_MPS

    centerline = scene.centerline()
    left = np.column_stack([-np.sin(centerline[:, HEADING]), np.cos(centerline[:, HEADING])])
    paths = [measure_line(centerline[:, :HEADING] + offset_m * left, centerline[:, HEADING]) for offset_m in OFFSETS_M]
    in_world = np.concatenate([_propose(scene, path, limit_mps, obstacles) for path in paths])
    proposals = ego_from_world(in_world, scene.pose)
    rollouts = track_plans(proposals, scene.frame()["motion"], UNTIMED, record["vehicle"])
    for metric in scene.metrics:
        judge = Judge(scene, metric)
        # Among the proposals, progress is measured against the best of them.
        best_m = judge.apply_rules(rollouts, tracks, plan=True)["safe_progress_m"].max()
        scores = judge.apply_rules(rollouts, tracks, float(best_m), plan=True)["score"]
        record["reference"][judge.metric] = proposals[scores.argmax()]


def settle_scene(scene: Scene, paced_by_human: bool = False) -> None:
    """Fill in what log replay fixes once for all plans: the reference's progress, and the human's failures."""
    record = scene.record
    for metric in scene.metrics:
        judge = Judge(scene, metric)
        index = judge.metric
        plans = [record["reference"][index]]
        if paced_by_human:
            plans.append(scene.human_future()[:8])
        rollouts = [judge.roll_out(plan[None]) for plan in plans]
        verdicts = [judge.apply_rules(rollout, judge.traffic(rollout))[0] for rollout in rollouts]
        record["reference_progress_m"][index] = max(verdict["safe_progress_m"] for verdict in verdicts)
        if index == V2:
            record["forgiven"] = judge.human_failures()


def _nearest_boxes(scene: Scene) -> np.ndarray:
    """The rows of `Log.boxes` that PDM-Closed attends to: the nearest few of each group, static objects first."""
    boxes = scene.boxes()
    distances_m = np.hypot(*(boxes["pose"][:, :2] - ego_centre(scene.pose.tolist(), scene.vehicle)[:2]).T)
    order = distances_m.argsort()
    order = order[(distances_m[order] <= MAP_RADIUS_M) & (boxes["kind"][order] != EGO)]
    groups = np.minimum(boxes["kind"][order], BICYCLE + 1)
    kept = [order[groups == group][: MOST_OBJECTS[group]] for group in (TRAFFIC_CONE, *range(BICYCLE + 1))]
    return np.concatenate(kept) + int(scene.frame()["boxes"][0])


def _corridor(path: np.ndarray, start_m: float, end_m: float, width_m: float) -> shapely.Geometry:
    """The strip that the ego would sweep along part of a path."""
    first = np.searchsorted(path[:, ARC], start_m)
    stop = np.searchsorted(path[:, ARC], end_m, side="right")
    if stop - first > 1:
        line = shapely.linestrings(path[first:stop, :HEADING])
    else:
        line = substring(shapely.linestrings(path[:, :HEADING]), start_m, end_m)
    # This must be GEOS's own buffer, since its simplification decides which objects graze the corridor.
    return shapely.buffer(line, width_m / 2, quad_segs=16, cap_style="square")


def _outline(shape: shapely.Geometry) -> np.ndarray:
    """The points (n, 2) of a shape's rings, each followed by a row of NaN."""
    gap = np.full((1, 2), np.nan)
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(shape))]
    return np.concatenate([part for ring in rings for part in (ring, gap)] or [gap])


def _red_lights(scene: Scene, path: np.ndarray, corridor: shapely.Geometry, obstacles: _Obstacles) -> np.ndarray:
    """For each red connector: its span of `Map.vertices`, and its arc length, or -inf if it is off the corridor."""
    lights = np.empty((len(obstacles.red), 3))
    if len(lights):
        arcs_m = project_points(path, shapely.get_coordinates(shapely.centroid(obstacles.red_shapes)))
        lights[:, :2] = scene.map.polygons["vertices"][obstacles.red]
        lights[:, 2] = np.where(shapely.intersects(corridor, obstacles.red_shapes), arcs_m, -np.inf)
    return lights


def _propose(scene: Scene, path: np.ndarray, limit_mps: float, obstacles: _Obstacles) -> np.ndarray:
    """The world poses of one path's five proposals."""
    record = scene.record
    now = record["frame"]
    start_m = project_points(path, scene.pose[None, :2].copy()).item()
    end_m = min(start_m + HORIZON_S * limit_mps, path[-1, ARC])
    corridor = _corridor(path, start_m, end_m, scene.vehicle.width_m)
    outline = _outline(corridor)
    lights = _red_lights(scene, path, corridor, obstacles)
    way = (path, start_m, outline, shapely.bounds(corridor), float(limit_mps))
    ego = (scene.log.frames[now : now + 1], record["vehicle"])
    others = (scene.log.boxes, obstacles.tracks, scene.map.vertices, lights, obstacles.ranks)
    while True:  # Ranking a step is slow and seldom needed.
        poses, ties = propose_along_path(*way, *ego, *others)
        if not ties.any():
            return poses
        for step in np.flatnonzero(ties).tolist():
            obstacles.rank(step)
