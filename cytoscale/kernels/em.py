"""Expectation-maximisation for mixtures of Gaussians, in steps whose sums add across blocks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.mixture import Mixture, Scorer, prepare, tiles


class Moments(NamedTuple):
    """What an E step learns from some cells."""

    sums: NDArray[np.float64]  # (components, features): posterior-weighted sums of the features
    log_likelihood: float


class Prior(NamedTuple):
    """What keeps components from collapsing."""

    ridge: NDArray[np.float64]  # (markers,) added to each variance
    strength: float = 0  # correlations shrink as if by this many uncorrelated cells
    fewest: float = 1e-2  # a component with fewer cells is dropped


class Weighted(NamedTuple):
    """Cells (cells, markers), each standing for `weights` cells of the cohort."""

    cells: NDArray[np.float32]
    weights: NDArray[np.float32]

    def within(self, shares: NDArray) -> "Weighted":
        """Return the part that belongs to a component, given each cell's posterior."""
        rows = np.flatnonzero(shares > 0.02)
        return Weighted(self.cells[rows], self.weights[rows] * shares[rows])

    def gaussian(self, total: float, ridge: NDArray) -> tuple[float, NDArray, NDArray]:
        """Return the weight, mean and covariance of these cells as one component."""
        weights = self.weights.astype(float)
        covariance = np.cov(self.cells, rowvar=False, aweights=weights, bias=True) + np.diag(ridge)
        return weights.sum() / total, np.average(self.cells, 0, weights), covariance


def moments(
    scorer: Scorer, cells: NDArray[np.float32], weights: NDArray[np.float32] | None = None
) -> Moments:
    """The E step: the transposed product, summed over tiles in float64."""
    weights = np.ones(len(cells), np.float32) if weights is None else weights
    sums, log_likelihood = np.zeros(scorer.packed.shape), 0.0
    for rows, features, shares, log_density, _ in tiles(scorer, cells):
        shares *= weights[rows]
        sums += shares @ features.T
        log_likelihood += float(log_density @ weights[rows].astype(float))
    return Moments(sums, log_likelihood)


def maximise(scorer: Scorer, sums: NDArray[np.float64], prior: Prior) -> Mixture:
    """The M step."""
    n_markers = len(scorer.centre)
    sums = sums[sums[:, 0] >= min(prior.fewest, sums[:, 0].max())]
    sizes, averages = sums[:, 0], sums / sums[:, :1]
    offsets = averages[:, 1 : 1 + n_markers]
    i, j = np.triu_indices(n_markers)
    products = averages[:, 1 + n_markers :]
    upper = products - offsets[:, i] * offsets[:, j]
    upper *= np.where(i == j, 1, (sizes / (sizes + prior.strength))[:, None])
    # The second term outweighs float32 rounding, which could leave a far outlier's component
    # with a negative variance.
    upper[:, i == j] += prior.ridge + 1e-5 * products[:, i == j]
    place = np.empty((n_markers, n_markers), int)
    place[i, j] = place[j, i] = range(len(i))
    return Mixture(sizes / sizes.sum(), offsets + scorer.centre, upper.take(place, axis=1))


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
        current = log_likelihood / sums[:, 0].sum()
        if abs(current - previous) < tolerance:
            break
        previous = current
    return mixture


def spread(cells: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return each marker's standard deviation without its extreme values; 1 if it is constant."""
    some = cells[:: len(cells) // 20_000 + 1].astype(np.float64)
    deviations = some.clip(*np.quantile(some, [0.001, 0.999], axis=0)).std(axis=0)
    return np.where(deviations > 1e-6 * np.abs(some[0]), deviations, 1.0)


def initial(
    cells: NDArray[np.float32],
    n_components: int,
    ridge: NDArray[np.float64],
    rng: np.random.Generator,
    units: NDArray[np.float64] | None = None,
) -> Mixture:
    """Start a mixture by k-means++ and a few k-means steps, on at most 20,000 of the cells.

    Each marker's distances count in `units`, by default the ridge's sd.
    """
    units = np.sqrt(ridge) if units is None else units
    cells = cells[rng.permutation(len(cells))[:20_000]]
    points = ((cells - cells.mean(axis=0)) / units).astype(np.float32)
    centres = _scattered_centres(points, n_components, rng)
    for _ in range(5):
        labels = (points @ centres.T - 0.5 * (centres**2).sum(axis=1)).argmax(axis=1)
        order = np.argsort(labels, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
        centres = np.array([points[group].mean(axis=0) for group in groups])
    members = [cells[group].astype(np.float64) for group in groups]
    return Mixture(
        np.array([len(group) / len(cells) for group in groups]),
        np.array([x.mean(axis=0) for x in members]),
        np.array([np.diag(x.var(axis=0) + ridge) for x in members]),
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
