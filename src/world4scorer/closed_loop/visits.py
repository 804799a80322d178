"""DAgger: training scenes from the states that a driver really gets into, each with the expert's plan as its target.

The traffic in a scene is what followed on that drive, and the scorer labels it as it does any log.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from world4scorer.cameras.rig import standard_rig
from world4scorer.closed_loop.episode import Episode
from world4scorer.closed_loop.expert import Expert
from world4scorer.closed_loop.pilot import Pilot
from world4scorer.closed_loop.world import World
from world4scorer.evaluation.baselines import human
from world4scorer.pdm.scorer import Judge
from world4scorer.planner.controller import TICK_US, Controller
from world4scorer.prepare.assemble import assemble
from world4scorer.scene.drive import Drive, Frame, Moment, ScenePolygons
from world4scorer.scene.frames import world_from_ego
from world4scorer.scene.log import FRAME_US, FUTURE_FRAMES, HISTORY_FRAMES
from world4scorer.scene.observation import COMMANDS
from world4scorer.scene.scene import Scene
from world4scorer.town.drives import token

MOST_FRAMES = 130
# The planner and the expert take turns to drive, so that a weak planner still gets everywhere.
TURN_FRAMES = 6
EXPERT_SHARE = 0.35
WAITING_SHARE = 0.2  # This share is kept of the frames in which the car stands and should.
_LOST_M = 7.0  # A car this far from its route gives no more scenes.
_FUTURE = max(FUTURE_FRAMES)


class _Visit(NamedTuple):
    frame: Frame
    target: np.ndarray  # (10, 3) in the world frame
    layout: ScenePolygons | None  # None if the frame is not to be a scene.


def visit(episode: Episode, world: World, pilot: Pilot | None) -> list[Scene]:
    """Drive one route, to its finish or its first collision. Scenes whose target collides are dropped."""
    visits = _drive(world, pilot, episode.generator(1))
    frames: list[Frame] = []
    moments: list[Moment] = []
    for k, (now, target, layout) in enumerate(visits[:-_FUTURE]):
        if not layout:
            continue
        # Each scene has frames of its own, because in its future the ego follows the target.
        past = visits[k - HISTORY_FRAMES : k] if k >= HISTORY_FRAMES else []
        frames += [earlier.frame._replace(boxes=now.boxes[:0], tracks=()) for earlier in past]
        moments.append(Moment(token(episode.town, k), len(frames), len(past), _FUTURE, _FUTURE, layout=layout))
        frames.append(now)
        frames += [later.frame._replace(pose=pose) for later, pose in zip(visits[k + 1 :], target)]
    if not moments:
        return []
    router = world.course.router
    drive = Drive(episode.town, "", frames, moments, standard_rig(), world.car.vehicle, paced_by_human=True)
    log = assemble(drive, router)
    scenes = [Scene(moment.token, episode.town, router.map, log, row) for row, moment in enumerate(moments)]
    verdicts = [Judge(scene, "v1").verdicts(human(scene, "v1")[None])[0] for scene in scenes]
    return [scene for scene, verdict in zip(scenes, verdicts) if verdict["nc"] == 1]


def _drive(world: World, pilot: Pilot | None, rng: np.random.Generator) -> list[_Visit]:
    """A visit for every frame. After the last one that may be a scene, the expert drives on to give it a future."""
    car, course = world.car, world.course
    expert = Expert(world)
    route = pilot.route if pilot else course.route()
    controller = Controller(car.vehicle)
    visits: list[_Visit] = []
    usable = MOST_FRAMES  # Only so many frames may be scenes.
    while len(visits) < usable + _FUTURE:
        if len(visits) % TURN_FRAMES == 0:
            driving = pilot if rng.random() >= EXPERT_SHARE else None
        route.advance(car.pose)
        target = expert.plan()
        arc_m = world.arc_of(car.pose)
        if arc_m > course.finish_m or np.hypot(*(route.ahead(0)[0, :2] - car.pose[:2])) > _LOST_M:
            usable = min(usable, len(visits))

        waiting = car.speed_mps < 0.1 and target[3, 0] < 0.3
        is_scene = len(visits) < usable and (not waiting or rng.random() < WAITING_SHARE)
        frame = _frame(world, route.command(car.pose))
        layout = _layout(world, arc_m) if is_scene else None
        visits.append(_Visit(frame, world_from_ego(target, car.pose), layout))

        plan = driving.plan() if driving and len(visits) <= usable else target
        controller.follow(plan, car.pose, car.ego.time_us)
        for _ in range(FRAME_US // TICK_US):
            world.tick(controller.control(car.pose, car.ego))
            if world.touched is not None:
                usable = min(usable, len(visits))
    return visits


def _frame(world: World, command: str) -> Frame:
    car = world.car
    return Frame(
        time_us=car.ego.time_us,
        pose=car.pose.tolist(),
        motion=car.ego[:4],
        command=COMMANDS.index(command),
        boxes=world.boxes.copy(),
        tracks=[str(track) for track in world.boxes["track"].tolist()],
        lights=world.lights(),
    )


def _layout(world: World, arc_m: float) -> ScenePolygons:
    """The centre line is the route's own, so a scene's route point is the one that the driver gets."""
    course, router = world.course, world.course.router
    first = course.piece(arc_m - 8)
    lanes = course.polygons[first : course.piece(arc_m + 100) + 1]
    return ScenePolygons(
        nearby=router.nearby(np.array(world.car.centre)),
        route=router.lanes_of(router.map.polygons["block"][lanes].tolist()),
        signalled=lanes[1 - first % 2 :: 2],  # The course's connectors are its pieces of odd number.
        centerline=lanes,
    )
