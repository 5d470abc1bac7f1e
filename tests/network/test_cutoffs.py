import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import silhouette_score

from cytoscale.kernels.cutoffs import silhouette_cutoff
from cytoscale.kernels.gains import match_batches
from cytoscale.kernels.levels import levels_near, marker_levels
from cytoscale.kernels.transform import Scale, Transform


def two_modes(bright_share, dim=0.0, bright=4.0, n=20_000):
    rng = np.random.default_rng(0)
    centres = np.where(rng.random((n, 1)) < bright_share, bright, dim)
    return rng.normal(centres, 0.3).astype(np.float32)


@given(st.lists(st.integers(-50, 50), min_size=2, max_size=30, unique=True))
def test_levels_leave_the_least_squared_error_of_any_split(values):
    values = np.array(values, float)
    ordered = np.sort(values)
    least = min(
        sum(len(side) * side.var() for side in np.split(ordered, [cut]))
        for cut in range(1, len(values))
    )

    levels = marker_levels(values[:, None].astype(np.float32))

    np.testing.assert_allclose(((values - levels) ** 2).min(axis=0).sum(), least, atol=1e-8)


def test_a_wild_event_is_not_a_level():
    cells = two_modes(0.3)
    cells[0] = 1e6

    np.testing.assert_allclose(marker_levels(cells), [[0], [4]], atol=0.02)


def test_levels_follow_a_shift_but_not_a_change_of_abundance():
    reference = np.array([[0.0], [4.0]])

    np.testing.assert_allclose(levels_near(two_modes(0.8), reference), reference, atol=0.02)
    shifted = levels_near(two_modes(0.2, 0.5, 5.5), reference)
    np.testing.assert_allclose(shifted, [[0.5], [5.5]], atol=0.02)


def test_a_batch_without_bright_cells_keeps_the_reference_level():
    reference = np.array([[0.0], [4.0]])

    np.testing.assert_allclose(levels_near(two_modes(0), reference), reference, atol=0.02)


def test_a_level_does_not_run_off_after_a_far_tail():
    levels = levels_near(two_modes(0.98, dim=-40), np.array([[0.0], [4.0]]))

    np.testing.assert_allclose(levels, [[-4], [4]], atol=0.02)


def test_the_silhouette_cutoff_is_the_best_by_scikit_learn():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.uniform(0, 2, 500), rng.uniform(1.5, 5, 400)])

    def silhouette(cutoff):
        return silhouette_score(values[:, None], values > cutoff)

    best = max(map(silhouette, np.linspace(1, 4, 31)))
    assert silhouette(silhouette_cutoff(values)) == pytest.approx(best, abs=5e-4)


@pytest.mark.parametrize("values", [np.zeros(500), np.full(500, 3.0), -np.arange(500.0), [1, 2]])
def test_a_marker_with_no_dense_range_above_zero_has_no_silhouette_cutoff(values):
    assert np.isnan(silhouette_cutoff(np.array(values)))


def linear_cells(rng, bright_share, n=20_000):
    """Two markers with a valley, and a third that only tails off."""
    bright = rng.random((n, 2)) < [bright_share, 0.5]
    return np.sinh(np.column_stack([rng.normal(0.5 + 3 * bright, 0.35), rng.exponential(0.8, n)]))


@pytest.mark.parametrize("gain", [(1, 1, 1), (1.6, 0.6, 1.5)])
def test_cutoffs_follow_gains_and_not_abundance(gain):
    rng, transform = np.random.default_rng(0), Transform([Scale("arcsinh", (1.0,))] * 3)
    draws = {"first": linear_cells(rng, 0.1), "second": linear_cells(rng, 0.6) * gain}

    found = match_batches({k: np.arcsinh(v, dtype="f4") for k, v in draws.items()}, transform)

    cutoffs = np.full((1, 3), 2, np.float32)
    moved = found["second"].to_batch(found["first"].to_common(cutoffs))
    assert (abs(moved[0] - np.arcsinh(np.sinh(2) * np.array(gain))) < [0.07, 0.07, 0.15]).all()


def test_constant_markers_and_tiny_batches_stay_put():
    cells = np.column_stack([two_modes(0.3)[:, 0], np.full(20_000, 7, "f4")])

    found = match_batches({"a": cells, "b": cells[:1]}, Transform([Scale("none", ())] * 2))

    np.testing.assert_allclose(found["b"].to_common(cells[:1]), cells[:1], atol=0.5)
    np.testing.assert_allclose(found["a"].to_common(cells), cells, atol=0.01)
