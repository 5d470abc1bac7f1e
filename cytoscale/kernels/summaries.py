"""Each cell's cluster, and the summaries of that which add across blocks."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.mixture import Scorer, highest_rows, tiles

MISFIT_CHANCE = 1e-4  # of a component's own cell lying beyond `misfit_bound`


@cache
def misfit_bound(n_markers: int) -> float:
    """Return the squared Mahalanobis distance that chi-square exceeds by `MISFIT_CHANCE`."""
    # The tail has a closed form, and SciPy takes longer to load than a small cohort to assign.
    powers = np.arange(n_markers / 2 - 1, -0.5, -1)
    low, high = 0.0, 100.0 + n_markers  # bisection, on half the bound
    for _ in range(50):
        half = (low + high) / 2
        tail = sum(math.exp(a * math.log(half) - half - math.lgamma(a + 1)) for a in powers)
        if n_markers % 2:
            tail += math.erfc(math.sqrt(half))
        low, high = (half, high) if tail > MISFIT_CHANCE else (low, half)
    return low + high


def label_cells(
    scorer: Scorer, cells: NDArray[np.float32]
) -> tuple[NDArray[np.int32], NDArray[np.float64], int]:
    """Return each cell's most probable cluster, each cluster's summed posteriors, and the number
    of cells beyond `misfit_bound` of every component."""
    labels = np.zeros(len(cells), np.int32)
    sizes = np.zeros(scorer.n_clusters)
    bound = misfit_bound(cells.shape[1])
    misfits = 0
    no_bonus = np.zeros(scorer.n_clusters, np.float32)
    ones = np.ones(scorer.tile_cells, "f4")
    for tile in tiles(scorer, cells):
        labels[tile.rows] = highest_rows(tile.posteriors, no_bonus)
        sizes += tile.posteriors @ ones[: len(tile.rows)]
        misfits += int(np.count_nonzero(tile.distance > bound))
    return labels, sizes, misfits
