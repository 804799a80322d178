"""Recipe `spatial`'s picture of the future: a layout on the fan, which each candidate reads along its own path."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from world4scorer.model.precision import full_precision
from world4scorer.scene.observation import CAMERAS
from world4scorer.spatial import fan

COLUMNS = fan.BEARINGS // 2  # Of features, per camera.
CHANNELS = fan.LAYOUT_CHANNELS + 5  # The last five have no target: the scores teach them.
GLANCES = 10  # A plan's eight poses, and two more beyond its end, where v1 still looks for near misses.
_BUMPER_M, _GROUP, _THIN = 3.0, 3, 16
Shape = tuple[int, int, int]  # Channels, rows and columns.


class Columns(nn.Module):
    """Reads a feature map (n, *shape) in upright strips, all with the same weights, into (n, COLUMNS, width)."""

    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__()
        channels, rows, columns = shape
        self.thin = nn.Conv2d(channels, _THIN, 1) if channels > 8 * _THIN else nn.Identity()  # For a ViT's patches.
        self.strips = COLUMNS if columns > COLUMNS // 2 else COLUMNS // 2
        self.size = rows, math.ceil(columns / self.strips) * self.strips
        inputs = (_THIN if channels > 8 * _THIN else channels) * math.prod(self.size) // self.strips
        self.linear = nn.Linear(inputs, width * COLUMNS // self.strips)

    def forward(self, features: Tensor) -> Tensor:
        features = self.thin(features)
        if features.shape[2:] != self.size:
            features = functional.interpolate(features, self.size, mode="bilinear")
        return (
            self.linear(features.permute(0, 3, 2, 1).reshape(len(features), self.strips, -1))
            .unflatten(-1, (COLUMNS // self.strips, -1))
            .flatten(1, 2)
        )


class Layout(nn.Module):
    def __init__(self, shapes: Sequence[Shape], width: int) -> None:
        super().__init__()
        self.columns = nn.ModuleList(Columns(shape, width) for shape in shapes)
        self.position, self.ego = nn.Parameter(torch.randn(3 * COLUMNS, width) * 0.3), nn.Linear(width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.mixes = nn.ModuleList(nn.Linear(3 * width, width) for _ in range(2))
        self.cells, self.tokens = nn.Linear(width, 2 * fan.RANGES * CHANNELS), nn.Linear(_GROUP * width, width)
        with torch.no_grad():  # Most cells are empty.
            self.cells.bias.view(-1, CHANNELS)[:, fan.ROUTE : fan.LAYOUT_CHANNELS] = -2.5

    def forward(self, maps: Sequence[Tensor], ego: Tensor) -> tuple[Tensor, Tensor]:
        """From all cameras' feature maps: logits (batch, CHANNELS, 3 x BEARINGS, RANGES), and further scene tokens."""
        x = self.position + self.ego(ego)[:, None]
        for columns, features in zip(self.columns, maps):
            by_camera = columns(features).unflatten(0, (-1, len(CAMERAS))).unbind(1)
            x = x + torch.cat([by_camera[camera] for camera in fan.FORWARD_CAMERAS], dim=1)
        for gap, (norm, mix) in enumerate(zip(self.norms, self.mixes), 1):  # Dilated convolutions over the bearings.
            padded = functional.pad(functional.gelu(norm(x)), (0, 0, gap, gap))
            x = x + mix(torch.cat([padded[:, : -2 * gap], padded[:, gap:-gap], padded[:, 2 * gap :]], dim=-1))
        x = self.norms[-1](x)
        cells = self.cells(functional.gelu(x)).reshape(len(x), -1, fan.RANGES, CHANNELS)
        return cells.permute(0, 3, 1, 2), self.tokens(x.unflatten(1, (-1, _GROUP)).flatten(2))


def glance(layout: Tensor, poses: Tensor, slide: Tensor | float) -> Tensor:
    """What lies at the bumper along poses (batch, n, 8, 3): (batch, n, GLANCES x CHANNELS).

    The images were moved to the right by `slide` (batch, 1, 1), a share of their width.
    """
    points = poses[..., :2] + _BUMPER_M * torch.stack([poses[..., 2].cos(), poses[..., 2].sin()], dim=-1)
    last, step = points[:, :, -1:], points[:, :, -1:] - points[:, :, -2:-1]
    x, y = torch.cat([points, last + step, last + 2 * step], dim=2).unbind(-1)
    x = (x - fan.APEX_M).clamp(min=1e-3)  # Nothing behind the cameras is on the fan.
    bearing_deg, range_m = torch.atan(y / x) * (180 / math.pi), (x * x + y * y).sqrt()
    side = (bearing_deg > 30).to(x.dtype) - (bearing_deg < -30).to(x.dtype)
    across = ((side * fan.SIDE_DEG - bearing_deg) / fan.VIEW_DEG - side + slide) * (2 / 3)
    near_m, far_m = fan.NEAR_M + fan.STRETCH_M, fan.FAR_M + fan.STRETCH_M
    out = ((range_m + fan.STRETCH_M) / near_m).log() * ((fan.RANGES - 1) / math.log(far_m / near_m))
    places = torch.stack([(2 * out + 1) / fan.RANGES - 1, across], dim=-1)
    places = places.nan_to_num()  # On a CPU, grid_sample's backward pass crashes the process on a NaN.
    with full_precision(layout.device):
        seen = functional.grid_sample(layout.to(places.dtype), places, padding_mode="border", align_corners=False)
    return seen.permute(0, 2, 3, 1).flatten(2) / 2
