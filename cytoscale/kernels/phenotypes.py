"""What tells clusters apart: their centres and spreads, and the telling markers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CLEAR_SDS = 0.5  # by which a cluster clears a cutoff, for that sign to be in its name
TAIL = 0.02  # share of a cluster's values at either end that is pulled in
# A name starts with this many positive markers, and has between the fewest and the most signs.
LEADING_POSITIVES = 2
FEWEST_TERMS = 3
MOST_TERMS = 5


class Profiles(NamedTuple):
    """Each cluster's centre and spread, as (clusters, markers)."""

    medians: NDArray[np.float64]
    means: NDArray[np.float64]
    variances: NDArray[np.float64]


def cluster_profiles(cells: NDArray, labels: NDArray[np.integer]) -> Profiles:
    """Profile clusters 0, 1, ... of (cells, markers). None may be empty."""
    order = np.argsort(labels, kind="stable")
    rows = []
    for members in np.split(order, np.cumsum(np.bincount(labels))[:-1]):
        values = np.sort(cells[members].T.astype(np.float64, order="C"), axis=1)
        rows.append(sorted_profile(values))
    return Profiles(*np.stack(rows, axis=1))


def sorted_profile(values: NDArray[np.float64]) -> Profiles:
    """Profile values that rise along their last axis."""
    n = values.shape[-1]
    tail = int(TAIL * n)
    # With the tails pulled in, a few wild events cannot widen a cluster.
    values = values.clip(values[..., [tail]], values[..., [-1 - tail]])
    median = (values[..., (n - 1) // 2] + values[..., n // 2]) / 2
    return Profiles(median, values.mean(axis=-1), values.var(axis=-1))


def telling_markers(profiles: Profiles, cutoffs: NDArray, shares: NDArray) -> list[list[int]]:
    """Return, for each cluster, a few markers whose signs rule out as many others as possible."""
    has_cutoff = ~np.isnan(cutoffs)
    positive = profiles.medians > cutoffs
    weights = prominence(shares)
    # A sign means little for a cluster that straddles the cutoff.
    margins = np.where(has_cutoff, np.abs(profiles.medians - cutoffs), 0)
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
            gains = (weights * is_rival) @ contrast
            if not gains.any():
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


def prominence(shares: NDArray) -> NDArray[np.float64]:
    """Weigh groups of cells so that rare ones are heard, but many odd ones do not decide."""
    return np.sqrt(np.maximum(np.asarray(shares, float), 1e-12))
