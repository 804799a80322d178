from pathlib import Path

import pytest
from hypothesis import settings

from world4scorer.prepare.run import prepare
from world4scorer.prepare.sources import Options

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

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
