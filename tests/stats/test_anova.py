import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.meta_analysis import combine_effects

from cytoscale.stats.anova import combined_p, random_effects, two_way_anova, variance_shares


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    batch = rng.integers(0, 4, 40)
    x = 1.0 * (rng.random(40) < 0.2 + 0.2 * batch)
    y = 0.7 * x + batch + rng.normal(size=40)
    return pd.DataFrame({"y": y, "x": x, "batch": batch.astype(str), "subject": range(40)})


def anova(rows):
    return two_way_anova(*(rows[name].to_numpy() for name in ("y", "x", "batch", "subject")))


def test_the_test_is_statsmodels_type_two(rows):
    fit = ols("y ~ x + batch", rows).fit()

    expected = fit.params["x"], fit.bse["x"], anova_lm(fit, typ=2).loc["x", "PR(>F)"], 40
    assert anova(rows) == pytest.approx(expected)


def test_repeating_a_subject_adds_no_evidence(rows):
    assert anova(pd.concat([rows] * 3)) == pytest.approx(anova(rows))


def test_an_outcome_that_varies_within_subjects_is_tested_within_them(rows):
    paired = rows.assign(subject=np.arange(40) // 2, x=np.arange(40) % 2 * 1.0)

    expected = ols("y ~ x + batch + C(subject)", paired).fit().pvalues["x"]
    assert anova(paired).p == pytest.approx(expected)


def test_there_is_no_test_without_variation_inside_batches(rows):
    for flawed in (rows.assign(batch=rows["x"]), rows.assign(y=0.1), rows[:3], rows[:0]):
        assert np.isnan(anova(flawed).p)


def test_combined_p_holds_its_level_even_for_copies_of_one_test():
    p = np.linspace(0, 1, 1001)[1:]

    combined = np.array([combined_p(np.full(5, each), np.ones(5, bool)) for each in p])

    assert (combined >= p).all()
    assert combined[0] < 0.003
    assert combined_p(np.full(5, 1e-9), np.zeros(5, bool)) == 1


def test_variance_shares_are_statsmodels_type_one(rows):
    terms = [pd.get_dummies(rows["batch"]).to_numpy(float), rows[["x"]].to_numpy()]

    squares = anova_lm(ols("y ~ batch + x", rows).fit(), typ=1)["sum_sq"]
    shares = variance_shares(rows[["y"]].to_numpy(), terms)
    np.testing.assert_allclose(shares[:, 0], squares / squares.sum())


def test_random_effects_are_statsmodels():
    slopes, errors = np.array([1.0, 3, 0.5, 2]), np.array([0.3, 0.5, 0.2, 1])

    expected = combine_effects(slopes, errors**2, method_re="dl")
    assert random_effects(slopes, errors) == pytest.approx(
        (expected.mean_effect_re, expected.sd_eff_w_re)
    )
