"""Whether held-out scores rank outcomes better than chance, among samples of one batch.

The statistic is van Elteren's: ranks within each batch, multiplied and summed. Scaled to reach 1,
it is 2 × AUROC − 1 for two classes, and Spearman's r for a number. It is judged by its variance
under permutation, which, unlike a bootstrap's, does not vanish when a few cases all score high.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

Floats = NDArray[np.float64]
Z = float(ndtri(0.975))
# In cross-validation two samples are compared twice, as each trains the network that scores the
# other. Both comparisons come out alike, which doubles the variance of a linear learner's sum.
CROSS_VALIDATION_FACTOR = 2


class RankAgreement(NamedTuple):
    """From −1 to 1, with 0 for chance. All are NaN if no batch holds two outcomes."""

    estimate: float
    low: float
    high: float
    luck: float  # the estimate that chance exceeds in 2.5% of studies like this one
    p: float  # one-sided; below 0.025 just when `low` is above 0


def rank_agreement(
    outcomes: Floats, scores: Floats, units: pd.DataFrame, cross_validated: bool
) -> RankAgreement:
    """Return the agreement within batches, and its 95% interval.

    `outcomes` and `scores` are (samples, columns). Several classes have a column each, and count
    equally. `units` names each sample's `batch`, its `subject`, and the `group` that the splits
    kept whole.
    """
    outcomes, scores, units = _one_row_per_subject(outcomes, scores, units)
    truth = _centred_ranks(outcomes, units["batch"])
    ranks = _centred_ranks(scores, units["batch"])
    varies = truth.any(axis=0)
    if not varies.any():
        return RankAgreement(*[np.nan] * 5)
    truth = truth[:, varies]
    ranks = ranks[:, varies]
    weights = truth / (truth**2).sum(axis=0) / varies.sum()

    achieved = (weights * ranks).sum(axis=1)
    possible = (weights * truth).sum(axis=1)
    estimate = achieved.sum()
    variance = _variance_by_chance(weights, ranks, units)
    chance_sd = np.sqrt(variance * (CROSS_VALIDATION_FACTOR if cross_validated else 1))
    between_sd = _sd_between_batches(achieved, possible, units)
    half_step = _half_step(weights, units["batch"])

    low = min(_lower_bound(estimate - half_step, chance_sd), estimate - Z * between_sd)
    high = max(-_lower_bound(-estimate - half_step, chance_sd), estimate + Z * between_sd)
    with np.errstate(divide="ignore", invalid="ignore"):
        z = np.fmin((estimate - half_step) / chance_sd, abs(estimate) / between_sd)
    return RankAgreement(estimate, max(low, -1), min(high, 1), Z * chance_sd + half_step, ndtr(-z))


def _one_row_per_subject(
    outcomes: Floats, scores: Floats, units: pd.DataFrame
) -> tuple[Floats, Floats, pd.DataFrame]:
    """Average the scores of a subject's samples that share their batch and outcome."""
    row = units.groupby(["batch", "subject", "group", *outcomes.T]).ngroup().to_numpy()
    _, first = np.unique(row, return_index=True)
    means = pd.DataFrame(scores).groupby(row).mean().to_numpy()
    return outcomes[first], means, units.iloc[first].reset_index(drop=True)


def _centred_ranks(values: Floats, batches: pd.Series) -> Floats:
    by_batch = pd.DataFrame(values).groupby(batches)
    return (by_batch.rank() / (by_batch.transform("count") + 1) - 0.5).to_numpy()


def _variance_by_chance(weights: Floats, ranks: Floats, units: pd.DataFrame) -> float:
    """Return the variance if scores were shuffled within batches.

    Samples of one subject or group may score independently, or all alike. The worst case counts.
    """
    swings = np.zeros_like(weights)
    for rows in units.groupby("batch").indices.values():
        covariance = ranks[rows].T @ ranks[rows] / max(len(rows) - 1, 1)
        variances, axes = np.linalg.eigh(covariance)
        swings[rows] = weights[rows] @ (axes * np.sqrt(variances.clip(0))) @ axes.T
    independent = (swings**2).sum()
    alike = [_variance_of_totals(swings, units[name]) for name in ("subject", "group")]
    # Each row's swing already allows for the degree of freedom that centring took.
    return max(independent, max(alike) * (1 - 1 / len(units)))


def _variance_of_totals(centred: Floats, clusters: pd.Series) -> float:
    """Return the variance of a sum of rows, if clusters of them are independent."""
    totals = pd.DataFrame(centred).groupby(clusters.to_numpy()).sum().to_numpy()
    return (totals**2).sum() * len(totals) / max(len(totals) - 1, 1)


def _sd_between_batches(achieved: Floats, possible: Floats, units: pd.DataFrame) -> float:
    """Return the standard error that follows from how batches, or groups of them, disagree."""
    is_nested = units.groupby("batch")["group"].nunique().max() == 1
    clusters = units["group" if is_nested else "batch"]
    informative = clusters.isin(clusters[possible > 0]).to_numpy()
    residuals = achieved - achieved.sum() * possible
    return np.sqrt(_variance_of_totals(residuals[informative], clusters[informative]))


def _half_step(weights: Floats, batches: pd.Series) -> float:
    """Return the continuity correction: half of what swapping two neighbours' scores changes."""
    by_batch = pd.DataFrame(weights).groupby(batches)
    gaps = (by_batch.max() - by_batch.min()) / (by_batch.nunique() - 1).clip(lower=1)
    return gaps.div(by_batch.size() + 1, axis=0).max(axis=None) / 2


def _lower_bound(estimate: float, chance_sd: float) -> float:
    """Return Wilson's bound, for a variance that falls from chance's to zero at −1 and 1."""
    estimate = max(estimate, -1)
    reach = Z * chance_sd
    return (estimate - reach * np.sqrt(1 - estimate**2 + reach**2)) / (1 + reach**2)
