"""The map's numerics, against naive formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import curve_fit
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from cytoscale.kernels import placement, umap
from cytoscale.kernels.neighbours import nearest, nearest_others, packed, search
from cytoscale.kernels.placement import Placer, SparseRows, add_to_bins


def blobs(sizes, rng, markers=10):
    centres = 3 * np.random.default_rng(1).integers(0, 2, (len(sizes), markers))
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return (centres[labels] + rng.normal(0, 0.4, (len(labels), markers))).astype("f4"), labels


@given(st.integers(0, 70), st.integers(1, 9), st.integers(1, 3), st.integers(1, 4))
def test_search_finds_the_nearest_of_each_group(n_cells, markers, n_lists, groups):
    rng = np.random.default_rng(n_cells)
    cells = rng.normal(size=(n_cells, markers)).astype("f4")
    candidates = rng.normal(size=(n_lists, 8 * groups, markers)).astype("f4")
    list_of = rng.integers(n_lists, size=n_cells)

    found = search(cells, packed(candidates, groups), list_of, groups)

    assert set(found.rows.ravel()) == set(range(n_cells))
    for (tile, lane), row in np.ndenumerate(found.rows):
        squares = np.square(candidates[list_of[row]] - cells[row]).sum(axis=1)
        least = squares.reshape(groups, -1).min(axis=1)
        assert_allclose(found.squares[tile, :, lane], least, atol=1e-4)
        assert_allclose(squares[found.places[tile, :, lane].astype(int)], least, atol=1e-4)


def test_places_that_only_fill_a_list_are_never_found():
    cells = np.random.default_rng(0).normal(size=(50, 3)).astype("f4")
    assert_array_equal(nearest(cells, cells[:5] + 9), cdist(cells, cells[:5] + 9).argmin(axis=1))


@given(st.integers(2, 90), st.integers(1, 30), st.integers(1, 100), st.integers(0, 89))
def test_the_nearest_others_are_exact(n_cells, markers, count, start):
    cells = np.random.default_rng(n_cells).normal(size=(n_cells, markers)).astype("f4")
    cells[::7] = cells[0]
    apart = cdist(cells, cells)
    np.fill_diagonal(apart, np.inf)
    part = slice(start % n_cells, start + 20)

    distances, others = nearest_others(cells, count, part)

    assert_allclose(distances, np.sort(apart[part])[:, :-1][:, :count], atol=1e-5)
    assert_allclose(distances, np.take_along_axis(apart[part], others, axis=1), atol=1e-5)
    assert all(len(set(row)) == len(row) for row in others)


def test_neighbours_are_exact_in_populations_that_lie_very_far_apart():
    cells = np.random.default_rng(0).integers(-30, 30, (256, 3)).astype("f4")
    cells[::2, 0] += 60_000
    distances, _ = nearest_others(cells, 5)
    assert_allclose(distances, np.sort(cdist(cells, cells))[:, 1:6], rtol=1e-6)


@pytest.mark.parametrize("min_dist", [0, 0.1, 0.5, 1])
def test_the_curve_is_the_one_that_scipy_fits(min_dist):
    distances = np.linspace(0, 3, 300)
    wanted = np.exp(-np.maximum(distances - min_dist, 0))
    expected, _ = curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), distances, wanted)
    assert_allclose(umap.curve_parameters(min_dist), expected, rtol=1e-4)


def test_the_layout_starts_from_principal_components():
    rng = np.random.default_rng(0)
    cells, _ = blobs([50, 30, 20], rng)
    scores = PCA(2).fit_transform(cells)
    expected = 10 * scores / np.ptp(scores, axis=0)
    assert_allclose(umap._first_positions(cells, rng), expected, atol=1e-3)


def test_an_edge_pulls_as_often_as_its_weight_says():
    rng = np.random.default_rng(0)
    weights = np.r_[rng.random(40), 0, 1]
    pulled = np.concatenate(list(umap._batches_by_epoch(weights, rng)))
    # One pull is down to the phase, and one may be left waiting for a batch.
    assert_allclose(np.bincount(pulled.ravel()), umap.EPOCHS * weights, atol=2)


@pytest.mark.parametrize("min_dist", [0, 1])
@pytest.mark.parametrize("spread", [0, 0.01, 1, 30])
def test_a_batch_of_edges_follows_the_gradients_of_the_umap_paper(min_dist, spread):
    rng = np.random.default_rng(0)
    before = rng.normal(0, spread, (20, 2)).astype("f4").astype(float)
    edges = np.array([rng.choice(20, 2, replace=False) for _ in range(16)], "u4")
    runs = rng.integers(5, size=(1, umap.REPELLED), dtype="u4")
    a, b = umap.curve_parameters(min_dist)
    expected = before.copy()
    for lane, (head, tail) in enumerate(edges):
        gap = before[head] - before[tail]
        square = gap @ gap
        pull = 2 * a * b * square ** (b - 1) / (1 + a * square**b) if square else 0
        expected[head] -= 0.5 * np.clip(pull * gap, -4, 4)
        expected[tail] += 0.5 * np.clip(pull * gap, -4, 4)
        for gap in before[head] - before[runs[0] + lane]:
            square = gap @ gap
            push = 2 * b / ((0.001 + square) * (1 + a * square**b))
            expected[head] += 0.5 * np.clip(push * gap, -4, 4)

    positions = np.ascontiguousarray(before.T, "f4")
    batches = np.arange(16, dtype="u4")[None]
    scratch = np.empty((2, 2, 16), "f4")
    umap._epoch(positions, edges, batches, runs, *np.float32([a, b, 0.5]), scratch)

    assert_allclose(positions.T, expected, atol=1e-4)


def test_a_region_lists_its_own_landmarks_and_then_those_at_its_border():
    centres, _ = blobs([300, 200], np.random.default_rng(0))
    regions = centres[:12] + 0.1
    squares = cdist(regions, centres, "sqeuclidean")
    expected = np.argsort(squares - squares.min(axis=0), axis=1, kind="stable")[:, :64]
    assert_array_equal(placement._members(regions, centres, 64), expected)


def test_the_graph_and_the_curve_are_those_of_the_umap_paper():
    cells, _ = blobs([60], np.random.default_rng(0))
    distances, others = nearest_others(cells, 14)
    weights = umap._memberships(distances, np.log2(15))
    assert_allclose(weights.sum(axis=1), np.log2(15), rtol=1e-3)
    assert_allclose(weights[:, 0], 1)
    directed = np.zeros((60, 60))
    np.put_along_axis(directed, others, weights, axis=1)
    either = 1 - (1 - directed) * (1 - directed.T)
    assert_allclose(umap.neighbour_graph(distances, others).toarray(), either, atol=1e-12)
    # The values that umap-learn finds for its defaults.
    assert umap.curve_parameters(0.1) == pytest.approx((1.577, 0.895), abs=1e-3)


def test_later_cells_land_on_their_own_island_wherever_they_stand_in_the_file():
    rng = np.random.default_rng(0)
    cells, labels = blobs([300, 300, 300, 30, 30], rng)
    positions = umap.layout(cells, *nearest_others(cells, 14), 0.1, rng)
    later, later_labels = blobs([100] * 5, rng)
    placer = Placer.of(cells, positions)

    placed = placer.place(later)

    apart = cdist(placed.T, positions)
    assert_array_equal(labels[apart.argmin(axis=1)], later_labels)
    assert apart.min(axis=1).max() < 0.5
    assert len(np.unique(placed[0])) > 490
    assert_array_equal(placer.place(later[::-7]), placed[:, ::-7])


def test_a_cell_between_two_islands_is_put_on_one():
    rng = np.random.default_rng(0)
    side = np.tile([0, 1], 32)
    centres = (side[:, None] + rng.normal(0, 0.05, (64, 4))).astype("f4")
    positions = (100 * side[:, None] + rng.normal(0, 1, (64, 2))).astype("f4")
    between = np.linspace(0, 1, 200, dtype="f4")[:, None].repeat(4, axis=1)
    x, _ = Placer.of(centres, positions).place(between)
    assert np.abs(x - 50).min() > 45


def test_the_subsample_keeps_more_of_a_rare_population():
    rng = np.random.default_rng(0)
    cells, labels = blobs([20_000, 15_000, 5_000, 40], rng)
    kept = umap.rare_rows(umap.isolation(cells[: umap.PILOTS], cells), 2000, rng)
    assert len(set(kept)) == 2000
    counts = np.bincount(labels[kept])
    assert counts[3] > 30  # of 2 in a plain subsample
    assert counts[0] > counts[1] > counts[2] > 150


def test_cells_that_are_all_alike_still_get_a_place():
    cells = np.ones((40, 3), "f4")
    positions = umap.layout(cells, *nearest_others(cells, 14), 0.1, np.random.default_rng(0))
    assert np.isfinite(Placer.of(cells, positions).place(cells)).all()


def test_bins_sum_only_known_values():
    values = np.array([[1, np.nan], [2, 5], [4, np.inf]], "f4")
    sums, counts = np.zeros((2, 2, 2), "f4")
    add_to_bins(np.array([1, 1, 0], "i4"), values, sums, counts)
    assert_array_equal(sums, [[4, 0], [3, 5]])
    assert_array_equal(counts, [[1, 0], [2, 1]])


@given(st.integers(0, 100), st.floats(0, 1), st.floats(0, 1))
def test_sparse_rows_add_as_whole_arrays_do(seed, first_filled, second_filled):
    rng = np.random.default_rng(seed)
    first, second = rng.integers(-1, 2, (2, 9, 2)).astype("f4")
    first[rng.random(9) > first_filled] = 0
    second[rng.random(9) > second_filled] = 0
    total = SparseRows.of(first) + SparseRows.of(second)
    assert_array_equal(total.whole(9), first + second)
    assert total.values.any(axis=1).all()
