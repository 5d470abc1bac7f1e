import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import cytoscale
from cytoscale.simulate import Simulation

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """A folder of public data with `fcs/` and `cohorts/`. Tests that need it skip without it."""
    beside_checkout = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("CYTOSCALE_TEST_DATA", beside_checkout))
    if not folder.is_dir():
        pytest.skip("no real data: set CYTOSCALE_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def simulation():
    return Simulation(samples=24, cells=[2000, 2600, 3100], markers=8, batches=3)


@pytest.fixture(scope="session")
def study(simulation, tmp_path_factory):
    """A folder with the simulation's files, samples.csv and panel.csv. Tests must not alter it."""
    return simulation.write(tmp_path_factory.mktemp("study")).parent


@pytest.fixture(scope="session")
def ingested(study, tmp_path_factory):
    store = tmp_path_factory.mktemp("ingested") / "study.zarr"
    return cytoscale.ingest(study / "samples.csv", store, panel=study / "panel.csv").path


@pytest.fixture
def cohort(ingested, tmp_path):
    """The ingested simulation, in a store of this test's own."""
    return cytoscale.open(shutil.copytree(ingested, tmp_path / "study.zarr"))
