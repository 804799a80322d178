"""The paper's four losses and its one augmentation, and what recipe `spatial` adds.

Logits and labels are (batch, n, heads).
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from world4scorer.model.encoder import constants
from world4scorer.spatial.fan import BEARINGS, LAYOUT_CHANNELS

BANK_HEAD_WEIGHT, BANK_PROGRESS_WEIGHT = 0.2, 0.1
STRAY_WEIGHT = 0.3
FRESH_BLEND, FRESH_ALONG_M, FRESH_ACROSS_M = 0.65, 3.0, 0.5


def imitation_loss(candidates: Tensor, targets: Tensor) -> Tensor:
    """Each of the targets (batch, 2, 8, 3) pulls its nearest candidate (batch, n, 8, 3), in L1."""
    distances = (candidates[:, None] - targets[:, :, None]).abs().sum(dim=-1).mean(dim=-1)
    return distances.min(dim=-1).values.sum(dim=-1).mean()


def mined_loss(candidates: Tensor, mined: Tensor, good: Tensor, targets: Tensor) -> Tensor:
    """Each `good` mined plan (batch, m, 8, 3) pulls its nearest candidate, and each candidate is drawn to a plan."""
    plans = torch.cat([mined, targets], dim=1).flatten(2)
    distances = torch.cdist(plans, candidates.flatten(2), p=1) / candidates.shape[2]
    covered = distances[:, : mined.shape[1]].min(dim=2).values * good
    return covered.mean() + STRAY_WEIGHT * distances.min(dim=1).values.mean()


def layout_loss(logits: Tensor, target: Tensor, slide: Tensor | None) -> Tensor:
    """The uint8 target moves with the images, by `slide` (batch,) of a camera's width."""
    wanted = target.float() / 255
    if slide is not None:
        bearings = torch.arange(BEARINGS, device=target.device)
        sources = (bearings - BEARINGS * slide[:, None]).clamp(0, BEARINGS - 1)
        shares = (1 - (sources[..., None] - bearings).abs()).clamp(min=0)
        wanted = (shares[:, None, None] @ wanted.unflatten(2, (-1, BEARINGS))).flatten(2, 3).float().clamp(max=1)
    return functional.binary_cross_entropy_with_logits(logits[:, :LAYOUT_CHANNELS].float(), wanted)


def fresh_plans(human: Tensor, others: Tensor, draws: Tensor) -> Tensor:
    """Plans (batch, n, 8, 3) around the human's (batch, 1, 8, 3), where passing turns into failing.

    Each goes part of the way to one of the `others`, then further or less far, and a little aside. `draws` (batch, n,
    3) are a uniform and two normal numbers.
    """
    blend, along, across = draws[..., None].unbind(2)
    x, y, heading = torch.lerp(human, others, FRESH_BLEND * blend[..., None]).unbind(-1)
    share = torch.arange(1, x.shape[-1] + 1, device=x.device) / x.shape[-1]
    along_m, across_m, cos, sin = (
        FRESH_ALONG_M * along * share**2,
        FRESH_ACROSS_M * across * share,
        heading.cos(),
        heading.sin(),
    )
    return torch.stack([x + along_m * cos - across_m * sin, y + along_m * sin + across_m * cos, heading], dim=-1)


def _is_progress(heads: Sequence[str], device: torch.device) -> Tensor:
    return constants([head == "ep" for head in heads], device)


def _cross_entropies(logits: Tensor, labels: Tensor, heads: Sequence[str]) -> Tensor:
    """(batch, heads). Progress is a soft label; elsewhere half credit counts as failure."""
    targets = torch.where(_is_progress(heads, labels.device), labels, labels.floor())
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(dim=1)


def score_loss(logits: Tensor, labels: Tensor, heads: Sequence[str]) -> Tensor:
    return _cross_entropies(logits, labels, heads).sum(dim=-1).mean()


def bank_loss(logits: Tensor, labels: Tensor, heads: Sequence[str], weights: Tensor) -> Tensor:
    """As `score_loss`, but lighter, with an L1 loss on progress, and with a weight (batch,) for each scene."""
    errors = BANK_PROGRESS_WEIGHT * (logits.sigmoid() - labels).abs().mean(dim=1)
    entropies = BANK_HEAD_WEIGHT * _cross_entropies(logits, labels, heads)
    terms = torch.where(_is_progress(heads, labels.device), errors, entropies)
    return (terms.sum(dim=-1) * weights).sum()


def future_loss(predicted: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    return ((1 - functional.cosine_similarity(predicted, target.float(), dim=-1)) * weights).sum()


def shuffled(labels: Tensor) -> Tensor:
    """Each scene keeps its label rows, but they say nothing of which trajectory earned them."""
    return labels[:, torch.randperm(labels.shape[1])]


def grid_mask(images: Tensor, probability: float) -> Tensor:
    """GridMask: keep the pixels under a random lattice of stripes, the same for the whole batch, and zero the rest."""
    if not probability or images.shape[-2] < 3 or torch.rand(()) >= probability:
        return images
    period = int(torch.randint(2, images.shape[-2], ()))
    stripe = min(max(int(period / 2 + 0.5), 1), period - 1)
    kept = []
    for size in images.shape[-2:]:  # The stripes are laid on a canvas 1.5 times as large, and its middle is used.
        canvas = int(1.5 * size)
        places = torch.arange(size, device=images.device) + (canvas - size) // 2 - int(torch.randint(period, ()))
        kept.append((places >= 0) & (places % period < stripe) & (places < canvas // period * period))
    return images * (kept[0][:, None] | kept[1])
