"""Chunks and excerpts, against Zarr's own codecs and plain indexing."""

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kstest

from cytoscale.errors import StoreError
from cytoscale.store import Block, Draft, chunks, excerpts, random_rows
from cytoscale.store.arrays import BLOCK_CELLS

N_MARKERS = 5


def written(folder, n_cells, chunk=BLOCK_CELLS, is_compressed=True):
    draft = Draft(folder, "ingest", "key", (1, n_cells, N_MARKERS), chunk)
    array = draft.cell_array("intensity", "float32", per_marker=True, is_compressed=is_compressed)
    block = Block("a", 0, 0, n_cells)
    events = np.random.default_rng(n_cells).random((n_cells, N_MARKERS), np.float32)
    array.write(block, events)
    return array, block, events


@pytest.mark.parametrize("is_compressed", [True, False])
@pytest.mark.parametrize(("n_cells", "chunk"), [(3, 1024), (5000, 2048), (20_000, BLOCK_CELLS)])
def test_zarr_reads_what_is_written(tmp_path, n_cells, chunk, is_compressed):
    array, block, events = written(tmp_path, n_cells, chunk, is_compressed)
    np.testing.assert_array_equal(zarr.open_array(array.path)[0], events)
    np.testing.assert_array_equal(array.read(block), events)


@pytest.mark.parametrize("n_cells", [300, 5000])
def test_a_small_sample_takes_little_of_a_long_chunk(tmp_path, n_cells):
    array, _, events = written(tmp_path, n_cells)
    assert (array.path / "c/0/0/0").stat().st_size < 1.3 * events.nbytes


@settings(deadline=None, derandomize=True)
@given(st.integers(1, 2**21), st.sampled_from([chunks.COMPACT, chunks.QUICK, None]))
def test_a_chunk_fits_only_an_array_of_its_own_size(size, level):
    values = (np.arange(size) % 251).astype(np.uint8)
    content = b"".join(chunks.encode(values, level))
    found = np.zeros(size + 1, np.uint8)
    assert not chunks.decode_into(content, level is not None, found)
    assert not chunks.decode_into(content, level is not None, found[: size - 1])
    assert chunks.decode_into(content, level is not None, found[:size])
    np.testing.assert_array_equal(found[:size], values)


@settings(deadline=None, derandomize=True)
@given(st.integers(1, BLOCK_CELLS), st.integers(0, 100))
def test_the_random_order_has_every_row_once(n_cells, seed):
    rows = random_rows(Block("a", 0, 0, n_cells), np.random.default_rng(seed))
    np.testing.assert_array_equal(np.sort(rows), np.arange(n_cells))


@pytest.mark.parametrize("size", [1000, 8000, 30_000])
def test_a_draw_from_a_sorted_file_is_as_even_as_a_random_one(size):
    rows = random_rows(Block("a", 0, 0, BLOCK_CELLS), np.random.default_rng(0))[:size]
    assert kstest(rows / BLOCK_CELLS, "uniform").pvalue > 0.01


def test_a_small_draw_needs_no_chunk(tmp_path):
    array, block, events = written(tmp_path, 40_000)
    (array.path / "c/0/0/0").unlink()
    for seed in range(10):
        rows = random_rows(block, np.random.default_rng(seed))
        kept = rows[: excerpts.n_kept(40_000)]
        for some in (kept[:1], kept[:700], kept):
            np.testing.assert_array_equal(array.read_rows(block, some), events[some])
    with pytest.raises(StoreError, match="is missing"):
        array.read_rows(block, rows[: len(kept) + 1])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-3]),
        lambda path: path.write_bytes(b"\1" + path.read_bytes()[1:]),
    ],
)
def test_a_spoilt_excerpt_changes_no_value(tmp_path, spoil):
    array, block, events = written(tmp_path, 40_000)
    spoil(array.path / "c/0/0/excerpt")
    rows = random_rows(block, np.random.default_rng(0))[: excerpts.n_kept(40_000)]
    np.testing.assert_array_equal(array.read_rows(block, rows), events[rows])


def test_the_rows_of_an_excerpt_never_change():
    events = np.arange(4096, dtype=np.float32)[:, None]
    first_piece = np.frombuffer(excerpts.encode_excerpt(events)[0], np.float32)
    assert first_piece[:4].tolist() == [582, 1961, 1957, 3193]
