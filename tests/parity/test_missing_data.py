"""A checkout on its own still checks parity, and CI never passes by skipping."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
def test_generated(mini):
    assert (mini / "golden/v1.npz").is_file()

def test_recorded(shared):
    shared("real/av2_as_navsim")
"""


@pytest.mark.parametrize(("ci", "outcome"), [("", "1 passed, 1 skipped"), ("true", "1 failed, 1 passed")])
def test_recorded_data_that_is_missing_skips_but_not_in_ci(tmp_path, ci, outcome):
    ours, copy = Path(__file__).parents[1], tmp_path / "checkout/tests"
    shutil.copytree(ours / "data", copy / "data")
    shutil.copy(ours / "conftest.py", copy)
    (copy / "test_data.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "--basetemp", tmp_path / "scratch"]
    done = subprocess.run(command, cwd=copy, env={**os.environ, "CI": ci}, capture_output=True, text=True)
    assert outcome in done.stdout.splitlines()[-1]
