"""Averages over batches that a small or odd batch cannot move."""

import numpy as np
from numpy.typing import NDArray

# Of the weight at either end. It is the most that still leaves out the odd one of three batches.
OUTER_SHARE = 1 / 3 + 1e-6


def middle(values: NDArray, weights: NDArray) -> NDArray[np.float64]:
    """Return the winsorised mean along the first axis: the median of three, or the mean of two.

    The outer thirds are pulled in rather than dropped. Dropping them would give a small batch that
    happens to lie between two large ones several times its weight.
    """
    ends = (weighted_quantile(values, weights, level) for level in (OUTER_SHARE, 1 - OUTER_SHARE))
    return (values.clip(*ends) * weights).sum(axis=0) / weights.sum(axis=0)


def weighted_quantile(values: NDArray, weights: NDArray, level: float) -> NDArray[np.float64]:
    """Return the first value that reaches this share of the weight, along the first axis."""
    order = np.argsort(values, axis=0, kind="stable")
    ranked = np.take_along_axis(np.broadcast_to(weights, values.shape), order, axis=0)
    first = (np.cumsum(ranked, axis=0) < level * ranked.sum(axis=0)).sum(axis=0, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, first, axis=0), axis=0)[0]
