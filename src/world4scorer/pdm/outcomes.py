"""What the scorer says about plans."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from world4scorer.scene.metrics import MULTIPLIERS, OUTCOME_ORDER, mean_weights, metric_weights

FORGIVABLE = ("nc", "dac", "ddc", "tlc", "ttc", "lk")  # The bits of SCENE's `forgiven`.

VERDICT = np.dtype(
    [
        *((name, "<f8") for name in ("score", *OUTCOME_ORDER)),
        *((name, "<f8") for name in ("progress_m", "safe_progress_m", "ddc_m", "comfort_value")),
        # These say where a rule failed, and are zero where it held. Steps are 0.1 s apart; boxes are rows of Log.boxes.
        *((name, "<i4") for name in ("nc_step", "nc_box", "ttc_step", "ttc_ahead", "ttc_box", "dac_step")),
        *((name, "<i4") for name in ("dac_corner", "ddc_step", "tlc_step", "tlc_polygon", "lk_step")),
        *((name, "<i4") for name in ("comfort_step", "comfort_signal")),
    ],
    align=True,
)
# The fields of Outcomes that each metric fills.
_REPORTED = {
    metric: ("score", *(name for name in OUTCOME_ORDER if name in metric_weights(metric))) for metric in ("v1", "v2")
}

_V2_WEIGHTS = mean_weights("v2")
_EC_WEIGHT = _V2_WEIGHTS.pop("ec")
_ONE_FRAME_WEIGHT = sum(_V2_WEIGHTS.values())


class Outcomes(NamedTuple):
    """Scores and sub-scores: float64 arrays from 0 to 1, with one value per plan. `tlc` and `lk` exist in v2 only."""

    score: np.ndarray  # PDMS, or EPDMS without extended comfort
    nc: np.ndarray  # no at-fault collision
    dac: np.ndarray  # drivable-area compliance
    ddc: np.ndarray  # driving-direction compliance
    ep: np.ndarray  # ego progress
    ttc: np.ndarray  # time to collision
    comfort: np.ndarray  # comfort in v1, history comfort in v2
    tlc: np.ndarray | None = None  # traffic-light compliance
    lk: np.ndarray | None = None  # lane keeping

    @classmethod
    def of(cls, verdicts: np.ndarray, metric: str) -> Outcomes:
        """From the scorer's VERDICT records."""
        return cls(*[verdicts[name].copy() for name in _REPORTED[metric]])


def epdms(sub_scores: Mapping[str, np.ndarray]) -> np.ndarray:
    """EPDMS from all its sub-scores. Extended comfort does not count where it is NaN."""
    multiplier = math.prod(sub_scores[name] for name in MULTIPLIERS)
    weighted = sum(weight * sub_scores[name] for name, weight in _V2_WEIGHTS.items())
    weighted = weighted + _EC_WEIGHT * np.nan_to_num(sub_scores["ec"])
    total_weight = np.where(np.isnan(sub_scores["ec"]), _ONE_FRAME_WEIGHT, _ONE_FRAME_WEIGHT + _EC_WEIGHT)
    return multiplier * weighted / total_weight


def with_extended_comfort(verdicts: np.ndarray, extended: np.ndarray) -> np.ndarray:
    """EPDMS from v2 verdicts and extended comfort, which is NaN for a frame that follows no other."""
    multiplier = math.prod(verdicts[name] for name in MULTIPLIERS)
    weighted = _ONE_FRAME_WEIGHT * verdicts["score"] + _EC_WEIGHT * multiplier * extended
    return np.where(np.isnan(extended), verdicts["score"], weighted / (_ONE_FRAME_WEIGHT + _EC_WEIGHT))


def failed_rules(verdict: np.void) -> int:
    """The human filter's bits, from the human's unfiltered verdict. Parity: only an outright zero is forgiven."""
    return sum(1 << bit for bit, name in enumerate(FORGIVABLE) if verdict[name] == 0)
