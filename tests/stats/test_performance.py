import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from cytoscale.stats.performance import (
    best_threshold,
    bootstrap_weights,
    calibration,
    measures,
    paired_p,
)

seeds = st.integers(0, 2**32 - 1)


def resampled(rng, n_classes):
    """Return outcomes, weights that keep every class, and the rows that those stand for."""
    weights = np.r_[np.ones(n_classes, int), rng.integers(3, size=30 - n_classes)]
    return np.arange(30.0) % n_classes, weights[None].astype(float), np.arange(30).repeat(weights)


@given(seeds)
def test_binary_measures_match_scikit_learn_with_ties(seed):
    rng = np.random.default_rng(seed)
    truth, weights, rows = resampled(rng, 2)
    scores = rng.random(30).round(1)

    found = measures("binary", weights, truth, scores[:, None], scores > 0.4)

    y, s = truth[rows], scores[rows]
    assert {name: value.item() for name, value in found.items()} == pytest.approx(
        {
            "AUROC": metrics.roc_auc_score(y, s),
            "AUPRC": metrics.average_precision_score(y, s),
            "Brier": metrics.brier_score_loss(y, s),
            "sensitivity": metrics.recall_score(y, s > 0.4),
            "specificity": metrics.recall_score(y, s > 0.4, pos_label=0),
        }
    )


@given(seeds)
def test_other_outcomes_measures_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth, weights, rows = resampled(rng, 3)
    scores = rng.dirichlet([1, 1, 1], 30)

    classes = measures("classes", weights, truth, scores, scores.argmax(axis=1))
    numbers = measures("continuous", weights, truth, scores[:, :1], truth)

    y, s = truth[rows], scores[rows]
    assert classes["AUROC"] == pytest.approx(metrics.roc_auc_score(y, s, multi_class="ovr"))
    assert classes["accuracy"] == pytest.approx(metrics.accuracy_score(y, s.argmax(axis=1)))
    assert numbers["R²"] == pytest.approx(metrics.r2_score(y, s[:, 0]))
    assert numbers["RMSE"] == pytest.approx(metrics.root_mean_squared_error(y, s[:, 0]))
    assert numbers["Pearson r"] == pytest.approx(np.corrcoef(y, s[:, 0])[0, 1])


@given(seeds)
def test_no_threshold_beats_the_best(seed):
    is_case = np.arange(25) % 3 == 0
    scores = np.random.default_rng(seed).normal(2 * is_case).round(1)

    called = scores > best_threshold(is_case, scores)

    false, true, _ = metrics.roc_curve(is_case, scores)
    assert called[is_case].mean() - called[~is_case].mean() == pytest.approx((true - false).max())


def test_a_subjects_samples_are_resampled_together():
    weights = bootstrap_weights(np.array([7, 3, 7, 9]), np.random.default_rng(0))

    np.testing.assert_array_equal(weights[:, 0], weights[:, 2])
    assert (weights[:, 1:].sum(axis=1) == 3).all()


def test_ties_count_for_the_rival_and_undefined_resamples_for_neither():
    assert paired_p(np.array([0.9, 0.8, 0.7, np.nan]), np.array([0.5, 0.8, 0.6, np.nan])) == 2 / 4


def test_true_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    scores = rng.random(20_000)

    score, observed, size = calibration(rng.random(20_000) < scores, scores).T

    np.testing.assert_allclose([score, observed], [np.arange(0.05, 1, 0.1)] * 2, atol=0.04)
    assert size.sum() == 20_000
