"""The visualiser's decoder: a small U-Net that draws the future front view from the present one and a target vector."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from world4scorer.jobs.progress import track
from world4scorer.training.teacher import TARGET_WIDTH

SIZE = (80, 48)  # Width and height.
STEPS = 1200
BATCH = 32
_DROPPED = 0.2  # The share of vectors that training drops, so that it also learns to draw without one.
_COARSE = (16, SIZE[1] // 8, SIZE[0] // 8)


def _stage(before: int, after: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1), nn.GroupNorm(4, after), nn.SiLU())


class Decoder(nn.Module):
    """Pictures are (n, 3, height, width) from 0 to 1. Vectors (n, 384) have unit length, or are zero for none."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([_stage(3, 16, 2), _stage(16, 32, 2), _stage(32, 48, 2)])
        spread = nn.Linear(256, _COARSE[0] * _COARSE[1] * _COARSE[2])
        self.vector = nn.Sequential(nn.Linear(TARGET_WIDTH, 256), nn.SiLU(), spread, nn.Unflatten(1, _COARSE))
        self.middle = nn.Sequential(_stage(48 + _COARSE[0], 64), _stage(64, 32))
        self.up = nn.ModuleList([_stage(32 + 32, 24), _stage(24 + 16, 16)])
        self.out = nn.Sequential(nn.Conv2d(16, 12, 3, 1, 1), nn.PixelShuffle(2))

    def forward(self, present: Tensor, vectors: Tensor) -> Tensor:
        levels = [present - 0.5]
        for stage in self.down:
            levels.append(stage(levels[-1]))
        x = self.middle(torch.cat([levels.pop(), self.vector(vectors * TARGET_WIDTH**0.5)], dim=1))
        for stage in self.up:
            x = stage(torch.cat([functional.interpolate(x, scale_factor=2.0), levels.pop()], dim=1))
        return self.out(x) + 0.5

    @torch.no_grad()
    def decode(self, present: Tensor, vectors: Tensor, guidance: float = 1.0) -> Tensor:
        """`guidance` scales what the vector changes: 0 ignores it, and 2 doubles it."""
        return torch.lerp(self(present, torch.zeros_like(vectors)), self(present, vectors), guidance).clamp(0, 1)


def fit(present: Tensor, vectors: Tensor, future: Tensor, seed: int) -> Decoder:
    torch.manual_seed(seed)
    decoder = Decoder().to(present.device)
    optimiser = torch.optim.AdamW(decoder.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=STEPS, pct_start=0.1)
    for _ in track(range(STEPS), f"Training decoder {seed + 1}"):
        rows = torch.randint(len(present), (BATCH,))
        kept = (torch.rand(BATCH, 1) >= _DROPPED).to(present.device)
        optimiser.zero_grad()
        functional.mse_loss(decoder(present[rows], vectors[rows] * kept), future[rows]).backward()
        optimiser.step()
        schedule.step()
    return decoder.eval()
