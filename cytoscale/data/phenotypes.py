"""Clusters in a cytometrist's terms: medians, positive and negative markers, and names."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.cutoffs import settled
from cytoscale.kernels.phenotypes import (
    Profiles,
    cluster_profiles,
    marker_cutoffs,
    standout_marker,
    telling_markers,
)
from cytoscale.kernels.transform import Scale, Transform

# On the instrument's scale: ten ion counts, or the first decade of a log amplifier.
BACKGROUND = 10
SLICES, FEWEST_CELLS = 60, 50
STRAY = 0.0005  # share of cells at either end that has no say in a cutoff


def describe_clusters(
    cells: NDArray,
    labels: NDArray[np.integer],
    weights: NDArray,
    markers: Sequence[str],
    transform: Transform,
) -> dict[str, tuple]:
    """Return a template's variables `median`, `cutoff` and `name`.

    `cells` are transformed, and `labels` count from 0 and leave no cluster empty. Rare clusters
    may be over-represented: `weights` gives each cluster's true share.
    """
    profiles = cluster_profiles(cells, labels)
    background = transform.forward(np.full((1, len(markers)), BACKGROUND, np.float32))[0]
    background[[scale.kind == "none" for scale in transform.scales]] = -np.inf
    cutoffs = marker_cutoffs(profiles, weights, cells, labels, background)
    return {
        "median": (("cluster", "marker"), profiles.medians.astype(np.float32)),
        "cutoff": ("marker", cutoffs),
        "name": ("cluster", np.array(_names(profiles, cutoffs, np.asarray(weights), markers))),
    }


def cell_cutoff(values: NDArray[np.float32], scale: Scale) -> float:
    """Return one marker's cutoff, or NaN. Thin slices of its values stand in for clusters."""
    if len(values) < FEWEST_CELLS:
        return np.nan
    stray = int(STRAY * len(values))
    values = np.sort(values)[stray : len(values) - stray]
    slices = np.digitize(values, np.linspace(values.min(), values.max(), SLICES)[1:-1])
    labels = np.unique(slices, return_inverse=True)[1]
    shares = np.bincount(labels) / len(values)
    about = describe_clusters(values[:, None], labels, shares, [""], Transform([scale]))
    return settled(values, float(about["cutoff"][1][0]))


def _names(
    profiles: Profiles, cutoffs: NDArray, weights: NDArray, markers: Sequence[str]
) -> list[str]:
    positive = profiles.medians > cutoffs
    # Broad markers come first, as in a gating tree: CD3+ before CD4+.
    breadth = weights @ positive
    names = []
    for signs, chosen in zip(positive, telling_markers(profiles, cutoffs, weights), strict=True):
        ordered = sorted(chosen, key=lambda marker: (~signs[marker], -breadth[marker], marker))
        names.append(" ".join(markers[m] + "-+"[int(signs[m])] for m in ordered) or "unmarked")
    for largest, *rest in _namesakes(names, weights):
        for cluster in rest:
            marker, higher = standout_marker(profiles, cluster, largest)
            names[cluster] += f" ({'more' if higher else 'less'} {markers[marker]})"
    for group in _namesakes(names, weights):
        for number, cluster in enumerate(group[1:], start=2):
            names[cluster] += f" #{number}"
    return names


def _namesakes(names: list[str], weights: NDArray) -> list[list[int]]:
    """Return the groups of clusters that share a name, each with its largest first."""
    groups = defaultdict(list)
    for cluster in np.argsort(-weights, kind="stable"):
        groups[names[cluster]].append(int(cluster))
    return [group for group in groups.values() if len(group) > 1]
