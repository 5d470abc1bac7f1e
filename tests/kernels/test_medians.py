from functools import reduce
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cytoscale.kernels.medians import (
    POINTS,
    SUBSET,
    merge,
    rows_by_label,
    sort_populations,
    summarise,
)


def medians_of(cells, labels=None, n_labels=1, cuts=()):
    cells = np.asarray(cells, np.float32).reshape(len(cells), -1)
    labels = np.zeros(len(cells), int) if labels is None else labels
    blocks = zip(np.split(cells, cuts), np.split(labels, cuts), strict=True)
    parts = [sort_populations(own, rows_by_label(marks, n_labels)) for own, marks in blocks]
    return summarise(reduce(merge, parts))


@given(st.data(), st.integers(1, 60))
def test_medians_are_exact_however_the_cells_are_split(data, n_cells):
    cells = data.draw(arrays(np.float32, (n_cells, 2), elements=st.floats(-8, 4096, width=32)))
    labels = data.draw(arrays(np.int32, n_cells, elements=st.integers(0, 3)))
    found = medians_of(cells, labels, 4, sorted(data.draw(st.lists(st.integers(0, n_cells)))))

    assert found.count.tolist() == np.bincount(labels, minlength=4).tolist()
    for label, medians in enumerate(found.median):
        expected = np.median(cells[labels == label], axis=0) if label in labels else np.nan
        np.testing.assert_allclose(medians, expected, rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("n_cells", [POINTS + 1, 5000, 5001])
def test_a_large_population_of_one_block_has_its_exact_median(n_cells):
    cells = np.random.default_rng(0).lognormal(size=(n_cells, 3)).astype("f4")
    np.testing.assert_allclose(medians_of(cells).median[0], np.median(cells, axis=0), rtol=1e-6)


def test_many_drifting_blocks_keep_the_rank_of_the_median():
    rng = np.random.default_rng(0)
    cells = rng.lognormal(size=(200_000, 4)) + np.linspace(0, 2, 200_000)[:, None]
    found = medians_of(cells, cuts=np.sort(rng.integers(200_000, size=15)))
    np.testing.assert_allclose((cells < found.median).mean(axis=0), 0.5, atol=2 / POINTS)
    np.testing.assert_allclose(found.smoothed_median, medians_of(cells).smoothed_median, atol=0.01)


def test_cells_of_other_populations_change_nothing():
    rng = np.random.default_rng(0)
    own = np.arcsinh(rng.poisson(3.2, (1500, 2)) / 5)
    labels = rng.permutation(np.repeat([0, 1], [1500, 30]))
    cells = np.full((1530, 2), 1e6)
    cells[labels == 0] = own
    for alone, among in zip(medians_of(own), medians_of(cells, labels, 2), strict=True):
        np.testing.assert_array_equal(alone[0], among[0])


def test_the_smoothed_median_averages_the_medians_of_all_subsets():
    cells = np.random.default_rng(0).normal(size=13).clip(0).astype("f4")
    of_subsets = np.median(list(combinations(cells, SUBSET)), axis=1)
    found = medians_of(cells)
    assert found.smoothed_median.item() == pytest.approx(of_subsets.mean(), rel=1e-5)
    assert found.spread.item() == pytest.approx(of_subsets.std(), rel=1e-5)


def test_only_the_plain_median_of_a_mostly_zero_marker_depends_on_the_number_of_cells():
    cells = np.random.default_rng(0).normal(-0.1, 1, (2000, 300)).clip(0)
    few, many = medians_of(cells.reshape(20, -1)), medians_of(cells)
    assert many.median.mean() < 0.001 < 0.05 < few.median.mean()
    assert few.smoothed_median.mean() == pytest.approx(many.smoothed_median.mean(), rel=0.02)


def test_values_that_are_not_finite_are_passed_over():
    cells = np.array(
        [[1, np.nan], [np.inf, np.nan], [2, np.nan], [np.nan, np.nan], [-np.inf, np.nan]]
    )
    np.testing.assert_array_equal(medians_of(cells).median, [[1.5, np.nan]])
