"""Counting and drawing cells for `train`."""

import numpy as np
import pytest

from cytoscale.data.gates import choose_gate
from cytoscale.data.values import choose_values
from cytoscale.execution import Executor
from cytoscale.store import BLOCK_CELLS, CellArray, Store
from cytoscale.verbs.train.sample_cells import SampleCells, count_usable
from tests.network.networks import ingest_arrays

MARKERS = ["Row", "CD3"]
SIZES = {"blank_end": BLOCK_CELLS + 2, "gaps": 70_000, "huge": 50, "long": 6 * BLOCK_CELLS}
SAMPLES = list(SIZES)
LONG = SAMPLES.index("long")


@pytest.fixture(scope="module")
def cells():
    """Each cell holds its own row number."""
    cells = {
        name: np.column_stack([np.arange(size), np.arange(size) % 3]).astype(float)
        for name, size in SIZES.items()
    }
    cells["blank_end"][BLOCK_CELLS:, 1] = np.nan
    cells["gaps"][::7, 1] = np.nan
    cells["huge"][5, 1] = 1e20
    return cells


@pytest.fixture(scope="module")
def store(cells, tmp_path_factory):
    cohort = ingest_arrays(tmp_path_factory.mktemp("cells"), cells, MARKERS)
    cohort.gate("T: CD3>1.5")
    return Store(cohort.path)


def sample_cells(store, gate):
    values = choose_values(store, "raw").within(choose_gate(store, gate, None))
    found = count_usable(store, values, store.sheet.index, Executor(1))
    return SampleCells(values, [found[sample] for sample in SAMPLES])


def usable_rows(cells, gate):
    is_usable = cells[:, 1] < 1e15
    if gate:
        is_usable &= cells[:, 1] > 1.5
    return np.flatnonzero(is_usable)


@pytest.mark.parametrize("gate", [None, "T"])
def test_counts_are_those_of_the_usable_cells(store, cells, gate):
    wanted = [len(usable_rows(cells[sample], gate)) for sample in SAMPLES]

    assert sample_cells(store, gate).n_cells.tolist() == wanted


@pytest.mark.parametrize("gate", [None, "T"])
@pytest.mark.parametrize("most", [10, 5000, 10**6])
def test_a_draw_has_as_many_different_usable_cells_as_it_can(store, cells, gate, most):
    source = sample_cells(store, gate)

    for number, sample in enumerate(SAMPLES):
        rows = source.draw(number, most, np.random.default_rng(0))[:, 0]

        usable = usable_rows(cells[sample], gate)
        assert len(set(rows)) == len(rows) == min(most, len(usable))
        assert np.isin(rows, usable).all()


def test_any_part_of_a_draw_is_spread_over_the_sample(store):
    rows = sample_cells(store, None).draw(LONG, 45_000, np.random.default_rng(0))[:, 0]

    by_half_block = np.bincount(rows[:6000].astype(int) * 2 // BLOCK_CELLS)
    np.testing.assert_allclose(by_half_block, [500] * 12, rtol=0.2)


@pytest.mark.parametrize("gate", [None, "T"])
def test_a_sound_sample_is_counted_and_drawn_without_reading_whole_blocks(store, gate, monkeypatch):
    read = CellArray.read
    samples_read = set()

    def watched(array, block):
        if array.has_markers:
            samples_read.add(block.sample)
        return read(array, block)

    monkeypatch.setattr(CellArray, "read", watched)
    source = sample_cells(store, gate)
    for most in (2000, 10_900) if gate else (2000, 32_768):
        source.draw(LONG, most, np.random.default_rng(0))

    assert "long" not in samples_read


def test_a_narrow_gate_is_scored_on_more_blocks(store):
    rng = np.random.default_rng(0)

    assert len(sample_cells(store, None).blocks_to_score(LONG, rng)) == 4
    assert len(sample_cells(store, "T").blocks_to_score(LONG, rng)) == 6
