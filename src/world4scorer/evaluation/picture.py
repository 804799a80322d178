"""A top view of a plan, of what the tracker made of it, and of where it failed."""

from __future__ import annotations

import textwrap
from os import PathLike
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path as Outline

from world4scorer.errors import InputError
from world4scorer.jobs.files import atomic
from world4scorer.pdm.explain import Explanation, Failure
from world4scorer.pdm.geometry import CORNER_NAMES
from world4scorer.scene import map as layer
from world4scorer.scene.frames import box_corners, ego_from_world
from world4scorer.scene.log import FRAME_S
from world4scorer.scene.scene import Scene

_ROAD = "#dcdde1"
_ROUTE = "#cfe0f5"
_EGO = "#1f5fbf"
_PLAN = "#111111"
_OTHER = "#7c828c"
_FAULT = "#d6281e"
_GRAVEST_FIRST = ("nc", "dac", "tlc", "ddc", "ttc", "lk", "comfort")


def draw_explanation(explanation: Explanation, path: str | PathLike[str]) -> None:
    """Save a .png, .svg or .pdf of the moment of the gravest failure, or of the plan's end if nothing failed."""
    path = Path(path)
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path} must end in .png, .svg or .pdf.")
    failure = min(explanation.failures, key=lambda one: (one.forgiven, _GRAVEST_FIRST.index(one.rule)), default=None)
    step = max(round(10 * failure.time_s), 0) if failure else len(explanation.rollout) - 1
    ego_corners = _ego_corners(explanation)

    figure = Figure((9, 6.5), layout="constrained")
    axes = figure.subplots()
    _draw_map(axes, explanation.scene, int(step / 10 / FRAME_S))
    _draw_moment(axes, explanation, ego_corners, step, failure)
    _frame_view(axes, np.concatenate([ego_corners.reshape(-1, 2), explanation.plan[:, :2]]))
    axes.legend(loc="lower right", fontsize=8)
    title = "\n".join(textwrap.fill(line, 110, subsequent_indent="    ") for line in str(explanation).splitlines())
    axes.set_title(title, loc="left", fontsize=9, parse_math=False)
    with atomic(path) as temporary:
        figure.savefig(temporary, dpi=130)


def _ego_corners(explanation: Explanation) -> np.ndarray:
    """The tracked box at each step: (41, 4, 2)."""
    vehicle, rollout = explanation.scene.vehicle, explanation.rollout
    forward = np.column_stack([np.cos(rollout[:, 2]), np.sin(rollout[:, 2]), np.zeros(len(rollout))])
    centres = rollout + forward * vehicle.centre_m
    return box_corners(centres, vehicle.length_m, vehicle.width_m)


def _draw_moment(axes: Axes, explanation: Explanation, ego: np.ndarray, step: int, failure: Failure | None) -> None:
    """The road users at one step, and the ego's whole plan and rollout."""
    others = box_corners(explanation.track_poses[:, step], *explanation.track_sizes_m.T)
    colours = [_FAULT if failure and name == failure.track else _OTHER for name in explanation.track_names]
    axes.add_collection(PolyCollection(list(others), facecolors=colours, alpha=0.8))
    axes.add_collection(PolyCollection(list(ego[::5]), facecolors="none", edgecolors=_EGO, linewidths=0.6, alpha=0.6))
    axes.fill(*ego[step].T, color=_EGO, alpha=0.6, label=f"tracked box at {step / 10:.1f} s")
    axes.plot(*explanation.rollout[:, :2].T, color=_EGO, label="tracked rear axle")
    axes.plot(*explanation.plan[:, :2].T, "o--", color=_PLAN, markersize=4, linewidth=1, label="plan")
    if failure and failure.corner:
        axes.plot(*ego[step, CORNER_NAMES.index(failure.corner)], "o", color=_FAULT, label=f"{failure.corner} corner")


def _frame_view(axes: Axes, points: np.ndarray) -> None:
    """Show the points (n, 2) with a margin."""
    x, y = (points.min(axis=0) + points.max(axis=0)) / 2
    half_width_m = max(np.ptp(points, axis=0) * (0.5, 0.85)) + 10
    half_height_m = 0.6 * half_width_m
    axes.set(xlim=(x - half_width_m, x + half_width_m), ylim=(y - half_height_m, y + half_height_m), aspect="equal")
    axes.set(xlabel="forward (m)", ylabel="left (m)")


def _draw_map(axes: Axes, scene: Scene, frame: int) -> None:
    route = set(scene.polygons("route").tolist())
    lights = scene.lights(frame)
    red = set(lights["polygon"][lights["red"] > 0].tolist()).intersection(scene.polygons("signalled").tolist())
    for polygon in scene.polygons("nearby").tolist():
        outline = _outline(scene, polygon)
        kind = scene.map.polygons["layer"][polygon]
        if kind <= layer.CARPARK:
            axes.add_patch(PathPatch(outline, facecolor=_ROAD, linewidth=0, zorder=0))
        elif polygon in red:
            axes.add_patch(PathPatch(outline, facecolor=_FAULT, alpha=0.25, linewidth=0, zorder=0.3))
        elif polygon in route or kind == layer.LANE:
            face = _ROUTE if polygon in route else "none"
            axes.add_patch(PathPatch(outline, facecolor=face, edgecolor="white", linewidth=0.6, alpha=0.7, zorder=0.2))
    centerline = ego_from_world(scene.centerline()[:, :2], scene.pose)
    axes.plot(*centerline.T, ":", color=_OTHER, linewidth=1, label="centre line")


def _outline(scene: Scene, polygon: int) -> Outline:
    rings = [ego_from_world(ring, scene.pose) for ring in scene.map.rings(polygon)]
    # Matplotlib cuts a hole where a ring winds against the first one.
    rings = [ring if (_area(ring) > 0) == (k == 0) else ring[::-1] for k, ring in enumerate(rings)]
    return Outline.make_compound_path(*(Outline(ring, closed=True) for ring in rings))


def _area(ring: np.ndarray) -> float:
    return float((ring[:-1, 0] * ring[1:, 1] - ring[1:, 0] * ring[:-1, 1]).sum())
