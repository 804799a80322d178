"""Flat-shaded camera views, by casting each pixel's ray at the boxes and at a level ground.

The ground's colour comes from the map's point index, so there are no polygons to clip, and lens distortion is free.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from world4scorer.cameras.rig import pixel_rays
from world4scorer.kernels import helper, inline, kernel
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.grid import holds, locate
from world4scorer.scene.log import KINDS, VEHICLE
from world4scorer.scene.map import HEADING, LANE, LANE_CONNECTOR, LAYERS, Map

RANGE_M = 120.0
LAMP_M = (0.5, 0.9, 2.6, 3.5)  # Length, width, bottom, top.
_LINE_M = 0.12  # Half the width of a lane's outline.
_SUPERSAMPLE_BELOW = 900  # Pixels across; smaller pictures are drawn twice as large and averaged.
SKY, _GRASS, _PAINT = (176.0, 204.0, 232.0), (98.0, 128.0, 84.0), (232.0, 232.0, 224.0)
_BY_LAYER = {
    "intersection": (1, 84, 84, 92),
    "roadblock": (2, 66, 66, 72),
    "carpark": (1, 96, 92, 88),
    "crosswalk": (3, 150, 150, 146),
    "walkway": (0.5, 170, 162, 148),
    "stop_line": (4, 214, 214, 206),
}
_GROUND = np.array([_BY_LAYER.get(name, (0, 0, 0, 0)) for name in LAYERS], dtype=np.float64)  # Priority and colour.
_BY_KIND = {
    "pedestrian": (226, 70, 150),
    "bicycle": (250, 214, 60),
    "traffic_cone": (255, 128, 20),
    "barrier": (236, 176, 120),
    "czone_sign": (250, 170, 30),
    "generic_object": (140, 110, 80),
}
_KINDS = np.array([_BY_KIND.get(name, (0, 0, 0)) for name in KINDS])
_VEHICLES = np.array([(40, 90, 200), (228, 228, 234), (24, 24, 30), (150, 40, 44), (30, 140, 160), (130, 110, 200)])
_RED, _GREEN = (255, 24, 16), (20, 240, 90)


def draw_views(
    road_map: Map, rig: np.ndarray, pose: np.ndarray, boxes: np.ndarray, lights: np.ndarray, size: tuple[int, int]
) -> list[np.ndarray]:
    """One (height, width, 3) uint8 picture per CAMERA in `rig`, from a world pose, of BOX and LIGHT records."""
    scale = 2 if size[0] < _SUPERSAMPLE_BELOW else 1
    rays, columns, rows = pixel_rays(rig, size[0] * scale, size[1] * scale)
    solids = np.concatenate([_box_solids(boxes), _lamp_solids(road_map, lights, pose[2])])
    solids[:, :3] = ego_from_world(solids[:, :3], pose)
    eye = np.array(pose, dtype=np.float64)
    return list(_draw_cameras(road_map, np.array(rig), rays, columns, rows, eye, solids, scale))


def _box_solids(boxes: np.ndarray) -> np.ndarray:
    """Rows of x, y, heading, length, width, bottom, top, red, green, blue."""
    paints = _VEHICLES[boxes["track"] % len(_VEHICLES)]
    colours = np.where((boxes["kind"] == VEHICLE)[:, None], paints, _KINDS[boxes["kind"]])
    sizes = (boxes["length_m"], boxes["width_m"], np.zeros(len(boxes)), np.maximum(boxes["height_cm"] / 100, 0.3))
    return np.column_stack([boxes["pose"], *sizes, colours])


def _lamp_solids(road_map: Map, lights: np.ndarray, heading: float) -> np.ndarray:
    """A lamp over the middle of each connector that is entered roughly the way the ego faces."""
    spans = road_map.polygons["baseline"][lights["polygon"]]
    shown = spans[:, 1] > spans[:, 0]
    shown[shown] = np.cos(road_map.baselines[spans[shown, 0], HEADING] - heading) > 0.6
    spans = spans[shown]
    places = road_map.baselines[spans.sum(axis=1) // 2, :2]
    facing = road_map.baselines[spans[:, 0], HEADING]
    colours = np.where(lights["red"][shown, None] > 0, _RED, _GREEN)
    return np.column_stack([places, facing, np.tile(LAMP_M, (len(spans), 1)), colours])


@helper
def _near_outline(vertices: Any, edges: Any, entry: Any, x: float, y: float) -> bool:
    for position in range(entry.edges[0], entry.edges[1]):
        a = edges[position]
        px, py = x - vertices[a, 0], y - vertices[a, 1]
        dx, dy = vertices[a + 1, 0] - vertices[a, 0], vertices[a + 1, 1] - vertices[a, 1]
        squared = dx * dx + dy * dy
        if 0.0 <= px * dx + py * dy <= squared and (px * dy - py * dx) ** 2 < _LINE_M**2 * squared:
            return True
    return False


@inline
def _ground_colour(road_map: Map, x: float, y: float, fine: bool) -> tuple[float, float, float]:
    first, stop, bit = locate(road_map, x, y)
    priority, colour = 0.0, _GRASS
    for position in range(first, stop):
        entry = road_map.entries[np.uint64(position)]
        if entry.layer == LANE:
            # Paint can spill from a square that no edge crosses, but only a large picture shows it.
            if fine or entry.crossed >> bit & 1 == 1:
                on_line = _near_outline(road_map.vertices, road_map.edges, entry, x, y)
                if on_line and road_map.polygons[entry.polygon].id >= 0:
                    return _PAINT
        elif entry.layer != LANE_CONNECTOR:
            paint = _GROUND[np.uint32(entry.layer)]
            if paint[0] > priority and holds(road_map, entry, bit, x, y):
                priority, colour = paint[0], (paint[1], paint[2], paint[3])
    return colour


@inline
def _put(picture: Any, row: int, column: int, colour: Any, shade: float, depth_m: float) -> None:
    haze = 0.6 * min(depth_m * (1 / RANGE_M), 1.0) ** 2
    for channel, (surface, sky) in enumerate(((colour[0], SKY[0]), (colour[1], SKY[1]), (colour[2], SKY[2]))):
        picture[row, column, channel] = np.uint8(surface * shade * (1.0 - haze) + sky * haze)


@helper
def _draw_ground(road_map: Map, origin: Any, rays: Any, pose: Any, depths: Any, picture: Any) -> None:
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    fine = rays.shape[1] > 256
    for row in range(rays.shape[0]):
        for column in range(rays.shape[1]):
            if depths[row, column] < math.inf:
                continue
            colour, depth_m = SKY, RANGE_M
            if rays[row, column, 2] < 0.0:
                colour, depth_m = _GRASS, -origin[2] / rays[row, column, 2]
                if depth_m < RANGE_M:
                    x, y = origin[0] + depth_m * rays[row, column, 0], origin[1] + depth_m * rays[row, column, 1]
                    colour = _ground_colour(road_map, pose[0] + x * cos - y * sin, pose[1] + x * sin + y * cos, fine)
            _put(picture, row, column, colour, 1.0, depth_m)


@inline
def _pixel_span(ranges: Any, low: float, high: float) -> tuple[int, int]:
    first, stop = 0, len(ranges)
    while first < stop and ranges[first, 1] < low:
        first += 1
    while stop > first and ranges[stop - 1, 0] > high:
        stop -= 1
    return first, stop


@inline
def _slab(origin: float, direction: float, low: float, high: float) -> tuple[float, float]:
    a, b = (low - origin) / direction, (high - origin) / direction
    return min(a, b), max(a, b)


@helper
def _draw_solid(camera: Any, rays: Any, columns: Any, rows: Any, solid: Any, depths: Any, picture: Any) -> None:
    cos, sin = math.cos(solid[2]), math.sin(solid[2])
    length, width = solid[3] / 2, solid[4] / 2
    dx, dy = solid[0] - camera.translation_m[0], solid[1] - camera.translation_m[1]
    axes = camera.rotation

    # The eight corners bound the pixels that can show the solid.
    left = top = math.inf
    right = bottom = furthest_m = -math.inf
    for corner in range(8):
        along, across = length * (1 - 2 * (corner & 1)), width * (1 - (corner & 2))
        x, y = dx + along * cos - across * sin, dy + along * sin + across * cos
        z = solid[5 + (corner >> 2)] - camera.translation_m[2]
        depth_m = x * axes[0, 2] + y * axes[1, 2] + z * axes[2, 2]
        u = (x * axes[0, 0] + y * axes[1, 0] + z * axes[2, 0]) / max(depth_m, 1e-3)
        v = (x * axes[0, 1] + y * axes[1, 1] + z * axes[2, 1]) / max(depth_m, 1e-3)
        left, right, top, bottom = min(left, u), max(right, u), min(top, v), max(bottom, v)
        furthest_m = max(furthest_m, depth_m)
    if furthest_m <= 0.0 or dx * dx + dy * dy > RANGE_M**2:
        return
    first_column, stop_column = _pixel_span(columns, left, right)
    first_row, stop_row = _pixel_span(rows, top, bottom)

    # A ray is inside the solid where it is between all three pairs of faces.
    for row in range(first_row, stop_row):
        for column in range(first_column, stop_column):
            x, y, z = rays[row, column, 0], rays[row, column, 1], rays[row, column, 2]
            ends = _slab(-dx * cos - dy * sin, x * cos + y * sin, -length, length)
            sides = _slab(dx * sin - dy * cos, y * cos - x * sin, -width, width)
            levels = _slab(camera.translation_m[2], z, solid[5], solid[6])
            depth_m = max(ends[0], sides[0], levels[0])
            if 0.0 < depth_m <= min(ends[1], sides[1], levels[1]) and depth_m < depths[row, column]:
                depths[row, column] = depth_m
                if depth_m == ends[0]:
                    shade = 0.9
                elif depth_m == sides[0]:
                    shade = 0.7
                else:
                    shade = 1.0
                _put(picture, row, column, (solid[7], solid[8], solid[9]), shade, depth_m)


@helper
def _halve(large: Any, picture: Any) -> None:
    for row in range(picture.shape[0]):
        upper, lower = large[2 * row], large[2 * row + 1]
        for column in range(picture.shape[1]):
            for channel in range(3):
                left = upper[2 * column, channel] + lower[2 * column, channel]
                picture[row, column, channel] = (
                    left + upper[2 * column + 1, channel] + lower[2 * column + 1, channel] + 2
                ) // 4


@kernel
def _draw_cameras(
    road_map: Map, rig: Any, rays: Any, columns: Any, rows: Any, pose: Any, solids: Any, scale: int
) -> Any:
    pictures = np.empty((len(rig), rays.shape[1] // scale, rays.shape[2] // scale, 3), np.uint8)
    for view in range(len(rig)):
        depths = np.full(rays.shape[1:3], math.inf)
        canvas = pictures[view] if scale == 1 else np.empty(rays.shape[1:], np.uint8)
        for index in range(len(solids)):
            _draw_solid(rig[view], rays[view], columns[view], rows[view], solids[index], depths, canvas)
        _draw_ground(road_map, rig[view].translation_m, rays[view], pose, depths, canvas)
        if scale == 2:
            _halve(canvas, pictures[view])
    return pictures
