"""The paper's one augmentation. Mirroring, which small presets add, belongs to the records in `batch`."""

from __future__ import annotations

import torch
from torch import Tensor


def grid_mask(images: Tensor, probability: float) -> Tensor:
    """GridMask: keep the pixels under a random lattice of stripes, the same for the whole batch, and zero the rest."""
    height, width = images.shape[-2:]
    if not probability or height < 3 or torch.rand(()) >= probability:
        return images
    period = int(torch.randint(2, height, ()))
    kept_rows = _stripes(height, period, images.device)
    kept_columns = _stripes(width, period, images.device)
    return images * (kept_rows[:, None] | kept_columns)


def _stripes(size: int, period: int, device: torch.device) -> Tensor:
    """bool (size,). The stripes are laid on a canvas 1.5 times as large, and its middle is used."""
    stripe = min(max(int(period / 2 + 0.5), 1), period - 1)
    canvas = int(1.5 * size)
    shift = int(torch.randint(period, ()))
    places = torch.arange(size, device=device) + (canvas - size) // 2 - shift
    return (places >= 0) & (places % period < stripe) & (places < canvas // period * period)
