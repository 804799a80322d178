"""A reader's `Drive` becomes a `Log`, with each scene's route and reference plans worked out."""

from __future__ import annotations

import numpy as np

from world4scorer.errors import InputError
from world4scorer.prepare.reference import plan_references, settle_scene
from world4scorer.prepare.route import Router
from world4scorer.scene.drive import Drive, Frame, ScenePolygons
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.log import BOX, FRAME, FUTURE_FRAMES, HISTORY_FRAMES, LIGHT, SCENE, Log, pack_strings, spans
from world4scorer.scene.map import LANE_CONNECTOR
from world4scorer.scene.observation import CAMERAS
from world4scorer.scene.scene import Scene

_LONGEST_HISTORY_S = 3600.0


def lay_out(drive: Drive, router: Router, skip_failures: bool = False) -> Drive:
    """Give each scorable moment its route and centre line."""
    moments = []
    for moment in drive.moments:
        try:
            if not moment.layout and moment.route and moment.future >= min(FUTURE_FRAMES):
                pose = drive.frames[moment.frame].pose
                moment = moment._replace(layout=router.lay_out(pose, drive.vehicle, moment.route))
            moments.append(moment)
        except InputError as error:
            if not skip_failures:
                where = f"Scene {moment.token} of log {drive.name}"
                raise InputError(f"{where} cannot be prepared: {error}. Pass --partial to go on without it.") from error
    return drive._replace(moments=moments)


def _check_spans(drive: Drive) -> None:
    """Kernels read a scene's frames unchecked, and size an array by the time that its history spans."""
    for moment in drive.moments:
        first = moment.frame - moment.history
        last = moment.frame + max(moment.future, moment.human)
        if moment.history not in (0, HISTORY_FRAMES) or first < 0 or last >= len(drive.frames):
            raise InputError(f"Scene {moment.token} of log {drive.name} has too few frames before or after it.")
        span_s = (drive.frames[moment.frame].time_us - drive.frames[first].time_us) / 1e6
        if moment.future and span_s > _LONGEST_HISTORY_S:
            raise InputError(f"The history of scene {moment.token} of log {drive.name} spans {span_s:.0f} s, not 1.5.")


def assemble(drive: Drive, router: Router) -> Log:
    _check_spans(drive)
    layouts = [moment.layout or ScenePolygons((), (), (), ()) for moment in lay_out(drive, router).moments]
    log = _pack(drive, layouts, router)
    for index, moment in enumerate(drive.moments):
        scene = Scene(moment.token, drive.name, router.map, log, index)
        if moment.reference:
            metric, poses = moment.reference
            scene.record["reference"][metric] = ego_from_world(poses, scene.pose)
        elif scene.metrics:
            plan_references(scene, router.shapes)
        settle_scene(scene, drive.paced_by_human)
    return log


def _pack(drive: Drive, layouts: list[ScenePolygons], router: Router) -> Log:
    # The log's strings are the tracks' names, and then each frame's image paths.
    names: dict[str, int] = {}
    tracks = [names.setdefault(name, len(names)) for frame in drive.frames for name in frame.tracks]
    text, text_starts = pack_strings([*names, *(image for frame in drive.frames for image in frame.images)])

    boxes = np.frombuffer(bytearray().join(frame.boxes.tobytes() for frame in drive.frames), BOX)
    boxes["track"] = tracks
    lights_by_frame = [_lights_on_map(frame, router) for frame in drive.frames]
    lights = np.array([light for of_frame in lights_by_frame for light in of_frame], LIGHT)

    frames = np.zeros(len(drive.frames), FRAME)
    for field in ("time_us", "pose", "motion", "command"):
        frames[field] = [getattr(frame, field) for frame in drive.frames]
    frames["boxes"] = spans([len(frame.boxes) for frame in drive.frames])
    frames["lights"] = spans([len(of_frame) for of_frame in lights_by_frame])
    frames["images"] = len(names) + len(CAMERAS) * np.arange(len(frames))

    scenes, polygons = _pack_scenes(drive, layouts, router)
    return Log(frames, boxes, lights, drive.cameras, scenes, polygons, text, text_starts)


def _lights_on_map(frame: Frame, router: Router) -> list[tuple[int, bool]]:
    """The rows of LIGHT for a frame. A light whose connector the map lacks is left out."""
    return [
        (router.index[LANE_CONNECTOR, connector], red)
        for connector, red in frame.lights
        if (LANE_CONNECTOR, connector) in router.index
    ]


def _pack_scenes(drive: Drive, layouts: list[ScenePolygons], router: Router) -> tuple[np.ndarray, np.ndarray]:
    """`Log.scenes` and `Log.polygons`. Scenes with the same list of polygons share its span."""
    scenes = np.zeros(len(layouts), SCENE)
    polygons: list[int] = []
    span_of: dict[tuple[int, ...], tuple[int, int]] = {}
    for scene, moment, layout in zip(scenes, drive.moments, layouts):
        for field in ("frame", "history", "future", "human", "synthetic"):
            scene[field] = getattr(moment, field)
        for field, members in zip(ScenePolygons._fields, map(tuple, layout)):
            if members not in span_of:
                span_of[members] = (len(polygons), len(polygons) + len(members))
                polygons += members
            scene[field] = span_of[members]
        scene["vehicle"] = drive.vehicle
        scene["reactive"] = router.has_lanes
        for metric, needed in enumerate(FUTURE_FRAMES):
            offered = not moment.reference or moment.reference[0] == metric
            scene["scorable"][metric] = offered and len(layout.centerline) > 0 and moment.future >= needed
    return scenes, np.array(polygons, np.int32)
