"""Finding rare populations: clumps among the cells that a mixture fits worst."""

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels import em
from cytoscale.kernels.em import Weighted
from cytoscale.kernels.mixture import Mixture, log_densities, posteriors, prepare

FEWEST_CELLS = 15  # of a population
SEEDS = 1500  # cells, roughly, whose neighbourhoods are tried
NEIGHBOURHOODS = (FEWEST_CELLS, 40, 100)  # cells
CANDIDATES = 15  # of each neighbourhood size
MOST_FOUND = 12  # in one search
GROWTH_STEPS = 8  # of EM on the candidates
LEAST_GAIN = 3.0  # in log density per cell, beyond what chance gives


def find_clumps(
    worst: Weighted,
    before: NDArray[np.float32],
    total: float,
    prior: em.Prior,
    rng: np.random.Generator,
) -> Mixture:
    """Return components that would explain some of the `worst` cells far better.

    `before` is those cells' log density so far, and `total` the weight of all cells, of which the
    returned weights are fractions.
    """
    clumps = _candidates(worst, before, total, prior.ridge, rng)
    for _ in range(GROWTH_STEPS):
        # The existing components compete for the cells, but stay as they are.
        scorer = prepare(clumps)
        gains = (log_densities(scorer, worst.cells) - before).clip(-50, 50)
        claimed = np.flatnonzero(gains > -4)
        if len(claimed) < FEWEST_CELLS:
            return Mixture(*(array[:0] for array in clumps))
        cells = worst.cells[claimed]
        gains = gains[claimed]
        won = 1 / (1 + np.exp(-gains))  # the clumps' posterior, against the existing components
        sums = em.moments(scorer, cells, worst.weights[claimed] * won).sums
        scored = clumps
        clumps = em.maximise(scorer, sums, prior)
        clumps = clumps._replace(weights=clumps.weights * sums[:, 0, 0].sum() / total)

    responsibility = posteriors(scorer, cells) * won[:, None]
    counts = responsibility.sum(axis=0) + 1e-9
    n_markers = cells.shape[1]
    # A Gaussian fitted to few cells gains about this much on them by chance.
    chance_gain = 20 + n_markers + n_markers**2 / 4 * counts / (counts + prior.strength)
    surplus = gains @ responsibility - chance_gain - LEAST_GAIN * counts
    best = np.argsort(-surplus, kind="stable")[:MOST_FOUND]
    best = best[(surplus[best] > 0) & (counts[best] > FEWEST_CELLS - 1)]
    return Mixture(*(array[best] for array in scored))


def _candidates(
    worst: Weighted, before: NDArray, total: float, ridge: NDArray, rng: np.random.Generator
) -> Mixture:
    """Return, for each size, the neighbourhoods that are most crowded for their density."""
    cells, weights = worst
    seeds = np.argsort(before, kind="stable")[: 8 * SEEDS]
    # The very worst cells are all seeds, and the next ones fewer and fewer.
    seeds = seeds[rng.random(len(seeds)) * np.arange(len(seeds)) < SEEDS / 4]
    sizes = [size for size in NEIGHBOURHOODS if size < len(cells)]
    nearest = _nearest((cells - cells.mean(axis=0)) / np.sqrt(ridge), seeds, sizes[-1])

    parts = []
    for size in sizes:
        members = nearest[:, :size]
        variances = cells[members].var(axis=1) + ridge
        proportions = weights[members].sum(axis=1, dtype=float) / total
        heights = np.log(proportions) - 0.5 * np.log(variances).sum(axis=1)
        taken = np.zeros(len(cells), bool)
        chosen = list[int]()
        for seed in np.argsort(before[members].mean(axis=1) - heights, kind="stable").tolist():
            if len(chosen) < CANDIDATES and taken[members[seed]].mean() < 0.1:
                taken[members[seed]] = True
                chosen.append(seed)
        means = cells[members[chosen]].mean(axis=1, dtype=float)
        parts.append((proportions[chosen], means, variances[chosen, :, None] * np.eye(len(ridge))))
    return Mixture(*map(np.concatenate, zip(*parts, strict=True)))


def _nearest(points: NDArray, seeds: NDArray[np.integer], count: int) -> NDArray[np.int64]:
    """Return (seeds, count): each seed's nearest points, the nearest first."""
    points = points.astype(np.float32)
    half_norms = 0.5 * (points**2).sum(axis=1)
    nearest = []
    for chunk in np.array_split(seeds, len(seeds) // 100 + 1):
        distances = half_norms - points[chunk] @ points.T
        # Partitioning the values is several times as fast as partitioning their places.
        for row, radius in zip(distances, np.partition(distances, count)[:, count], strict=True):
            near = np.flatnonzero(row <= radius)
            nearest.append(near[row[near].argsort(kind="stable")[:count]])
    return np.array(nearest)
