"""Populations that some subjects lack and others have in plenty.

Chance can sort those who lack one into the same group, and the variance within groups then looks
small. Its own counts cannot tell that from a true loss. The other populations can: they show how
often subjects lack a population that others of their own group have.
"""

import numpy as np
from numpy.typing import NDArray

from cytoscale.stats.chunks import in_chunks
from cytoscale.stats.contrast import Contrast
from cytoscale.stats.weighted import membership

FEWEST_EXPECTED = 5  # cells. Counting alone then gives none in under 1% of samples
STRAY = 0.02  # of the cells expected. Clusters and gates catch a few that belong elsewhere


def chance_of_patchy(
    contrast: Contrast, counts: NDArray, totals: NDArray, workers: int
) -> NDArray[np.float64]:
    """Return the share of populations that are about as patchy as each would have to be.

    That is zero for a population that nobody lacks. Arrays are (samples, populations).
    """
    if contrast.changes is not None:  # pairs are compared with themselves, so cannot be sorted
        return np.zeros(counts.shape[1])
    parts = in_chunks(
        lambda c: _n_lacking(contrast.all_groups, counts[:, c], totals[:, c]), counts.shape, workers
    )
    in_all, in_groups, is_telling = map(np.concatenate, zip(*parts, strict=True))
    ordered = np.sort(in_groups[is_telling])
    # The number who lack a population varies by chance, so half as many count as about as many.
    n_as_patchy = len(ordered) - np.searchsorted(ordered, in_all / 2)
    return np.where(in_all > 0, n_as_patchy / max(len(ordered), 1), 0)


def _n_lacking(groups: NDArray, counts: NDArray, totals: NDArray) -> tuple[NDArray, ...]:
    """Count the samples that lack each population, going by the richest group and by their own.

    Also return whether the population is large enough for any sample to be seen to lack it.
    """
    members = membership(groups)
    shares = (members.T @ counts) / (members.T @ totals).clip(1)
    by_richest = totals * shares.max(axis=0)
    by_own = totals * shares[groups]

    def n_lacking(expected: NDArray) -> NDArray:
        return ((expected >= FEWEST_EXPECTED) & (counts <= STRAY * expected)).sum(axis=0)

    return n_lacking(by_richest), n_lacking(by_own), (by_own >= FEWEST_EXPECTED).any(axis=0)
