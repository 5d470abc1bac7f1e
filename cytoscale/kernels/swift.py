"""A SWIFT-style mixture: EM on weighted samples that favour rare and badly fitted cells.

Each round samples the cells again, each kept cell weighing as many as it represents. EM on such
a sample is unbiased, yet sees every cell of a rare population. Between rounds, clumps of badly
fitted cells get new components and multimodal components are split.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels import em
from cytoscale.kernels.clumps import FEWEST_CELLS, find_clumps
from cytoscale.kernels.em import Weighted
from cytoscale.kernels.merging import merge
from cytoscale.kernels.mixture import Mixture, Scorer, log_densities, memberships, prepare, tiles
from cytoscale.kernels.modes import Resolution, resolution_of, strongest_valley
from cytoscale.kernels.transform import Transform

ROUNDS = 3
ITERATIONS = 15
RIDGE = 0.35  # of a marker's variance within k-means cells
UNCORRELATED_CELLS = 200  # a component with this many cells keeps half of its correlations
CHANCE_TOLERANCE = 0.1  # of posteriors that set chances; the weights undo any chance exactly
BADLY_FITTED = 0.05  # the fraction of cells, by lowest density, among which clumps are sought


class Sampler(NamedTuple):
    """Each cell's chance of being kept: equal numbers per component, and per decade of rank in
    density."""

    scorer: Scorer
    by_component: NDArray[np.float32]
    densities: NDArray[np.float32]  # rising
    by_density: NDArray[np.float64]

    @classmethod
    def of(cls, mixture: Mixture, sample: Weighted, n_cells: int, size: int) -> "Sampler":
        """Plan to keep about `size` of `n_cells` cells, which `sample` represents."""
        scorer = prepare(mixture)
        densities, ranks = _ranks(scorer, sample)
        knots = np.geomspace(1e-7, 1, 71)
        certain = size / 2 / n_cells / (1 + np.log(max(2 * n_cells / size, 1) * 4))
        by_component = size / 2 / n_cells / len(mixture.weights) / mixture.weights
        if n_cells <= size:
            by_component = np.ones_like(by_component)
        order = np.argsort(densities)
        at_knots = np.interp(knots, ranks[order], densities[order]).astype(np.float32)
        at_knots, first = np.unique(at_knots, return_index=True)
        return cls(scorer, by_component.astype(np.float32), at_knots, certain / knots[first])

    def thin(self, cells: NDArray[np.float32], weight: float, rng: np.random.Generator) -> Weighted:
        """Return some of the cells, weighted to represent all. Each cell counts as `weight`."""
        chances = np.empty(len(cells))
        for tile in tiles(self.scorer, cells, CHANCE_TOLERANCE):
            badness = np.interp(tile.log_density, self.densities, self.by_density)
            chances[tile.rows] = (self.by_component @ tile.posteriors + badness).clip(max=1)
        kept = rng.random(len(cells)) < chances
        return Weighted(cells[kept], (weight / chances[kept]).astype(np.float32))


class Fit(NamedTuple):
    """A mixture, each component's cluster (from 0, by falling size), and the last sample."""

    mixture: Mixture
    cluster_of: NDArray[np.int64]
    sample: Weighted

    def examples(self) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return an even subsample of each cluster, and each cell's cluster. None is left empty."""
        cells, weights = self.sample
        labels = np.empty(len(cells), np.int64)
        for tile in tiles(prepare(self.mixture, self.cluster_of), cells):
            labels[tile.rows] = tile.posteriors.argmax(axis=0)
        rows = []
        for cluster in np.unique(labels):
            members = np.flatnonzero(labels == cluster)
            reached = np.cumsum(weights[members], dtype=float)
            evenly = (np.arange(len(members)) + 0.5) * reached[-1] / len(members)
            rows += members[np.searchsorted(reached, evenly)].tolist()
        cells = np.concatenate([cells[rows], self.mixture.means], dtype=np.float32)
        return cells, np.concatenate([labels[rows], self.cluster_of])


def fit(
    sample: Weighted,
    n_components: int,
    transform: Transform,
    resample: Callable[[Mixture, Weighted, int], Weighted],
    expect: Callable[[Weighted], Callable[[Scorer], em.Moments]],
    rng: np.random.Generator,
    map_tasks: Callable[[Callable, Sequence], Iterable] = map,
) -> Fit:
    """Fit a template, starting from an even sample.

    `resample(mixture, sample, round)` applies a `Sampler` to the cohort, and `expect(sample)`
    gives the E step on a sample. `map_tasks` maps, in parallel if the caller can.
    """
    resolution = resolution_of(sample.cells, transform)
    mixture = _start(sample, n_components, resolution, rng)
    within = mixture.weights @ np.diagonal(mixture.covariances, 0, 1, 2)
    ridge = np.maximum(resolution.noise**2, RIDGE * within)
    resolution = resolution._replace(noise=np.sqrt(ridge))
    prior = em.Prior(ridge, UNCORRELATED_CELLS, FEWEST_CELLS / 2)

    mixture = em.iterate(mixture, expect(sample), prior, 2 * ITERATIONS)
    for round_ in range(ROUNDS):
        sample = resample(mixture, sample, round_)
        e_step = expect(sample)
        mixture = _with_clumps(mixture, sample, prior, rng)
        mixture = em.iterate(mixture, e_step, prior, ITERATIONS // 3)
        mixture = split(mixture, sample, resolution, rng, map_tasks)
        mixture = em.iterate(mixture, e_step, prior, ITERATIONS)
    return Fit(mixture, merge(mixture, sample, resolution, rng), sample)


def fit_cells(
    cells: NDArray[np.float32], n_components: int, transform: Transform, rng: np.random.Generator
) -> Fit:
    """Fit a template to cells that are few enough to be used whole."""
    sample = Weighted(cells, np.ones(len(cells), np.float32))
    e_step = partial(em.moments, cells=cells)
    return fit(sample, n_components, transform, lambda *_: sample, lambda _: e_step, rng)


def _start(
    sample: Weighted, n_components: int, resolution: Resolution, rng: np.random.Generator
) -> Mixture:
    """Cut the sample at its valleys, and each piece by k-means.

    Among many noisy markers, k-means alone would leave components astride the valleys.
    """
    n_cells, n_markers = sample.cells.shape
    n_components = min(n_components, n_cells // (5 * n_markers + 20) + 1)
    spreads = em.spread(sample.cells)
    units = np.maximum(spreads, np.median(spreads) / 2)  # so that a blank marker is not inflated
    parts = []
    for cells, _ in _pieces(sample, resolution, rng, max(n_cells // 100, FEWEST_CELLS)):
        proportion = len(cells) / n_cells
        count = round(proportion * n_components) or 1
        part = em.initial(cells, count, resolution.noise**2, rng, units)
        parts.append(part._replace(weights=part.weights * proportion))
    return Mixture(*map(np.concatenate, zip(*parts, strict=True)))


def split(
    mixture: Mixture,
    sample: Weighted,
    resolution: Resolution,
    rng: np.random.Generator,
    map_tasks: Callable[[Callable, Sequence], Iterable] = map,
) -> Mixture:
    """Replace each component that has several modes by one for each."""
    membership = memberships(prepare(mixture), sample.cells)
    jobs = [(sample.within(row.toarray()), int(rng.integers(2**63))) for row in membership]
    total = sample.weights.sum(dtype=float)
    modes_of_each = map_tasks(partial(_modes, resolution, total), jobs)
    components: list[tuple] = []
    for modes, whole in zip(modes_of_each, zip(*mixture, strict=True), strict=True):
        components += modes or [whole]
    return Mixture(*map(np.array, zip(*components, strict=True)))


def _modes(resolution: Resolution, total: float, job: tuple[Weighted, int]) -> list[tuple]:
    """Return a component for each mode of some cells, or none if they have only one."""
    members, seed = job
    pieces = _pieces(members, resolution, np.random.default_rng(seed))
    if len(pieces) == 1:
        return []
    return [piece.gaussian(total, resolution.noise**2) for piece in pieces]


def _pieces(
    sample: Weighted, resolution: Resolution, rng: np.random.Generator, fewest: int = FEWEST_CELLS
) -> list[Weighted]:
    """Cut cells at their strongest valley, and each side again, until every piece has one mode."""
    if len(sample.cells) < 2 * fewest:
        return [sample]
    beyond = strongest_valley(*sample, resolution, rng)
    if beyond is None or min(beyond.sum(), (~beyond).sum()) < fewest:
        return [sample]
    sides = sample.within(beyond), sample.within(~beyond)
    return [piece for side in sides for piece in _pieces(side, resolution, rng, fewest)]


def _ranks(scorer: Scorer, sample: Weighted) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Return each cell's log density, and the fraction of the cohort with one as low."""
    densities = log_densities(scorer, sample.cells)
    order = np.argsort(densities, kind="stable")
    ranks = np.empty(len(densities))
    ranks[order] = np.cumsum(sample.weights[order], dtype=float) / sample.weights.sum(dtype=float)
    return densities, ranks


def _with_clumps(
    mixture: Mixture, sample: Weighted, prior: em.Prior, rng: np.random.Generator
) -> Mixture:
    densities, ranks = _ranks(prepare(mixture), sample)
    worst = ranks < BADLY_FITTED
    total = sample.weights.sum(dtype=float)
    if worst.sum() < 2 * FEWEST_CELLS:
        return mixture
    clumps = find_clumps(sample.within(worst), densities[worst], total, prior, rng)
    return Mixture(*map(np.concatenate, zip(mixture, clumps, strict=True)))
