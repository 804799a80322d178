"""The network of recipe `spatial`: the paper's, with a BEV layout and with scores that do not depend on each other."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from world4scorer.model.blocks import DecoderBlock
from world4scorer.model.network import EncodedScene, Predictor, World4Scorer
from world4scorer.model.pose_code import POSES
from world4scorer.settings import Settings, SpatialRecipe
from world4scorer.spatial.layout import CHANNELS, PATH_POINTS, LayoutHead, sample_along


@dataclass(frozen=True, eq=False)
class SceneWithLayout(EncodedScene):
    layout: Tensor  # Logits (batch, CHANNELS, 3 x BEARINGS, RANGES)


class CrossAttentionBlock(DecoderBlock):
    """Queries attend only to the scene tokens, so adding a trajectory changes no other's state."""

    def add_self_attention(self, width: int) -> None:
        pass

    def attend_to_each_other(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return x


def without_reversing(poses: Tensor) -> Tensor:
    """Poses (..., 8, 3) less every step that goes against its heading."""
    steps = poses - functional.pad(poses[..., :-1, :], (0, 0, 1, 0))
    along_m = steps[..., :1] * poses[..., 2:].cos() + steps[..., 1:2] * poses[..., 2:].sin()
    return poses - (steps * (along_m < 0)).cumsum(dim=-2)


class SpatialNetwork(World4Scorer):
    """What it shares with the paper's network has the same tensor names."""

    recipe: SpatialRecipe

    def __init__(self, settings: Settings, pretrained: bool = False) -> None:
        super().__init__(settings, pretrained)
        self.layout: LayoutHead | None = None
        if self.recipe.layout_weight:
            self.layout = LayoutHead(self.encoder.request_feature_maps(), self.preset.width)

    def make_predictor(self) -> Predictor:
        inputs = POSES * 3
        if self.recipe.layout_weight:
            inputs += PATH_POINTS * CHANNELS
        return Predictor(self.preset, inputs, DecoderBlock if self.recipe.self_attention else CrossAttentionBlock)

    def make_score_heads(self) -> nn.ModuleDict:
        if not self.recipe.shared_trunk:
            return super().make_score_heads()
        self.score_trunk = nn.Sequential(nn.Linear(self.preset.width, self.preset.hidden), nn.ReLU())
        return nn.ModuleDict({name: nn.Sequential(nn.Linear(self.preset.hidden, 1)) for name in self.recipe.heads})

    def make_scene(self, tokens: Tensor, feature_maps: list[Tensor], status: Tensor) -> EncodedScene:
        if self.layout is None:
            return EncodedScene(tokens, status)
        feature_maps = [features.to(tokens.dtype) for features in feature_maps]
        layout, layout_tokens = self.layout(feature_maps, self.ego_token(status))
        return SceneWithLayout(torch.cat([tokens, layout_tokens], dim=1), status, layout)

    def generate(self, scene: EncodedScene) -> Tensor:
        candidates = super().generate(scene)
        # In training a candidate keeps all its steps, since one that is left out would get no gradient.
        if self.recipe.forward_only and not self.training:
            return without_reversing(candidates)
        return candidates

    def describe(self, scene: EncodedScene, poses: Tensor) -> Tensor:
        """Its poses, and what the layout holds along them."""
        numbers = super().describe(scene, poses)
        if isinstance(scene, SceneWithLayout):
            return torch.cat([numbers, sample_along(scene.layout, poses)], dim=-1)
        return numbers

    def mask_between(self, sets: tuple[Tensor, ...]) -> Tensor | None:
        return super().mask_between(sets) if self.recipe.self_attention else None

    def apply_score_heads(self, x: Tensor) -> Tensor:
        return super().apply_score_heads(self.score_trunk(x) if self.recipe.shared_trunk else x)
