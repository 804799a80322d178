"""What the scorer says about plans."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

SUB_SCORES = ("nc", "dac", "ddc", "ep", "ttc", "comfort", "tlc", "lk")
FORGIVABLE = ("nc", "dac", "ddc", "tlc", "ttc", "lk")  # The bits of SCENE's `forgiven`.

VERDICT = np.dtype(
    [
        *((name, "<f8") for name in ("score", *SUB_SCORES, "progress_m", "safe_progress_m", "ddc_m", "comfort_value")),
        # Where a rule failed. Steps are 0.1 s apart, boxes are rows of Log.boxes. Zero where it held.
        *((name, "<i4") for name in ("nc_step", "nc_box", "ttc_step", "ttc_ahead", "ttc_box", "dac_step")),
        *((name, "<i4") for name in ("dac_corner", "ddc_step", "tlc_step", "tlc_polygon", "lk_step")),
        *((name, "<i4") for name in ("comfort_step", "comfort_signal")),
    ],
    align=True,
)


class Outcomes(NamedTuple):
    """Float64 arrays from 0 to 1, with one value per plan. `tlc` and `lk` exist in v2 only."""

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
        return cls(*[verdicts[name].copy() for name in cls._fields[: 7 if metric == "v1" else 9]])


def with_extended_comfort(verdicts: np.ndarray, extended: np.ndarray) -> np.ndarray:
    """EPDMS from v2 verdicts and extended comfort, which is NaN for a frame that follows no other."""
    multiplier = verdicts["nc"] * verdicts["dac"] * verdicts["ddc"] * verdicts["tlc"]
    return np.where(np.isnan(extended), verdicts["score"], (14 * verdicts["score"] + 2 * multiplier * extended) / 16)


def failed_rules(verdict: np.void) -> int:
    """The human filter's bits, from the human's unfiltered verdict. Parity: only an outright zero is forgiven."""
    return sum(1 << bit for bit, name in enumerate(FORGIVABLE) if verdict[name] == 0)
