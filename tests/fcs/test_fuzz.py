import random

import pytest

from tests.fcs.mutations import exercise, mutate, seed_files


@pytest.mark.filterwarnings("error")
def test_damaged_files_are_read_or_cleanly_refused(tmp_path):
    rng, path, opened = random.Random(0), tmp_path / "case.fcs", []
    for content in seed_files() * 300:
        path.write_bytes(mutate(content, rng))
        opened.append(exercise(path))
    # Both outcomes must be common, or the damage is not reaching the decoders.
    assert 0.15 < sum(opened) / len(opened) < 0.85
