"""Street networks, built by SUMO's netconvert: random ones, and real ones that ship with SUMO."""

from __future__ import annotations

import os
import subprocess
from itertools import product
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
import sumo

from world4scorer.errors import InputError

LANE_WIDTH_M = 3.6
SPEEDS_MPS = {1: 9.0, 2: 12.0, 3: 14.0}  # By the number of lanes each way.
# Each network's file, and the part of it to use. They come from OpenStreetMap (© its contributors, ODbL).
REAL_NETWORKS = {"berlin": ("DRT/osm.net.xml", "900,200,1700,1000"), "braunschweig": ("bs3d/bs.net.xml", None)}
_CORNERING_MPS2 = 2.8
_SIDE = 4  # The junctions along each side of a random town's grid.
_BLOCK_M = 115.0
_OPTIONS = {
    "no-turnarounds": "true",
    "default.lanewidth": LANE_WIDTH_M,
    "default.junctions.radius": 9,
    "junctions.corner-detail": 6,
    "junctions.internal-link-detail": 10,
    "junctions.limit-turn-speed": 2.0,
    "sidewalks.guess": "true",
    "sidewalks.guess.min-speed": 0,
    "sidewalks.guess.max-speed": 20,
    "crossings.guess": "true",
    "crossings.guess.speed-threshold": 15,
    "tls.cycle.time": 50,
    "no-warnings": "true",
    "xml-validation": "never",
}


def random_network(folder: Path, rng: np.random.Generator, left_hand: bool = False) -> Path:
    """A warped grid with streets missing, bends, one to three lanes each way, and signals at some junctions."""
    cells = list(product(range(_SIDE), repeat=2))
    places = {cell: (np.array(cell) + rng.uniform(-0.2, 0.2, 2)) * _BLOCK_M for cell in cells}
    lanes = rng.choice([1, 2, 3], (2, _SIDE), p=[0.5, 0.42, 0.08])  # One count for a whole street.
    edges = Element("edges")
    degree = dict.fromkeys(cells, 0)
    for start, axis in product(cells, range(2)):
        end = (start[0] + 1 - axis, start[1] + axis)
        inner = 0 < start[1 - axis] < _SIDE - 1
        if end not in places or (inner and rng.random() < 0.2):
            continue
        shape = _bend(places[start], places[end], rng)
        lane_count = int(lanes[axis, start[1 - axis]])
        speed_mps = min(SPEEDS_MPS[lane_count], _cornering_speed(shape))
        for a, b, points in ((start, end, shape), (end, start, shape[::-1])):
            edge = {
                "id": f"{_name(a)}-{_name(b)}",
                "from": _name(a),
                "to": _name(b),
                "shape": _text(points),
                "numLanes": str(lane_count),
                "speed": f"{speed_mps:.1f}",
                "priority": str(lane_count),
            }
            SubElement(edges, "edge", edge)
            degree[a] += 1
    nodes = Element("nodes")
    for cell, (x, y) in places.items():
        kind = "traffic_light" if degree[cell] > 2 and rng.random() < 0.45 else "priority"
        SubElement(nodes, "node", id=_name(cell), x=f"{x:.2f}", y=f"{y:.2f}", type=kind)
    for element in (nodes, edges):
        ElementTree(element).write(folder / f"{element.tag}.xml")
    return _convert(folder, {"node-files": "nodes.xml", "edge-files": "edges.xml", "lefthand": str(left_hand).lower()})


def real_network(folder: Path, name: str) -> Path:
    file, bounds = REAL_NETWORKS[name]
    options: dict[str, object] = {
        "sumo-net-file": Path(sumo.SUMO_HOME, "tools/game", file),
        "keep-edges.by-vclass": "passenger",
        "keep-edges.components": 1,
    }
    if bounds:
        options["keep-edges.in-boundary"] = bounds
    return _convert(folder, options)


def _bend(start: np.ndarray, end: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A street that leaves and arrives straight, with one or two bends between."""
    along = np.linspace(0, 1, 33)
    phase = np.pi * np.clip((along - 0.14) / 0.72, 0, 1)
    wave = np.sin(phase) ** 2
    if rng.random() >= 0.6:  # The street bends to both sides, like an S.
        wave = 0.6 * wave * np.cos(phase)
    size = rng.choice([-1, 1]) * rng.uniform(0.03, 0.11)
    if rng.random() >= 0.8:  # The street is straight.
        size = 0.0
    dx, dy = end - start
    return start + np.outer(along, (dx, dy)) + np.outer(size * wave, (-dy, dx))


def _cornering_speed(points: np.ndarray) -> float:
    """SUMO's drivers do not slow down for a bend, so its street gets a lower limit."""
    dx, dy = np.diff(points, axis=0).T
    curvature = np.abs(np.diff(np.unwrap(np.arctan2(dy, dx))) / np.hypot(dx, dy)[1:]).max()
    return float(np.sqrt(_CORNERING_MPS2 / max(curvature, 1e-6)))


def _name(cell: tuple[int, ...]) -> str:
    return f"{'abcdefgh'[cell[0]]}{cell[1]}"


def _text(points: np.ndarray) -> str:
    return " ".join(f"{x:.2f},{y:.2f}" for x, y in points)


def _convert(folder: Path, options: dict[str, object]) -> Path:
    arguments = [f"--{name}={value}" for name, value in {**_OPTIONS, **options, "output-file": "net.xml"}.items()]
    command = [str(Path(sumo.SUMO_HOME, "bin/netconvert")), *arguments]
    environment = {**os.environ, "SUMO_HOME": sumo.SUMO_HOME}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"SUMO's netconvert failed: {done.stderr.strip()[-500:]}")
    return folder / "net.xml"
