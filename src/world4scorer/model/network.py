"""World4Scorer: generate candidates, predict a state for each, and read the outcomes from that state."""

from __future__ import annotations

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from world4scorer.model.blocks import DecoderBlock
from world4scorer.model.cuda_graph import CudaGraph
from world4scorer.model.encoder import DinoEncoder, make_encoder, normalise
from world4scorer.model.precision import full_precision, half_precision
from world4scorer.scene.observation import CAMERAS, STATUS_VELOCITY, STATUS_WIDTH
from world4scorer.settings import Preset, Recipe, Settings
from world4scorer.spatial.layout import CHANNELS, GLANCES, Layout, glance

POSES = 8
TARGET_WIDTH = 384  # Of the future target.
TIMED = ("ttc", "dac")  # The rules of `Recipe.timing_weight`.
# For `residual_poses`: typical sizes of the ego status, and of a plan's offset from constant velocity after 4 s.
_STATUS_SCALE = (1.0, 1.0, 1.0, 5.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0)
_OFFSET_SCALE = (8.0, 4.0, 0.4)
_ROUTE_SCALE_M, _VIEW_SCALE = 20.0, 0.02


class Seen(NamedTuple):
    """A batch of frames, encoded."""

    tokens: Tensor  # (batch, n, width)
    status: Tensor  # (batch, 11), or (batch, 13) with a route point, as made by `Observation.status`
    layout: Tensor | None = None  # Logits on the fan, if the recipe has them.
    view: Tensor | None = None  # (batch, 2), in training: whether the images were mirrored, and how far they slid.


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


def without_reversing(poses: Tensor) -> Tensor:
    """Poses (..., 8, 3) less every step that goes against its heading."""
    steps = poses - functional.pad(poses[..., :-1, :], (0, 0, 1, 0))
    along_m = steps[..., :1] * poses[..., 2:].cos() + steps[..., 1:2] * poses[..., 2:].sin()
    return poses - (steps * (along_m < 0)).cumsum(dim=-2)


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
    """One state per trajectory. In the paper, the trajectories of one call attend to each other."""

    def __init__(self, preset: Preset, recipe: Recipe) -> None:
        super().__init__()
        inputs = POSES * 3 + GLANCES * CHANNELS * bool(recipe.layout_weight)
        self.query = nn.Sequential(nn.Linear(inputs, preset.hidden), nn.ReLU(), nn.Linear(preset.hidden, preset.width))
        self.blocks = nn.ModuleList(DecoderBlock(preset, recipe.independent) for _ in range(preset.predictor_blocks))
        self.norm, self.token_dropout = nn.LayerNorm(preset.width), recipe.token_dropout

    def forward(self, trajectories: Tensor, scene: Tensor, ego: Tensor | None, mask: Tensor | None) -> Tensor:
        x, scene = self.query(trajectories), functional.dropout(scene, self.token_dropout, self.training)
        x = x if ego is None else x + ego[:, None]
        for block in self.blocks:
            x = block(x, scene, mask)
        return self.norm(x)


class World4Scorer(nn.Module):
    status_scale: Tensor
    exact = False
    one_frame: CudaGraph | None = None  # `forward` for a single frame, where `for_inference` has recorded it.

    def __init__(self, settings: Settings, pretrained: bool = False) -> None:
        super().__init__()
        preset, recipe = self.preset, self.recipe = settings.preset, settings.recipe
        self.encoder = make_encoder(preset, pretrained, maps=recipe.layout_weight > 0)
        width, routed = preset.width, recipe.route_point_m > 0
        scale = _STATUS_SCALE if preset.residual_poses else (1.0,) * STATUS_WIDTH
        self.register_buffer("status_scale", torch.tensor(scale + (_ROUTE_SCALE_M,) * 2 * routed), persistent=False)
        self.ego_encoder = nn.Linear(len(self.status_scale), width)
        self.pose_code, self.generator, self.predictor = (
            PoseCode(preset.residual_poses),
            Generator(preset),
            Predictor(preset, recipe),
        )

        def hidden_layer(wanted: bool) -> list[nn.Module]:
            return [nn.Linear(width, preset.hidden), nn.ReLU()] if wanted else []

        # The paper gives each head a hidden layer of its own.
        self.score_trunk = nn.Sequential(*hidden_layer(recipe.independent))
        self.score_heads = nn.ModuleDict(
            {
                head: nn.Sequential(*hidden_layer(not recipe.independent), nn.Linear(preset.hidden, 1))
                for head in recipe.heads
            }
        )
        self.future_readout = nn.Linear(width, TARGET_WIDTH)
        self.layout = Layout(self.encoder.map_shapes, width) if recipe.layout_weight else None
        self.timing = (
            nn.Sequential(*hidden_layer(True), nn.Linear(preset.hidden, len(TIMED) * POSES))
            if recipe.timing_weight
            else None
        )
        self.view_encoder = nn.Parameter(torch.zeros(2, width)) if recipe.slide else None
        # At inference only the ViT is worth running in half precision. All that follows it stays in float32.
        self.half_encoder = preset.mixed_precision and preset.encoder == "dinov2"

    def compile_encoder(self) -> bool:
        """Whether it could be done: older torch cannot trace the ViT. One block's graph serves all of them."""
        if not isinstance(self.encoder, DinoEncoder) or torch.__version__ < "2.5":
            return False
        self.encoder.run_block = torch.compile(self.encoder.run_block)
        return True

    def for_inference(self, exact: bool = False) -> World4Scorer:
        """Fold, compile and record the network on its present device. It can then no longer be trained or moved."""
        if isinstance(self.encoder, DinoEncoder):
            self.encoder.fold()
        self.half_encoder, self.exact = self.half_encoder and not exact, exact
        self.eval().requires_grad_(False)
        if self.half_encoder and self.preset.compile and self.status_scale.is_cuda and self.compile_encoder():
            status = torch.zeros_like(self.status_scale)[None]
            images = status.new_zeros(1, len(CAMERAS), *self.preset.input_shape, 3, dtype=torch.uint8)
            with torch.no_grad():
                self.one_frame = CudaGraph(self, (images, status))
        return self

    def encode(self, images: Tensor, status: Tensor) -> Seen:
        """For inference, from uint8 images (batch, camera, height, width, 3)."""
        with half_precision(str(images.device), self.half_encoder):
            tokens, maps = self.encoder(normalise(images))
        return self.lay_out(Seen(tokens, status), maps)

    def lay_out(self, seen: Seen, maps: list[Tensor]) -> Seen:
        """Add the layout, if the recipe has one, from the encoder's feature maps."""
        if self.layout is None:
            return seen
        layout, tokens = self.layout([features.to(seen.tokens.dtype) for features in maps], self.ego_token(seen))
        return seen._replace(tokens=torch.cat([seen.tokens, tokens], dim=1), layout=layout)

    def ego_token(self, seen: Seen) -> Tensor:
        ego = self.ego_encoder(seen.status / self.status_scale)
        if seen.view is None or self.view_encoder is None:
            return ego
        return ego + seen.view[:, :1] * self.view_encoder[0] + seen.view[:, 1:] / _VIEW_SCALE * self.view_encoder[1]

    def generate(self, seen: Seen) -> Tensor:
        """Candidates (batch, n, 8, 3)."""
        poses = self.pose_code.decode(self.generator(seen.tokens, self.ego_token(seen)), seen.status)
        # Not in training, where a step that is left out would get no gradient.
        return without_reversing(poses) if self.recipe.forward_only and not self.training else poses

    def predictor_inputs(self, seen: Seen, *sets: Tensor) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        """No gradient goes back to the trajectories, so outcomes never bend the generator's outputs."""
        poses, mask = torch.cat(sets, dim=1).detach(), None
        if len(sets) > 1 and not self.recipe.independent:
            owner = torch.cat([torch.full((own.shape[1],), k, device=poses.device) for k, own in enumerate(sets)])
            mask = torch.where(owner[:, None] == owner, 0.0, -torch.inf)
        ego = self.ego_token(seen) if self.preset.ego_in_queries or self.recipe.independent else None
        queries = self.pose_code.encode(poses, seen.status)
        if seen.layout is not None:
            slide = 0.0 if seen.view is None else seen.view[:, 1, None, None]
            queries = torch.cat([queries, glance(seen.layout, poses, slide)], dim=-1)
        return queries, seen.tokens, ego, mask

    def states(self, seen: Seen, *sets: Tensor) -> Tensor:
        """The states (batch, n, width) of sets of trajectories, joined in order. Sets do not see each other."""
        return self.predictor(*self.predictor_inputs(seen, *sets))

    def logits(self, states: Tensor, seen: Seen) -> Tensor:
        """(batch, n, heads), in the order of the recipe's heads."""
        with nullcontext() if self.preset.half_heads else full_precision(states.device):
            x = states if self.preset.half_heads else states.to(seen.status.dtype)
            x = self.score_trunk(x + self.ego_token(seen)[:, None])
            return torch.cat([head(x) for head in self.score_heads.values()], dim=-1).to(seen.status.dtype)

    def future(self, seen: Seen, trajectory: Tensor) -> Tensor:
        """The predicted future target (batch, 384) for one trajectory (batch, 8, 3). It never trains the encoder."""
        frozen = Seen(*(part if part is None else part.detach() for part in seen))  # type: ignore[arg-type]
        return self.future_readout(self.states(frozen, trajectory[:, None])[:, 0]).float()

    def forward(self, images: Tensor, status: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Candidates, logits and states."""
        seen = self.encode(images, status)
        candidates = self.generate(seen)
        states = self.states(seen, candidates)
        return candidates, self.logits(states, seen), states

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
