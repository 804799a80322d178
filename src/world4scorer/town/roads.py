"""A SUMO network as nuPlan-style map features: an edge is a roadblock, and a connection is a lane connector."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
import sumolib

from world4scorer.scene import map as layer
from world4scorer.scene.map import point_at
from world4scorer.scene.map_builder import Feature

BASELINE_STEP_M = 1.0
_SHOULDER_M = 0.6  # It also makes neighbouring polygons overlap, since NAVSIM counts a seam as off the road.
_SLIVER_M = 1.0


class Signal(NamedTuple):
    """The lamp of one lane connector."""

    connector: int  # The connector's id.
    light: str  # SUMO's id of the junction's traffic light.
    link: int  # The lamp's place in that light's state.


class Roads:
    """`origin` is where the network's own (0, 0) lies in the world frame, and ids count up from `first_id`."""

    def __init__(self, network: Path, origin: Sequence[float], first_id: int) -> None:
        self.net = sumolib.net.readNet(str(network), withInternal=True, withPedestrianConnections=True)
        self.origin = np.array(origin)
        self._ids = count(first_id)
        self.features: list[Feature] = []
        self.blocks: dict[Any, int] = {}  # By edge id, and by the pair of edge ids that a connector joins.
        self.signals: list[Signal] = []
        self.edges = [edge for edge in self.net.getEdges(False) if car_lanes(edge)]
        self.lanes: dict[str, int] = {}  # By SUMO's id.
        self._signal_starts: list[np.ndarray] = []
        for edge in self.edges:
            self._add_street(edge)
        turning: dict[Any, list[Any]] = defaultdict(list)
        for edge in self.edges:
            turning[edge.getToNode()] += self._add_turns(edge)
        pavements = self._add_pavements()
        for node, outlines in turning.items():
            if outlines:
                self._add_junction(node, outlines, pavements[node.getID()])

    def route_blocks(self, edges: Sequence[str]) -> list[int]:
        """The ids of the edges' roadblocks, and of the connectors between them."""
        keys = [key for edge, following in zip(edges, edges[1:]) for key in (edge, (edge, following))]
        return [self.blocks[key] for key in (*keys, edges[-1])]

    def lights_near(self, pose: np.ndarray, radius_m: float, red: np.ndarray) -> list[tuple[int, bool]]:
        """A frame's lights, given which of `signals` are red."""
        near = np.flatnonzero(np.hypot(*(np.reshape(self._signal_starts, (-1, 2)) - pose[:2]).T) < radius_m)
        return [(self.signals[k].connector, bool(red[k])) for k in near.tolist()]

    def _add(self, kind: int, shape: Any, *details: Any, **links: Any) -> int:
        self.features.append(Feature(kind, next(self._ids), shape, *details, **links))
        return self.features[-1].id

    def _points(self, shape: Sequence[Sequence[float]]) -> np.ndarray:
        return np.array([point[:2] for point in shape]).reshape(-1, 2) + self.origin

    def _strip(self, lanes: Sequence[Any]) -> tuple[Any, np.ndarray]:
        """The outline and the baseline of lanes that follow each other."""
        points = self._points([point for lane in lanes for point in lane.getShape()])
        arcs_m = np.concatenate([[0], np.hypot(*np.diff(points, axis=0).T).cumsum()])
        if arcs_m[-1] < 0.05:  # Some streets simply run on, through a junction of no length.
            points = np.array([points[0], points[0] + (0.05, 0)])
            arcs_m = np.array([0, 0.05])
        line = np.column_stack([points, np.zeros(len(points)), arcs_m])  # A baseline needs no headings.
        steps = max(int(arcs_m[-1] / BASELINE_STEP_M), 2)
        baseline = point_at(line, np.linspace(0, arcs_m[-1], steps + 1))
        outline = shapely.LineString(points).buffer(lanes[0].getWidth() / 2, 2, cap_style="flat")
        return _largest(outline), baseline

    def _add_street(self, edge: Any) -> None:
        strips = {lane: self._strip([lane]) for lane in car_lanes(edge)}
        outlines = [outline.buffer(_SHOULDER_M, join_style="mitre") for outline, _ in strips.values()]
        block = self._add(layer.ROADBLOCK, _largest(shapely.union_all(outlines)).simplify(0.01))
        self.blocks[edge.getID()] = block
        for lane, (outline, baseline) in strips.items():
            self.lanes[lane.getID()] = self._add(layer.LANE, outline, baseline, lane.getSpeed(), block=block)

    def _add_turns(self, edge: Any) -> list[Any]:
        """Add the connectors that leave an edge, and return their outlines."""
        outlines = []
        for following, connections in turns(edge).items():
            strips = [self._strip(self._via(connection)) for connection in connections]
            before, after = self.blocks[edge.getID()], self.blocks[following.getID()]
            whole = _largest(shapely.union_all([outline.buffer(0.05, 1) for outline, _ in strips]))
            block = self._add(layer.ROADBLOCK_CONNECTOR, whole, before=before, after=after)
            self.blocks[edge.getID(), following.getID()] = block
            for connection, (outline, baseline) in zip(connections, strips):
                self._add_connector(connection, outline, baseline, block)
                outlines.append(outline)
        return outlines

    def _add_connector(self, connection: Any, outline: Any, baseline: np.ndarray, block: int) -> None:
        before = self.lanes[connection.getFromLane().getID()]
        after = self.lanes[connection.getToLane().getID()]
        limit_mps = self._via(connection)[0].getSpeed()
        name = self._add(layer.LANE_CONNECTOR, outline, baseline, limit_mps, block=block, before=before, after=after)
        if connection.getTLSID():
            self.signals.append(Signal(name, connection.getTLSID(), connection.getTLLinkIndex()))
            self._signal_starts.append(baseline[0])

    def _add_junction(self, node: Any, connectors: Sequence[Any], corners: Sequence[Any]) -> None:
        """SUMO's outline of the junction, without the pavements' corners and with all of its connectors."""
        shape = self._points(node.getShape() or [])
        paved = shapely.make_valid(shapely.Polygon(shape)).buffer(0) if len(shape) > 2 else shapely.Polygon()
        paved = paved.difference(shapely.union_all(corners))
        paved = paved.buffer(-_SLIVER_M, 1).buffer(_SLIVER_M, 1)  # This drops the strips between pavements.
        paved = shapely.union_all([paved, *connectors]).buffer(_SHOULDER_M, join_style="mitre", mitre_limit=1.5)
        self._add(layer.INTERSECTION, _largest(paved).simplify(0.02))

    def _via(self, connection: Any) -> list[Any]:
        """The lanes inside the junction that a connection runs along."""
        lanes = []
        while connection.getViaLaneID():
            lanes.append(self.net.getLane(connection.getViaLaneID()))
            connection = lanes[-1].getOutgoing()[0]
        return lanes

    def _add_pavements(self) -> dict[str, list[Any]]:
        """Pavements and crossings. Returns each junction's corners, which its outline includes."""
        corners = defaultdict(list)
        for edge in self.net.getEdges():
            for lane in edge.getLanes():
                if edge.getFunction() == "walkingarea" and len(lane.getShape()) > 2:
                    corner = shapely.Polygon(self._points(lane.getShape())).buffer(0)
                    if corner.area > 0.1:
                        self._add(layer.WALKWAY, _largest(corner))
                        junction = edge.getID()[1:].rpartition("_")[0]  # SUMO names a corner like :a1_w0.
                        corners[junction].append(corner)
                elif edge.getFunction() in ("", "crossing") and not lane.allows("passenger"):
                    self._add(layer.CROSSWALK if edge.getFunction() else layer.WALKWAY, self._strip([lane])[0])
        return corners


def car_lanes(edge: Any) -> list[Any]:
    return [lane for lane in edge.getLanes() if lane.allows("passenger")]


def turns(edge: Any) -> dict[Any, list[Any]]:
    """The edges that a car can go on to, with the connections that lead there."""

    def open_to_cars(link: Any) -> bool:
        allowed = link.getFromLane().allows("passenger") and link.getToLane().allows("passenger")
        return allowed and bool(link.getViaLaneID()) and link.getDirection() not in "tT"  # No U-turns.

    open_links = {to: [link for link in links if open_to_cars(link)] for to, links in edge.getOutgoing().items()}
    return {to: links for to, links in open_links.items() if links and not to.isSpecial()}


def _largest(shape: Any) -> Any:
    """The largest part, without its holes."""
    return shapely.Polygon(max(shapely.get_parts(shape), key=lambda part: part.area).exterior)
