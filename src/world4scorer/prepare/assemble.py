"""A reader's `Drive` becomes a `Log`, with each scene's route and reference plans worked out."""

from __future__ import annotations

import numpy as np

from world4scorer.errors import InputError
from world4scorer.prepare.reference import plan_references, settle_scene
from world4scorer.prepare.route import Router
from world4scorer.scene.drive import Drive, Layout
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.log import BOX, FRAME, FUTURE_FRAMES, HISTORY_FRAMES, LIGHT, SCENE, Log, pack_strings, spans
from world4scorer.scene.map import LANE_CONNECTOR
from world4scorer.scene.scene import Scene

_LONGEST_HISTORY_S = 3600.0


def lay_out(drive: Drive, router: Router, skip_failures: bool = False) -> Drive:
    """Give each scorable moment its route and centre line."""
    moments = []
    for moment in drive.moments:
        try:
            if not moment.layout and moment.route and moment.future >= min(FUTURE_FRAMES):
                moment = moment._replace(
                    layout=router.lay_out(drive.frames[moment.frame].pose, drive.vehicle, moment.route)
                )
            moments.append(moment)
        except InputError as error:
            if not skip_failures:
                where = f"Scene {moment.token} of log {drive.name}"
                raise InputError(f"{where} cannot be prepared: {error}. Pass --partial to go on without it.") from error
    return drive._replace(moments=moments)


def _check_spans(drive: Drive) -> None:
    """Kernels read a scene's frames unchecked, and size an array by the time that its history spans."""
    for moment in drive.moments:
        first, last = moment.frame - moment.history, moment.frame + max(moment.future, moment.human)
        if moment.history not in (0, HISTORY_FRAMES) or first < 0 or last >= len(drive.frames):
            raise InputError(f"Scene {moment.token} of log {drive.name} has too few frames before or after it.")
        span_s = (drive.frames[moment.frame].time_us - drive.frames[first].time_us) / 1e6
        if moment.future and span_s > _LONGEST_HISTORY_S:
            raise InputError(f"The history of scene {moment.token} of log {drive.name} spans {span_s:.0f} s, not 1.5.")


def assemble(drive: Drive, router: Router) -> Log:
    _check_spans(drive)
    layouts = [moment.layout or Layout((), (), (), ()) for moment in lay_out(drive, router).moments]
    log = _pack(drive, layouts, router)
    for index, moment in enumerate(drive.moments):
        scene = Scene(moment.token, drive.name, router.map, log, index)
        if moment.reference:
            scene.record["reference"][moment.reference[0]] = ego_from_world(moment.reference[1], scene.pose)
        elif scene.metrics:
            plan_references(scene, router.shapes)
        settle_scene(scene, drive.paced_by_human)
    return log


def _pack(drive: Drive, layouts: list[Layout], router: Router) -> Log:
    names: dict[str, int] = {}
    tracks = [names.setdefault(name, len(names)) for frame in drive.frames for name in frame.tracks]
    boxes = np.frombuffer(bytearray().join(frame.boxes.tobytes() for frame in drive.frames), BOX)
    boxes["track"] = tracks
    lights = [
        [(router.index[key], red) for name, red in frame.lights if (key := (LANE_CONNECTOR, name)) in router.index]
        for frame in drive.frames
    ]
    frames = np.zeros(len(drive.frames), FRAME)
    for field in ("time_us", "pose", "motion", "command"):
        frames[field] = [getattr(frame, field) for frame in drive.frames]
    frames["boxes"] = spans([len(frame.boxes) for frame in drive.frames])
    frames["lights"] = spans([len(states) for states in lights])
    frames["images"] = len(names) + 4 * np.arange(len(frames))

    scenes, polygons = np.zeros(len(layouts), SCENE), list[int]()
    stored: dict[tuple[int, ...], tuple[int, int]] = {}
    for scene, moment, layout in zip(scenes, drive.moments, layouts):
        for field in ("frame", "history", "future", "human", "synthetic"):
            scene[field] = getattr(moment, field)
        for field, members in zip(Layout._fields, map(tuple, layout)):
            if members not in stored:
                stored[members] = len(polygons), len(polygons) + len(members)
                polygons += members
            scene[field] = stored[members]
        scene["vehicle"], scene["reactive"] = drive.vehicle, router.has_lanes
        for metric, needed in enumerate(FUTURE_FRAMES):
            offered = not moment.reference or moment.reference[0] == metric
            scene["scorable"][metric] = offered and len(layout.centerline) > 0 and moment.future >= needed

    text = pack_strings([*names, *(image for frame in drive.frames for image in frame.images)])
    light_rows = np.array([state for states in lights for state in states], LIGHT)
    return Log(frames, boxes, light_rows, drive.cameras, scenes, np.array(polygons, np.int32), *text)
