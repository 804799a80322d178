"""Cut a town's recording into the expert's drives, and keep the scenes in which something happens."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from world4scorer.evaluation.baselines import constant_velocity, human
from world4scorer.pdm.scorer import Judge
from world4scorer.prepare.assemble import assemble
from world4scorer.prepare.route import Router
from world4scorer.scene.drive import Drive, Frame, Moment
from world4scorer.scene.frames import world_from_ego
from world4scorer.scene.log import FRAME_US, FUTURE_FRAMES, HISTORY_FRAMES, V1
from world4scorer.scene.map_builder import build_map
from world4scorer.scene.observation import COMMANDS, Vehicle
from world4scorer.scene.route import bend_command
from world4scorer.scene.scene import Scene
from world4scorer.town.bodies import SIGHT_M, Bodies
from world4scorer.town.expert import drive
from world4scorer.town.roads import Roads
from world4scorer.town.traffic import STEPS_PER_FRAME, Recording

FRAMES = 30  # Of a drive.
# As in navtrain, a scene is kept if the expert does well in it and constant velocity does not.
GOOD_SCORE = 0.8
EASY_SHARE = 0.25  # Of the drives, which keep their uneventful scenes too.
DISTURBED_SHARE = 0.35
_FUTURE = max(FUTURE_FRAMES)
_EPOCH_US = 1_700_000_000_000_000


class TownDrive(NamedTuple):
    drive: Drive  # Its moments are the kept scenes.
    scenes: list[Scene]
    commands: list[int]  # Of those scenes.
    tried: int  # Moments looked at,
    expert_failed: int  # and those of them that the expert did not drive well.


def token(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class Drives:
    def __init__(self, roads: Roads, recording: Recording, name: str) -> None:
        self.roads, self.recording, self.name = roads, recording, name
        self.router = Router(build_map(roads.features))
        bodies = Bodies(recording.types)
        self._owners = bodies.owners
        self._tracks = [token(name, user, part) for user, part in zip(bodies.owners.tolist(), bodies.parts.tolist())]
        self._boxes = bodies.boxes(recording.fronts[::STEPS_PER_FRAME], recording.speeds_mps[::STEPS_PER_FRAME])

    def all(self, stride: int, rng: np.random.Generator) -> Iterator[TownDrive]:
        """In random order, looking at every `stride`-th frame of each."""
        recording, frames = self.recording, len(self._boxes)
        starts = [
            (user, first) for user in recording.routes for first in range(user % 7, frames - FRAMES - 6, FRAMES - 13)
        ]
        for user, first in (starts[k] for k in rng.permutation(len(starts))):
            fronts = recording.fronts[first * STEPS_PER_FRAME : (first + FRAMES + 6) * STEPS_PER_FRAME, user]
            # Skip the absent, the stuck, and any whom SUMO moved in a jump.
            steps_m = np.hypot(*np.diff(fronts[:, :2], axis=0).T)
            if np.isfinite(steps_m).all() and steps_m.sum() > 15 and steps_m.max() < 6:
                yield self._drive(user, first, fronts, stride, rng)

    def _drive(self, user: int, first: int, fronts: np.ndarray, stride: int, rng: np.random.Generator) -> TownDrive:
        disturbed, easy = rng.random(2) < (DISTURBED_SHARE, EASY_SHARE)
        offset_m, factor = (rng.uniform(-1.1, 1.1), rng.uniform(0.4, 1.15)) if disturbed else (0.0, 1.0)
        # The disturbed start is the first scene, and its history runs beside the course.
        states = drive(
            fronts[HISTORY_FRAMES * STEPS_PER_FRAME * bool(disturbed) :], FRAMES, offset_m, factor, Vehicle()
        )
        if disturbed:
            past = np.repeat(states[:1], HISTORY_FRAMES, axis=0)
            past[:, :3] = world_from_ego(
                np.outer(np.arange(-HISTORY_FRAMES, 0) / 2, (states[0, 3], 0, 0)), states[0, :3]
            )
            states = np.concatenate([past, states])[:FRAMES]
        name, frames = (
            f"{self.name}_{user:03d}_{first:03d}",
            [self._frame(user, first + k, s) for k, s in enumerate(states)],
        )
        moments = []
        for k in range(HISTORY_FRAMES, FRAMES - _FUTURE, stride):
            edge = self.recording.route_steps[(first + k) * STEPS_PER_FRAME, user]
            behind = edge > 0 and self.recording.route_steps[max(first + k - 3, 0) * STEPS_PER_FRAME, user] < edge
            route = self.roads.route_blocks(self.recording.routes[user][edge - behind : edge + 4])
            # The expert stands in for PDM-Closed here, which is quicker and is all that the choice of scenes needs.
            poses = np.column_stack([states[k : k + 9, :2], np.unwrap(states[k : k + 9, 2])])
            path = [np.interp(np.arange(41) / 5, np.arange(9), column) for column in poses.T]
            moments.append(
                Moment(token(name, k), k, HISTORY_FRAMES, _FUTURE, _FUTURE, route, reference=(V1, np.transpose(path)))
            )
        whole = Drive(name, "", frames, moments)
        log, kept, failed = assemble(whole, self.router), [], 0
        for index, moment in enumerate(moments):
            scene = Scene(moment.token, name, self.router.map, log, index)
            verdicts = Judge(scene, "v1").verdicts(np.array([human(scene, "v1"), constant_velocity(scene, "v1")]))
            drives_well = verdicts["score"][0] >= GOOD_SCORE
            failed += not drives_well
            if drives_well and (easy or verdicts["score"][1] <= GOOD_SCORE):
                kept.append(scene)
        chosen = whole._replace(moments=[moments[scene.index] for scene in kept])
        commands = [COMMANDS.index(bend_command(scene.centerline(), scene.pose)) for scene in kept]
        return TownDrive(chosen, kept, commands, len(moments), failed)

    def _frame(self, user: int, frame: int, state: np.ndarray) -> Frame:
        distances_m = np.hypot(*(self._boxes["pose"][frame, :, :2] - state[:2]).T)
        seen = np.flatnonzero((distances_m < SIGHT_M) & (self._owners != user))
        lights = self.roads.lights_near(state, SIGHT_M, self.recording.red[frame * STEPS_PER_FRAME])
        tracks, (pose, motion) = [self._tracks[k] for k in seen.tolist()], (state[:3].tolist(), state[3:].tolist())
        return Frame(
            _EPOCH_US + FRAME_US * frame, pose, motion, boxes=self._boxes[frame, seen], tracks=tracks, lights=lights
        )
