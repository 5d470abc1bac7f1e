import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cytoscale.kernels.summaries import BINS, Grid, count_labelled, medians


def medians_of(cells, labels, n_labels):
    grid = Grid.covering(cells.min(axis=0), cells.max(axis=0))
    return medians(*count_labelled(cells, labels, n_labels, grid), *grid)


@given(st.data(), st.integers(1, 60))
def test_medians_are_within_the_stated_error(data, n_cells):
    cells = data.draw(arrays(np.float32, (n_cells, 2), elements=st.floats(-8, 4096, width=32)))
    labels = data.draw(arrays(np.int32, n_cells, elements=st.integers(0, 3)))
    allowed = np.ptp(cells, axis=0) / (BINS - 2) + 1e-6 * np.abs(cells).max(axis=0) + 1e-20

    for label, found in enumerate(medians_of(cells, labels, 4)):
        if label in labels:
            assert (np.abs(found - np.median(cells[labels == label], axis=0)) <= allowed).all()
        else:
            assert np.isnan(found).all()


def test_a_marker_that_is_mostly_zero_has_a_median_of_exactly_zero():
    cells = np.random.default_rng(0).normal(-0.5, 2, (1001, 1)).clip(0).astype("f4")
    assert medians_of(cells, np.zeros(1001, np.int32), 1).item() == 0
