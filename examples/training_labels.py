"""The label function of a DrivoR-style trainer, in place of its metric caches and its pool of devkit workers."""

import numpy as np
import torch

import world4scorer as w4s

COLUMNS = ("nc", "dac", "ep", "ttc", "comfort", "ddc", "score")  # DrivoR's order.


def labels(scenes, tokens, proposals):
    """`scenes` is from w4s.open_scenes. Proposals (batch, n, 8, 3) give labels (batch, n, 7) on the same device."""
    outcomes = w4s.score_batch([scenes[token] for token in tokens], proposals, metric="v1")
    return torch.from_numpy(np.stack([getattr(outcomes, name) for name in COLUMNS], axis=-1)).to(proposals)
