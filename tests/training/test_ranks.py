"""Real launches: two processes against one, and a run killed outright."""

import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import world4scorer as w4s
from world4scorer.evaluation.evaluate import evaluate
from world4scorer.prepare.prepare import prepare
from world4scorer.settings import make_settings
from world4scorer.training.run import train

W4S = Path(sys.executable).with_name("w4s")
MAIN = "import world4scorer.cli as c; c.main()"
WITH_LOADER = f"import world4scorer.training.examples as e; e.CACHE_BYTES = 0; {MAIN}"
ENDLESS = ["--preset=tiny", "--steps=100000", "--set=batch=4", "--set=checks=1"]
OWN_GROUP = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
# The paper's network in miniature. Adam with a large rate would magnify any difference between the updates.
SMALL = [
    *("image_size=[28,14]", "pretrained=false", "teacher=thumbnail", "hidden=32", "width=32", "batch=4", "steps=3"),
    *("checks=1", "dropout=0", "drop_path=0", "grid_mask=0", "mixed_precision=false", "warm_up=0"),
]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(*arguments):
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    subprocess.run([sys.executable, *launcher, "--no-python", W4S, *map(str, arguments)], check=True, timeout=300)


def srun(*arguments, program=(W4S,)):
    """Two tasks on two "machines", with the variables that srun sets."""
    shared = {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0", "SLURM_NODELIST": "127.0.0.1"}
    shared.update(SLURM_JOB_NAME="job", SLURM_NTASKS_PER_NODE="1", MASTER_PORT=str(free_port()), **os.environ)
    ranks = [{**shared, "SLURM_PROCID": rank, "SLURM_NODEID": rank} for rank in "01"]
    tasks = [subprocess.Popen([*program, *map(str, arguments)], env=environment) for environment in ranks]
    try:
        assert [task.wait(300) for task in tasks] == [0, 0]
    finally:
        for task in tasks:
            task.kill()


@pytest.fixture(scope="module")
def alone(town_scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return train(town_scenes, folder, make_settings("paper", None, SMALL)), load_file(folder / "planner.safetensors")


@pytest.mark.parametrize("launch", [torchrun, srun])
def test_two_processes_make_the_same_updates_as_one(launch, alone, town_scenes, tmp_path):
    launch("train", town_scenes.path, tmp_path, *(f"--set={change}" for change in SMALL))
    record, weights = alone
    together = load_file(tmp_path / "planner.safetensors")
    # Each step moves a weight by about 5e-5. Adam turns rounding into whole steps only where the gradient is zero.
    apart = torch.cat(
        [(together[name] - weights[name]).flatten() for name in weights if "linear_" in name or "backbone" not in name]
    )
    assert (apart.abs() > 1e-6).float().mean() < 0.005
    validation = json.loads((tmp_path / "run.json").read_text())["validation"]
    assert validation[0]["pdms"] == pytest.approx(record["validation"][0]["pdms"], abs=0.01)


def test_recipe_spatial_makes_the_same_updates_on_two_processes_as_on_one(town_scenes, tmp_path):
    """With the ViT, since batch normalisation would see other samples on each process."""
    changes = [*SMALL, "recipe=spatial", "mirror=true"]
    record = train(town_scenes, tmp_path / "one", make_settings("paper", None, changes))
    srun("train", town_scenes.path, tmp_path / "two", *(f"--set={change}" for change in changes))
    one, two = (load_file(tmp_path / name / "planner.safetensors") for name in ("one", "two"))
    for part in ("layout.", "generator.", "predictor.", "score_"):
        apart = torch.cat([(two[name] - one[name]).flatten() for name in one if name.startswith(part)])
        assert (apart.abs() > 1e-6).float().mean() < 0.005, part
    together = json.loads((tmp_path / "two/run.json").read_text())
    assert set(together["losses"][0]) == {"step", "imitation", "score", "bank", "mined", "layout"}
    assert together["validation"][0]["pdms"] == pytest.approx(record["validation"][0]["pdms"], abs=0.01)


def test_sharded_preparation_and_evaluation_give_the_same_files(town, town_scenes, run, tmp_path):
    srun("prepare", town, tmp_path / "scenes")
    sharded = w4s.open_scenes(tmp_path / "scenes")
    assert (sharded.digest, list(sharded)) == (town_scenes.digest, list(town_scenes))
    assert not list(sharded.path.glob(".parts*"))
    srun("evaluate", run, sharded.path, "--out", tmp_path / "two")
    assert (
        evaluate([run], sharded, tmp_path / "one")["planners"]
        == json.loads((tmp_path / "two/results.json").read_text())["planners"]
    )
    assert len(list(tmp_path.glob("two/world4scorer/pools/.done-*"))) == 2


def test_a_run_killed_at_a_random_moment_resumes_to_the_same_weights(town_scenes, tmp_path):
    changes = ["steps=40", "checks=20", "batch=8", "dropout=0.1", "grid_mask=0.7"]
    command = [W4S, "train", town_scenes.path, tmp_path / "killed", "--preset=tiny", *(f"--set={c}" for c in changes)]
    with subprocess.Popen(command) as job:
        while not (tmp_path / "killed/resume.safetensors").exists():
            assert job.poll() is None
            time.sleep(0.005)
        time.sleep(random.Random(0).uniform(0.1, 0.4))
        job.kill()
    assert 0 < load_file(tmp_path / "killed/resume.safetensors")["step"] < 40
    for name in ("killed", "whole"):
        train(town_scenes, tmp_path / name, make_settings("tiny", None, changes), threads=1)
    killed, whole = (load_file(tmp_path / name / "planner.safetensors") for name in ("killed", "whole"))
    torch.testing.assert_close(killed, whole, rtol=0, atol=0)


def wait_for_steps(job):
    next(line for line in job.stderr if re.match(r"Step 50: [\d.,]+ samples/s", line))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_to_the_whole_job_saves_the_run(town_scenes, tmp_path, stop):
    """As launchers send it: to the loader's workers too. Under SLURM, Lightning would load the stray checkpoint."""
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another project's")
    environment = {**os.environ, "SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job"}
    command = [sys.executable, "-c", WITH_LOADER, "train", town_scenes.path, "run", *ENDLESS]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, **OWN_GROUP) as job:
        wait_for_steps(job)
        os.killpg(job.pid, stop)
        assert "Run the same command to resume" in job.stderr.read()
    assert job.returncode == 1
    assert load_file(tmp_path / "run/resume.safetensors")["step"] >= 50


def test_a_plain_command_starts_a_process_for_each_gpu_and_passes_a_signal_on(town_scenes, tmp_path):
    two_gpus = f"import world4scorer.training.launch as l; l.processes_to_start = lambda *_: 2; {MAIN}"
    with subprocess.Popen(
        [sys.executable, "-c", two_gpus, "train", town_scenes.path, tmp_path, *ENDLESS], **OWN_GROUP
    ) as job:
        assert any("Training on 2 x CPU" in line for line in job.stderr)
        wait_for_steps(job)
        job.send_signal(signal.SIGUSR1)
        assert job.stderr.read().count("Run the same command to resume") == 2
    assert job.returncode == 1
    assert load_file(tmp_path / "resume.safetensors")["step"] >= 50


def test_the_slurm_script_saves_requeues_and_resumes(town_scenes, tmp_path):
    """SLURM's three commands are stand-ins, for a job of one task."""
    stand_ins = {
        "srun": 'echo $$ > task; shift 3; exec "$W4S" "$@"',
        "scancel": 'kill -s "${1#--signal=}" "$(cat task)"',
        "scontrol": 'echo "$@" >> asked',
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    environment = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "W4S": str(W4S), "SLURM_JOB_ID": "7"}
    script = Path(__file__).parents[2] / "examples/train.slurm"
    command = ["bash", script, town_scenes.path, "run", *ENDLESS, "--steps=250"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, **OWN_GROUP) as job:
        wait_for_steps(job)
        job.send_signal(signal.SIGUSR1)
        assert "Run the same command to resume" in job.stderr.read()
    requeued = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    assert re.search(r"Resuming run at step \d\d", requeued.stderr)
    assert (tmp_path / "asked").read_text() == "requeue 7\n"
    assert json.loads((tmp_path / "run/run.json").read_text())["finished"]


def test_a_step_that_is_not_finite_on_one_process_is_skipped_by_both(town_scenes, tmp_path):
    """Each process leaves its weights behind, since the run itself keeps only the first one's."""
    program = f"""
import os, torch
from world4scorer.training.module import Training
real = Training.losses
def losses(self, batch):
    if os.environ["SLURM_PROCID"] == "1" and self.global_step == 2:
        batch.status[0] = torch.inf
    weights = torch.nn.utils.parameters_to_vector(self.network.generator.parameters())
    torch.save(weights, f"{tmp_path}/{{os.environ['SLURM_PROCID']}}-{{self.global_step}}")
    return real(self, batch)
Training.losses = losses
{MAIN}
"""
    options = ["--preset=tiny", "--steps=5", "--set=batch=4", "--set=checks=1", "--set=warm_up=0"]
    srun("train", town_scenes.path, tmp_path / "run", *options, program=[sys.executable, "-c", program])
    first, second = (torch.stack([torch.load(tmp_path / f"{rank}-{step}") for step in range(5)]) for rank in "01")
    assert torch.equal(first, second)
    assert first.diff(dim=0).any(dim=1).tolist() == [True, True, False, True]
    assert json.loads((tmp_path / "run/run.json").read_text())["skipped_steps"] == 1


def test_a_lasting_device_error_ends_the_process_and_its_loader(town_scenes, tmp_path):
    """After such an error every call to the device fails, so Lightning never gets to stop the loader."""
    program = f"""
from pytorch_lightning import Trainer
from world4scorer.training.module import Training
def fail(*_):
    raise RuntimeError("CUDA error: unspecified launch failure")
Training.losses = Trainer._teardown = fail
{WITH_LOADER}
"""
    command = [sys.executable, "-c", program, "train", town_scenes.path, tmp_path, *ENDLESS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)  # It also waits for the loader's pipes.
    assert done.returncode == 1
    assert "CUDA error" in done.stderr


def test_an_image_that_cannot_be_decoded_is_named_and_the_loader_ends(town, tmp_path):
    store = prepare(shutil.copytree(town, tmp_path / "town"), tmp_path / "scenes")
    victim = next(scene for scene in store.values() if "train" in scene.log_name).image_paths()[1]
    victim.write_bytes(b"\xff\xd8\xff" + bytes(500) + b"\xff\xd9")
    command = [
        sys.executable,
        "-c",
        WITH_LOADER,
        "train",
        store.path,
        tmp_path / "run",
        "--preset=tiny",
        "--steps=9",
        "--set=batch=60",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(f"Error: Cannot read the image {victim}")
