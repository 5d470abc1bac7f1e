"""Expectation-maximisation for mixtures of Gaussians, in steps whose sums add across blocks."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import jit
from cytoscale.kernels.mixture import LEAST_SHARE, ROUGH, Mixture, Scorer, prepare, tiles
from cytoscale.kernels.simd import BAND, LANES, load, padded, places_above, product, store

K_MEANS_STEPS = 5  # EM does the rest

Component = tuple[float, NDArray, NDArray]  # one Gaussian's weight, mean and covariance


class Moments(NamedTuple):
    """What an E step learns from some cells."""

    # Per component, the weighted sum of [1, x]ᵀ[1, x], with x taken from the component's mean so
    # that float32 does not cancel.
    sums: NDArray[np.float64]
    log_likelihood: float


class Prior(NamedTuple):
    """What keeps components from collapsing."""

    ridge: NDArray[np.float64]  # (markers,) added to each variance
    strength: float = 0  # correlations shrink as if by this many uncorrelated cells
    fewest: float = 1e-2  # a component with fewer cells is dropped


class Weighted(NamedTuple):
    """Cells (cells, markers), each representing `weights` cells of the cohort."""

    cells: NDArray[np.float32]
    weights: NDArray[np.float32]

    def within(self, posteriors: NDArray, rows: NDArray | None = None) -> "Weighted":
        """Return the part that belongs to a component, given the posteriors of some rows or all."""
        places = np.flatnonzero(posteriors > 0.02)
        kept = places if rows is None else rows[places]
        return Weighted(self.cells.take(kept, axis=0), self.weights[kept] * posteriors[places])

    def gaussian(self, total: float, ridge: NDArray) -> Component:
        """Return these cells as one component."""
        weights = self.weights.astype(float)
        covariance = np.cov(self.cells, rowvar=False, aweights=weights, bias=True) + np.diag(ridge)
        return weights.sum() / total, np.average(self.cells, 0, weights), covariance


def moments(
    scorer: Scorer, cells: NDArray[np.float32], weights: NDArray[np.float32] | None = None
) -> Moments:
    """The E step, for up to a block of cells. Its float32 sums are exact to about 1e-6."""
    weights = np.ones(len(cells), np.float32) if weights is None else weights.astype(np.float32)
    centres = padded(np.pad(scorer.means, [(0, 0), (1, 0)]))
    size = 1 + cells.shape[1]
    sums = np.zeros((*centres.shape, centres.shape[1]), np.float32)
    log_likelihood = 0.0
    extended, gathered = np.zeros((2, scorer.tile_cells, centres.shape[1]), np.float32)
    extended[:, 0] = 1
    members = np.empty(scorer.tile_cells, np.uint32)
    for tile in tiles(scorer, cells, ROUGH):
        extended[: len(tile.rows), 1:size] = tile.cells
        tile_weights = weights[tile.rows]
        _add_moments(
            extended, size, centres, tile_weights, tile.posteriors, members, gathered, sums
        )
        log_likelihood += float(tile.log_density @ tile_weights.astype(float))
    lower = sums[:, :size, :size]
    return Moments(
        np.where(np.tri(size, dtype=bool), lower, lower.mT).astype(float), log_likelihood
    )


@jit
def _add_moments(
    cells: NDArray,
    size: int,
    centres: NDArray,
    weights: NDArray,
    posteriors: NDArray,
    members: NDArray,
    gathered: NDArray,
    sums: NDArray,
) -> None:
    """Add to the lower triangles. A cell belongs to few components, so each gathers its own."""
    for k in range(len(posteriors)):
        count = places_above(posteriors[k], LEAST_SHARE, members)
        for place in range(count):
            cell = members[place]
            root = math.sqrt(posteriors[k, cell] * weights[cell])
            for column in range(0, size, LANES):
                gap = load(cells, (cell, column)) - load(centres, (k, column))
                store(gathered, (place, column), root * gap)
        for row in range(0, size if count else 0, BAND):
            for column in range(0, row + 1, LANES):
                band = product(gathered.T, row, gathered, column, count)
                for below in range(BAND):
                    at = k, row + below, column
                    store(sums, at, load(sums, at) + band[below])


def maximise(scorer: Scorer, sums: NDArray[np.float64], prior: Prior) -> Mixture:
    """The M step."""
    kept = sums[:, 0, 0] >= min(prior.fewest, sums[:, 0, 0].max())
    sums = sums[kept]
    centres = scorer.means[kept].astype(np.float32)
    sizes = sums[:, 0, 0]
    averages = sums / sums[:, :1, :1]
    offsets = averages[:, 0, 1:]
    products = averages[:, 1:, 1:]
    covariances = products - offsets[:, :, None] * offsets[:, None, :]
    diagonal = np.arange(len(scorer.centre))
    # Outweighs float32 rounding, which could leave a far outlier's component with a negative
    # variance.
    margin = 1e-5 * products[:, diagonal, diagonal]
    variances = covariances[:, diagonal, diagonal] + prior.ridge + margin
    covariances *= (sizes / (sizes + prior.strength))[:, None, None]
    covariances[:, diagonal, diagonal] = variances
    return Mixture(sizes / sizes.sum(), offsets + centres, covariances)


def iterate(
    mixture: Mixture,
    expect: Callable[[Scorer], Moments],
    prior: Prior,
    iterations: int,
    tolerance: float = 1e-3,
) -> Mixture:
    """Run EM until the mean log-likelihood gains under `tolerance`. `expect` does the E step."""
    previous = -np.inf
    for _ in range(iterations):
        scorer = prepare(mixture)
        sums, log_likelihood = expect(scorer)
        mixture = maximise(scorer, sums, prior)
        current = log_likelihood / sums[:, 0, 0].sum()
        if abs(current - previous) < tolerance:
            break
        previous = current
    return mixture


def spread(cells: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return each marker's standard deviation without its extreme values; 1 if it is constant."""
    subsample = cells[:: len(cells) // 20_000 + 1].astype(np.float64)
    deviations = subsample.clip(*np.quantile(subsample, [0.001, 0.999], axis=0)).std(axis=0)
    return np.where(deviations > 1e-6 * np.abs(subsample[0]), deviations, 1.0)


def initial(
    cells: NDArray[np.float32],
    n_components: int,
    ridge: NDArray[np.float64],
    rng: np.random.Generator,
) -> Mixture:
    """Start a mixture by k-means++ and a few k-means steps, on at most 20,000 of the cells.

    Each marker's distances count in units of the ridge's sd.
    """
    cells = cells[rng.permutation(len(cells))[:20_000]]
    points = ((cells - cells.mean(axis=0)) / np.sqrt(ridge)).astype(np.float32)
    centres = _scattered_centres(points, n_components, rng)
    for _ in range(K_MEANS_STEPS):
        labels = (points @ centres.T - 0.5 * (centres**2).sum(axis=1)).argmax(axis=1)
        order = np.argsort(labels, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
        centres = np.array([points[group].mean(axis=0) for group in groups])
    return from_groups(cells, groups, ridge)


def from_groups(
    cells: NDArray[np.float32], groups: list[NDArray[np.intp]], ridge: NDArray[np.float64]
) -> Mixture:
    """Return a Gaussian without correlations for each group of rows."""
    members = [cells[group].astype(np.float64) for group in groups]
    return Mixture(
        np.array([len(group) / len(cells) for group in groups]),
        np.array([member_cells.mean(axis=0) for member_cells in members]),
        np.array([np.diag(member_cells.var(axis=0) + ridge) for member_cells in members]),
    )


def _scattered_centres(points: NDArray, count: int, rng: np.random.Generator) -> NDArray:
    # scikit-learn has k-means++ too, but importing it takes longer than most fits.
    norms = (points**2).sum(axis=1)
    chosen = [int(rng.integers(len(points)))]
    nearest = np.full(len(points), np.inf)
    while len(chosen) < count:
        squared = norms - 2 * (points @ points[chosen[-1]]) + norms[chosen[-1]]
        nearest = np.minimum(nearest, squared.clip(0))
        if not nearest.any():
            break
        chosen.append(rng.choice(len(points), p=nearest / nearest.sum()))
    return points[chosen]
