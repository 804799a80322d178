"""The logged route, repaired and turned into a centre line as NAVSIM's PDM-Closed planner does it.

A *block* is a roadblock or a roadblock connector, and a *lane* is a lane or a lane connector. Both are indices of map
polygons.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import shapely

from world4scorer.errors import InputError
from world4scorer.scene import map as layer
from world4scorer.scene.drive import ScenePolygons
from world4scorer.scene.frames import box_corners, world_from_ego
from world4scorer.scene.map import ARC, HEADING, Map
from world4scorer.scene.map_builder import Feature, Shapes
from world4scorer.scene.observation import Vehicle

MAP_RADIUS_M = 100.0
SEARCH_BACK, SEARCH_ON = 15, 30  # Blocks.
MATCH_M, MATCH_RAD = 3.0, math.pi / 4
_BLOCKS = (layer.ROADBLOCK, layer.ROADBLOCK_CONNECTOR)


def ego_shape(pose: Sequence[float], vehicle: Vehicle) -> shapely.Polygon:
    return shapely.Polygon(box_corners(ego_centre(pose, vehicle), vehicle.length_m, vehicle.width_m))


def ego_centre(pose: Sequence[float], vehicle: Vehicle) -> np.ndarray:
    return world_from_ego((vehicle.centre_m, 0.0, 0.0), pose)


class _LaneFit(NamedTuple):
    """How well the ego's pose fits one lane of a block."""

    block: int
    distance_m: float
    heading_error_rad: float


class _Way(NamedTuple):
    cost: float
    lanes: list[int]


class Router:
    """A map's lane and block graphs. Neighbours are in map row order, which settles ties."""

    def __init__(self, road_map: Map) -> None:
        self.map = road_map
        self.shapes = Shapes(road_map)
        polygons = road_map.polygons
        self._layer = polygons["layer"].copy()
        self._block = polygons["block"].copy()
        self._bounds = polygons["bounds"].T.copy()
        self.index = {key: k for k, key in enumerate(zip(self._layer.tolist(), polygons["id"].tolist()))}
        self._lanes: dict[int, list[int]] = defaultdict(list)
        self._next: dict[int, list[int]] = defaultdict(list)
        self._previous: dict[int, list[int]] = defaultdict(list)
        self._lengths_m = road_map.baselines[polygons["baseline"][:, 1] - 1, ARC].tolist()
        drivable = (polygons["baseline"][:, 1] > polygons["baseline"][:, 0]).tolist()
        for k, (block, before, after) in enumerate(polygons[["block", "before", "after"]].tolist()):
            if block >= 0 and drivable[k]:
                self._lanes[block].append(k)
            for source, target in ((before, k), (k, after)):
                if min(source, target) >= 0:
                    self._next[source].append(target)
                    self._previous[target].append(source)
        # Consecutive frames mostly share their route.
        self._search = lru_cache(256)(self._search_blocks)
        self._cut = lru_cache(64)(self._cut_loop)

    @cached_property
    def has_lanes(self) -> bool:
        spans = self.map.polygons["baseline"][self._layer == layer.LANE]
        return bool((spans[:, 1] > spans[:, 0]).any())

    def indices(self, features: Sequence[Feature]) -> list[int]:
        """Where the features that the map was built from lie in its polygons."""
        return [self.index[feature.layer, feature.id] for feature in features]

    def lay_out(self, pose: Sequence[float], vehicle: Vehicle, block_ids: Sequence[int]) -> ScenePolygons:
        logged = list(dict.fromkeys(self._find_block(block_id) for block_id in block_ids))
        blocks = list(dict.fromkeys(self._repair(pose, logged)))
        route = self.lanes_of(blocks)
        if not route:
            raise InputError("its route has no lanes")
        nearby = self.nearby(ego_centre(pose, vehicle))
        start = self._starting_lane(pose, vehicle, nearby, route)
        goal = blocks[min(blocks.index(self._block[start]) + SEARCH_ON - 1, len(blocks) - 1)]
        # Parity: red lights count on the logged route, not the corrected one.
        return ScenePolygons(nearby, route, self.lanes_of(logged), self._cheapest_path(start, set(route), goal))

    def _find_block(self, block_id: int) -> int:
        for kind in _BLOCKS:
            if (kind, block_id) in self.index:
                return self.index[kind, block_id]
        raise InputError(f"its route has roadblock {block_id}, which is not on the map; check the maps' version")

    def lanes_of(self, blocks: Sequence[int]) -> list[int]:
        return [lane for block in blocks for lane in self._lanes[block]]

    def _in_square(self, x: float, y: float, radius_m: float, kinds: Sequence[int]) -> list[list[int]]:
        """For each of the layers, its polygons that meet the square."""
        left, bottom, right, top = self._bounds
        polygons = np.flatnonzero((left <= x + radius_m) & (right >= x - radius_m))
        polygons = polygons[(bottom[polygons] <= y + radius_m) & (top[polygons] >= y - radius_m)]
        polygons = polygons[(self._layer[polygons, None] == kinds).any(axis=1)]
        meets = (np.abs(self._bounds[:, polygons].T - (x, y, x, y)) <= radius_m).all(axis=1)
        square = shapely.box(x - radius_m, y - radius_m, x + radius_m, y + radius_m)
        meets[~meets] = shapely.intersects(square, self.shapes[polygons[~meets]])
        return [polygons[meets & (self._layer[polygons] == kind)].tolist() for kind in kinds]

    def nearby(self, centre: np.ndarray) -> list[int]:
        kinds = (*_BLOCKS, layer.INTERSECTION, layer.CARPARK)
        roadblocks, connectors, junctions, carparks = self._in_square(centre[0], centre[1], MAP_RADIUS_M, kinds)
        return [*roadblocks, *self.lanes_of(roadblocks + connectors), *junctions, *carparks]

    def _nearest_vertex(self, lane: int, pose: Sequence[float]) -> tuple[float, float]:
        """The distance to a lane's nearest baseline vertex, and the heading error there."""
        line = self.map.baseline(lane)
        squared = (line[:, 0] - pose[0]) ** 2 + (line[:, 1] - pose[1]) ** 2
        vertex = squared.argmin()
        error = line[vertex, HEADING] - pose[2]
        return math.sqrt(squared[vertex]), abs(math.atan2(math.sin(error), math.cos(error)))

    def _nearest_block(self, x: float, y: float, kind: int) -> list[int]:
        """The nearest block of that layer, or none if the map has none."""
        for radius_m in (10.0, 100.0, 1e3, 1e4, 1e8):
            (polygons,) = self._in_square(x, y, radius_m, [kind])
            if polygons:
                distances_m = shapely.distance(shapely.Point(x, y), self.shapes[polygons])
                if distances_m.min() <= radius_m:
                    return [polygons[distances_m.argmin()]]
        return []

    def _ego_blocks(self, pose: Sequence[float], route: Collection[int]) -> tuple[int, list[int]]:
        """The block that the ego is in, and the others that it could be in."""
        near = [block for of_layer in self._in_square(pose[0], pose[1], 1.0, _BLOCKS) for block in of_layer]
        near = near or [block for kind in _BLOCKS for block in self._nearest_block(pose[0], pose[1], kind)]
        fits = [_LaneFit(block, *self._nearest_vertex(lane, pose)) for block in near for lane in self._lanes[block]]
        if not fits:
            return near[0], near
        matching = [fit for fit in fits if fit.distance_m < MATCH_M and fit.heading_error_rad < MATCH_RAD]
        candidates = [fit for fit in matching if fit.block in route] or matching
        if candidates:
            near = [fit.block for fit in candidates]
        best = min(candidates or fits, key=lambda fit: fit.distance_m)
        return best.block, near

    def _repair(self, pose: Sequence[float], route: list[int]) -> Sequence[int]:
        """Join the route to the ego's block, bridge its gaps, and cut it where it loops."""
        ego_block, candidates = self._ego_blocks(pose, route)
        if ego_block not in route:
            if path := self._search(route[0], tuple(candidates), forward=False):
                route = [*path[:-1], *route]
            elif path := self._search(ego_block, tuple(route[:3]), forward=True):
                route = [*path, *route[route.index(path[-1]) + 1 :]]
        bridged = route[:1]
        for before, block in zip(route, route[1:]):
            if before not in self._previous[block]:
                bridged += self._search(before, (block,), forward=True)[1:-1]
            bridged.append(block)
        return self._cut(tuple(bridged))

    def _search_blocks(self, start: int, goals: tuple[int, ...], forward: bool) -> tuple[int, ...]:
        """A shortest path in driving order, or none.

        Parity: the devkit's queue has no visited set. It ends at a level's first goal, and a block's parent is the last
        queue entry to reach it, so each level is kept in order of both first and last occurrence.
        """
        neighbours = self._next if forward else self._previous
        by_first = [start]
        by_last = [start]
        parents: list[dict[int, int]] = []
        for _ in range(SEARCH_ON if forward else SEARCH_BACK):
            goal = next((block for block in by_first if block in goals), None)
            if goal is not None:
                path = [goal]
                for level in reversed(parents):
                    path.append(level[path[-1]])
                return tuple(path[::-1] if forward else path)
            by_first = list(dict.fromkeys(child for block in by_first for child in neighbours[block]))
            steps = [(child, block) for block in by_last for child in neighbours[block]]
            parents.append(dict(steps))
            by_last = list(dict.fromkeys(child for child, _ in reversed(steps)))[::-1]
        return ()

    def _cut_loop(self, route: tuple[int, ...]) -> tuple[int, ...]:
        """Parity: the route ends before a connector that overlaps an earlier one, even if the ego is past it."""
        places = [k for k, block in enumerate(route) if self._layer[block] == layer.ROADBLOCK_CONNECTOR]
        shapes = self.shapes[[route[k] for k in places]]
        for later, earlier in sorted(shapely.STRtree(shapes).query(shapes).T.tolist()):
            if earlier < later and shapely.intersection(*shapely.make_valid(shapes[[earlier, later]])).area > 1.0:
                return route[: places[later]]
        return route

    def _starting_lane(self, pose: Sequence[float], vehicle: Vehicle, nearby: list[int], route: list[int]) -> int:
        axle = shapely.Point(pose[:2])
        nearby_set = set(nearby)
        lanes = np.array(route)[(self._bounds[0, route] <= pose[0]) & (self._bounds[2, route] >= pose[0])]
        under = [lane for lane in lanes[shapely.intersects(axle, self.shapes[lanes])].tolist() if lane in nearby_set]
        if under:
            errors = {lane: self._nearest_vertex(lane, pose)[1] for lane in under}
            best = [lane for lane in under if errors[lane] == min(errors.values())]
            if len(best) > 1:  # Parity: connectors that start alike are taken in the spatial index's order.
                order = [nearby[k] for k in shapely.STRtree(self.shapes[nearby], 10).query(axle)]
                best.sort(key=order.index)
            return best[0]
        shapes = self.shapes[route]
        holding = shapely.contains_xy(shapes, *ego_centre(pose, vehicle)[:2])
        if holding.any():
            return route[holding.argmax()]
        return route[shapely.distance(shapes, ego_shape(pose, vehicle)).argmin()]

    def _cheapest_path(self, start: int, route: Collection[int], goal_block: int) -> list[int]:
        """Dijkstra without lane changes. If the goal is out of reach: the most hops, then the lowest cost."""
        frontier = {start: _Way(1.0, [start])}
        done: dict[int, _Way] = {}
        while frontier:
            lane = min(frontier, key=lambda lane: frontier[lane].cost)
            way = done[lane] = frontier.pop(lane)
            if self._block[lane] == goal_block:
                return way.lanes
            for following in self._next[lane]:
                if following not in route or following in done:
                    continue
                cost = way.cost + self._lengths_m[following]
                if following not in frontier or cost < frontier[following].cost:
                    frontier[following] = _Way(cost, [*way.lanes, following])
        return min(done.values(), key=lambda way: (-len(way.lanes), way.cost)).lanes
