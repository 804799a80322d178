"""An examination as text, and as JSON."""

from __future__ import annotations

import json
import math
from dataclasses import asdict
from typing import Any

from world4scorer.doctor.examination import Examination


def as_text(result: Examination) -> str:
    lines = [
        ", ".join(f"{name} {version}" for name, version in result.versions.items()),
        f"Cores: {result.cores}. GPUs: {result.gpus}. {result.no_gpu or ''}".strip(),
    ]
    if scorer := result.scorer:
        lines.append(f"Scorer: {scorer.plans - scorer.differing} of {scorer.plans} plans equal the official devkit's.")
    if result.hardware and result.batch:
        lines.append(f"Preset {result.preset}: {result.hardware.describe(result.batch)}.")
    for name, step in result.steps.items():
        memory = "" if step.peak_gib is None else f", {step.peak_gib:.1f} GiB"
        agreement = "" if name == "float32" else f"; cosine with float32's gradient {step.cosine:.4f}"
        lines.append(f"  A {name} step of {step.device_batch}: {step.samples_per_s:.1f} samples/s{memory}{agreement}")
    if training := result.training:
        lines.append(
            f"Training from JPEG files: {training.samples_per_s:.1f} samples/s, waiting "
            f"{training.waiting_for_data:.1%} of the time for data and {training.waiting_for_labels:.1%} for labels."
        )
        if training.resumed:
            lines.append("  It saved on a signal, and resumed.")
    if result.navtrain_hours:
        lines.append(f"  At that pace, navtrain would take {result.navtrain_hours:.1f} hours on one such GPU.")
    if planning := result.planning:
        lines.append(
            f"Planning: {planning.network_ms:.1f} ms for the network, {planning.files_to_plan_ms:.1f} ms from JPEG "
            f"files to a plan. Its logits are within {planning.logit_error:.4f} of float32's."
        )
    lines += [f"FAULT: {fault}" for fault in result.faults] or ["No fault was found."]
    return "\n".join(lines)


def as_json(result: Examination) -> str:
    return json.dumps({"format": "examination", "version": 1, **_plain(asdict(result))}, indent=1)


def _plain(value: Any) -> Any:
    """Records keep their fields' names, and a number that is not finite becomes null."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: _plain(entry) for name, entry in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
