"""Wilcoxon's tests of (units, measurements), with NaN for missing values."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.stats.findings import FEWEST_PER_GROUP, Findings
from cytoscale.stats.permutation import shuffle_test


def rank_sum(values: NDArray, in_group: NDArray[np.bool_], strata: NDArray[np.integer]) -> Findings:
    """Rank within strata, which count from 0, and sum over them (van Elteren's test).

    The effect is a weighted mean of the strata's differences between group means.
    """
    known, members = ~np.isnan(values), np.eye(strata.max() + 1)[strata].T
    sides = np.stack([members * ~in_group, members * in_group])
    counts = sides @ known
    sizes, mixed = counts.sum(axis=0), counts.all(axis=0)
    # Van Elteren's weights, 1 / (n + 1), made whole so that sums can be counted.
    weights = np.round(((sizes * mixed).max(axis=0) + 1) / (sizes + 1))
    ranks = _comparable(values).groupby(strata).rank().to_numpy()
    p, excess = shuffle_test(2 * ranks * weights[strata], in_group, strata)

    means = sides @ np.nan_to_num(values) / np.maximum(counts, 1)
    precision = counts.prod(axis=0) / np.maximum(sizes, 1)
    effect = (precision * (means[1] - means[0])).sum(axis=0) / precision.sum(axis=0).clip(0.5)
    used = (counts * mixed).sum(axis=1).astype(np.int64)
    p[used.min(axis=0) < FEWEST_PER_GROUP] = np.nan
    return Findings(effect[None], np.sign(excess)[None], p[None], used.sum(axis=0)[None])


def signed_rank(differences: NDArray) -> Findings:
    """Test (pairs, measurements) of group minus reference. Zero differences are left out."""
    ranks = _comparable(np.where(differences == 0, np.nan, np.abs(differences))).rank().to_numpy()
    # Flipping a sign is a shuffle within a stratum of two, which holds the rank and a zero.
    scores = 2 * np.concatenate([ranks * (differences > 0), ranks * (differences < 0)])
    pairs = np.arange(len(scores))
    p, excess = shuffle_test(scores, pairs < len(ranks), pairs % len(ranks))

    n = (~np.isnan(differences)).sum(axis=0)
    p[n < FEWEST_PER_GROUP] = np.nan
    effect = np.nansum(differences, axis=0) / np.maximum(n, 1)
    return Findings(effect[None], np.sign(excess)[None], p[None], 2 * n[None])


def _comparable(values: NDArray) -> pd.DataFrame:
    # Rounding in a mean or a difference must not break a tie.
    return pd.DataFrame(values.astype(np.float32))
