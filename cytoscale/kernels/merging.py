"""Grouping a mixture's components into clusters.

A population that stands apart, or that a valley parts from the others, is one cluster if there is
nothing in it to divide. Elsewhere cells form a continuum in which no boundary is natural, so each
component stays a cluster, and the clusters are fine enough to follow any gate.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cytoscale.kernels.em import Weighted
from cytoscale.kernels.mixture import Mixture, log_densities, prepare
from cytoscale.kernels.modes import Resolution, strongest_valley

# Overlap is the fraction of the smaller group's cells that the other group could claim. Two equal
# Gaussians overlap by 0.003 when 6 sd apart.
APART = 0.005
PEAK_HEIGHT = 1.0  # in log density, above the lowest point on the way to a larger group
# A population is narrow if, in every marker, its sd is below this fraction of all cells' sd, or
# below so many times the noise. One that runs from negative to positive is as wide as all cells.
NARROW, NARROW_NOISES = 2 / 3, 3
FEWEST_TESTED, MOST_TESTED = 500, 5000  # cells; among fewer, a continuum could go unnoticed
DIRECTIONS = 10  # principal components; the others would add only noise to the test
FALSE_ALARMS = 1e-3


def merge(
    mixture: Mixture,
    sample: Weighted,
    membership: csr_array,
    resolution: Resolution,
    rng: np.random.Generator,
) -> NDArray[np.int64]:
    """Return each component's cluster, numbered from 0, given the sample's `memberships`."""
    overlaps = ((membership * sample.weights.astype(float)).tocsr() @ membership.T).toarray()
    island_of = _adopt_tails(mixture, overlaps, _join(overlaps, APART))
    widest = np.maximum(NARROW * mixture.spreads(), NARROW_NOISES * resolution.noise)
    cluster_of = np.arange(len(overlaps))
    waiting = [(np.flatnonzero(island_of == island), True) for island in np.unique(island_of)]
    while waiting:
        group, is_island = waiting.pop()
        if len(group) == 1:
            continue
        members = sample.within(membership[group].sum(axis=0))
        if not len(members.cells):
            continue
        part = Mixture(*(array[group] for array in mixture))
        tested = _even_subsample(members, rng)
        beyond = _beyond_valley(part.means, tested, resolution, rng)
        if beyond.any() and not beyond.all():
            waiting += [(group[beyond], False), (group[~beyond], False)]
            continue
        # Most of the cells set the scale themselves, as in a gate that holds one lineage.
        is_narrow = part.weights.sum() < 0.5 and (part.spreads() < widest).all()
        if is_narrow and is_island:
            is_plain = True
        else:
            is_plain = (is_narrow or len(tested) >= FEWEST_TESTED) and _is_featureless(tested, rng)
        if not is_plain:
            continue
        if strongest_valley(*members, resolution, rng, part.means, shoulders=True) is None:
            cluster_of[group] = group[0]
    return np.unique(cluster_of, return_inverse=True)[1]


def _even_subsample(members: Weighted, rng: np.random.Generator) -> NDArray[np.float32]:
    """Return up to about `MOST_TESTED` cells that need no weights."""
    cells, weights = members
    chances = weights / max(weights.max(), weights.sum() / MOST_TESTED)
    return cells[rng.random(len(cells)) < chances]


def _beyond_valley(
    points: NDArray, cells: NDArray[np.float32], resolution: Resolution, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Tell which points lie beyond the cells' strongest valley. None does if there is no valley."""
    together = np.concatenate([points, cells], dtype=np.float32)
    weights = np.repeat([0.0, 1.0], [len(points), len(cells)])
    beyond = strongest_valley(together, weights, resolution, rng)
    return np.zeros(len(points), bool) if beyond is None else beyond[: len(points)]


def _is_featureless(cells: NDArray[np.float32], rng: np.random.Generator) -> bool:
    """Tell whether correlations describe all that ties the markers together.

    Each marker is made Gaussian through its ranks, which removes its own skew, tails and piles.
    Branches and bends remain, and show in Mardia's test of multivariate skewness.
    """
    from scipy.special import chdtri, ndtri

    tie_breakers = rng.random(cells.T.shape)
    ranks = np.lexsort(np.stack([tie_breakers, cells.T])).argsort().T
    scores = ndtri((ranks + 0.5) / len(cells))
    leading = np.linalg.svd(scores, full_matrices=False)[0][:, :DIRECTIONS] * np.sqrt(len(cells))
    third_moments = np.einsum("ci,cj,ck->ijk", leading, leading, leading) / len(cells)
    degrees_of_freedom = math.comb(leading.shape[1] + 2, 3)
    return len(cells) / 6 * (third_moments**2).sum() < chdtri(degrees_of_freedom, FALSE_ALARMS)


def _join(overlaps: NDArray, least: float) -> NDArray[np.int64]:
    """Join the two groups that overlap most while that is over `least`; return the labels."""
    overlaps = overlaps.copy()
    labels = np.arange(len(overlaps))
    while True:
        sizes = overlaps.sum(axis=1) + 1e-30
        strengths = np.triu(overlaps / np.minimum.outer(sizes, sizes), 1)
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
