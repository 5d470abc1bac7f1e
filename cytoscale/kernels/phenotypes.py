"""What tells clusters apart: each marker's positive and negative side, and the telling markers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# The gap between a marker's two sides, in their pooled sd, below which it has no sides.
# Zeros against their own background noise stay under 2.
LEAST_SEPARATION = 2.25
# Between the sides, the density must dip to this share of the lower peak. Failing that, the bright
# side must be a tail: past the cutoff, the density stays under this share of the highest peak.
VALLEY, SHOULDER = 0.9, 0.5
CLEAR_SDS = 0.5  # by which a cluster clears a cutoff, for that sign to be in its name
TAIL = 0.02
LEADING_POSITIVES, FEWEST_TERMS, MOST_TERMS = 2, 3, 5


class Profiles(NamedTuple):
    """Each cluster's centre and spread, as (clusters, markers)."""

    medians: NDArray[np.float64]
    means: NDArray[np.float64]
    variances: NDArray[np.float64]


def cluster_profiles(cells: NDArray, labels: NDArray[np.integer]) -> Profiles:
    """Profile clusters 0, 1, ... of (cells, markers). None may be empty."""
    order, rows = np.argsort(labels, kind="stable"), []
    for members in np.split(order, np.cumsum(np.bincount(labels))[:-1]):
        values = np.sort(cells[members].T.astype(np.float64, order="C"), axis=1)
        n, tail = len(members), int(TAIL * len(members))
        # With the tails pulled in, a few wild events cannot widen a cluster.
        values = values.clip(values[:, [tail]], values[:, [-1 - tail]])
        median = (values[:, (n - 1) // 2] + values[:, n // 2]) / 2
        rows.append((median, values.mean(axis=1), values.var(axis=1)))
    return Profiles(*np.stack(rows, axis=1))


def marker_cutoffs(
    profiles: Profiles, shares: NDArray, cells: NDArray, labels: NDArray, background: NDArray
) -> NDArray[np.float64]:
    """Return the value between each marker's negative and positive clusters, or NaN.

    Of the ways to split the clusters by their medians that leave two separate sides, this takes
    the one that explains most variance. Splitting clusters rather than cells finds rare positives.
    The bright side must lie above each marker's `background`.
    """
    # Compensation throws a few events far below zero. They are negatives like any other.
    floor = np.minimum(0, _quantile(profiles.medians, 0.05, shares))
    wild = profiles.medians < floor
    variances = np.where(wild, _quantile(profiles.variances, 0.5, shares), profiles.variances)
    tamed = [np.maximum(profiles.medians, floor), np.maximum(profiles.means, floor), variances]
    markers = zip(np.transpose(tamed, (2, 0, 1)), cells.T, background, strict=True)
    mass = (shares / np.bincount(labels))[labels]
    return np.array([_cutoff(*marker, shares, mass) for marker in markers])


def telling_markers(profiles: Profiles, cutoffs: NDArray, shares: NDArray) -> list[list[int]]:
    """Return, for each cluster, a few markers whose signs rule out as many others as possible."""
    sided = ~np.isnan(cutoffs)
    positive, weights = profiles.medians > cutoffs, _prominence(shares)
    # A sign means little for a cluster that straddles the cutoff.
    margins = np.where(sided, np.abs(profiles.medians - cutoffs), 0)
    margins[margins < CLEAR_SDS * np.sqrt(profiles.variances)] = 0
    clarity = margins / (margins + np.sqrt(profiles.variances) + np.finfo(float).tiny)
    # People know a population by what it has, more than by what it lacks.
    appeal = clarity * np.where(positive, 1, 0.4)

    terms = []
    for cluster, signs in enumerate(positive):
        contrast = (positive != signs) * clarity * appeal[cluster]
        ranked = np.argsort(-(weights @ contrast), kind="stable")
        positives = [int(marker) for marker in ranked if signs[marker] and margins[cluster, marker]]
        chosen = positives[:LEADING_POSITIVES]
        while len(chosen) < MOST_TERMS:
            is_rival = (positive[:, chosen] == signs[chosen]).all(axis=1)
            if not (gains := (weights * is_rival) @ contrast).any():
                break
            chosen.append(int(gains.argmax()))
        spare = [marker for marker in positives if marker not in chosen]
        terms.append(chosen + spare[: max(0, FEWEST_TERMS - len(chosen))])
    return terms


def standout_marker(profiles: Profiles, cluster: int, other: int) -> tuple[int, bool]:
    """Return the marker on which a cluster differs most from another, and if it is higher."""
    gaps = profiles.medians[cluster] - profiles.medians[other]
    spreads = np.sqrt(profiles.variances[[cluster, other]].mean(axis=0))
    marker = int(np.argmax(np.abs(gaps) / (np.abs(gaps) + spreads + np.finfo(float).tiny)))
    return marker, bool(gaps[marker] > 0)


def _quantile(values: NDArray, level: float, shares: NDArray) -> NDArray[np.float64]:
    return np.quantile(values, level, axis=0, weights=shares, method="inverted_cdf")


def _prominence(shares: NDArray) -> NDArray[np.float64]:
    """Weigh clusters so that rare ones are heard, but a crowd of odd ones does not decide."""
    return np.sqrt(np.maximum(np.asarray(shares, float), 1e-12))


def _cutoff(
    profile: NDArray, values: NDArray, background: float, shares: NDArray, mass: NDArray
) -> float:
    (medians, means, variances), weights = profile, _prominence(shares)
    is_bright = medians > np.unique(medians)[:-1, None]
    sides = np.stack([~is_bright, is_bright]) * weights  # (2, splits, clusters)
    sizes = sides.sum(axis=2)
    levels = sides @ means / sizes
    spreads = (sides * (variances + (means - levels[..., None]) ** 2)).sum(axis=2) / sizes
    gaps, sds = levels[1] - levels[0], np.sqrt(spreads)
    separate = gaps > LEAST_SEPARATION * np.sqrt(spreads.mean(axis=0))
    # Background is not positive just because other cells are at zero, or below it.
    separate &= (np.abs(levels[1]) > sds[1]) & (levels[1] > background)
    if not separate.any():
        return np.nan
    best = np.argmax(separate * sizes.prod(axis=0) * gaps**2)
    # Equally many sds from both sides, within bounds: a side of exact zeros has no sd.
    total = sds[:, best].sum()
    part = np.clip(sds[0, best] / total, 0.35, 0.65) if total else 0.5
    cutoff = float(levels[0, best] + part * gaps[best])
    return np.nan if _cuts_a_peak(values, mass, cutoff, *levels[:, best]) else cutoff


def _cuts_a_peak(values: NDArray, mass: NDArray, cutoff: float, dim: float, bright: float) -> bool:
    """Tell whether the two sides are only parts of one peak, as fine clusters can make it."""
    gap = bright - dim
    heights, edges = np.histogram(values, 150, (dim - gap, bright + gap), weights=mass)
    grid = (edges[:-1] + edges[1:]) / 2
    density = np.exp(-0.5 * ((grid[:, None] - grid) / (gap / 10)) ** 2) @ heights
    lower_peak = np.minimum(
        np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1]
    )
    has_valley = (density < VALLEY * lower_peak)[(grid > dim) & (grid < bright)].any()
    return not has_valley and density[grid >= cutoff].max() > SHOULDER * density.max()
