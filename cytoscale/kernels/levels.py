"""Where each marker's dim and bright cells lie, from which a batch's gain is first estimated.

Levels are (2, markers): the dim level of each marker, then the bright one.
"""

import numpy as np
from numpy.typing import NDArray

# Values beyond these quantiles are pulled in, so that a few wild events cannot pass for a mode.
TAIL = 0.001
# A reference level counts as this many cells, and so holds where a batch has none near it.
REFERENCE_CELLS = 20
ROUNDS = 10


def _winsorised(cells: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return each marker's values in rising order, (markers, cells), with the tails pulled in."""
    ordered = np.sort(np.ascontiguousarray(cells.T), axis=1).astype(np.float64)
    tail = int(TAIL * len(cells))
    return ordered.clip(ordered[:, [tail]], ordered[:, [-1 - tail]])


def _count_up_to(ordered: NDArray[np.float64], limits: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return how many of each marker's ordered values are at most its limit."""
    pairs = zip(ordered, limits, strict=True)
    return np.array([values.searchsorted(limit, "right") for values, limit in pairs])


def marker_levels(cells: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the means of each marker's two-way split of least squared error.

    Unlike quantiles, they stay put when a separate population merely grows. `cells` is
    (cells, markers). A constant marker has equal levels.
    """
    ordered = _winsorised(cells)
    n = len(cells)
    mean = ordered.mean(axis=1)
    if n < 2:
        return np.stack([mean, mean])
    n_dim = np.arange(1, n)
    dim_totals = np.cumsum(ordered - mean[:, None], axis=1)[:, :-1]
    best = np.argmax(dim_totals**2 / (n_dim * (n - n_dim)), axis=1)
    total = dim_totals[np.arange(len(best)), best]
    return np.stack([mean + total / n_dim[best], mean - total / (n - n_dim[best])])


def levels_near(cells: NDArray[np.float32], reference: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the levels of one batch or sample, by k-means from the cohort's levels.

    A marker can have several good splits. Starting from the cohort's keeps to the same one.
    """
    values = _winsorised(cells)
    markers = np.arange(len(values))
    # The values are in order, so the dim ones come first.
    running = np.pad(values.cumsum(axis=1), [(0, 0), (1, 0)])
    levels = reference
    for _ in range(ROUNDS):
        n_dim = _count_up_to(values, levels.mean(axis=0))
        dim_totals = running[markers, n_dim]
        totals = np.stack([dim_totals, running[:, -1] - dim_totals])
        counts = np.stack([n_dim, len(cells) - n_dim])
        levels = (totals + REFERENCE_CELLS * reference) / (counts + REFERENCE_CELLS)
    # A level that has moved by more than the gap between the two has followed a stray tail.
    gap = reference[1] - reference[0]
    return levels.clip(reference - gap, reference + gap)
