import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cytoscale.kernels.cutoffs import levels_near, marker_levels, match_levels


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


def test_matching_stretches_between_levels_and_shifts_constant_markers():
    source, target = np.array([[0.0, 7], [4, 7]]), np.array([[1.0, 2], [3, 5]])

    moved = match_levels(np.array([[2.0, 7], [8, 8]]), source, target)

    np.testing.assert_allclose(moved, [[2, 2], [5, 3]])


def test_a_level_does_not_run_off_after_a_far_tail():
    levels = levels_near(two_modes(0.98, dim=-40), np.array([[0.0], [4.0]]))

    np.testing.assert_allclose(levels, [[-4], [4]], atol=0.02)
