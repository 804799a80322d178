"""Why a plan scored what it did."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from world4scorer.errors import InputError
from world4scorer.pdm import comfort, rules
from world4scorer.pdm.geometry import CORNER_NAMES
from world4scorer.pdm.outcomes import Outcomes
from world4scorer.pdm.plans import checked
from world4scorer.pdm.rollout import STEPS
from world4scorer.pdm.scorer import Judge
from world4scorer.scene.log import KINDS
from world4scorer.scene.metrics import OUTCOME_ORDER
from world4scorer.scene.scene import Scene

_OFF_PLAN_M = 0.5  # Less is not worth a remark.


class Failure(NamedTuple):
    """One rule that a plan fails."""

    rule: str  # A field of Outcomes.
    value: float  # The sub-score, before the human filter.
    time_s: float  # Negative if comfort fails in the recorded history.
    reason: str
    track: str | None = None  # The other road user, for nc and ttc.
    corner: str | None = None  # The ego's corner, for dac.
    forgiven: bool = False  # The human fails this rule too, so v2 does not count it.


@dataclass(frozen=True, eq=False)
class Explanation:
    """Why a plan scored what it did; print it to read that. Poses are (x, y, heading) in the ego frame, at 10 Hz."""

    scene: Scene
    metric: str
    plan: np.ndarray
    outcomes: Outcomes  # Of this one plan.
    failures: list[Failure]  # In order of time.
    progress_m: float
    rollout: np.ndarray  # (41, 3): where the tracker really takes the rear axle.
    track_names: list[str]
    track_sizes_m: np.ndarray  # (tracks, 2): length and width.
    track_poses: np.ndarray  # (tracks, 51, 3): box centres, NaN while absent.

    @property
    def tracking_error_m(self) -> float:
        """How far the tracked path ends from the plan's last pose."""
        return float(np.linalg.norm(self.rollout[-1, :2] - self.plan[-1, :2]))

    def __str__(self) -> str:
        name = "PDMS" if self.metric == "v1" else "EPDMS without extended comfort"
        lines = [f"{self.scene.token}: {name} {self.outcomes.score[0]:.3f}"]
        for failure in self.failures:
            remark = " (forgiven)" if failure.forgiven else ""
            lines.append(f"  {failure.rule} = {failure.value:g}: {failure.reason}{remark}")
        lines.append(f"  ep = {self.outcomes.ep[0]:.3f}: {self.progress_m:.1f} m along the route")
        no_headings = not self.plan[:, 2].any() and np.abs(self.plan[:, 1]).max() > _OFF_PLAN_M
        if no_headings:
            lines.append("  The plan moves sideways, but its headings are all zero, and the tracker steers by them.")
        if no_headings or self.tracking_error_m > _OFF_PLAN_M:
            lines.append(f"  The rules judge the tracked path, which ends {self.tracking_error_m:.1f} m from the plan.")
        return "\n".join(lines)


def explain(scene: Scene, plan: Any, metric: str = "v2", traffic: str = "replay") -> Explanation:
    """Which rules one plan (8, 3) fails, when, and against what."""
    plans = checked(plan, "plan")
    judge = Judge(scene, metric, traffic)
    if len(plans) != 1:
        raise InputError(f"Explain one plan (8, 3) at a time, not {len(plans)}.")
    rollout = judge.roll_out(plans)
    tracks = judge.all_traffic(rollout)
    filtered = judge.judge(rollout)
    unfiltered = judge.apply_rules(rollout, tracks)[0]
    failures = [
        _failure(scene, unfiltered, rule, forgiven=bool(filtered[rule][0] == 1))
        for rule in OUTCOME_ORDER
        if rule != "ep" and unfiltered[rule] < 1  # Progress is a matter of degree, and never fails.
    ]
    return Explanation(
        scene=scene,
        metric=metric,
        plan=plans[0],
        outcomes=Outcomes.of(filtered, metric),
        failures=sorted(failures, key=lambda failure: failure.time_s),
        progress_m=float(unfiltered["progress_m"]),
        rollout=np.column_stack([rollout[name][0] for name in ("x", "y", "heading")]),
        track_names=[scene.log.string(name) for name in scene.log.boxes["track"][tracks["row"]]],
        track_sizes_m=2 * np.column_stack([tracks["half_length_m"], tracks["half_width_m"]]),
        track_poses=np.stack([tracks["x"], tracks["y"], np.arctan2(tracks["sin"], tracks["cos"])], axis=-1),
    )


class _Cause(NamedTuple):
    text: str
    track: str | None = None
    corner: str | None = None


def _failure(scene: Scene, verdict: np.void, rule: str, forgiven: bool) -> Failure:
    time_s = min(int(verdict[f"{rule}_step"]), STEPS - 1) / 10
    cause = _cause(scene, verdict, rule)
    reason = f"at {time_s:.1f} s {cause.text}"
    return Failure(rule, float(verdict[rule]), time_s, reason, cause.track, cause.corner, forgiven)


def _cause(scene: Scene, verdict: np.void, rule: str) -> _Cause:
    if rule in ("nc", "ttc"):
        box = scene.log.boxes[verdict[f"{rule}_box"]]
        name = scene.log.string(box["track"])
        other = f"{KINDS[box['kind']].replace('_', ' ')} {name}"
        if rule == "nc" or verdict["ttc_ahead"] == 0:
            return _Cause(f"the ego hits {other}", track=name)
        ahead_s = verdict["ttc_ahead"] / 10
        return _Cause(f"the ego would hit {other} within {ahead_s:.1f} s if it kept its speed and heading", track=name)
    if rule == "dac":
        corner = CORNER_NAMES[verdict["dac_corner"]]
        return _Cause(f"the {corner} corner is off the drivable area", corner=corner)
    if rule == "ddc":
        limit_m = rules.DDC_FULL_CREDIT_M if verdict["ddc"] else rules.DDC_HALF_CREDIT_M
        return _Cause(f"the ego has driven {verdict['ddc_m']:.1f} m off its route in a second (limit {limit_m:g} m)")
    if rule == "tlc":
        connector = scene.map.polygons["id"][verdict["tlc_polygon"]]
        return _Cause(f"the ego is on connector {connector}, whose light is red")
    if rule == "lk":
        return _Cause(f"the ego has been more than {rules.LANE_KEEPING_M} m from the centre line for 2 s")
    signal = verdict["comfort_signal"]
    low, high = comfort.LIMITS[signal]
    value = f"{verdict['comfort_value']:.2f} {comfort.UNITS[signal]}"
    return _Cause(f"the {comfort.SIGNALS[signal]} is {value} (limits {low} to {high})")
