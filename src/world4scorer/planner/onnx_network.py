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
    """What an exported file says of itself. ONNX's metadata are texts."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "settings": json.dumps(settings.to_json()),
        "trained_on_drawings": json.dumps(trained_on_drawings),
        "caveats": json.dumps(caveats.to_json()),
    }


class OnnxNetwork:
    def __init__(self, path: Path, device: str | None = None) -> None:
        import onnxruntime

        providers = ["CPUExecutionProvider"]
        if device != "cpu" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, "CUDAExecutionProvider")
        content = path.read_bytes()
        try:
            self._session = onnxruntime.InferenceSession(content, providers=providers)
        except Exception as error:  # Its errors share no base class.
            raise InputError(f"Cannot read the ONNX file {path}: {error}") from error
        stated = self._session.get_modelmeta().custom_metadata_map
        if stated.get("format") != FORMAT:
            raise InputError(f"{path} was not written by `w4s export`.")
        if stated.get("version") != VERSION:
            raise InputError(
                f"{path} has format version {stated.get('version')}; this release reads version {VERSION}."
            )
        self.settings = Settings.from_json(json.loads(stated["settings"]))
        self.trained_on_drawings = stated.get("trained_on_drawings") == "true"
        self.caveats = Caveats.from_json(json.loads(stated.get("caveats", "{}")))

    def predict(self, images: np.ndarray, status: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        frames = [
            self._session.run(None, {"images": images[row : row + 1], "status": status[row : row + 1]})
            for row in range(len(images))
        ]
        candidates, logits, states = (np.concatenate(outputs) for outputs in zip(*frames))
        return candidates, logits, states
