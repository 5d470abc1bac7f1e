from functools import partial

import pytest

from tests.verbs import batches


@pytest.fixture
def make(tmp_path):
    """Ingest a study with known batch effects, given its sheet."""
    return partial(batches.ingest, tmp_path)
