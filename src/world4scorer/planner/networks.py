"""The torch network that a recipe plans with, and its stored weights."""

from __future__ import annotations

from pathlib import Path

from torch import Tensor

from world4scorer.model.checkpoint import load_tensors, load_weights
from world4scorer.model.network import World4Scorer
from world4scorer.model.precision import device_for
from world4scorer.settings import Settings, SpatialRecipe
from world4scorer.settings.migration import RETIRED_TENSORS
from world4scorer.spatial.network import SpatialNetwork


def network_class(settings: Settings) -> type[World4Scorer]:
    return SpatialNetwork if isinstance(settings.recipe, SpatialRecipe) else World4Scorer


def make_network(settings: Settings, pretrained: bool = False) -> World4Scorer:
    """With new weights. If `pretrained`, the encoder's backbone is downloaded."""
    return network_class(settings)(settings, pretrained)


def read_weights(path: Path) -> dict[str, Tensor]:
    """A run's tensors, from this release or an earlier one."""
    return {name: tensor for name, tensor in load_tensors(path).items() if not name.startswith(RETIRED_TENSORS)}


def load_network(settings: Settings, path: Path, device: str | None = None, exact: bool = False) -> World4Scorer:
    """Ready for inference. `exact` keeps the encoder in float32 and uncompiled."""
    network = make_network(settings)
    load_weights(network, read_weights(path), path)
    return network.to(device or device_for(settings.preset)).for_inference(exact)
