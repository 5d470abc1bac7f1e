import numpy as np
import pytest
import statsmodels.api as sm

from cytoscale.stats.linear import regress


@pytest.mark.parametrize("n_blocks", [1, 10])
def test_effects_and_p_values_match_one_statsmodels_fit_each(n_blocks):
    rng = np.random.default_rng(0)
    tested, blocks = np.eye(3)[np.arange(30) % 3, 1:], np.arange(30) * n_blocks // 30
    batches, age = np.eye(2)[rng.integers(0, 2, 30)], rng.normal(5e7, 1e7, (30, 1))
    values = rng.normal(size=(30, 8)) * (1 + 2 * tested[:, :1]) + tested[:, 1:]
    values[[4, 9], 2] = np.nan
    found = regress(values, tested, np.hstack([batches, age]), blocks)

    terms = np.hstack([tested, batches[:, 1:], age / 1e7, np.eye(n_blocks)[blocks]])
    for column, y in enumerate(values.T):
        model = sm.OLS(y, terms, missing="drop")
        fits = [model.fit(), model.fit(cov_type="HC2", use_t=True)]
        np.testing.assert_allclose(found.effect[:, column], fits[0].params[:2])
        np.testing.assert_allclose(found.p[:, column], np.maximum(*(f.pvalues[:2] for f in fits)))


def test_what_the_data_cannot_tell_is_not_tested():
    group, batch = np.arange(12) % 2, np.arange(12) // 6
    values = np.random.default_rng(0).normal(size=(12, 5))
    values[:, 1] = 0.1  # constant
    values[group != batch, 2] = np.nan  # what is left has batch equal to group
    values[3::2, 3] = np.nan  # a group of one
    values[:, 4] = np.nan
    found = regress(values, group[:, None] * 1.0, np.eye(2)[batch], np.zeros(12, int))
    assert np.isnan(found.p[0]).tolist() == [False, True, True, True, True]
