"""`w4s import`: the authors' released NAVSIM checkpoint as one of our runs."""

from __future__ import annotations

import hashlib
from pathlib import Path

from world4scorer.formats.navsim_results import COLUMNS
from world4scorer.model.checkpoint import save_tensors
from world4scorer.model.foreign_weights import read_foreign, require_fit
from world4scorer.planner.networks import make_network
from world4scorer.planner.run_files import WEIGHTS, RunData, new_run, write_run
from world4scorer.planner.run_folder import open_run
from world4scorer.settings import Settings

RELEASED_SHA256 = "22604f83dda8a2bd2dd05356fca8457f0c7dc78439f47db396e5c85d74971a44"
# These turn the authors' tensor names into ours, and are applied in order.
_RENAMES = (
    (r"^agent\._drivor_model\.", ""),
    (r"^scene_embeds$", "encoder.scene_tokens"),
    (r"^image_backbone\.model\.lora_vit\.", "encoder.backbone."),
    (r"^image_backbone\.neck\.", "encoder.neck."),
    (r"^hist_encoding\.", "ego_encoder."),
    (r"^init_feature\.weight$", "generator.queries"),
    (r"^trajectory_decoder\.layers\.", "generator.blocks."),
    (r"^traj_head\.0\.mlp\.", "generator.head."),
    (r"^pos_embed\.", "predictor.query."),
    (r"^future_predictor\.predictor\.layers\.", "predictor.blocks."),
    (r"^future_predictor\.out_norm\.", "predictor.norm."),
    (r"^future_predictor\.realized_head\.", "future_readout."),
    *((rf"^scorer\.pred_score\.{theirs}\.", f"score_heads.{ours}.") for ours, theirs in COLUMNS["v1"].items()),
    (r"\.self_attn_norm\.", ".self_norm."),
    (r"\.cross_attn_norm_q\.", ".query_norm."),
    (r"\.cross_attn_norm_kv\.", ".scene_norm."),
    (r"\.(self|cross)_attn\.attn\.", r".\1_attention."),
    (r"^((?:generator|predictor)\.blocks\.\d+)\.mlp\.", r"\1."),
)


def import_checkpoint(path: Path, folder: Path, settings: Settings, overwrite: bool = False) -> bool:
    """Every tensor must be there, with its shape, and no other. Returns whether the file is the released one."""
    weights, theirs = read_foreign(path, _RENAMES)
    expected = make_network(settings).state_dict()
    require_fit(weights, theirs, expected, f"{path} does not fit preset {settings.preset.name}")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    source = {"kind": "imported checkpoint", "sha256": digest}
    record = new_run(settings, RunData(source=source, training_logs=[], validation_logs=[]))
    with open_run(folder, record, overwrite, inputs=[path]):
        save_tensors(folder / WEIGHTS, weights)
        record["finished"] = True
        write_run(folder, record)
    return digest == RELEASED_SHA256
