import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cytoscale.stats.contrast import Model, fit
from cytoscale.stats.weighted import Terms


@given(st.integers(0, 2**31), st.integers(0, 3), st.integers(0, 4))
def test_fits_match_dense_least_squares_with_missing_rows(seed, n_columns, n_strata):
    rng = np.random.default_rng(seed)
    tested, values = rng.normal(size=30), rng.normal(size=(30, 3))
    columns = rng.normal(size=(30, n_columns)) * (rng.random((30, n_columns)) < 0.7)
    strata = rng.integers(n_strata, size=30) if n_strata else None
    weights = rng.lognormal(size=(30, 3)) * (rng.random((30, 3)) < 0.8)
    dense = np.column_stack([tested, columns, *(strata == s for s in range(n_strata))])

    found = fit(Model(tested, Terms(columns, strata)), values, weights)

    for test, root in enumerate(np.sqrt(weights.T)):
        influence = np.linalg.pinv(root[:, None] * dense) * root
        hat, is_known = dense @ influence, root > 0
        residuals = values[:, test] - hat @ values[:, test]
        np.testing.assert_allclose(found.influence[:, test], influence[0], atol=1e-6)
        np.testing.assert_allclose(found.residuals[is_known, test], residuals[is_known], atol=1e-6)
        np.testing.assert_allclose(found.freedom[:, test], is_known - np.diag(hat), atol=1e-6)


def test_a_date_is_adjusted_for_as_exactly_as_a_small_number():
    rng = np.random.default_rng(0)
    tested, days = np.arange(12) % 2.0, rng.integers(9, size=(12, 1))
    values = 2 * tested[:, None] + 5 * days
    model = Model(tested, Terms(days + 20_260_101.0, np.zeros(12, int)))
    assert fit(model, values, np.ones((12, 1))).estimate == pytest.approx(2)


def test_an_effect_that_missing_values_leave_to_one_subject_is_not_tested():
    tested, weights = np.repeat([0.0, 1.0], 3), np.ones((6, 3))
    weights[:2, 1] = weights[:3, 2] = 0
    found = fit(Model(tested, Terms(np.zeros((6, 0)), np.zeros(6, int))), weights * 0, weights)
    assert found.is_sound.tolist() == [True, False, False]
