"""Grouping a mixture's components into clusters.

A population that stands apart and has one mode is one cluster, whatever its shape. So is one
that touches others but is plainly Gaussian. Elsewhere cells form a continuum in which no boundary
is natural, so only components that nearly coincide are joined, and the clusters stay fine enough
to follow any gate.
"""

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.em import Weighted
from cytoscale.kernels.mixture import Mixture, log_densities, memberships, posteriors, prepare
from cytoscale.kernels.modes import Resolution, strongest_valley

# Overlap is the fraction of the smaller group's cells that the other group could claim. Two equal
# Gaussians overlap by 0.003 when 6 sd apart, by 0.06 when 3.5 sd apart and by 0.3 at 1.5 sd.
APART, ADJACENT, COINCIDING = 0.005, 0.06, 0.3
PEAK_HEIGHT = 1.0  # in log density, above the lowest point on the way to a larger group
SHAPELESS = 0.03  # in log density per cell, gained over one Gaussian


def merge(
    mixture: Mixture, sample: Weighted, resolution: Resolution, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return each component's cluster, numbered from 0 by falling size."""
    membership = memberships(prepare(mixture), sample.cells)
    overlaps = ((membership * sample.weights.astype(float)).tocsr() @ membership.T).toarray()
    cluster_of = _join(overlaps, COINCIDING, against_smaller=False)
    for least_overlap in (APART, ADJACENT):
        group_of = _join(overlaps, least_overlap, against_smaller=True)
        group_of = _adopt_tails(mixture, overlaps, group_of)
        if least_overlap == ADJACENT:
            group_of = _nearest_groups(mixture, group_of)
        for group in np.unique(group_of):
            inside = group_of == group
            if len(np.unique(cluster_of[inside])) == 1:
                continue
            part = Mixture(*(array[inside] for array in mixture))
            members = sample.within(membership[inside].sum(axis=0))
            if least_overlap == ADJACENT and not _is_gaussian(part, members):
                continue
            if strongest_valley(*members, resolution, rng, part.means, shoulders=True) is None:
                cluster_of[np.isin(cluster_of, cluster_of[inside])] = cluster_of[inside].min()
    cluster_of = np.unique(cluster_of, return_inverse=True)[1]
    ranks = np.argsort(np.argsort(-np.bincount(cluster_of, mixture.weights), kind="stable"))
    return ranks[cluster_of]


def _one_per_group(mixture: Mixture, group_of: NDArray) -> Mixture:
    """Return one Gaussian for each group, with the moments of its components."""
    membership = (group_of == np.unique(group_of)[:, None]) * mixture.weights
    weights = membership.sum(axis=1)
    membership /= weights[:, None]
    means = membership @ mixture.means
    gaps = mixture.means - means[:, None]
    between = (gaps * membership[:, :, None]).mT @ gaps
    return Mixture(weights, means, np.tensordot(membership, mixture.covariances, 1) + between)


def _nearest_groups(mixture: Mixture, group_of: NDArray) -> NDArray[np.int64]:
    """Straighten the borders between groups, as if each were Gaussian."""
    for _ in range(3):
        scorer = prepare(_one_per_group(mixture, group_of))
        group_of = posteriors(scorer, mixture.means.astype(np.float32)).argmax(axis=1)
    return group_of


def _is_gaussian(part: Mixture, members: Weighted) -> bool:
    """Tell whether these components describe their cells no better than one Gaussian does."""
    cells, weights = members
    one = _one_per_group(part, np.zeros(len(part.weights), int))
    gains = _log_densities(part, cells) - _log_densities(one, cells)
    # About what so many parameters gain on these cells by chance.
    n_parameters = len(part.weights) * (cells.shape[1] + 2) ** 2 / 2
    chance_gain = n_parameters / 2 * (weights @ weights) / weights.sum() ** 2
    return np.average(gains, weights=weights) < SHAPELESS + chance_gain


def _log_densities(part: Mixture, cells: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the log densities under some components, as if they were a whole mixture."""
    return log_densities(prepare(part._replace(weights=part.weights / part.weights.sum())), cells)


def _join(overlaps: NDArray, least: float, against_smaller: bool) -> NDArray[np.int64]:
    """Join the two groups that overlap most while that is over `least`; return the labels.

    Overlap counts against the smaller group, or else against both, which prevents chains.
    """
    overlaps = overlaps.copy()
    labels = np.arange(len(overlaps))
    while True:
        sizes = overlaps.sum(axis=1) + 1e-30
        if against_smaller:
            against = np.minimum.outer(sizes, sizes)
        else:
            against = np.add.outer(sizes, sizes) / 2
        strengths = np.triu(overlaps / against, 1)
        first, second = np.unravel_index(strengths.argmax(), strengths.shape)
        if strengths[first, second] <= least:
            return labels
        labels[labels == second] = first
        overlaps[first] += overlaps[second]
        overlaps[:, first] += overlaps[:, second]
        overlaps[second] = overlaps[:, second] = 0


def _adopt_tails(mixture: Mixture, overlaps: NDArray, group_of: NDArray) -> NDArray[np.int64]:
    """Give each group that is no peak of its own, such as a thin tail, to its larger neighbour."""
    scorer = prepare(mixture)
    along = np.linspace(0, 1, 33)[:, None]
    heights = log_densities(scorer, mixture.means.astype(np.float32))
    group_of = group_of.copy()
    for group in np.argsort(np.bincount(group_of, mixture.weights)):
        inside = group_of == group
        larger = np.bincount(group_of, mixture.weights)[group_of] > mixture.weights[inside].sum()
        if not inside.any() or not (larger & ~inside).any():
            continue
        peak = np.flatnonzero(inside)[heights[inside].argmax()]
        others = np.flatnonzero(larger & ~inside & (heights > heights[peak]))
        for other in others[np.argsort(-overlaps[inside][:, others].sum(axis=0))][:5]:
            path = (1 - along) * mixture.means[peak] + along * mixture.means[other]
            if log_densities(scorer, path.astype(np.float32)).min() > heights[peak] - PEAK_HEIGHT:
                group_of[inside] = group_of[other]
                break
    return group_of
