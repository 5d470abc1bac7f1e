from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu, spearmanr
from sklearn.metrics import roc_auc_score

from cytoscale.stats.ranking import Z, rank_agreement


def agreement(outcome, scores, batch=0, subject=None, group=None, cross_validated=False):
    subject = np.arange(len(outcome)) if subject is None else subject
    group = subject if group is None else group
    units = pd.DataFrame({"batch": batch, "subject": subject, "group": group})
    outcome, scores = (np.reshape(each, (len(units), -1)) * 1.0 for each in (outcome, scores))
    return rank_agreement(outcome, scores, units, cross_validated)


@given(st.integers(0, 10**6), st.integers(1, 20), st.integers(1, 20))
def test_in_one_batch_it_is_the_auroc_and_mann_and_whitneys_test(seed, n_cases, n_others):
    is_case = np.arange(n_cases + n_others) < n_cases
    scores = np.random.default_rng(seed).normal(is_case)

    found = agreement(is_case, scores)

    expected = mannwhitneyu(
        scores[is_case], scores[~is_case], alternative="greater", method="asymptotic"
    )
    assert (1 + found.estimate) / 2 == pytest.approx(roc_auc_score(is_case, scores))
    assert found.p == pytest.approx(expected.pvalue)
    assert (found.low > 0) == (found.p < 0.025) == (found.estimate > found.luck)
    assert found.low - 1e-9 <= found.estimate <= found.high + 1e-9


def test_for_a_number_it_is_spearmans_r():
    titre, noise = np.random.default_rng(0).lognormal(size=(2, 30))

    assert agreement(titre, titre + noise).estimate == pytest.approx(
        spearmanr(titre, titre + noise).statistic
    )


def test_for_several_classes_its_variance_is_that_of_every_permutation():
    classes = np.array([0, 0, 0, 1, 1, 2])
    scores = np.random.default_rng(0).dirichlet([1, 1, 1], 6)
    one_hot = np.eye(3)[classes]
    each = [
        2 * roc_auc_score(order, scores, multi_class="ovr") - 1
        for order in set(permutations(classes))
    ]

    plain = agreement(one_hot, scores)
    doubled = agreement(one_hot, scores, cross_validated=True)

    auroc = roc_auc_score(classes, scores, multi_class="ovr")
    assert (1 + plain.estimate) / 2 == pytest.approx(auroc)
    assert doubled.luck - plain.luck == pytest.approx(Z * np.std(each) * (np.sqrt(2) - 1))


def test_scores_that_only_tell_the_batch_rank_nothing():
    batch = np.arange(200) // 100
    is_case = (np.arange(200) % 5 == 0) ^ (batch == 1)
    scores = np.random.default_rng(0).normal(10 * batch)

    assert agreement(is_case, scores).low > 0
    assert agreement(is_case, scores, batch).low < 0
    assert np.isnan(agreement(batch, scores, batch)).all()


@pytest.mark.parametrize(("each", "is_enough"), [(3, False), (4, True)])
@pytest.mark.parametrize("unit", ["subject", "group"])
def test_a_perfect_ranking_counts_units_and_not_their_samples(each, is_enough, unit):
    units = np.arange(2 * each).repeat(10)

    found = agreement(units >= each, np.arange(len(units)), **{unit: units})

    assert found.estimate == pytest.approx(1)
    assert (found.low > 0) == is_enough


def test_skill_in_some_batches_only_widens_the_interval():
    batch, is_case = np.arange(800) // 200, np.arange(800) % 2
    rng = np.random.default_rng(0)

    even = agreement(is_case, rng.normal(0.9 * is_case), batch, group=batch)
    uneven = agreement(is_case, rng.normal(9 * is_case * (batch < 2)), batch, group=batch)

    assert uneven.estimate == pytest.approx(even.estimate, abs=0.08)
    assert uneven.low < 0 < 0.3 < even.low


def test_subjects_measured_in_every_batch_count_once():
    subject, batch = np.arange(36) // 3, np.arange(36) % 3
    rng = np.random.default_rng(0)

    found = [
        agreement(subject % 2, rng.normal(size=12)[subject], batch, subject) for _ in range(60)
    ]

    assert sum(each.low > 0 for each in found) <= 3


def test_constant_scores_are_no_evidence():
    found = agreement(np.arange(20) % 2, np.ones(20))

    assert (found.estimate, found.p) == (0, 1)
