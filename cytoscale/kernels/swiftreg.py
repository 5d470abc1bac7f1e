"""swiftReg: move cells by their clusters' distances to a reference sample's, on its template."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels import swift
from cytoscale.kernels.mixture import Mixture, Scorer, prepare, tiles
from cytoscale.kernels.shifts import Step, replay
from cytoscale.kernels.transform import Cells, Transform

TOLERANCE = 1 / 15
FEWEST_CELLS = 10  # on either side, for ICR to move a cluster
LEAST_WEIGHT = 0.1  # the curve stays level out to the last cluster of this weight
FADE = 1.0  # and then falls to zero over this many arcsinh units


class Settings(NamedTuple):
    schedule: Sequence[str]  # "ndcr" or "icr" for each iteration
    partial_steps: bool
    tolerance: float
    components: int  # that the template starts from
    transform: Transform


class Clusters(NamedTuple):
    """Posterior-weighted sizes (clusters,) and centroids (clusters, markers)."""

    sizes: NDArray[np.float64]
    centroids: NDArray[np.float64]

    @classmethod
    def of(cls, scorer: Scorer, cells: Cells) -> "Clusters":
        return cls.from_sums(cluster_sums(scorer, cells))

    @classmethod
    def from_sums(cls, sums: NDArray[np.float64]) -> "Clusters":
        return cls(sums[:, 0], sums[:, 1:] / sums[:, :1].clip(1e-12))

    def sums(self) -> NDArray[np.float64]:
        return np.column_stack([self.sizes, self.sizes[:, None] * self.centroids])


def cluster_sums(scorer: Scorer, cells: Cells) -> NDArray[np.float64]:
    """Return (clusters, 1 + markers): each cluster's size and totals, which add across blocks."""
    sums = np.zeros((scorer.n_clusters, 1 + cells.shape[1]))
    extended = np.column_stack([np.ones(len(cells), np.float32), cells - scorer.centre])
    for tile in tiles(scorer, cells):
        sums += tile.posteriors @ extended[tile.rows]
    sums[:, 1:] += sums[:, :1] * scorer.centre
    return sums


def step_of(
    settings: Settings,
    iteration: int,
    mixture: Mixture,
    cluster_of: NDArray[np.int64],
    own: Clusters,
    reference: Clusters,
) -> Step:
    """Return one iteration's move, given where the clusters are by now."""
    if settings.schedule[iteration] == "icr":
        vectors = icr(own, reference)
    else:
        vectors = ndcr(own, reference, settings.tolerance)
    size = step_sizes(settings.schedule, settings.partial_steps)[iteration]
    shifts = (size * vectors[cluster_of, :, None]).astype(np.float32)
    return Step(mixture, np.zeros_like(shifts), shifts)


def register(
    settings: Settings,
    template: swift.Fit,
    reference: Clusters,
    floors: NDArray[np.float32],
    cells: Cells,
) -> list[Step]:
    """Return the steps that take cells in memory to the reference, reassigning them each time."""
    mixture = template.mixture
    cluster_of = template.cluster_of
    scorer = prepare(mixture, cluster_of)
    steps = []
    for iteration in range(len(settings.schedule)):
        own = Clusters.of(scorer, cells)
        steps.append(step_of(settings, iteration, mixture, cluster_of, own, reference))
        cells = replay(floors, (steps[-1:], cells))
    return steps


def step_sizes(schedule: Sequence[str], partial_steps: bool) -> list[float]:
    """Partial steps rise to a full one over each run of iterations of one kind."""
    lengths = [len(list(run)) for _, run in groupby(schedule)]
    return [1 / left if partial_steps else 1 for n in lengths for left in range(n, 0, -1)]


def icr(own: Clusters, reference: Clusters) -> NDArray[np.float64]:
    """Independent cluster registration: each cluster goes straight to the reference's."""
    enough = np.minimum(own.sizes, reference.sizes) >= FEWEST_CELLS
    return (reference.centroids - own.centroids) * enough[:, None]


def ndcr(own: Clusters, reference: Clusters, tolerance: float) -> NDArray[np.float64]:
    """Neighbour-dependent cluster registration: per marker, a curve through all clusters' gaps."""
    weights = cluster_weights(np.minimum(own.sizes, reference.sizes), tolerance)
    places = np.where(own.sizes[:, None] >= 1, own.centroids, reference.centroids)
    gaps = reference.centroids - places
    return np.column_stack([curve(x, y, weights, x) for x, y in zip(places.T, gaps.T, strict=True)])


def cluster_weights(sizes: NDArray, tolerance: float = TOLERANCE) -> NDArray[np.float64]:
    """Return the chance that a centroid of so many cells is right to within `tolerance` sd."""
    from scipy.special import stdtr

    return np.where(sizes >= 1, 1 - 2 * stdtr((sizes - 1).clip(1), -np.sqrt(sizes) * tolerance), 0)


def curve(places: NDArray, gaps: NDArray, weights: NDArray, at: NDArray) -> NDArray[np.float64]:
    """Return NDCR's shift at some values of one marker, given its clusters' centroids and gaps."""
    from scipy.interpolate import PchipInterpolator

    n_bins = np.clip(np.ceil(0.75 * np.sqrt(len(places))), 2, 20)
    order = [cluster for cluster in np.argsort(places, kind="stable") if weights[cluster] > 0]
    if not order:
        return np.zeros(len(at))
    places, gaps, weights = places[order], gaps[order], weights[order]
    bins = np.floor(n_bins * (np.cumsum(weights) - weights / 2) / weights.sum())

    def means(groups: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        index = np.unique(groups, return_inverse=True)[1]
        x, y = (np.bincount(index, weights * values) for values in (places, gaps))
        return x / np.bincount(index, weights), y / np.bincount(index, weights), index

    x, _, index = means(bins)
    x, y, _ = means(x.round(6)[index])  # bins that stand at one place are pooled
    level = PchipInterpolator(x, y)(at.clip(x[0], x[-1])) if len(x) > 1 else y[0]
    ends = np.concatenate([x, places[weights >= LEAST_WEIGHT]])
    outside = np.maximum(ends.min() - at, at - ends.max())
    return level * (1 - outside / FADE).clip(0, 1)
