import os
from pathlib import Path

import pytest
from hypothesis import settings

from world4scorer.prepare.run import prepare
from world4scorer.prepare.sources import Options

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Test networks are too small for more.

SHARED = Path(__file__).resolve().parents[2] / "shared"
DATASETS = {"generated": "navsim_mini", "recorded": "real/av2_as_navsim"}


@pytest.fixture(scope="session")
def shared():
    """Finds outside test data, which lives beside the checkout."""

    def find(name):
        if not (SHARED / name).exists():
            pytest.skip(f"needs ../shared/{name}, which is not part of the repository")
        return SHARED / name

    return find


@pytest.fixture(scope="session")
def prepared(shared, tmp_path_factory):
    stores = {}

    def get(name):
        if name not in stores:
            stores[name] = prepare(shared(DATASETS[name]), tmp_path_factory.mktemp(name), Options(draw_cameras=True))
        return stores[name]

    return get


@pytest.fixture(scope="session", params=DATASETS)
def official(request, shared, prepared):
    """A store prepared from raw logs and maps, and the folder of the devkits' outputs on them."""
    return prepared(request.param), shared(DATASETS[request.param]) / "golden"


@pytest.fixture(scope="session")
def two_stage(shared, tmp_path_factory):
    options = Options("mini_two_stage", draw_cameras=True)
    return prepare(shared("navsim_mini"), tmp_path_factory.mktemp("two_stage"), options)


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
