"""Scoring plans in scenes. Nothing is kept between calls, so a scene's first call is as fast as any other."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from typing import Any

import numpy as np

from world4scorer.errors import InputError
from world4scorer.jobs.workers import usable_cores
from world4scorer.pdm.outcomes import FORGIVABLE, VERDICT, Outcomes, failed_rules
from world4scorer.pdm.plans import as_array, checked
from world4scorer.pdm.reactive import react_to_plan
from world4scorer.pdm.rollout import ROLLOUT, track_plans
from world4scorer.pdm.rules import judge_rollouts
from world4scorer.pdm.traffic import replay_traffic
from world4scorer.scene.log import METRICS, V2
from world4scorer.scene.scene import Scene

TRAFFIC = ("replay", "reactive")
_CHUNK = 128  # Plans at a time, so that their rollouts stay in the processor's cache.
_NO_ROLLOUTS = np.empty(0, ROLLOUT)


def score(scene: Scene, plans: Any, metric: str = "v2", traffic: str = "replay") -> Outcomes:
    """What the official evaluation would give each plan alone.

    `plans` is (n, 8, 3), or (n, 40, 3) at 10 Hz: x, y and heading in the ego frame, as an array, a tensor or lists.
    `metric` is "v1" (PDMS) or "v2" (EPDMS with the human filter, without extended comfort). In v2, `traffic` may be
    "reactive".
    """
    return Outcomes.of(Judge(scene, metric, traffic).verdicts(checked(plans)), metric)


def score_batch(
    scenes: Sequence[Scene], plans: Any, metric: str = "v2", traffic: str = "replay", threads: int | None = None
) -> Outcomes:
    """`score` for plans (scenes, n, 8, 3), giving arrays (scenes, n).

    `threads` defaults to the cores that this process may use. No thread outlives the call, so it is safe to fork.
    """
    return Outcomes.of(judge_batch(scenes, plans, [metric], traffic, threads, warn=True)[0], metric)


def judge_batch(
    scenes: Sequence[Scene],
    plans: Any,
    metrics: Sequence[str],
    traffic: str = "replay",
    threads: int | None = None,
    warn: bool = False,
) -> np.ndarray:
    """The VERDICTs (metrics, scenes, n) behind `score_batch`."""
    if isinstance(scenes, (Scene, str, PathLike)):
        raise InputError(f"scenes is {scenes!r}; expected a list of scenes, one for each row of the plans.")
    plans = plans if isinstance(plans, np.ndarray) else as_array(plans)
    if plans.ndim != 4 or len(plans) != len(scenes):
        raise InputError(f"plans has shape {plans.shape}; expected ({len(scenes)}, n, 8, 3), one row per scene.")
    verdicts = np.empty((len(metrics), *plans.shape[:2]), VERDICT)
    waiting = iter(list(enumerate(scenes)))

    def work() -> None:
        try:
            for row, scene in waiting:
                _require_scene(scene)
                poses = checked(plans[row], f"the plans for scene {scene.token}", warn=warn and row == 0)
                for of_metric, metric in zip(verdicts, metrics):
                    of_metric[row] = Judge(scene, metric, traffic).verdicts(poses)
        finally:
            # After an error or Ctrl-C in one thread, the others must find nothing left to start.
            deque(waiting, maxlen=0)

    helpers = min(threads or usable_cores(), len(scenes)) - 1
    with ThreadPoolExecutor(max(helpers, 1)) as pool:
        jobs = [pool.submit(work) for _ in range(helpers)]
        work()
        for job in jobs:
            job.result()
    return verdicts


def _require_scene(scene: Any) -> None:
    if not isinstance(scene, Scene):
        given = repr(scene) if isinstance(scene, (str, PathLike)) else f"a {type(scene).__name__}"
        raise InputError(f"Expected a Scene, not {given}. Take one from a store: w4s.open_scenes(path)[token].")


class Judge:
    """One scene under one protocol: the steps from plans to verdicts. Plans are as `checked` returns them."""

    __slots__ = ("_human", "frame", "metric", "reactive", "record", "row", "scene")

    def __init__(self, scene: Scene, metric: str, traffic: str = "replay") -> None:
        _require_scene(scene)
        if metric not in METRICS:
            raise InputError(f"Unknown metric {metric!r}; choose 'v1' or 'v2'.")
        if traffic not in TRAFFIC or (traffic, metric) == ("reactive", "v1"):
            raise InputError(f"traffic is {traffic!r} with {metric}; choose 'replay', or with v2 'reactive'.")
        self.scene = scene
        self.metric = METRICS.index(metric)
        self.reactive = traffic == "reactive"
        self.row = scene.log.scenes[scene.index : scene.index + 1]
        self.record = record = self.row[0]
        self.frame = scene.log.frames[record["frame"]]
        self._human: int | None = None
        if not record["scorable"][self.metric]:
            refusal = f"Scene {scene.token} cannot be scored in {metric}"
            if scene.metrics:
                raise InputError(f"{refusal}, only in {scene.metrics[0]}.")
            raise InputError(f"{refusal} or at all: it has no annotations or no route.")
        if self.reactive and not record["reactive"]:
            raise InputError(f"Reactive traffic needs the map's lanes, and scene {scene.token} has none. See --maps.")

    def verdicts(self, plans: np.ndarray) -> np.ndarray:
        if len(plans) <= _CHUNK:
            return self.judge(self.roll_out(plans))
        verdicts = np.empty(len(plans), VERDICT)
        for first in range(0, len(plans), _CHUNK):
            verdicts[first : first + _CHUNK] = self.judge(self.roll_out(plans[first : first + _CHUNK]))
        return verdicts

    def roll_out(self, plans: np.ndarray) -> np.ndarray:
        return track_plans(plans, self.frame["motion"], int(self.frame["time_us"]), self.record["vehicle"])

    def judge(self, rollouts: np.ndarray) -> np.ndarray:
        if not self.reactive:
            reference_m = self.record["reference_progress_m"].item(self.metric)
            return self.apply_rules(rollouts, self.traffic(rollouts), reference_m, int(self.record["forgiven"]))
        verdicts = np.empty(len(rollouts), VERDICT)
        logged = self._logged(_NO_ROLLOUTS)
        reference = self.roll_out(self.record["reference"][V2 : V2 + 1])
        for plan in range(len(rollouts)):
            rollout = rollouts[plan : plan + 1]
            tracks = self._react(logged, rollout)
            # Parity: the reference is judged in the traffic that reacted to this plan.
            reference_m = self.apply_rules(reference, tracks)["safe_progress_m"].item()
            verdict = self.apply_rules(rollout, tracks, reference_m)
            if any(verdict[name] < 1 for name in FORGIVABLE):
                verdict = self.apply_rules(rollout, tracks, reference_m, self.human_failures())
            verdicts[plan] = verdict[0]
        return verdicts

    def traffic(self, rollouts: np.ndarray) -> np.ndarray:
        """The TRACKs that rollouts meet. Reactive traffic is for one rollout at a time."""
        return self._react(self._logged(_NO_ROLLOUTS), rollouts) if self.reactive else self._logged(rollouts)

    def all_traffic(self, rollout: np.ndarray) -> np.ndarray:
        """As `traffic`, with the tracks far from the rollout too."""
        return self.traffic(rollout if self.reactive else _NO_ROLLOUTS)

    def apply_rules(
        self, rollouts: np.ndarray, tracks: np.ndarray, reference_m: float = 0.0, forgiven: int = 0, plan: bool = False
    ) -> np.ndarray:
        """The VERDICTs of rollouts among TRACKs. `plan` takes PDM-Closed's view; see `judge_rollouts`."""
        log = self.scene.log
        where = (self.scene.map, log.frames, log.lights, log.polygons, self.row, self.metric)
        return judge_rollouts(*where, rollouts, tracks, reference_m, forgiven, plan)

    def human_failures(self) -> int:
        """The rules that the recorded drive fails in this traffic, and that v2 therefore forgives."""
        if self._human is None:
            self._human = 0
            if self.scene.has_human:
                human = self.roll_out(self.scene.human_future()[None, :8])
                self._human = failed_rules(self.apply_rules(human, self.traffic(human))[0])
        return self._human

    def _logged(self, rollouts: np.ndarray) -> np.ndarray:
        log = self.scene.log
        names = len(log.text_starts)
        return replay_traffic(log.frames, log.boxes, names, self.row, self.metric, rollouts, self.reactive)

    def _react(self, logged: np.ndarray, rollout: np.ndarray) -> np.ndarray:
        return react_to_plan(self.scene.map, self.scene.log.frames, self.scene.log.boxes, self.row, logged, rollout)
