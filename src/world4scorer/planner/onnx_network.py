"""An exported planner, run by ONNX Runtime with no torch."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from world4scorer.errors import InputError
from world4scorer.scene.caveats import NO_CAVEATS, Caveats
from world4scorer.settings import Settings

FORMAT, VERSION = "exported planner", "1"


def metadata(settings: Settings, trained_on_drawings: bool = False, caveats: Caveats = NO_CAVEATS) -> dict[str, str]:
    about = {"settings": settings.to_json(), "trained_on_drawings": trained_on_drawings, "caveats": caveats.to_json()}
    return {"format": FORMAT, "version": VERSION, **{name: json.dumps(value) for name, value in about.items()}}


class OnnxNetwork:
    def __init__(self, path: Path, device: str | None = None) -> None:
        import onnxruntime

        on_gpu = device != "cpu" and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
        providers = ["CUDAExecutionProvider"] * on_gpu + ["CPUExecutionProvider"]
        content = path.read_bytes()
        try:
            self._session = onnxruntime.InferenceSession(content, providers=providers)
        except Exception as error:  # Its errors share no base class.
            raise InputError(f"Cannot read the ONNX file {path}: {error}") from error
        about = self._session.get_modelmeta().custom_metadata_map
        if about.get("format") != FORMAT:
            raise InputError(f"{path} was not written by `w4s export`.")
        if about.get("version") != VERSION:
            raise InputError(f"{path} has format version {about.get('version')}; this release reads version {VERSION}.")
        self.settings = Settings.from_json(json.loads(about["settings"]))
        self.trained_on_drawings = about.get("trained_on_drawings") == "true"
        self.caveats = Caveats.from_json(json.loads(about.get("caveats", "{}")))

    def predict(self, images: np.ndarray, status: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        frames = [
            self._session.run(None, {"images": seen[None], "status": own[None]}) for seen, own in zip(images, status)
        ]
        candidates, logits, states = (np.concatenate(outputs) for outputs in zip(*frames))
        return candidates, logits, states
