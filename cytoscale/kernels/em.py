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


def moments(scorer: Scorer, cells: NDArray[np.float32]) -> Moments:
    """The E step: the transposed product, summed over tiles in float64."""
    sums, log_likelihood = np.zeros(scorer.packed.shape), 0.0
    for tile in tiles(scorer, cells):
        sums += tile.posteriors @ tile.features.T
        log_likelihood += float(tile.log_density.sum(dtype=float))
    return Moments(sums, log_likelihood)


def maximise(scorer: Scorer, sums: NDArray[np.float64], ridge: NDArray[np.float64]) -> Mixture:
    """The M step, with `ridge` (markers,) added to each variance. Drops emptied components."""
    n_markers = len(scorer.centre)
    sums = sums[sums[:, 0] > 1e-2]
    averages = sums / sums[:, :1]
    offsets = averages[:, 1 : 1 + n_markers]
    i, j = np.triu_indices(n_markers)
    covariances = np.empty((len(sums), n_markers, n_markers))
    covariances[:, i, j] = covariances[:, j, i] = averages[:, 1 + n_markers :]
    covariances -= offsets[:, :, None] * offsets[:, None, :]
    # The second term outweighs float32 rounding, which could leave a far outlier's component
    # with a negative variance.
    diagonal = np.arange(n_markers)
    covariances[:, diagonal, diagonal] += ridge + 1e-5 * averages[:, 1 + n_markers :][:, i == j]
    return Mixture(sums[:, 0] / sums[:, 0].sum(), offsets + scorer.centre, covariances)


def iterate(
    mixture: Mixture,
    expect: Callable[[Scorer], Moments],
    ridge: NDArray[np.float64],
    iterations: int,
    tolerance: float = 1e-3,
) -> Mixture:
    """Run EM until the mean log-likelihood gains under `tolerance`. `expect` does the E step."""
    previous = -np.inf
    for _ in range(iterations):
        scorer = prepare(mixture)
        sums, log_likelihood = expect(scorer)
        mixture = maximise(scorer, sums, ridge)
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
) -> Mixture:
    """Start a mixture by k-means++ and a few k-means steps, on at most 20,000 of the cells."""
    cells = cells[rng.permutation(len(cells))[:20_000]]
    # Distances count in units of the ridge, which is how callers state each marker's scale.
    points = ((cells - cells.mean(axis=0)) / np.sqrt(ridge)).astype(np.float32)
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
