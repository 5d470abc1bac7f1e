import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cytoscale.stats.findings import benjamini_hochberg
from cytoscale.stats.wilcoxon import rank_sum, signed_rank


def two_groups(n, k, shifts, seed=0):
    in_group = np.arange(n) < k
    return np.random.default_rng(seed).normal(size=(n, len(shifts))) + np.outer(
        in_group, shifts
    ), in_group


@pytest.mark.parametrize(
    ("n", "k", "rtol"), [(7, 3, 1e-9), (20, 6, 1e-9), (70, 35, 0.03), (90, 8, 0.1)]
)
def test_one_stratum_matches_scipys_exact_test_far_into_the_tail(n, k, rtol):
    values, in_group = two_groups(n, k, np.linspace(-2.5, 2.5, 21))
    first, second = values[in_group], values[~in_group]
    expected = stats.mannwhitneyu(first, second, method="exact")
    found = rank_sum(values, in_group, np.zeros(n, int))

    np.testing.assert_allclose(found.p[0], expected.pvalue, rtol=rtol)
    np.testing.assert_allclose(found.effect[0], first.mean(axis=0) - second.mean(axis=0))
    np.testing.assert_array_equal(found.direction[0], np.sign(expected.statistic - k * (n - k) / 2))


@given(st.lists(st.integers(0, 3), min_size=12, max_size=12).filter(lambda v: len(set(v[:4])) > 1))
def test_strata_with_ties_match_every_relabelling(values):
    values, strata = np.array(values, float), np.repeat([0, 1], [4, 8])
    in_group = np.isin(np.arange(12), [0, 1, 4, 5, 6])
    # Strata of 4 and 8 weigh about 1/5 and 1/9.
    scores = np.concatenate([2 * stats.rankdata(values[:4]), stats.rankdata(values[4:])])
    choices = itertools.product(
        itertools.combinations(range(4), 2), itertools.combinations(range(4, 12), 3)
    )
    sums, observed = np.array([scores[[*a, *b]].sum() for a, b in choices]), scores[in_group].sum()
    expected = min(1, 2 * min((sums <= observed).mean(), (sums >= observed).mean()))

    assert rank_sum(values[:, None], in_group, strata).p.item() == pytest.approx(expected)


def test_large_strata_of_mostly_zeros_match_random_relabelling():
    rng, strata = np.random.default_rng(1), np.repeat([0, 1], 100)
    in_group = np.r_[np.arange(100) < 10, np.arange(100) < 80]
    values = rng.exponential(size=200) * (rng.random(200) < np.where(in_group, 0.24, 0.08))
    ranks = stats.rankdata(values.reshape(2, 100), axis=1)
    first, second = (rng.permuted(np.tile(r, (100_000, 1)), axis=1) for r in ranks)
    tail = (
        first[:, :10].sum(axis=1) + second[:, :80].sum(axis=1) >= ranks.ravel()[in_group].sum()
    ).mean()

    assert 1e-3 < tail < 0.1
    assert rank_sum(values[:, None], in_group, strata).p.item() == pytest.approx(2 * tail, rel=0.2)


@pytest.mark.parametrize(("n", "k"), [(60, 30), (120, 5), (500, 250)])
def test_groups_that_do_not_overlap_get_about_the_smallest_p(n, k):
    values, in_group = two_groups(n, k, [50, -50])
    smallest = 2 * stats.hypergeom.pmf(k, n, k, k)
    p = rank_sum(values, in_group, np.zeros(n, int)).p
    assert ((p > smallest / 1.5) & (p < smallest * 5)).all()


def test_missing_values_are_left_out_and_constants_are_not_tested():
    values, in_group = two_groups(12, 6, [1, 1, 0])
    values[[0, 7], 0], values[1:6, 1], values[:, 2] = np.nan, np.nan, 3
    found = rank_sum(values, in_group, np.zeros(12, int))
    expected = stats.mannwhitneyu(values[:6, 0], values[6:, 0], nan_policy="omit").pvalue

    np.testing.assert_allclose(found.p[0], [expected, np.nan, np.nan])
    assert found.n[0, 0] == 10


@pytest.mark.parametrize(("n", "rtol"), [(9, 1e-9), (110, 0.03)])
def test_signed_rank_matches_scipy(n, rtol):
    differences = np.random.default_rng(2).normal(np.linspace(-0.5, 0.5, 8), 1, (n, 8))
    found = signed_rank(np.vstack([differences, np.zeros(8), np.full(8, np.nan)]))
    expected = [stats.wilcoxon(column, method="exact").pvalue for column in differences.T]

    np.testing.assert_allclose(found.p[0], expected, rtol=rtol)
    np.testing.assert_allclose(found.effect[0], differences.sum(axis=0) / (n + 1))
    assert found.direction[0, 0] == -1


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_q_values_match_scipy(p):
    np.testing.assert_allclose(
        benjamini_hochberg(np.array(p)), stats.false_discovery_control(p), atol=1e-300
    )
