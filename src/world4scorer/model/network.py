"""World4Scorer: generate candidates, predict a state for each, and read the outcomes from that state."""

from __future__ import annotations

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from world4scorer.model.blocks import DecoderBlock
from world4scorer.model.encoder import DinoEncoder, make_encoder, normalise
from world4scorer.model.precision import half_precision
from world4scorer.model.teacher import TARGET_WIDTH
from world4scorer.scene.observation import STATUS_VELOCITY, STATUS_WIDTH
from world4scorer.settings import Preset, Settings

POSES = 8
# For `residual_poses`: typical sizes of the ego status, and of a plan's offset from constant velocity after 4 s.
_STATUS_SCALE = (1.0, 1.0, 1.0, 5.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0)
_OFFSET_SCALE = (8.0, 4.0, 0.4)
_ROUTE_SCALE_M = 20.0


class PoseCode(nn.Module):
    """Between poses (batch, n, 8, 3) and the 24 numbers that the network handles. In the paper they are the same."""

    times_s: Tensor
    scale: Tensor

    def __init__(self, residual: bool) -> None:
        super().__init__()
        times_s = torch.arange(1, POSES + 1)[:, None] / 2
        scale = torch.tensor(_OFFSET_SCALE) * times_s / 4 if residual else torch.ones(POSES, 3)
        self.register_buffer("times_s", times_s * torch.tensor([float(residual), 0.0, 0.0]), persistent=False)
        self.register_buffer("scale", scale, persistent=False)

    def decode(self, numbers: Tensor, status: Tensor) -> Tensor:
        return numbers.float().unflatten(-1, (POSES, 3)) * self.scale + self._coasting(status)

    def encode(self, poses: Tensor, status: Tensor) -> Tensor:
        return ((poses - self._coasting(status)) / self.scale).flatten(-2)

    def _coasting(self, status: Tensor) -> Tensor:
        return status[:, STATUS_VELOCITY, None, None, None] * self.times_s


class Generator(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(preset.candidates, preset.width))
        self.blocks = nn.ModuleList(DecoderBlock(preset) for _ in range(preset.generator_blocks))
        hidden = preset.hidden
        self.head = nn.Sequential(
            *(nn.Linear(preset.width, hidden), nn.LayerNorm(hidden), nn.ReLU()),
            *(nn.Linear(hidden, hidden), nn.LayerNorm(hidden), nn.ReLU()),
            nn.Linear(hidden, POSES * 3),
        )

    def forward(self, scene: Tensor, ego: Tensor) -> Tensor:
        x = ego[:, None] + self.queries
        for block in self.blocks:
            x = block(x, scene)
        return self.head(x)


class Predictor(nn.Module):
    """One state per trajectory. The trajectories of one call attend to each other."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.query = nn.Sequential(
            nn.Linear(POSES * 3, preset.hidden), nn.ReLU(), nn.Linear(preset.hidden, preset.width)
        )
        self.blocks = nn.ModuleList(DecoderBlock(preset) for _ in range(preset.predictor_blocks))
        self.norm = nn.LayerNorm(preset.width)

    def forward(self, trajectories: Tensor, scene: Tensor, ego: Tensor | None, mask: Tensor | None) -> Tensor:
        x = self.query(trajectories)
        x = x if ego is None else x + ego[:, None]
        for block in self.blocks:
            x = block(x, scene, mask)
        return self.norm(x)


class World4Scorer(nn.Module):
    """`status` is (batch, 11), or (batch, 13) with a route point, as made by `Observation.status`."""

    status_scale: Tensor

    def __init__(self, settings: Settings, pretrained: bool = False) -> None:
        super().__init__()
        self.preset, width = settings.preset, settings.preset.width
        preset, routed = self.preset, settings.recipe.route_point_m > 0
        self.encoder = make_encoder(preset, pretrained)
        scale = _STATUS_SCALE if preset.residual_poses else (1.0,) * STATUS_WIDTH
        self.register_buffer("status_scale", torch.tensor(scale + (_ROUTE_SCALE_M,) * 2 * routed), persistent=False)
        self.ego_encoder = nn.Linear(len(self.status_scale), width)
        self.pose_code, self.generator, self.predictor = (
            PoseCode(preset.residual_poses),
            Generator(preset),
            Predictor(preset),
        )
        self.score_heads = nn.ModuleDict(
            {
                head: nn.Sequential(nn.Linear(width, preset.hidden), nn.ReLU(), nn.Linear(preset.hidden, 1))
                for head in settings.recipe.heads
            }
        )
        self.future_readout = nn.Linear(width, TARGET_WIDTH)
        # At inference only the ViT is worth running in half precision. All that follows it stays in float32.
        self.half_encoder = preset.mixed_precision and preset.encoder == "dinov2"

    def compile_encoder(self) -> None:
        """One block's graph serves all of them, so it compiles quickly. Older torch cannot trace it."""
        if isinstance(self.encoder, DinoEncoder) and torch.__version__ >= "2.5":
            self.encoder.run_block = torch.compile(self.encoder.run_block)

    def for_inference(self, exact: bool = False) -> World4Scorer:
        if isinstance(self.encoder, DinoEncoder):
            self.encoder.fold()
        self.half_encoder &= not exact
        if self.half_encoder and self.preset.compile and self.status_scale.is_cuda:
            self.compile_encoder()
        return self.eval().requires_grad_(False)

    def encode(self, images: Tensor) -> Tensor:
        """Scene tokens for inference, from uint8 images (batch, camera, height, width, 3)."""
        with half_precision(str(images.device), self.half_encoder):
            return self.encoder(normalise(images))

    def ego_token(self, status: Tensor) -> Tensor:
        return self.ego_encoder(status / self.status_scale)

    def generate(self, scene: Tensor, status: Tensor) -> Tensor:
        """Candidates (batch, n, 8, 3)."""
        return self.pose_code.decode(self.generator(scene, self.ego_token(status)), status)

    def states(self, scene: Tensor, status: Tensor, *sets: Tensor) -> Tensor:
        """The states (batch, n, width) of sets of trajectories, joined in order. Sets do not see each other.

        No gradient goes back to the trajectories, so outcomes never bend the generator's outputs.
        """
        mask = None
        if len(sets) > 1:
            owner = torch.cat([torch.full((poses.shape[1],), k, device=scene.device) for k, poses in enumerate(sets)])
            mask = torch.where(owner[:, None] == owner, 0.0, -torch.inf)
        ego = self.ego_token(status) if self.preset.ego_in_queries else None
        return self.predictor(self.pose_code.encode(torch.cat(sets, dim=1).detach(), status), scene, ego, mask)

    def logits(self, states: Tensor, status: Tensor) -> Tensor:
        """(batch, n, heads), in the order of the recipe's heads."""
        with nullcontext() if self.preset.half_heads else torch.autocast(states.device.type, enabled=False):
            x = (states if self.preset.half_heads else states.float()) + self.ego_token(status)[:, None]
            return torch.cat([head(x) for head in self.score_heads.values()], dim=-1).float()

    def future(self, scene: Tensor, status: Tensor, trajectory: Tensor) -> Tensor:
        """The predicted future target (batch, 384) for one trajectory (batch, 8, 3). It never trains the encoder."""
        return self.future_readout(self.states(scene.detach(), status, trajectory[:, None])[:, 0]).float()

    def forward(self, images: Tensor, status: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Candidates, logits and states."""
        scene = self.encode(images)
        candidates = self.generate(scene, status)
        states = self.states(scene, status, candidates)
        return candidates, self.logits(states, status), states

    @torch.no_grad()
    def predict(self, images: np.ndarray, status: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`forward` for the `Planner`: arrays in, arrays out."""
        device = self.status_scale.device
        outputs = self(torch.from_numpy(images).to(device), torch.from_numpy(status).to(device))
        candidates, logits, states = (output.float().cpu().numpy() for output in outputs)
        return candidates, logits, states
