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
from world4scorer.town.traffic import SUMO_STEPS_PER_FRAME, Recording

_FUTURE = max(FUTURE_FRAMES)
FRAMES = 30  # The length of a drive.
_SPARE_FRAMES = 6  # The expert knows its course so much further.
_FRAMES_BETWEEN_DRIVES = FRAMES - _FUTURE - HISTORY_FRAMES  # So the scenes of one user's drives do not overlap.
# As in navtrain, a scene is kept if the expert does well in it and constant velocity does not.
GOOD_SCORE = 0.8
EASY_SHARE = 0.25  # This share of the drives keep their uneventful scenes too.
DISTURBED_SHARE = 0.35  # This share start beside their course, and at another speed.
_EPOCH_US = 1_700_000_000_000_000


class TownDrive(NamedTuple):
    drive: Drive  # Its moments are the kept scenes.
    scenes: list[Scene]
    commands: list[int]  # One for each scene.
    tried: int  # How many moments were looked at.
    expert_failed: int  # How many of those the expert did not drive well.


def token(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class Drives:
    def __init__(self, roads: Roads, recording: Recording, name: str) -> None:
        self.roads = roads
        self.recording = recording
        self.name = name
        self.router = Router(build_map(roads.features))
        bodies = Bodies(recording.users.types)
        self._owners = bodies.owners
        self._tracks = [token(name, user, part) for user, part in zip(bodies.owners.tolist(), bodies.parts.tolist())]
        at_frames = slice(None, None, SUMO_STEPS_PER_FRAME)
        self._boxes = bodies.boxes(recording.fronts[at_frames], recording.speeds_mps[at_frames])

    def all(self, stride: int, rng: np.random.Generator) -> Iterator[TownDrive]:
        """In random order, looking at every `stride`-th frame of each."""
        length = FRAMES + _SPARE_FRAMES
        starts = [
            (user, first)
            for user in self.recording.users.routes
            for first in range(user % 7, len(self._boxes) - length, _FRAMES_BETWEEN_DRIVES)
        ]
        for user, first in (starts[k] for k in rng.permutation(len(starts))):
            fronts = self.recording.fronts[first * SUMO_STEPS_PER_FRAME : (first + length) * SUMO_STEPS_PER_FRAME, user]
            # Skip the absent, the stuck, and any whom SUMO moved in a jump.
            steps_m = np.hypot(*np.diff(fronts[:, :2], axis=0).T)
            if np.isfinite(steps_m).all() and steps_m.sum() > 15 and steps_m.max() < 6:
                yield self._drive(user, first, fronts, stride, rng)

    def _drive(self, user: int, first: int, fronts: np.ndarray, stride: int, rng: np.random.Generator) -> TownDrive:
        disturbed = rng.random() < DISTURBED_SHARE
        keep_easy = rng.random() < EASY_SHARE
        states = _disturbed_states(fronts, rng) if disturbed else drive(fronts, FRAMES, 0.0, 1.0, Vehicle())
        name = f"{self.name}_{user:03d}_{first:03d}"
        frames = [self._frame(user, first + k, state) for k, state in enumerate(states)]
        moments = []
        for k in range(HISTORY_FRAMES, FRAMES - _FUTURE, stride):
            route = self._route(user, first + k)
            # The expert stands in for PDM-Closed here, which is quicker and is all that the choice of scenes needs.
            reference = (V1, _path_at_10_hz(states[k : k + 9]))
            moments.append(Moment(token(name, k), k, HISTORY_FRAMES, _FUTURE, _FUTURE, route, reference=reference))
        return self._keep_eventful(Drive(name, "", frames, moments), keep_easy)

    def _route(self, user: int, frame: int) -> list[int]:
        """The roadblocks of four streets from the user's own, and of the one before if it has only just left that."""
        edge_at_frame = self.recording.route_steps[::SUMO_STEPS_PER_FRAME, user]
        edge = edge_at_frame[frame]
        just_entered = edge_at_frame[max(frame - 3, 0)] < edge
        first = edge - 1 if edge > 0 and just_entered else edge
        return self.roads.route_blocks(self.recording.users.routes[user][first : edge + 4])

    def _keep_eventful(self, whole: Drive, keep_easy: bool) -> TownDrive:
        log = assemble(whole, self.router)
        kept = []
        failed = 0
        for index, moment in enumerate(whole.moments):
            scene = Scene(moment.token, whole.name, self.router.map, log, index)
            plans = np.array([human(scene, "v1"), constant_velocity(scene, "v1")])
            expert_score, constant_velocity_score = Judge(scene, "v1").verdicts(plans)["score"]
            if expert_score < GOOD_SCORE:
                failed += 1
            elif keep_easy or constant_velocity_score <= GOOD_SCORE:
                kept.append(scene)
        chosen = whole._replace(moments=[whole.moments[scene.index] for scene in kept])
        commands = [COMMANDS.index(bend_command(scene.centerline(), scene.pose)) for scene in kept]
        return TownDrive(chosen, kept, commands, len(whole.moments), failed)

    def _frame(self, user: int, frame: int, state: np.ndarray) -> Frame:
        distances_m = np.hypot(*(self._boxes["pose"][frame, :, :2] - state[:2]).T)
        in_sight = np.flatnonzero((distances_m < SIGHT_M) & (self._owners != user))
        return Frame(
            time_us=_EPOCH_US + FRAME_US * frame,
            pose=state[:3].tolist(),
            motion=state[3:].tolist(),
            boxes=self._boxes[frame, in_sight],
            tracks=[self._tracks[k] for k in in_sight.tolist()],
            lights=self.roads.lights_near(state, SIGHT_M, self.recording.red[frame * SUMO_STEPS_PER_FRAME]),
        )


def _disturbed_states(fronts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The disturbed start is the drive's first scene, so it gets a history that runs straight beside the course."""
    offset_m = rng.uniform(-1.1, 1.1)
    speed_factor = rng.uniform(0.4, 1.15)
    states = drive(fronts[HISTORY_FRAMES * SUMO_STEPS_PER_FRAME :], FRAMES, offset_m, speed_factor, Vehicle())
    start_pose, start_mps = states[0, :3], states[0, 3]
    past_s = np.arange(-HISTORY_FRAMES, 0) / 2
    past = np.repeat(states[:1], HISTORY_FRAMES, axis=0)
    past[:, :3] = world_from_ego(np.outer(past_s, (start_mps, 0, 0)), start_pose)
    return np.concatenate([past, states])[:FRAMES]


def _path_at_10_hz(states: np.ndarray) -> np.ndarray:
    """Poses (41, 3), from the states of nine frames."""
    columns = (states[:, 0], states[:, 1], np.unwrap(states[:, 2]))
    return np.transpose([np.interp(np.arange(41) / 5, np.arange(9), column) for column in columns])
