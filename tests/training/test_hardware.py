"""What a first run on a cluster meets, with the machine simulated."""

import shutil
import time

import pytest
import torch

import world4scorer as w4s
from world4scorer.model.precision import device_for, full_precision
from world4scorer.settings import make_settings
from world4scorer.training import hardware
from world4scorer.training.batches import Batches
from world4scorer.training.launch import processes_to_start
from world4scorer.training.module import Training
from world4scorer.training.run import train

TINY = make_settings("tiny", steps=4, checks=1, batch=4)


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


@pytest.fixture
def images_unread(monkeypatch):
    monkeypatch.setattr("world4scorer.training.data.check_scenes", lambda *_: pytest.fail("The images were checked."))


@pytest.mark.parametrize(
    ("preset", "gib", "size"),
    [
        ("paper", 79, 16),
        ("paper", 39, 16),
        ("paper", 23, 8),
        ("paper", 11, 4),
        ("bench2drive", 23, 8),
        ("fast", 11, 16),
    ],
)
def test_the_device_batch_fits_the_card(monkeypatch, preset, gib, size):
    monkeypatch.setattr(hardware, "_free_bytes", lambda _: gib << 30)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "A GPU")
    fitted = hardware.fit_hardware(make_settings(preset).preset, "cuda:0")
    assert (fitted.device_batch, fitted.precision) == (size, "float16")


def test_running_out_of_memory_names_the_setting_with_which_the_run_goes_on(town_scenes, tmp_path, monkeypatch):
    real = Training.losses

    def losses(self, batch):
        if len(batch.rows) > 2:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
        return real(self, batch)

    monkeypatch.setattr(Training, "losses", losses)
    with pytest.raises(w4s.InputError, match="same command with --set device_batch=2"):
        train(town_scenes, tmp_path, TINY)
    assert train(town_scenes, tmp_path, make_settings("tiny", steps=4, checks=1, batch=4, device_batch=2))["finished"]


def test_a_gpu_preset_starts_on_a_cpu_only_when_asked(no_gpu, images_unread, town_scenes, tmp_path, w4s_command):
    assert "needs a GPU" in w4s_command("train", town_scenes.path, tmp_path / "run")[0]
    assert "no cuda device" in w4s_command("train", town_scenes.path, tmp_path, "--preset=tiny", "--device=cuda")[0]
    assert not list(tmp_path.iterdir())
    assert hardware.choose_device(make_settings("paper").preset, "cpu") == "cpu"


def test_apples_gpu_is_chosen_for_the_vit_and_stays_in_float32(no_gpu, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: pytest.fail("torch 2.0 has no autocast there."))
    assert [device_for(make_settings(name).preset) for name in ("paper", "tiny")] == ["mps", "cpu"]
    assert hardware.fit_hardware(make_settings("paper").preset, "mps").precision == "float32"
    full_precision(torch.device("mps"))


@pytest.mark.parametrize(("gpus", "used"), [(1, 1), (8, 8), (6, 4)])
def test_as_many_gpus_are_used_as_the_batch_divides_among(monkeypatch, gpus, used):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert (processes_to_start("cuda:0", 64), processes_to_start("cpu", 64)) == (used, 1)


def test_dockers_shared_memory_is_refused_before_any_work(images_unread, town_scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(64 << 20, 0, 64 << 20))
    with pytest.raises(w4s.InputError, match="--shm-size"):
        train(town_scenes, tmp_path, make_settings("paper"), device="cpu", use_cache=False)


@pytest.mark.parametrize(("cores", "processes", "enough"), [(1, 1, False), (8, 1, True), (8, 8, False), (48, 8, True)])
def test_too_few_cores_for_a_gpu_are_named(monkeypatch, cores, processes, enough):
    monkeypatch.setattr(hardware, "usable_cores", lambda: cores)
    monkeypatch.setattr(hardware, "from_all", lambda value: [value] * processes)
    monkeypatch.setattr(hardware, "_free_bytes", lambda _: 80 << 30)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "A GPU")
    paper = make_settings("paper").preset
    fault = hardware.cores_fault(paper, hardware.fit_hardware(paper, "cuda:0"))
    assert fault is None if enough else "--cpus-per-task 6" in fault


def test_a_node_without_internet_fails_first(images_unread, town_scenes, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.create_model", offline)
    with pytest.raises(w4s.InputError, match="w4s doctor --fetch"):
        train(town_scenes, tmp_path, make_settings("small"))


def test_a_slow_loader_counts_as_waiting_and_a_slow_backward_pass_does_not(town_scenes, tmp_path, monkeypatch):
    """On a clock that moves only when told to: by 1 s for each batch that is loaded, and 3 s for each backward pass."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def taking(seconds, function):
        def call(*arguments):
            now[0] += seconds
            return function(*arguments)

        return call

    monkeypatch.setattr(Batches, "__getitem__", taking(1, Batches.__getitem__))
    monkeypatch.setattr(Training, "backward", taking(3, Training.backward))
    record = train(
        town_scenes, tmp_path, make_settings("tiny", steps=4, checks=1, batch=4, device_batch=2), device="cpu"
    )
    assert (record["waiting"], record["samples_per_s"]) == ({"labels": 0, "data": 0.25}, 0.5)
