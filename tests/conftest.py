import os
from pathlib import Path

import pytest
from hypothesis import settings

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
