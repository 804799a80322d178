"""The layout that recipe `spatial` learns to predict: the road, the route and the road users, now and later."""

from __future__ import annotations

import math

import numpy as np

from world4scorer.kernels import kernel
from world4scorer.scene.frames import ego_from_world, world_from_ego
from world4scorer.scene.grid import holds, locate
from world4scorer.scene.map import CARPARK, Map
from world4scorer.scene.scene import Scene
from world4scorer.spatial.bev import (
    APEX_M,
    DRIVABLE,
    FAR_M,
    LAYOUT_CHANNELS,
    OCCUPANCY_FRAMES,
    OCCUPIED,
    ROUTE,
    cell_centres,
)

_SHAPE = cell_centres().shape[:2]
_POINTS = cell_centres().reshape(-1, 2)
# Things are blurred by about half a cell, so that none falls between two centres.
_BLUR_M = 0.6 + 0.03 * np.hypot(_POINTS[:, 0] - APEX_M, _POINTS[:, 1])


def layout_target(scene: Scene) -> np.ndarray:
    """uint8 (LAYOUT_CHANNELS, 3 x BEARINGS, RANGES), where 255 means there."""
    layout = np.zeros((LAYOUT_CHANNELS, len(_POINTS)), np.uint8)
    _mark_road(scene.map, world_from_ego(_POINTS, scene.pose), layout[DRIVABLE])
    _mark_boxes(_route_boxes(scene), _POINTS, _BLUR_M, layout[ROUTE])
    for channel, ahead in enumerate(OCCUPANCY_FRAMES, OCCUPIED):
        boxes = scene.boxes(ahead)
        rows = np.column_stack([ego_from_world(boxes["pose"], scene.pose), boxes["length_m"], boxes["width_m"]])
        _mark_boxes(rows, _POINTS, _BLUR_M, layout[channel])
    return layout.reshape(LAYOUT_CHANNELS, *_SHAPE)


def _route_boxes(scene: Scene) -> np.ndarray:
    """The centre line as a chain of boxes without width, each three vertices long."""
    line = ego_from_world(scene.centerline()[:, :2], scene.pose)
    line = np.concatenate([line[::3], line[-1:]])
    centres = (line[1:] + line[:-1]) / 2
    dx, dy = np.diff(line, axis=0).T
    return np.column_stack([centres, np.arctan2(dy, dx), np.hypot(dx, dy), np.zeros(len(dx))])


@kernel
def _mark_road(road_map: Map, points: np.ndarray, marks: np.ndarray) -> None:
    for index in range(len(points)):
        x, y = points[index, 0], points[index, 1]
        first, stop, bit = locate(road_map, x, y)
        for position in range(first, stop):
            entry = road_map.entries[position]
            if entry.layer <= CARPARK and holds(road_map, entry, bit, x, y):
                marks[index] = 255


@kernel
def _mark_boxes(boxes: np.ndarray, points: np.ndarray, blur_m: np.ndarray, marks: np.ndarray) -> None:
    """Boxes are rows of x, y, heading, length and width."""
    for row in range(len(boxes)):
        x, y, length, width = boxes[row, 0], boxes[row, 1], boxes[row, 3] / 2, boxes[row, 4] / 2
        reach_m = length + width + 3 * blur_m[-1]
        if math.hypot(x - APEX_M, y) > FAR_M + reach_m or x < -reach_m:
            continue
        cos, sin = math.cos(boxes[row, 2]), math.sin(boxes[row, 2])
        for index in range(len(points)):
            dx, dy = points[index, 0] - x, points[index, 1] - y
            along, across = max(abs(dx * cos + dy * sin) - length, 0.0), max(abs(dy * cos - dx * sin) - width, 0.0)
            squared = (along * along + across * across) / (blur_m[index] * blur_m[index])
            if squared < 9.0:
                marks[index] = max(marks[index], int(255 * math.exp(-squared / 2)))
