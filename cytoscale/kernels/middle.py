"""Averages over batches that a small or odd batch cannot move. All run along the first axis."""

import numpy as np
from numpy.typing import NDArray

# Shares of the weight. A value at either end has no effect up to the first, as for the odd one of
# three batches, and its whole effect from the second on, as for one of two.
IGNORED, COUNTED = 1 / 3, 0.45


def middle(values: NDArray, weights: NDArray) -> NDArray[np.float64]:
    """Return a winsorised mean: the median of three values, or the mean of two.

    Outer values are pulled in rather than dropped. Dropping them would give a small batch that
    happens to lie between two large ones several times its weight.
    """
    lowest, highest = _lower_limit(values, weights), -_lower_limit(-values, weights)
    return (values.clip(lowest, highest) * weights).sum(axis=0) / weights.sum(axis=0)


def weighted_quantile(values: NDArray, weights: NDArray, level: float) -> NDArray[np.float64]:
    """Return the first value that reaches this share of the weight."""
    ranked, reached = _ranked(values, weights)
    return np.take_along_axis(ranked, (reached < level).sum(axis=0, keepdims=True), axis=0)[0]


def _lower_limit(values: NDArray, weights: NDArray) -> NDArray[np.float64]:
    """Average the quantiles over a range of levels, so that no weight tips the result suddenly."""
    ranked, reached = _ranked(values, weights)
    shares = np.diff(reached.clip(IGNORED, COUNTED), axis=0, prepend=IGNORED)
    return (shares * ranked).sum(axis=0) / shares.sum(axis=0)


def _ranked(values: NDArray, weights: NDArray) -> tuple[NDArray, NDArray]:
    """Return the sorted values, and the share of the weight that is reached with each."""
    order = np.argsort(values, axis=0, kind="stable")
    weights = np.broadcast_to(weights, values.shape)
    totals = np.take_along_axis(weights, order, axis=0).cumsum(axis=0)
    return np.take_along_axis(values, order, axis=0), totals / totals[-1]
