"""A run folder: `run.json` (settings, data, curves) and the weights. See docs/conventions.md."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

from world4scorer.errors import InputError
from world4scorer.jobs.files import read_document, write_document
from world4scorer.scene.caveats import Caveats
from world4scorer.settings import Settings

FORMAT, VERSION = "training run", 1
INDEX, WEIGHTS, RESUME = "run.json", "planner.safetensors", "resume.safetensors"
_TOWN_SOURCE = "the built-in town"  # As run.json has it.


def read_run(folder: Path) -> tuple[Settings, dict[str, Any]]:
    needed = ("finished", "losses", "validation", "data.training_logs", "data.validation_logs")
    content = read_document(folder / INDEX, FORMAT, VERSION, needed)
    try:
        return Settings.from_json(content["settings"]), content
    except (KeyError, TypeError, AttributeError, InputError) as error:
        raise InputError(f"{folder / INDEX} has unusable settings: {error}") from error


def trained_on_drawings(run: dict[str, Any]) -> bool:
    """From the content of `run.json`. The town's pictures are drawn too, although they are stored as files."""
    source = run["data"].get("source", {})
    return source.get("cameras") == "drawn" or source.get("kind") == _TOWN_SOURCE


def run_caveats(run: dict[str, Any]) -> Caveats:
    """Those that hold wherever the run is used, from the content of `run.json`."""
    return Caveats(unfinished=not run["finished"])


def weights_digest(run: Path) -> str:
    """Of a run's folder, or of an exported file."""
    return hashlib.sha256((run / WEIGHTS if run.is_dir() else run).read_bytes()).hexdigest()


def write_run(folder: Path, content: dict[str, Any]) -> None:
    write_document(folder / INDEX, FORMAT, VERSION, content)
