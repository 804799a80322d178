"""The training step at the paper's size on fake CUDA tensors, which have shapes, types and a device but no values."""

import weakref
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest
import torch
from examples_of import examples_of
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from world4scorer.planner.networks import make_network
from world4scorer.settings import RECIPES, make_settings
from world4scorer.training import memory
from world4scorer.training.batches import Batches
from world4scorer.training.labeller import Labeller
from world4scorer.training.module import Training

pytestmark = pytest.mark.skipif(not torch.version.cuda, reason="fake CUDA tensors need a torch built with CUDA")


class Peak(TorchDispatchMode):
    """The most bytes that the storages made under it held at once."""

    def __init__(self):
        super().__init__()
        self.live, self.most = {}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        given = {id(part.untyped_storage()) for part in tree_leaves(args) if torch.is_tensor(part)}
        for storage in (part.untyped_storage() for part in tree_leaves(result) if torch.is_tensor(part)):
            if id(storage) not in self.live and id(storage) not in given:
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage))
        self.most = max(self.most, sum(self.live.values()))
        return result


@pytest.fixture
def fake_step(town_scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.amp.common.amp_definitely_not_available", lambda: False)

    def labels(self, plans, _batch):
        columns = len(self._recipe.heads)
        (future := Future()).set_result(np.zeros((*plans.shape[:2], columns), np.float32))
        return future

    def fused_attention(queries, keys, values):
        return torch.ops.aten._scaled_dot_product_efficient_attention(queries, keys, values, None, True)[0]

    monkeypatch.setattr(Labeller, "start", labels)
    # With no real GPU to ask, torch would take its plain attention, which keeps all the weights.
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", fused_attention)

    def step(settings, size, spoil=lambda batch: batch):
        """The losses, and the peak of what the batch and the forward pass hold."""
        examples = examples_of(town_scenes, size, settings, tmp_path, use_cache=False)
        training = Training(make_network(settings), Batches(examples, size), 1, 1)
        real = training.batches[0]
        torch.manual_seed(0)
        with FakeTensorMode(allow_non_fake_inputs=True):

            def on_gpu(tensor):
                return torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda:0")

            for module in training.network.modules():
                for name, tensor in list(module.named_parameters(recurse=False)):
                    setattr(module, name, torch.nn.Parameter(on_gpu(tensor), tensor.requires_grad))
                for name, tensor in list(module.named_buffers(recurse=False)):
                    setattr(module, name, on_gpu(tensor))
            with Peak() as peak, torch.autocast("cuda", torch.float16, enabled=settings.preset.mixed_precision):
                losses = training.losses(spoil(real.map(on_gpu)))
                return {name: loss.value for name, loss in losses.items()}, peak.most

    return step


def at_full_size(recipe, **changes):
    return make_settings("paper", recipe, teacher="thumbnail", batch=2, grid_mask=0.0, **changes)


@pytest.mark.parametrize(("recipe", "half"), [*((recipe, True) for recipe in RECIPES), ("paper", False)])
def test_every_loss_is_computed_on_the_gpu_and_the_memory_is_as_estimated(fake_step, recipe, half):
    settings = at_full_size(recipe, mixed_precision=half)
    losses, peak = fake_step(settings, 2)
    assert {"imitation", "score"} < set(losses)
    assert {(loss.device.type, loss.dtype, loss.requires_grad) for loss in losses.values()} == {
        ("cuda", torch.float32, True)
    }
    assert 2 * memory.sample_bytes(settings.preset) == pytest.approx(peak, rel=0.15)


def test_a_tensor_left_on_the_cpu_would_be_caught(fake_step):
    with pytest.raises(RuntimeError, match="device"):
        fake_step(
            at_full_size("paper", image_size=(56, 28)), 2, lambda batch: replace(batch, targets=torch.zeros(2, 2, 8, 3))
        )


def test_every_tensor_of_a_batch_goes_to_the_gpu_and_its_rows_and_mirror_flags_stay(town_scenes, tmp_path):
    settings = make_settings("tiny", "spatial", batch=2, future_weight=1.0)
    batches = Batches(examples_of(town_scenes, 2, settings, tmp_path), 2)
    moved = Training(make_network(settings), batches, 1, 1).transfer_batch_to_device(
        batches[0], torch.device("meta"), 0
    )
    parts = [value for record in (moved, moved.bank, moved.future, moved.mined) for value in vars(record).values()]
    assert [part.device.type for part in parts if torch.is_tensor(part)] == ["meta"] * 12
    assert (type(moved.rows), type(moved.mirrored)) == (np.ndarray, np.ndarray)
