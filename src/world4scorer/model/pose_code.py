"""Between poses and the 24 numbers that the network handles. In the paper they are the same."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from world4scorer.scene.observation import STATUS_VELOCITY, STATUS_WIDTH

POSES = 8
# With `residual_poses`, numbers are divided by their typical sizes.
_STATUS_SCALE = (1.0, 1.0, 1.0, 5.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0)
_OFFSET_SCALE = (8.0, 4.0, 0.4)  # Of a plan's offset from constant velocity after 4 s.
_ROUTE_POINT_SCALE_M = (20.0, 20.0)


def status_scale(residual: bool, has_route_point: bool) -> Tensor:
    """What `Observation.status` is divided by."""
    scale = _STATUS_SCALE if residual else (1.0,) * STATUS_WIDTH
    return torch.tensor(scale + _ROUTE_POINT_SCALE_M if has_route_point else scale)


class PoseCode(nn.Module):
    """Poses are (batch, n, 8, 3). If `residual`, their numbers are scaled offsets from constant velocity."""

    times_s: Tensor
    scale: Tensor

    def __init__(self, residual: bool) -> None:
        super().__init__()
        times_s = torch.arange(1, POSES + 1)[:, None] / 2
        scale = torch.tensor(_OFFSET_SCALE) * times_s / 4 if residual else torch.ones(POSES, 3)
        direction = torch.tensor([1.0, 0.0, 0.0]) if residual else torch.zeros(3)
        self.register_buffer("times_s", times_s * direction, persistent=False)
        self.register_buffer("scale", scale, persistent=False)

    def decode(self, numbers: Tensor, status: Tensor) -> Tensor:
        return numbers.float().unflatten(-1, (POSES, 3)) * self.scale + self._constant_velocity(status)

    def encode(self, poses: Tensor, status: Tensor) -> Tensor:
        return ((poses - self._constant_velocity(status)) / self.scale).flatten(-2)

    def _constant_velocity(self, status: Tensor) -> Tensor:
        return status[:, STATUS_VELOCITY, None, None, None] * self.times_s
