import json
import subprocess
import sys

import pytest
import torch

from world4scorer.doctor import examination
from world4scorer.doctor.sample import check_scorer, unpack_sample
from world4scorer.model import encoder

BARE = (
    "import sys; sys.modules.update(shapely=None, libsumo=None, pyproj=None); from world4scorer.cli import main; main()"
)


def test_a_sound_machine_passes_without_shapely_sumo_or_a_download(tmp_path, monkeypatch):
    for name, value in {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}.items():
        monkeypatch.setenv(name, value)
    done = subprocess.run([sys.executable, "-c", BARE, "doctor", "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    found = json.loads(done.stdout)
    assert (found["scorer"]["plans"], found["scorer"]["differing"], found["faults"]) == (640, 0, [])
    assert found["training"]["resumed"]
    assert found["navtrain_hours"] is None  # A miniature says nothing of that.
    assert found["planning"]["network_ms"] > 0


def test_one_wrong_outcome_is_counted(tmp_path):
    store, official = unpack_sample(tmp_path)
    official["v2.lk"][3, 7] = 1 - official["v2.lk"][3, 7]
    assert check_scorer(store, official)[:2] == (640, 1)


def test_a_wrong_half_precision_kernel_and_a_crash_are_named_with_what_to_do(monkeypatch, w4s_command):
    real = encoder._attend

    def attend(queries, keys, values):
        return real(queries, keys, values) * (1 if queries.dtype == torch.float32 else -1)

    def crash(*_):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("world4scorer.model.precision.half_type", lambda _: torch.bfloat16)
    monkeypatch.setattr(encoder, "_attend", attend)
    monkeypatch.setattr(examination, "try_training", crash)
    status, printed = w4s_command("doctor")
    assert status == 1
    for advice in ("--set mixed_precision=false", "--exact", "TORCHDYNAMO_DISABLE=1"):
        assert advice in printed


@pytest.mark.skipif(torch.cuda.is_available() or torch.backends.mps.is_available(), reason="this machine has a GPU")
def test_a_gpu_that_torch_cannot_use_is_a_fault(monkeypatch):
    monkeypatch.setattr(examination, "_driver", lambda: "470.57")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    unseen, needed = examination.examine("paper").faults
    assert "The driver sees a GPU, and torch does not" in unseen
    assert "Preset paper needs a GPU" in needed
