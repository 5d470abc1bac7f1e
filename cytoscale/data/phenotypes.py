"""Clusters in a cytometrist's terms: their medians and their names."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.phenotypes import (
    Profiles,
    cluster_profiles,
    standout_marker,
    telling_markers,
)


def describe_clusters(
    cells: NDArray,
    labels: NDArray[np.integer],
    weights: NDArray,
    markers: Sequence[str],
    cutoffs: NDArray[np.float64],
) -> dict[str, tuple]:
    """Return a template's variables `median`, `cutoff` and `name`.

    `cells` are transformed, and `labels` count from 0 and leave no cluster empty. Rare clusters
    may be over-represented: `weights` gives each cluster's true share. `cutoffs` has each marker's,
    or NaN.
    """
    profiles = cluster_profiles(cells, labels)
    return {
        "median": (("cluster", "marker"), profiles.medians.astype(np.float32)),
        "cutoff": ("marker", cutoffs),
        "name": ("cluster", np.array(_names(profiles, cutoffs, np.asarray(weights), markers))),
    }


def _names(
    profiles: Profiles, cutoffs: NDArray, weights: NDArray, markers: Sequence[str]
) -> list[str]:
    positive = profiles.medians > cutoffs
    # Broad markers come first, as in a gating tree: CD3+ before CD4+.
    breadth = weights @ positive
    names = []
    for signs, chosen in zip(positive, telling_markers(profiles, cutoffs, weights), strict=True):
        ordered = sorted(chosen, key=lambda marker: (~signs[marker], -breadth[marker], marker))
        terms = [markers[marker] + ("+" if signs[marker] else "-") for marker in ordered]
        names.append(" ".join(terms) or "unmarked")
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
