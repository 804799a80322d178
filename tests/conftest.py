import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import Options

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Test networks are too small for more.

DATA = Path(__file__).resolve().parent / "data"
SHARED = Path(__file__).resolve().parents[2] / "shared"
IN_CI = os.environ.get("CI", "").lower() in ("true", "1")
OUTSIDE_DATASETS = {"recorded": "real/av2_as_navsim", "all generated": "navsim_mini"}
DATASETS = ["generated", "recorded"]
if IN_CI or (SHARED / "navsim_mini").exists():
    DATASETS.append("all generated")  # More scenes of the kind that the repository holds.


@pytest.fixture(scope="session")
def shared():
    """Finds recorded data, which lives beside the checkout because of its licences."""

    def find(name):
        if not (SHARED / name).exists():
            stop = pytest.fail if IN_CI else pytest.skip
            stop(f"needs ../shared/{name}, which is not part of the repository")
        return SHARED / name

    return find


@pytest.fixture(scope="session")
def mini(tmp_path_factory):
    """The root of the generated data set in data/navsim_mini. Tests must not write to it."""
    root = tmp_path_factory.mktemp("mini") / "navsim_mini"
    for archive in (DATA / "navsim_mini").glob("*.tar.xz"):
        shutil.unpack_archive(archive, root)
    return root


@pytest.fixture(scope="session")
def cases():
    """Small plans, split and result files that are easy to misread. The plans and splits belong to `mini`."""
    return DATA / "cases"


@pytest.fixture(scope="session")
def dataset_root(mini, shared):
    return lambda name: mini if name == "generated" else shared(OUTSIDE_DATASETS[name])


@pytest.fixture(scope="session")
def prepared(dataset_root, tmp_path_factory):
    stores = {}

    def get(name):
        if name not in stores:
            stores[name] = prepare(dataset_root(name), tmp_path_factory.mktemp("scenes"), Options(draw_cameras=True))
        return stores[name]

    return get


@pytest.fixture(scope="session", params=DATASETS)
def official(request, dataset_root, prepared):
    """A store prepared from raw logs and maps, and the folder of the devkits' outputs on them."""
    return prepared(request.param), dataset_root(request.param) / "golden"


@pytest.fixture(scope="session", params=[name for name in DATASETS if name != "recorded"])
def generated(request, dataset_root, prepared):
    """As `official`, for the outputs that only the generated data has."""
    return prepared(request.param), dataset_root(request.param) / "golden"


@pytest.fixture(scope="session")
def two_stage(mini, tmp_path_factory):
    return prepare(mini, tmp_path_factory.mktemp("two_stage"), Options("mini_two_stage", draw_cameras=True))


@pytest.fixture(scope="session")
def other_maps(mini, tmp_path_factory):
    """Maps under the names that `mini` needs, each of the wrong city."""
    folder = shutil.copytree(mini / "maps", tmp_path_factory.mktemp("other") / "maps")
    first, second = folder.glob("*/*/map.gpkg")
    content = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(content)
    return folder


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    from world4scorer.town.dataset import TownPlan, make_towns

    folder = tmp_path_factory.mktemp("town")
    make_towns(folder, TownPlan(60, 20, 40))
    return folder


@pytest.fixture(scope="session")
def town_scenes(town, tmp_path_factory):
    return prepare(town, tmp_path_factory.mktemp("town_scenes"))


@pytest.fixture(scope="session")
def run(town_scenes, tmp_path_factory):
    """A tiny planner after a few steps."""
    from world4scorer.settings import make_settings
    from world4scorer.training.run import train

    folder = tmp_path_factory.mktemp("run")
    train(town_scenes, folder, make_settings("tiny", steps=30, checks=3, batch=16), threads=1)
    return folder


@pytest.fixture
def w4s_command(monkeypatch, capsys):
    """Runs `w4s` in this process. Gives its exit message (or 0) and what it printed."""
    from world4scorer.cli import main

    def call(*arguments):
        monkeypatch.setattr("sys.argv", ["w4s", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, capsys.readouterr().out

    return call
