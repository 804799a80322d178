"""The table of sub-scores against NAVSIM's published formulas, and the pairing of frames."""

import numpy as np
import pytest

from world4scorer.pdm.outcomes import Outcomes, epdms
from world4scorer.pdm.pairs import Frame, paired_with_previous
from world4scorer.scene.metrics import HEAD_ORDER, OUTCOME_ORDER, SUB_SCORES, metric_weights


def test_the_weights_are_navsims():
    assert metric_weights("v1") == {"nc": 1, "dac": 1, "ddc": 0, "ep": 5, "ttc": 5, "comfort": 2}
    scores = {name: np.ones(3) for name in SUB_SCORES}
    scores.update(ddc=np.full(3, 0.5), ep=np.full(3, 0.8), lk=np.zeros(3), ec=np.array([1, 0, np.nan]))
    assert epdms(scores) == pytest.approx([0.5 * 13 / 16, 0.5 * 11 / 16, 0.5 * 11 / 14])


def test_the_stored_orders_hold_every_sub_score_of_one_plan():
    assert Outcomes._fields == ("score", *OUTCOME_ORDER)
    assert sorted(OUTCOME_ORDER) == sorted(HEAD_ORDER) == sorted(SUB_SCORES.keys() - {"ec"})


def test_frames_pair_within_a_drive_and_up_to_550_ms():
    times_ms = [("a", 0), ("a", 550), ("a", 1101), ("a", 1151), ("a", 1251), ("b", 1751), ("b", 1251)]
    paired = paired_with_previous([Frame(drive, 1000 * time_ms) for drive, time_ms in times_ms])
    assert paired.tolist() == [False, True, False, False, True, False, False]
