"""LeWM's released checkpoint and HDF5 data set. Sizes come from `config.json`, whose targets are never imported."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 (it registers the data set's compression)
import numpy as np
import torch

from world4scorer.cube.episodes import Episodes
from world4scorer.cube.lewm import LeWM
from world4scorer.cube.settings import ACTION, CubeSettings
from world4scorer.errors import InputError
from world4scorer.jobs.files import read_json
from world4scorer.model.foreign_weights import read_foreign, require_fit
from world4scorer.settings import changed

WEIGHTS = "weights.pt"
CONFIG = "config.json"
_VIT_SIZES = {"tiny": (192, 12, 3), "small": (384, 12, 6), "base": (768, 12, 12)}  # Width, blocks and heads.
# These columns of the data set are read into memory.
_DTYPES = {"action": np.float32, "qpos": np.float64, "qvel": np.float64, "observation": np.float32}
# These rules turn their names into ours, and apply in order. The ViT's differ between transformers 4 and 5.
_RENAMES = (
    (r"^encoder\.embeddings\.cls_token$", "encoder.vit.cls_token"),
    (r"^encoder\.embeddings\.position_embeddings$", "encoder.vit.pos_embed"),
    (r"^encoder\.embeddings\.patch_embeddings\.projection\.", "encoder.vit.patch_embed.proj."),
    (r"^encoder\.layernorm\.", "encoder.vit.norm."),
    (r"^encoder\.(?:encoder\.layer|layers)\.", "encoder.vit.blocks."),
    (r"\.attention\.(?:attention\.([qkv])(?:uery|ey|alue)|([qkv])_proj)\.", r".attn.\1\2."),
    (r"\.attention\.(?:output\.dense|o_proj)\.", ".attn.proj."),
    (r"\.intermediate\.dense\.", ".mlp.fc1."),
    (r"\.output\.dense\.", ".mlp.fc2."),
    (r"\.layernorm_before\.", ".norm1."),
    (r"\.layernorm_after\.", ".norm2."),
    (r"^projector\.net\.", "projector."),
    (r"^pred_proj\.net\.", "prediction_projector."),
    (r"^action_encoder\.patch_embed\.", "action_encoder.0."),
    (r"^action_encoder\.embed\.0\.", "action_encoder.1."),
    (r"^action_encoder\.embed\.2\.", "action_encoder.3."),
    (r"^predictor\.pos_embedding$", "positions"),
    (r"^predictor\.transformer\.norm\.", "norm."),
    (r"^predictor\.transformer\.layers\.", "blocks."),
    (r"\.attn\.norm\.", ".attention_norm."),
    (r"\.attn\.to_qkv\.", ".qkv."),
    (r"\.attn\.to_out\.0\.", ".out."),
    (r"\.mlp\.net\.0\.", ".mlp_norm."),
    (r"\.mlp\.net\.1\.", ".fc1."),
    (r"\.mlp\.net\.4\.", ".fc2."),
    (r"\.adaLN_modulation\.1\.", ".modulation."),
)


def with_sizes(settings: CubeSettings, folder: Path) -> CubeSettings:
    if not settings.image_size:
        raise InputError("LeWM's checkpoint sees pixels, so it goes with --preset paper.")
    config = read_json(folder / CONFIG)
    try:
        encoder, predictor = config["encoder"], config["predictor"]
        width, blocks, heads = _VIT_SIZES[encoder["size"]]
        sizes = {
            "image_size": encoder["image_size"],
            "patch": encoder["patch_size"],
            "latent": predictor["input_dim"],
            "projector": config["projector"]["hidden_dim"],
            "context": predictor["num_frames"],
            "width": predictor["hidden_dim"],
            "blocks": predictor["depth"],
            "heads": predictor["heads"],
            "head_width": predictor["dim_head"],
            "hidden": predictor["mlp_dim"],
            "action_hidden": 4 * config["action_encoder"]["emb_dim"],
        }
        return changed(settings, {"encoder_width": width, "encoder_blocks": blocks, "encoder_heads": heads, **sizes})
    except (KeyError, TypeError, InputError) as error:
        raise InputError(f"{folder / CONFIG} does not give LeWM's sizes: {error!r}") from error


def import_world_model(folder: Path, settings: CubeSettings) -> LeWM:
    """Every tensor must be there, with its shape, and no other. The actions' statistics are not part of the file."""
    weights, theirs = read_foreign(folder / WEIGHTS, _RENAMES)
    for name in [name for name in weights if ".attn.q." in name]:  # timm fuses the three projections.
        parts = [name.replace(".q.", f".{part}.") for part in "qkv"]
        if all(part in weights and weights[part].shape == weights[name].shape for part in parts):
            fused = name.replace(".q.", ".qkv.")
            weights[fused] = torch.cat([weights.pop(part) for part in parts])
            theirs[fused] = theirs[name]
    convolution = "action_encoder.0.weight"  # Its kernel has a size of one, so ours is a linear layer.
    if convolution in weights:
        weights[convolution] = weights[convolution].squeeze(-1)
    model = LeWM(settings)
    expected = {name: tensor for name, tensor in model.state_dict().items() if not re.match("action_(mean|dev)", name)}
    require_fit(weights, theirs, expected, f"{folder / WEIGHTS} does not fit {CONFIG}")
    model.load_state_dict(weights, strict=False)
    return model


class Column:
    """Rows of an HDF5 array in any order. Each process opens the file for itself."""

    def __init__(self, path: Path, name: str) -> None:
        self._path = path
        self._name = name
        self._open: dict[int, Any] = {}  # The open array, by the id of the process.

    def __reduce__(self) -> tuple[type[Column], tuple[Path, str]]:
        return Column, (self._path, self._name)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        try:
            if os.getpid() not in self._open:
                self._open[os.getpid()] = h5py.File(self._path, rdcc_nbytes=256 << 20)[self._name]
            values = [self._open[os.getpid()][row] for row in rows.ravel().tolist()]
        except OSError as error:
            raise InputError(f"Cannot read {self._name} in {self._path}: {error}") from error
        return np.reshape(values, (*rows.shape, *values[0].shape))


def read_dataset(path: Path, settings: CubeSettings) -> Episodes:
    """Pixels stay on disk."""
    side = settings.image_size
    shapes: dict[str, tuple[int, ...]] = {"action": (ACTION,), "qpos": (21,), "qvel": (20,)}
    if side:
        shapes["pixels"] = (side, side, 3)
    else:
        shapes["observation"] = (28,)
    try:
        with h5py.File(path) as file:
            first, lengths = _episode_spans(file, path, shapes)
            columns = {name: file[name][:].astype(dtype) for name, dtype in _DTYPES.items() if name in shapes}
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read the data set {path}: {error}") from error
    columns["action"][first + lengths - 1] = 0.0  # Nothing follows an episode's last row.
    for name, values in columns.items():
        bad_rows = np.flatnonzero(~np.isfinite(values).all(axis=1))
        if len(bad_rows):
            raise InputError(f"{path} has a value of {name} that is not finite, in row {bad_rows[0]}.")
    frames = Column(path, "pixels") if side else columns["observation"]
    return Episodes(first, lengths, columns["action"], columns["qpos"], columns["qvel"], frames)


def _episode_spans(file: h5py.File, path: Path, shapes: dict[str, tuple[int, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """Each episode's first row and length, after checking that the columns have those rows, in the `shapes` given."""
    missing = [name for name in ("ep_len", "ep_offset", *shapes) if not isinstance(file.get(name), h5py.Dataset)]
    if missing:
        raise InputError(f"{path} lacks the columns {', '.join(missing)}.")
    lengths = np.asarray(file["ep_len"], np.int64).ravel()
    first = np.asarray(file["ep_offset"], np.int64).ravel()
    if not len(first) or (lengths < 1).any() or not np.array_equal(first, np.cumsum(lengths) - lengths):
        raise InputError(f"In {path}, ep_len and ep_offset do not describe episodes laid end to end.")
    for name, shape in shapes.items():
        wanted = (int(lengths.sum()), *shape)
        if file[name].shape != wanted:
            raise InputError(f"{path} has {name} as {file[name].shape} instead of {wanted}.")
    if "pixels" in shapes and file["pixels"].dtype != np.uint8:
        raise InputError(f"{path} has pixels as {file['pixels'].dtype} instead of uint8.")
    return first, lengths
