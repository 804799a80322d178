"""A network as one ONNX file, with its settings in the metadata."""

from __future__ import annotations

import logging
import warnings
from pathlib import Path

import onnx
import torch

from world4scorer.jobs.files import atomic
from world4scorer.model.network import World4Scorer
from world4scorer.scene.observation import CAMERAS

INPUTS = ("images", "status")
OUTPUTS = ("candidates", "logits", "states")


def export_network(network: World4Scorer, metadata: dict[str, str], path: Path) -> None:
    """The graph takes one frame, in float32: uint8 images (1, camera, height, width, 3) and the status."""
    preset = network.preset
    shape = preset.input_shape if preset.encoder_kind.has_cameras else (1, 1)
    images = torch.zeros(1, len(CAMERAS), *shape, 3, dtype=torch.uint8)
    status = torch.zeros(1, len(network.status_scale))
    for name in ("torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with atomic(path) as temporary, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (images, status),
            temporary,
            input_names=list(INPUTS),
            output_names=list(OUTPUTS),
            dynamo=True,
            external_data=False,
            verbose=False,
        )
        model = onnx.load(temporary)
        for node in model.graph.node:  # These hold the exporting machine's file paths.
            del node.metadata_props[:]
        onnx.helper.set_model_props(model, metadata)
        onnx.save(model, temporary)
