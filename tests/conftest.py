import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None
)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("SKCREDAL_DATA", ROOT.parent / "shared" / "data"))


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="needs --slow"))


@pytest.fixture(autouse=True)
def seed_numpy():
    """Make calls without a `random_state` repeat."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture(scope="session")
def load_data():
    """Load a real data file as a dict of arrays, or skip the test."""

    def load(name):
        path = DATA / f"{name}.npz"
        if not path.exists():
            pytest.skip(f"{path.name} is not in SKCREDAL_DATA")
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)

    return load
