"""Comfort (v1), history comfort (v2) and two-frame extended comfort: limits on Savitzky-Golay filtered signals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from world4scorer.kernels import helper, inline, kernel
from world4scorer.pdm.geometry import wrap
from world4scorer.pdm.rollout import DT_S, STEPS
from world4scorer.scene.log import HISTORY_FRAMES

SIGNALS = (
    "longitudinal acceleration",
    "lateral acceleration",
    "jerk",
    "longitudinal jerk",
    "yaw rate",
    "yaw acceleration",
)
UNITS = ("m/s²", "m/s²", "m/s³", "m/s³", "rad/s", "rad/s²")
LIMITS = ((-4.05, 2.40), (-4.89, 4.89), (-8.37, 8.37), (-4.13, 4.13), (-0.95, 0.95), (-1.93, 1.93))
LONGITUDINAL, LATERAL, JERK, LONGITUDINAL_JERK, YAW_RATE, YAW_ACCELERATION = range(6)
EXTENDED_LIMITS = (0.7, 0.5, 0.1, 0.1)  # RMS differences in acceleration, jerk, yaw rate and yaw acceleration.

# Rows of the signal buffer: history, then the rollout.
_FORWARD, _SIDEWAYS, _TOTAL, _HEADING, _SMOOTH, _FILTERED = range(6)
# Rows of a filter: its taps, four orthogonal polynomials scaled to fit a window, and their derivatives.
_TAPS, _FIT, _VALUE = 0, 1, 5


def _savitzky_golay(window: int, degree: int, order: int) -> np.ndarray:
    t = np.arange(window) - (window - 1) / 2
    squares, fourths = (t**2).sum(), (t**4).sum()
    bases = [[1.0], [1.0, 0.0], [1.0, 0.0, -squares / window], [1.0, 0.0, -fourths / squares, 0.0]]
    table = np.zeros((9, window))
    for power, basis in enumerate(bases[: degree + 1]):
        values, derivative = np.polyval(basis, t), np.polyder(basis, order) / DT_S**order
        table[_FIT + power] = values / (values**2).sum()
        table[_VALUE + power] = np.polyval(derivative, t)
        # Parity: the middle of an even window lies half a step after the sample that it stands for.
        table[_TAPS] += table[_FIT + power] * np.polyval(derivative, 0.0)
    return table


_SMOOTH_8, _SLOPE_15 = _savitzky_golay(8, 2, 0), _savitzky_golay(15, 2, 1)
_SMOOTH_ALL, _SLOPE_ALL = _savitzky_golay(STEPS, 2, 0), _savitzky_golay(STEPS, 2, 1)
# Parity: the devkit asks for wider yaw windows and never passes them on.
_SLOPE_5, _CUBIC_BEND_5, _BEND_5 = _savitzky_golay(5, 2, 1), _savitzky_golay(5, 3, 2), _savitzky_golay(5, 2, 2)


def _compile_filter(table: np.ndarray) -> Any:
    """A function (signals, source row, target row) with the taps built in, so that its loops unroll and vectorise."""
    window = table.shape[1]
    half, lead = window // 2, (window - 1) // 2

    def apply(signals: Any, source: int, target: int) -> None:
        values, out, count = signals[source], signals[target], signals.shape[1]
        for i in range(count - 2 * half):
            total = 0.0
            for j in range(window):
                total += table[_TAPS, j] * values[np.uint64(i + half - lead + j)]
            out[np.uint64(i + half)] = total
        for start, first in ((0, 0), (count - window, window - half)):  # Each end comes from one fit.
            c0 = c1 = c2 = c3 = 0.0
            for j in range(window):
                value = values[np.uint64(start + j)]
                c0, c1 = c0 + table[_FIT, j] * value, c1 + table[_FIT + 1, j] * value
                c2, c3 = c2 + table[_FIT + 2, j] * value, c3 + table[_FIT + 3, j] * value
            for offset in range(half):
                at = np.uint64(first + offset)
                low = c0 * table[_VALUE, at] + c1 * table[_VALUE + 1, at]
                out[np.uint64(start + first + offset)] = low + c2 * table[_VALUE + 2, at] + c3 * table[_VALUE + 3, at]
        for i in range(count):
            out[i] = np.rint(out[i] * 1e8) / 1e8

    return helper(apply)


_smooth_8, _slope_15, _smooth_all, _slope_all, _slope_5, _cubic_bend_5, _bend_5 = map(
    _compile_filter, (_SMOOTH_8, _SLOPE_15, _SMOOTH_ALL, _SLOPE_ALL, _SLOPE_5, _CUBIC_BEND_5, _BEND_5)
)
SIGNAL_ROWS = _FILTERED + 1


@inline
def history_steps(frames: Any, now: int) -> int:
    """Parity: 14 or 15 steps, as the timestamps jitter."""
    return max((frames[now].time_us - frames[now - HISTORY_FRAMES].time_us - 1) // 100_000, 0)


@helper
def start_signals(signals: Any, frames: Any, now: int) -> None:
    """Fill in what all of a scene's plans share. `signals` is (SIGNAL_ROWS, history steps + STEPS)."""
    steps, frame = signals.shape[1] - STEPS, now - HISTORY_FRAMES
    for step in range(steps):
        time_us = frames[now - HISTORY_FRAMES].time_us + 100_000 * step
        while frames[frame + 1].time_us < time_us:
            frame += 1
        before, after = frames[frame], frames[frame + 1]
        fraction = (time_us - before.time_us) / (after.time_us - before.time_us)
        ax = before.motion[2] + fraction * (after.motion[2] - before.motion[2])
        ay = before.motion[3] + fraction * (after.motion[3] - before.motion[3])
        signals[_FORWARD, step], signals[_SIDEWAYS, step], signals[_TOTAL, step] = ax, ay, math.hypot(ax, ay)
        turned = before.pose[2] + fraction * wrap(after.pose[2] - before.pose[2])
        signals[_HEADING, step] = turned - frames[now].pose[2]
    heading = 0.0
    for step in range(steps - 1, -1, -1):
        heading += wrap(signals[_HEADING, step] - heading)
        signals[_HEADING, step] = heading
    # Parity: the bicycle has no sideways acceleration, so this test never sees cornering.
    for k in range(STEPS):
        signals[_SIDEWAYS, steps + k] = frames[now].motion[3] if k == 0 else 0.0


@helper
def _breaks_limit(signals: Any, row: int, signal: int, verdict: Any) -> bool:
    low, high = LIMITS[signal]
    values, outside = signals[row], False
    for i in range(len(values)):
        outside |= (values[i] <= low) | (values[i] >= high)
    if outside:
        i = 0
        while low < values[i] < high:
            i += 1
        verdict.comfort_step, verdict.comfort_signal, verdict.comfort_value = i + STEPS - len(values), signal, values[i]
    return outside


@helper
def comfortable(rollout: Any, signals: Any, v2: bool, verdict: Any) -> bool:
    """Whether all six signals stay strictly within their limits. Parity: v1 fits one parabola to all 41 steps."""
    steps = signals.shape[1] - STEPS
    for k in range(STEPS):
        at = np.uint64(steps + k)
        signals[_FORWARD, at] = rollout.centre_mps2[k] if v2 else rollout.forward_mps2[k]
        signals[_TOTAL, at], signals[_HEADING, at] = rollout.total_mps2[k], rollout.heading[k]
    for row, signal in ((_FORWARD, LONGITUDINAL), (_SIDEWAYS, LATERAL)):
        if v2:
            _smooth_8(signals, row, _FILTERED)
        else:
            _smooth_all(signals, row, _FILTERED)
        if _breaks_limit(signals, _FILTERED, signal, verdict):
            return False
    for row, signal in ((_FORWARD, LONGITUDINAL_JERK), (_TOTAL, JERK)):
        _smooth_8(signals, row, _SMOOTH)
        if v2:
            _slope_15(signals, _SMOOTH, _FILTERED)
        else:
            _slope_all(signals, _SMOOTH, _FILTERED)
        if _breaks_limit(signals, _FILTERED, signal, verdict):
            return False
    _slope_5(signals, _HEADING, _FILTERED)
    if _breaks_limit(signals, _FILTERED, YAW_RATE, verdict):
        return False
    _cubic_bend_5(signals, _HEADING, _FILTERED)
    return not _breaks_limit(signals, _FILTERED, YAW_ACCELERATION, verdict)


@helper
def _extended_signals(rollout: Any, first: int, signals: Any) -> None:
    """Rows 0 to 3 become the signals of EXTENDED_LIMITS. Parity: they are filtered after the cut."""
    for k in range(signals.shape[1]):
        signals[4, k], signals[5, k] = rollout.total_mps2[first + k], rollout.heading[first + k]
    _smooth_8(signals, 4, 0)
    _slope_15(signals, 0, 1)
    _slope_5(signals, 5, 2)
    _bend_5(signals, 5, 3)


@kernel
def compare_rollouts(previous: np.ndarray, rollouts: np.ndarray, shift: int) -> np.ndarray:
    """Extended comfort of each ROLLOUT (n,) against `previous` (1,), which started `shift` steps earlier."""
    overlap = STEPS - shift
    earlier, later = np.empty((6, overlap)), np.empty((6, overlap))
    smooth = np.empty(len(rollouts), np.bool_)
    _extended_signals(previous[0], shift, earlier)
    for plan in range(len(rollouts)):
        _extended_signals(rollouts[plan], 0, later)
        smooth[plan] = True
        for row in range(4):
            squares = 0.0
            for k in range(overlap):
                squares += (later[row, k] - earlier[row, k]) ** 2
            smooth[plan] &= math.sqrt(squares / overlap) <= EXTENDED_LIMITS[row]
    return smooth
