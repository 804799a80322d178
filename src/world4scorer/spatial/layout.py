"""The predicted layout: road, route and road users on the BEV grid, which each trajectory reads along its own path."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from world4scorer.model.encoder import MapShape
from world4scorer.model.precision import full_precision
from world4scorer.scene.observation import CAMERAS
from world4scorer.spatial import bev

COLUMNS = bev.BEARINGS // 2  # Of features, per camera.
CHANNELS = bev.LAYOUT_CHANNELS + 5  # The last five have no target: the scores teach them.
PATH_POINTS = 10  # A plan's eight poses, and two more beyond its end, where v1 still looks for near misses.
_BUMPER_M = 3.0  # Ahead of the rear axle.
_COLUMNS_PER_TOKEN = 3
_THIN_CHANNELS = 16  # A ViT's wide patches are first projected down to so many.
_FRONT_CAMERA_DEG = 30  # Bearings within this are read from the front camera's cells.


class Columns(nn.Module):
    """Reads a feature map (n, *shape) in upright strips, all with the same weights, into (n, COLUMNS, width)."""

    def __init__(self, shape: MapShape, width: int) -> None:
        super().__init__()
        is_wide = shape.channels > 8 * _THIN_CHANNELS
        channels = _THIN_CHANNELS if is_wide else shape.channels
        self.thin = nn.Conv2d(shape.channels, channels, 1) if is_wide else nn.Identity()
        self.strips = COLUMNS if shape.columns > COLUMNS // 2 else COLUMNS // 2
        self.size = (shape.rows, math.ceil(shape.columns / self.strips) * self.strips)
        self.linear = nn.Linear(channels * math.prod(self.size) // self.strips, width * COLUMNS // self.strips)

    def forward(self, features: Tensor) -> Tensor:
        features = self.thin(features)
        if features.shape[2:] != self.size:
            features = functional.interpolate(features, self.size, mode="bilinear")
        strips = features.permute(0, 3, 2, 1).reshape(len(features), self.strips, -1)
        return self.linear(strips).unflatten(-1, (COLUMNS // self.strips, -1)).flatten(1, 2)


class LayoutHead(nn.Module):
    """Turns each column of the forward cameras' feature maps into the cells along its bearing."""

    def __init__(self, shapes: Sequence[MapShape], width: int) -> None:
        super().__init__()
        self.columns = nn.ModuleList(Columns(shape, width) for shape in shapes)
        self.position = nn.Parameter(torch.randn(3 * COLUMNS, width) * 0.3)
        self.ego = nn.Linear(width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.mixes = nn.ModuleList(nn.Linear(3 * width, width) for _ in range(2))
        self.cells = nn.Linear(width, 2 * bev.RANGES * CHANNELS)
        self.tokens = nn.Linear(_COLUMNS_PER_TOKEN * width, width)
        with torch.no_grad():  # Most cells are empty.
            self.cells.bias.view(-1, CHANNELS)[:, bev.ROUTE : bev.LAYOUT_CHANNELS] = -2.5

    def forward(self, feature_maps: Sequence[Tensor], ego_token: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (batch, CHANNELS, 3 x BEARINGS, RANGES), and further scene tokens."""
        x = self.position + self.ego(ego_token)[:, None]
        for columns, features in zip(self.columns, feature_maps):
            by_camera = columns(features).unflatten(0, (-1, len(CAMERAS))).unbind(1)
            x = x + torch.cat([by_camera[camera] for camera in bev.FORWARD_CAMERAS], dim=1)
        # These are dilated convolutions over the bearings.
        for gap, (norm, mix) in enumerate(zip(self.norms, self.mixes), 1):
            padded = functional.pad(functional.gelu(norm(x)), (0, 0, gap, gap))
            x = x + mix(torch.cat([padded[:, : -2 * gap], padded[:, gap:-gap], padded[:, 2 * gap :]], dim=-1))
        x = self.norms[-1](x)
        cells = self.cells(functional.gelu(x)).reshape(len(x), -1, bev.RANGES, CHANNELS)
        logits = cells.permute(0, 3, 1, 2)
        return logits, self.tokens(x.unflatten(1, (-1, _COLUMNS_PER_TOKEN)).flatten(2))


def sample_along(layout: Tensor, poses: Tensor) -> Tensor:
    """Half of what the layout holds at the bumper along poses (batch, n, 8, 3): (batch, n, PATH_POINTS x CHANNELS)."""
    places = _grid_coordinates(_bumper_path(poses))
    places = places.nan_to_num()  # On a CPU, grid_sample's backward pass crashes the process on a NaN.
    with full_precision(layout.device):
        samples = functional.grid_sample(layout.to(places.dtype), places, padding_mode="border", align_corners=False)
    return samples.permute(0, 2, 3, 1).flatten(2) / 2


def _bumper_path(poses: Tensor) -> Tensor:
    """(batch, n, PATH_POINTS, 2). The last step is repeated beyond the plan's end."""
    points = poses[..., :2] + _BUMPER_M * torch.stack([poses[..., 2].cos(), poses[..., 2].sin()], dim=-1)
    last = points[:, :, -1:]
    step = last - points[:, :, -2:-1]
    return torch.cat([points, last + step, last + 2 * step], dim=2)


def _grid_coordinates(points: Tensor) -> Tensor:
    """Points (..., 2) of the ego frame as `grid_sample` wants them: range and bearing, each from -1 to 1."""
    x, y = points.unbind(-1)
    x = (x - bev.APEX_M).clamp(min=1e-3)  # Nothing behind the cameras is on the grid.
    bearing_deg = torch.atan(y / x) * (180 / math.pi)
    range_m = (x * x + y * y).sqrt()
    # This is 1 for the left camera, 0 for the front and -1 for the right.
    side = (bearing_deg > _FRONT_CAMERA_DEG).to(x.dtype) - (bearing_deg < -_FRONT_CAMERA_DEG).to(x.dtype)
    across = ((side * bev.SIDE_DEG - bearing_deg) / bev.VIEW_DEG - side) * (2 / 3)
    near_m = bev.NEAR_M + bev.STRETCH_M
    far_m = bev.FAR_M + bev.STRETCH_M
    range_index = ((range_m + bev.STRETCH_M) / near_m).log() * ((bev.RANGES - 1) / math.log(far_m / near_m))
    return torch.stack([(2 * range_index + 1) / bev.RANGES - 1, across], dim=-1)
