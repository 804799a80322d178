"""Training scenes from the states that a driver really gets into, each with the expert's plan as its target.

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
from world4scorer.scene.drive import Drive, Frame, Layout, Moment
from world4scorer.scene.frames import world_from_ego
from world4scorer.scene.log import FRAME_US, FUTURE_FRAMES, HISTORY_FRAMES
from world4scorer.scene.observation import COMMANDS
from world4scorer.scene.scene import Scene
from world4scorer.town.drives import token

MOST_FRAMES = 130
TURN_FRAMES, EXPERT_SHARE = 6, 0.35  # The two take turns at the wheel, so that a weak driver still gets everywhere.
WAITING_SHARE = 0.2  # Of the frames in which the car stands and should.
_LOST_M = 7.0
_FUTURE = max(FUTURE_FRAMES)


class _Visit(NamedTuple):
    frame: Frame
    target: np.ndarray  # (10, 3) in the world frame
    layout: Layout | None  # Only if it is to be a scene.


def visit(episode: Episode, world: World, pilot: Pilot | None) -> list[Scene]:
    """Drive one route, to its finish or its first collision. Scenes whose target collides are dropped."""
    visits = _drive(world, pilot, episode.generator(1))
    frames, moments = list[Frame](), list[Moment]()
    for k, (now, target, layout) in enumerate(visits[:-_FUTURE]):
        if layout:
            past = [v.frame._replace(boxes=now.boxes[:0], tracks=()) for v in visits[max(k - HISTORY_FRAMES, 0) : k]]
            frames += past * (k >= HISTORY_FRAMES)
            history = HISTORY_FRAMES * (k >= HISTORY_FRAMES)
            moments.append(Moment(token(episode.town, k), len(frames), history, _FUTURE, _FUTURE, layout=layout))
            frames += [now, *(later.frame._replace(pose=pose) for later, pose in zip(visits[k + 1 :], target))]
    if not moments:
        return []
    router = world.course.router
    log = assemble(
        Drive(episode.town, "", frames, moments, standard_rig(), world.car.vehicle, paced_by_human=True), router
    )
    scenes = [Scene(moment.token, episode.town, router.map, log, row) for row, moment in enumerate(moments)]
    verdicts = [Judge(scene, "v1").verdicts(human(scene, "v1")[None])[0] for scene in scenes]
    return [scene for scene, verdict in zip(scenes, verdicts) if verdict["nc"] == 1]


def _drive(world: World, pilot: Pilot | None, rng: np.random.Generator) -> list[_Visit]:
    car, course, expert = world.car, world.course, Expert(world)
    route = pilot.route if pilot else course.route()
    controller, visits, last = Controller(car.vehicle), list[_Visit](), MOST_FRAMES
    while len(visits) < last + _FUTURE:
        if len(visits) % TURN_FRAMES == 0:
            driving = pilot if rng.random() >= EXPERT_SHARE else None
        route.advance(car.pose)
        target, arc_m = expert.plan(), world.arc_of(car.pose)
        if arc_m > course.finish_m or np.hypot(*(route.ahead(0)[0, :2] - car.pose[:2])) > _LOST_M:
            last = min(last, len(visits))
        waiting = car.speed_mps < 0.1 and target[3, 0] < 0.3
        kept = len(visits) < last and (not waiting or rng.random() < WAITING_SHARE)
        tracks, command = list(map(str, world.boxes["track"].tolist())), COMMANDS.index(route.command(car.pose))
        frame = Frame(
            car.ego.time_us, car.pose.tolist(), car.ego[:4], command, world.boxes.copy(), tracks, world.lights()
        )
        visits.append(_Visit(frame, world_from_ego(target, car.pose), _layout(world, arc_m) if kept else None))
        controller.follow(driving.plan() if driving and len(visits) <= last else target, car.pose, car.ego.time_us)
        for _ in range(FRAME_US // TICK_US):
            world.tick(controller.control(car.pose, car.ego))
            last = min(last, len(visits)) if world.touched is not None else last
    return visits


def _layout(world: World, arc_m: float) -> Layout:
    """The centre line is the route's own, so a scene's route point is the one that the driver gets."""
    course, router = world.course, world.course.router
    lanes = course.polygons[course.piece(arc_m - 8) : course.piece(arc_m + 100) + 1]
    route = router.lanes_of(router.map.polygons["block"][lanes].tolist())
    return Layout(router.nearby(np.array(world.car.centre)), route, lanes[1 - course.piece(arc_m - 8) % 2 :: 2], lanes)
