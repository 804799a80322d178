"""The paper's four losses. Logits and labels are (batch, n, heads)."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from world4scorer.model.encoder import constants

BANK_HEAD_WEIGHT = 0.2
BANK_PROGRESS_WEIGHT = 0.1


def imitation_loss(candidates: Tensor, targets: Tensor) -> Tensor:
    """Each of the targets (batch, 2, 8, 3) pulls its nearest candidate (batch, n, 8, 3), in L1."""
    distances = (candidates[:, None] - targets[:, :, None]).abs().sum(dim=-1).mean(dim=-1)
    return distances.min(dim=-1).values.sum(dim=-1).mean()


def score_loss(logits: Tensor, labels: Tensor, heads: Sequence[str]) -> Tensor:
    """The sum of the heads' cross-entropies with the candidates' true outcomes."""
    return _cross_entropies(logits, labels, heads).sum(dim=-1).mean()


def bank_loss(logits: Tensor, labels: Tensor, heads: Sequence[str], weights: Tensor) -> Tensor:
    """As `score_loss`, but lighter, with an L1 loss on progress, and with a weight (batch,) for each scene."""
    errors = BANK_PROGRESS_WEIGHT * (logits.sigmoid() - labels).abs().mean(dim=1)
    entropies = BANK_HEAD_WEIGHT * _cross_entropies(logits, labels, heads)
    terms = torch.where(_is_progress(heads, labels.device), errors, entropies)
    return (terms.sum(dim=-1) * weights).sum()


def future_loss(predicted: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """The cosine distance between the readout and the teacher's target, with a weight (batch,) for each scene."""
    return ((1 - functional.cosine_similarity(predicted, target.float(), dim=-1)) * weights).sum()


def shuffled(labels: Tensor) -> Tensor:
    """The paper's control: each scene keeps its label rows, but they say nothing of which trajectory earned them."""
    return labels[:, torch.randperm(labels.shape[1])]


def _is_progress(heads: Sequence[str], device: torch.device) -> Tensor:
    return constants([head == "ep" for head in heads], device)


def _cross_entropies(logits: Tensor, labels: Tensor, heads: Sequence[str]) -> Tensor:
    """(batch, heads). Progress is a soft label; elsewhere half credit counts as failure."""
    targets = torch.where(_is_progress(heads, labels.device), labels, labels.floor())
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(dim=1)
