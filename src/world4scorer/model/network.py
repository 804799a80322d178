"""World4Scorer: generate candidates, predict a state for each, and read the outcomes from that state."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from world4scorer.model.blocks import DecoderBlock
from world4scorer.model.cuda_graph import CudaGraph
from world4scorer.model.encoder import DinoEncoder, Encoder, normalise
from world4scorer.model.pose_code import POSES, PoseCode, status_scale
from world4scorer.model.precision import full_precision, half_precision
from world4scorer.model.small_encoders import BlindEncoder, ConvEncoder
from world4scorer.scene.observation import CAMERAS
from world4scorer.settings import Settings
from world4scorer.settings.presets import NetworkSettings

TARGET_WIDTH = 384  # Of the future target.
# One for each entry of `settings.encoders.ENCODERS`.
ENCODER_CLASSES: dict[str, type[Encoder]] = {"dinov2": DinoEncoder, "conv": ConvEncoder, "none": BlindEncoder}


@dataclass(frozen=True, eq=False)
class EncodedScene:
    """All that the generator and the predictor know of a batch of frames."""

    tokens: Tensor  # (batch, n, width)
    status: Tensor  # (batch, 11), or (batch, 13) with a route point, as made by `Observation.status`

    def map(self, function: Callable[[Tensor], Tensor]) -> EncodedScene:
        """The same record, with the function applied to each tensor."""
        return type(self)(**{name: function(tensor) for name, tensor in vars(self).items()})


class PredictorInputs(NamedTuple):
    trajectories: Tensor  # (batch, n, numbers)
    scene_tokens: Tensor
    ego_token: Tensor | None  # Only with `ego_in_queries`.
    mask: Tensor | None  # (n, n): minus infinity between trajectories that must not see each other.


class Generator(nn.Module):
    """Learned queries read the scene tokens, and each becomes one candidate."""

    def __init__(self, sizes: NetworkSettings) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(sizes.candidates, sizes.width))
        self.blocks = nn.ModuleList(DecoderBlock(sizes) for _ in range(sizes.generator_blocks))
        self.head = nn.Sequential(
            nn.Linear(sizes.width, sizes.hidden),
            nn.LayerNorm(sizes.hidden),
            nn.ReLU(),
            nn.Linear(sizes.hidden, sizes.hidden),
            nn.LayerNorm(sizes.hidden),
            nn.ReLU(),
            nn.Linear(sizes.hidden, POSES * 3),
        )

    def forward(self, scene_tokens: Tensor, ego_token: Tensor) -> Tensor:
        x = ego_token[:, None] + self.queries
        for block in self.blocks:
            x = block(x, scene_tokens)
        return self.head(x)


class Predictor(nn.Module):
    """Each trajectory becomes a query, which attends to the others and to the scene tokens, and ends as its state."""

    def __init__(
        self, sizes: NetworkSettings, inputs: int = POSES * 3, block: type[DecoderBlock] = DecoderBlock
    ) -> None:
        super().__init__()
        self.query = nn.Sequential(nn.Linear(inputs, sizes.hidden), nn.ReLU(), nn.Linear(sizes.hidden, sizes.width))
        self.blocks = nn.ModuleList(block(sizes) for _ in range(sizes.predictor_blocks))
        self.norm = nn.LayerNorm(sizes.width)

    def forward(
        self, trajectories: Tensor, scene_tokens: Tensor, ego_token: Tensor | None, mask: Tensor | None
    ) -> Tensor:
        x = self.query(trajectories)
        if ego_token is not None:
            x = x + ego_token[:, None]
        for block in self.blocks:
            x = block(x, scene_tokens, mask)
        return self.norm(x)


class World4Scorer(nn.Module):
    """The paper's network. `forward` shows the whole path from images to scored candidates."""

    status_scale: Tensor
    exact = False
    one_frame: CudaGraph | None = None  # `forward` for a single frame, where `for_inference` has recorded it.

    def __init__(self, settings: Settings, pretrained: bool = False) -> None:
        super().__init__()
        self.preset = preset = settings.preset
        self.recipe = settings.recipe
        scale = status_scale(preset.residual_poses, has_route_point=self.recipe.route_point_m > 0)
        self.register_buffer("status_scale", scale, persistent=False)
        self.encoder = ENCODER_CLASSES[preset.encoder](preset, pretrained)
        self.ego_encoder = nn.Linear(len(scale), preset.width)
        self.pose_code = PoseCode(preset.residual_poses)
        self.generator = Generator(preset)
        self.predictor = self.make_predictor()
        self.score_heads = self.make_score_heads()
        self.future_readout = nn.Linear(preset.width, TARGET_WIDTH)
        # At inference only a large encoder is worth running in half precision. All that follows it stays in float32.
        self.half_encoder = preset.mixed_precision and preset.encoder_kind.is_large

    def make_predictor(self) -> Predictor:
        return Predictor(self.preset)

    def make_score_heads(self) -> nn.ModuleDict:
        """One MLP for each outcome."""
        heads = nn.ModuleDict()
        for name in self.recipe.heads:
            heads[name] = nn.Sequential(
                nn.Linear(self.preset.width, self.preset.hidden), nn.ReLU(), nn.Linear(self.preset.hidden, 1)
            )
        return heads

    def forward(self, images: Tensor, status: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Candidates, logits and states."""
        scene = self.encode(images, status)
        candidates = self.generate(scene)
        states = self.states(scene, candidates)
        return candidates, self.logits(states, scene), states

    def encode(self, images: Tensor, status: Tensor) -> EncodedScene:
        """For inference, from uint8 images (batch, camera, height, width, 3)."""
        with half_precision(str(images.device), self.half_encoder):
            tokens, feature_maps = self.encoder(normalise(images))
        return self.make_scene(tokens, feature_maps, status)

    def make_scene(self, tokens: Tensor, feature_maps: list[Tensor], status: Tensor) -> EncodedScene:
        """From the encoder's outputs, of which the paper reads only the scene tokens."""
        return EncodedScene(tokens, status)

    def ego_token(self, status: Tensor) -> Tensor:
        return self.ego_encoder(status / self.status_scale)

    def generate(self, scene: EncodedScene) -> Tensor:
        """Candidates (batch, n, 8, 3)."""
        numbers = self.generator(scene.tokens, self.ego_token(scene.status))
        return self.pose_code.decode(numbers, scene.status)

    def states(self, scene: EncodedScene, *sets: Tensor) -> Tensor:
        """The states (batch, n, width) of sets of trajectories, joined in order. Sets do not see each other."""
        return self.predictor(*self.predictor_inputs(scene, *sets))

    def predictor_inputs(self, scene: EncodedScene, *sets: Tensor) -> PredictorInputs:
        # No gradient goes back to the trajectories, so outcomes never bend the generator's outputs.
        poses = torch.cat(sets, dim=1).detach()
        ego_token = self.ego_token(scene.status) if self.preset.ego_in_queries else None
        return PredictorInputs(self.describe(scene, poses), scene.tokens, ego_token, self.mask_between(sets))

    def describe(self, scene: EncodedScene, poses: Tensor) -> Tensor:
        """What the predictor is told of each trajectory: its poses."""
        return self.pose_code.encode(poses, scene.status)

    def mask_between(self, sets: tuple[Tensor, ...]) -> Tensor | None:
        if len(sets) == 1:
            return None
        set_of = torch.cat([torch.full((poses.shape[1],), k, device=poses.device) for k, poses in enumerate(sets)])
        return torch.where(set_of[:, None] == set_of, 0.0, -torch.inf)

    def logits(self, states: Tensor, scene: EncodedScene) -> Tensor:
        """(batch, n, heads), in the order of the recipe's heads."""
        full_type = scene.status.dtype
        with nullcontext() if self.preset.half_heads else full_precision(states.device):
            if not self.preset.half_heads:
                states = states.to(full_type)
            return self.apply_score_heads(states + self.ego_token(scene.status)[:, None]).to(full_type)

    def apply_score_heads(self, x: Tensor) -> Tensor:
        return torch.cat([head(x) for head in self.score_heads.values()], dim=-1)

    def future(self, scene: EncodedScene, trajectory: Tensor) -> Tensor:
        """The predicted future target (batch, 384) for one trajectory (batch, 8, 3). It never trains the encoder."""
        state = self.states(scene.map(Tensor.detach), trajectory[:, None])[:, 0]
        return self.future_readout(state).float()

    # What follows makes the network fast, and changes nothing that it computes.

    def compile_encoder(self) -> bool:
        """Whether it could be done."""
        return self.encoder.compile_blocks()

    def for_inference(self, exact: bool = False) -> World4Scorer:
        """Fold, compile and record the network on its present device. It can then no longer be trained or moved."""
        self.encoder.fold()
        self.exact = exact
        self.half_encoder = self.half_encoder and not exact
        self.eval().requires_grad_(False)
        if self.half_encoder and self.preset.compile and self.status_scale.is_cuda and self.compile_encoder():
            status = torch.zeros_like(self.status_scale)[None]
            images = status.new_zeros(1, len(CAMERAS), *self.preset.input_shape, 3, dtype=torch.uint8)
            with torch.no_grad():
                self.one_frame = CudaGraph(self, (images, status))
        return self

    @torch.no_grad()
    def predict(self, images: np.ndarray, status: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`forward` for the `Planner`: arrays in, arrays out."""
        inputs = torch.from_numpy(images), torch.from_numpy(status)
        if self.one_frame and len(images) == 1:
            outputs = self.one_frame(*inputs)
        else:
            # By default a GPU's convolutions round float32 to 10 bits.
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if self.exact else nullcontext():
                outputs = self(*(part.to(self.status_scale.device) for part in inputs))
        candidates, logits, states = (output.float().cpu().numpy() for output in outputs)
        return candidates, logits, states
