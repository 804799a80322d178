import shutil
from pathlib import Path

import pytest


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The evaluation names its scenes and its run relative to this folder."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "version-1", tmp_path / "moved hére"))
