"""One property of the commands that write a folder: a rerun is refused or equals a fresh run, and spares the user's.

To cover another command, add a row to COMMANDS. `cube`, `import` and `demo` have examples beside their other tests.
"""

import json
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from PIL import Image

import world4scorer as w4s
from world4scorer.model.checkpoint import load_tensors, save_tensors
from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import Options

STORED = Path(__file__).parents[1] / "stored/version-1"
# Names like our own, where a careless pattern would take them.
USERS_FILES = [
    "notes.txt",
    "arrays-20260101/logs.index.npy",
    "replaced/old.txt",
    "submission.pkl",
    "human/pdms.png",
    "world4scorer/pools/mine.npy",
    "RouteScenario_0_rep0/video.mp4",
    "navsim_logs/test/mine.pkl",
    "sensor_blobs/test/mine/a.jpg",
    "history.md",
]


def other_pictures():
    for path in Path("town/sensor_blobs/test").rglob("*.jpg"):
        Image.new("RGB", (112, 64)).save(path)


def other_weights(run="run"):
    path = Path(run, "planner.safetensors")
    save_tensors(path, {name: 2 * one if "head" in name else one for name, one in load_tensors(path).items()})


def other_selection():
    record = json.loads(Path("run/run.json").read_text())
    recipe = record["settings"]["recipe"]
    recipe["v1_weights"] = recipe["v2_weights"] = {"ep": 1.0}
    Path("run/run.json").write_text(json.dumps(record))


def fewer_scenes():
    w4s.save_scenes(list(w4s.open_scenes("scenes").values())[:-1], "scenes", overwrite=True)


def one_log_less():
    min(Path("town/navsim_logs/test").iterdir()).unlink()


def one_log_rewritten():
    first, second = sorted(Path("town/navsim_logs/test").iterdir())[:2]
    first.write_bytes(second.read_bytes())
    second.unlink()
    os.utime(first, (0, 0))  # A store records the time, which must be the same in each trial.


def write_pool(seed=0):
    tokens, rng = list(w4s.open_scenes("scenes")), np.random.default_rng(seed)
    candidates = np.zeros((len(tokens), 4, 8, 3))
    candidates[..., 0] = rng.uniform(0, 5, (len(tokens), 4, 1)) * np.arange(1, 9)
    np.savez("pool.npz", tokens=tokens, candidates=candidates, utility=rng.random((len(tokens), 4)))


class Command(NamedTuple):
    """It runs in a folder with `town`, `scenes`, `run`, `start` and `pool.npz`, and writes `{out}`."""

    line: str
    changes: dict  # By name, a function that changes an input, or more words for the command.
    mixtures: int  # How many random cases to try, beside each change alone.


COMMANDS = {
    "prepare": Command(
        "prepare town/navsim_logs/test {out} --workers 1",
        {"log": one_log_less, "rewritten": one_log_rewritten, "drawn": "--draw-cameras", "images": "--images run"},
        8,
    ),
    "evaluate": Command(
        "evaluate run scenes --out {out}",
        {
            "pictures": other_pictures,
            "weights": other_weights,
            "selection": other_selection,
            "scenes": fewer_scenes,
            "also": "--also run",
        },
        8,
    ),
    "train": Command(
        "train scenes {out} --preset tiny --validation none --steps 2 --set batch=4 --set checks=1 --start start",
        {
            "pictures": other_pictures,
            "scenes": fewer_scenes,
            "seed": "--seed 1",
            "start": lambda: other_weights("start"),
        },
        2,
    ),
    "analyze": Command(
        "analyze pool.npz --scenes scenes --out {out} --only history", {"pool": lambda: write_pool(1)}, 2
    ),
    "drive": Command(
        "drive run --out {out} --routes 1 --workers 1", {"selection": other_selection, "seed": "--seed 1"}, 1
    ),
    "visit": Command("visit expert {out} --routes 1 --workers 1", {"seed": "--seed 1"}, 1),
    "town": Command("town {out} --scenes 3 --workers 1", {"seed": "--seed 1"}, 1),
}


@pytest.fixture(scope="module")
def inputs(town, run, tmp_path_factory):
    """A folder to work in, and a function that puts the inputs there as they were at first."""
    work, pristine = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("pristine") / "inputs"
    shutil.copytree(town, work / "town", ignore=shutil.ignore_patterns("trainval"))
    shutil.copytree(STORED / "spatial-run", work / "run")
    shutil.copytree(run, work / "start")
    whole = prepare(work / "town", tmp_path_factory.mktemp("whole"), Options("town_test"))
    w4s.save_scenes(list(whole.values())[:6], work / "scenes")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(work)
        write_pool()
    shutil.copytree(work, pristine)

    def restore():
        for path in work.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        shutil.copytree(pristine, work, dirs_exist_ok=True)

    return work, restore


def snapshot(folder, hidden=False):
    """Each file's content, less what differs between two fresh runs: a random name, and the time taken."""
    files = {}
    for path in Path(folder).rglob("*"):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and (hidden or not re.search(r"(^|/)\.|tfevents", name)):
            content = path.read_bytes()
            if path.suffix == ".json":
                content = re.sub(rb'arrays-\w{8}|"(duration_system|samples_per_s|labels|data)": \d.*', b"", content)
            files[name if name in USERS_FILES else re.sub(r"^arrays-\w{8}", "arrays", name)] = content
    return files


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", COMMANDS)
def test_a_rerun_is_refused_or_equals_a_fresh_run(name, inputs, tmp_path, w4s_command, monkeypatch):
    command, (work, restore), fresh = COMMANDS[name], inputs, {}
    monkeypatch.chdir(work)
    restore()
    assert w4s_command(*command.line.format(out=tmp_path / "first").split())[0] == 0
    fresh[frozenset()] = snapshot(tmp_path / "first")

    def check(changed, overwrite, users_files):
        restore()
        shutil.copytree(tmp_path / "first", "out")
        for path in (Path("out", file) for file in users_files):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.urandom(8))
        line, before = command.line, snapshot("out", hidden=True)
        for change in (command.changes[key] for key in sorted(changed)):
            if isinstance(change, str):
                line += f" {change}"
            else:
                change()

        error = w4s_command(*line.format(out="out").split())[0]
        if error:
            assert changed, error
            assert re.search("already holds other|has its images in", error), error
            assert snapshot("out", hidden=True) == before
            if not overwrite:
                return
        if overwrite:
            assert w4s_command(*line.format(out="out").split(), "--overwrite")[0] == 0
        if changed not in fresh:
            assert w4s_command(*line.format(out="fresh").split())[0] == 0
            fresh[changed] = snapshot("fresh")
            assert fresh[changed] != fresh[frozenset()], "The change has no effect, so it tests nothing."
        assert snapshot("out") == {**fresh[changed], **{file: before[file] for file in users_files}}

    changes, files = st.frozensets(st.sampled_from(list(command.changes))), st.sets(st.sampled_from(USERS_FILES))
    check = given(changes, st.booleans(), files)(check)
    for change in command.changes:
        check = example(frozenset([change]), True, set(USERS_FILES))(check)
    settings(max_examples=command.mixtures, suppress_health_check=list(HealthCheck))(check)()
