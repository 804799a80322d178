"""The authors' checkpoint in, and the fast path and ONNX out, against a plain forward pass."""

import os
import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest
import spec_network
import torch
from PIL import Image

import world4scorer as w4s
from world4scorer.formats.torch_files import read_state_dict
from world4scorer.model.encoder import _attend
from world4scorer.planner.released import import_checkpoint
from world4scorer.settings import make_settings

SMALL = make_settings("paper", image_size=(70, 42))


class Hostile:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


@pytest.fixture(scope="module")
def weights():
    torch.manual_seed(0)
    return spec_network.random_weights(patches=15)


@pytest.fixture(scope="module")
def imported(weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    state = OrderedDict((f"agent._drivor_model.{name}", tensor) for name, tensor in weights.items())
    state._metadata = {}
    torch.save({"epoch": 23, "state_dict": state, "hyper_parameters": Hostile(folder / "ran")}, folder / "theirs.ckpt")
    assert not import_checkpoint(folder / "theirs.ckpt", folder / "run", SMALL)
    assert not (folder / "ran").exists()
    return folder / "run"


@pytest.fixture(scope="module")
def frame(weights):
    """An observation, and what the plain pass makes of it."""
    images = np.random.default_rng(0).integers(256, size=(4, 90, 160, 3), dtype=np.uint8)
    resized = torch.tensor(np.array([Image.fromarray(image).resize((70, 42)) for image in images])) / 255
    normalised = (resized - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    status = torch.tensor([0, 0, 0, 5.0, 0.1, -0.4, 0.2, 0, 0, 1, 0])
    plain = spec_network.forward(weights, normalised.permute(0, 3, 1, 2), status)
    return w4s.Observation(list(images), w4s.EgoState(5.0, 0.1, -0.4, 0.2), "right"), plain


def assert_agrees(planner, frame, tolerance):
    pools = planner.propose([frame[0]])
    np.testing.assert_allclose(pools.candidates[0], frame[1][0], atol=tolerance)
    np.testing.assert_allclose(pools.logits[0], frame[1][1], atol=tolerance)


def test_the_documented_names_add_up_to_the_released_checkpoint(weights):
    assert (len(weights), sum(tensor.numel() for tensor in weights.values()) + (3936 - 15) * 384) == (431, 35_520_926)


def test_an_imported_checkpoint_computes_what_the_plain_pass_does(imported, frame):
    assert frame[1][1].std(dim=0).min() > 0.02  # Candidates differ by more than the tolerances.
    assert_agrees(w4s.Planner.load(imported, exact=True), frame, 1e-4)
    assert_agrees(w4s.Planner.load(imported), frame, 0.02)


def test_attention_in_blocks_of_queries_is_attention():
    parts = torch.randn(3, 2, 3, 1100, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    for kept in (16, None):
        queries, keys, values = parts[0, :, :, :kept], parts[1], parts[2]
        plain = torch.nn.functional.scaled_dot_product_attention(queries.float(), keys.float(), values.float())
        torch.testing.assert_close(_attend(queries, keys, values).float(), plain, atol=0.01, rtol=0)


def test_the_exported_file_agrees_too_and_needs_no_torch(imported, frame, tmp_path, w4s_command):
    assert w4s_command("export", imported, tmp_path / "planner.onnx")[0] == 0
    assert_agrees(w4s.Planner.load(tmp_path / "planner.onnx"), frame, 1e-4)
    assert os.fsencode(w4s.__path__[0]) not in (tmp_path / "planner.onnx").read_bytes()
    program = (
        "import sys; sys.modules['torch'] = None; import numpy as np, world4scorer as w;"
        "planner = w.Planner.load(sys.argv[1]);"
        "assert planner.plan(w.Observation(np.zeros((4, 9, 9, 3), 'u1'), w.EgoState(1.0))).poses.shape == (8, 3)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "planner.onnx"], check=True)
    (tmp_path / "planner.onnx").write_bytes(b"not a model")
    with pytest.raises(w4s.InputError, match="Cannot read the ONNX file"):
        w4s.Planner.load(tmp_path / "planner.onnx")


def test_a_tiny_run_exports(run, town_scenes, tmp_path, w4s_command):
    assert w4s_command("export", run, tmp_path / "tiny.onnx")[0] == 0
    seen = [w4s.observe(scene) for scene in list(town_scenes.values())[:3]]
    for ours, exported in zip(*(w4s.Planner.load(path).propose(seen) for path in (run, tmp_path / "tiny.onnx"))):
        np.testing.assert_allclose(exported, ours, atol=1e-4)
    assert w4s.Planner.load(tmp_path / "tiny.onnx").drawings_only


def test_import_is_strict(weights, tmp_path, w4s_command):
    changed = {**weights, "extra.weight": torch.zeros(1), "hist_encoding.weight": torch.zeros(256, 13)}
    del changed["scene_embeds"]
    torch.save(changed, tmp_path / "theirs.pth")
    error, _ = w4s_command("import", tmp_path / "theirs.pth", tmp_path / "run", "--set", "image_size=[70,42]")
    for fault in ("lacks encoder.scene_tokens", "unknown extra.weight", "hist_encoding.weight as (256, 13)"):
        assert fault in error
    (tmp_path / "theirs.pth").write_bytes((tmp_path / "theirs.pth").read_bytes()[:9999])
    assert "not a readable torch checkpoint" in w4s_command("import", tmp_path / "theirs.pth", tmp_path / "run")[0]
    assert not (tmp_path / "run").exists()


def test_views_and_half_types_are_read_as_torch_reads_them(tmp_path):
    base = torch.randn(6, 5)
    tensors = {"view": base[1::2, 2:].T, "half": base.half(), "brain": base.bfloat16(), "scalar": base[2, 2]}
    torch.save(tensors, tmp_path / "t.pth")
    np.testing.assert_equal(
        read_state_dict(tmp_path / "t.pth"), {name: x.float().numpy() for name, x in tensors.items()}
    )


def test_a_tensor_cannot_reach_outside_its_storage(tmp_path):
    class Reaching:
        def __reduce__(self):
            rebuild, (storage, *_) = torch.zeros(16).__reduce_ex__(2)
            return rebuild, (storage, 0, (5,), (2**60,), False, OrderedDict())

    torch.save({"far": Reaching()}, tmp_path / "t.pth")
    with pytest.raises(w4s.InputError, match="far does not fit its storage"):
        read_state_dict(tmp_path / "t.pth")
