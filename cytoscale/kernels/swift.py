"""A SWIFT-style mixture: EM on a weighted sample that favours rare and badly fitted cells.

A first mixture, from an even sample, decides which cells are kept. Each weighs as many as it
represents, so EM on them is unbiased, yet sees every cell of a rare population. Clumps of badly
fitted cells then get new components, and multimodal components are split.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cytoscale.kernels import em
from cytoscale.kernels.clumps import FEWEST_CELLS, find_clumps
from cytoscale.kernels.em import Component, Weighted
from cytoscale.kernels.merging import merge
from cytoscale.kernels.mixture import (
    Mixture,
    Scorer,
    least_densities,
    log_densities,
    memberships,
    prepare,
    tiles,
)
from cytoscale.kernels.modes import Resolution, resolution_of, strongest_valley
from cytoscale.kernels.partition import partition, standardised
from cytoscale.kernels.summaries import label_cells
from cytoscale.kernels.transform import Transform

# Of EM, at each of three stages. More would draw the components away from small populations, to
# describe the shapes of the large ones, and widen a diffuse clump into its surroundings.
ITERATIONS = 2
USUAL_GROUPS = 100  # within which a marker's usual variance is measured, whatever is asked for
RIDGE = 0.35  # of that variance
SMALLEST_SHARE = 1 / 600  # of a small file, in which a population has only a few cells
UNCORRELATED_CELLS = 200  # a component with this many cells keeps half of its correlations
CHANCE_TOLERANCE = 0.1  # of posteriors that set chances; the weights undo any chance exactly
GUESS_MARGIN = 4  # times the chance in its likely component, for a cell that is of a smaller one
BADLY_FITTED = 0.05  # the fraction of cells, by lowest density, among which clumps are sought
SCORED_PARTS = 4  # of a sample, for as many cores

MapTasks = Callable[[Callable, Sequence], Iterable]  # maps, in parallel if the caller can


class Sampler(NamedTuple):
    """Each cell's chance of being kept: equal numbers per component, and per decade of rank in
    density."""

    scorer: Scorer
    by_component: NDArray[np.float32]
    densities: NDArray[np.float32]  # rising
    by_density: NDArray[np.float64]

    @classmethod
    def of(
        cls, mixture: Mixture, sample: Weighted, n_cells: int, size: int, map_tasks: MapTasks = map
    ) -> "Sampler":
        """Plan to keep about `size` of `n_cells` cells, which `sample` represents."""
        scorer = prepare(mixture)
        densities, ranks = _ranks(scorer, sample, map_tasks)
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
        turns = rng.random(len(cells))
        most = self._most_chances(cells)
        # Only the few cells that could be kept are scored in full.
        rows = np.flatnonzero(turns < most)
        chances = np.minimum(self._chances(cells.take(rows, axis=0)), most[rows])
        is_kept = turns[rows] < chances
        return Weighted(cells[rows[is_kept]], (weight / chances[is_kept]).astype(np.float32))

    def _chances(self, cells: NDArray[np.float32]) -> NDArray[np.float64]:
        chances = np.empty(len(cells))
        for tile in tiles(self.scorer, cells, CHANCE_TOLERANCE):
            badness = np.interp(tile.log_density, self.densities, self.by_density)
            chances[tile.rows] = self.by_component @ tile.posteriors + badness
        return chances

    def _most_chances(self, cells: NDArray[np.float32]) -> NDArray[np.float64]:
        """Return a quick cap on each chance, which leaves a cell all it gets for fitting badly."""
        guesses, densities = least_densities(self.scorer, cells)
        badness = np.interp(densities, self.densities, self.by_density)
        return np.fmin(GUESS_MARGIN * self.by_component[guesses] + badness, 1)


class Fit(NamedTuple):
    """A mixture, each component's cluster (from 0, by falling size), and the last sample."""

    mixture: Mixture
    cluster_of: NDArray[np.int64]
    sample: Weighted
    labels: NDArray[np.int64]  # the cluster of each of its cells

    @classmethod
    def of(
        cls,
        mixture: Mixture,
        group_of: NDArray[np.int64],
        sample: Weighted,
        map_tasks: MapTasks = map,
    ) -> "Fit":
        """Make clusters of those groups of components that are some cell's most probable."""
        found = _in_parts(label_cells, prepare(mixture, group_of), sample, map_tasks)
        labels = np.concatenate([own for own, _, _ in found])
        kept = np.isin(group_of, labels)
        sizes = np.bincount(group_of, mixture.weights * kept)
        ranks = np.argsort(np.argsort(-sizes, kind="stable"))
        weights, means, covariances = (array[kept] for array in mixture)
        mixture = Mixture(weights / weights.sum(), means, covariances)
        return cls(mixture, ranks[group_of[kept]], sample, ranks[labels])

    def examples(self) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return an even subsample of each cluster, and each cell's cluster."""
        cells, weights = self.sample
        rows = []
        for cluster in np.unique(self.labels):
            members = np.flatnonzero(self.labels == cluster)
            reached = np.cumsum(weights[members], dtype=float)
            evenly = (np.arange(len(members)) + 0.5) * reached[-1] / len(members)
            rows += members[np.searchsorted(reached, evenly)].tolist()
        return cells[rows], self.labels[rows]


def fit(
    sample: Weighted,
    n_components: int,
    transform: Transform,
    resample: Callable[[Mixture, Weighted, bool], Weighted],
    expect: Callable[[Weighted], Callable[[Scorer], em.Moments]],
    rng: np.random.Generator,
    map_tasks: MapTasks = map,
) -> Fit:
    """Fit a template, starting from an even sample.

    `resample(mixture, sample, is_last)` applies a `Sampler` to the cohort; but for the last time, a
    part of the cohort will do. `expect(sample)` gives the E step on a sample.
    """
    resolution = resolution_of(sample.cells, transform)
    points = standardised(sample.cells, transform)
    groups = partition(points, USUAL_GROUPS)
    start = em.from_groups(sample.cells, groups, resolution.noise**2)
    within = start.weights @ np.diagonal(start.covariances, 0, 1, 2)
    ridge = np.maximum(resolution.noise**2, RIDGE * within)
    resolution = resolution._replace(noise=np.sqrt(ridge))
    fewest = min(FEWEST_CELLS / 2, SMALLEST_SHARE * len(sample.cells))
    prior = em.Prior(ridge, UNCORRELATED_CELLS, fewest)
    if n_components != USUAL_GROUPS:
        groups = partition(points, n_components)
    mixture = em.from_groups(sample.cells, groups, ridge)

    # Once the mixture has seen the tails of the populations, it can tell which cells are unusual.
    for is_last in (False, True):
        mixture = em.iterate(mixture, expect(sample), prior, ITERATIONS)
        sample = resample(mixture, sample, is_last)
    mixture = _with_clumps(mixture, sample, ridge, rng, map_tasks)
    mixture = em.iterate(mixture, expect(sample), prior, ITERATIONS)
    mixture = split(mixture, sample, resolution, rng, map_tasks)
    group_of = merge(mixture, sample, _membership(mixture, sample, map_tasks), resolution, rng)
    return Fit.of(mixture, group_of, sample, map_tasks)


def fit_cells(
    cells: NDArray[np.float32], n_components: int, transform: Transform, rng: np.random.Generator
) -> Fit:
    """Fit a template to cells that are few enough to be used whole."""
    sample = Weighted(cells, np.ones(len(cells), np.float32))
    e_step = partial(em.moments, cells=cells)
    return fit(sample, n_components, transform, lambda *_: sample, lambda _: e_step, rng)


def gaussians_of(groups: Sequence[NDArray[np.float32]], sizes: NDArray) -> Mixture:
    """Return a Gaussian for each subsample of cells, as broad as those of a template."""
    weights = sizes / sizes.sum()
    within = weights @ [cells.var(axis=0, dtype=float) for cells in groups]
    ridge = RIDGE * within + (em.spread(np.concatenate(groups)) / 100) ** 2
    means = np.array([cells.mean(axis=0, dtype=float) for cells in groups])
    gaps = [cells - mean for cells, mean in zip(groups, means, strict=True)]
    return Mixture(weights, means, np.array([g.T @ g / len(g) + np.diag(ridge) for g in gaps]))


def split(
    mixture: Mixture,
    sample: Weighted,
    resolution: Resolution,
    rng: np.random.Generator,
    map_tasks: MapTasks = map,
) -> Mixture:
    """Replace each component that has several modes by one for each."""
    jobs = []
    for row in _membership(mixture, sample, map_tasks):
        jobs.append((sample.within(row.data, row.indices), int(rng.integers(2**63))))
    total = sample.weights.sum(dtype=float)
    modes_of_each = map_tasks(partial(_modes, resolution, total), jobs)
    components: list[Component] = []
    for modes, whole in zip(modes_of_each, zip(*mixture, strict=True), strict=True):
        components += modes or [whole]
    return Mixture(*map(np.array, zip(*components, strict=True)))


def _modes(resolution: Resolution, total: float, job: tuple[Weighted, int]) -> list[Component]:
    """Return a component for each mode of some cells, or none if they have only one."""
    members, seed = job
    pieces = _pieces(members, resolution, np.random.default_rng(seed))
    if len(pieces) == 1:
        return []
    return [piece.gaussian(total, resolution.noise**2) for piece in pieces]


def _pieces(sample: Weighted, resolution: Resolution, rng: np.random.Generator) -> list[Weighted]:
    """Cut cells at their strongest valley, and each side again, until every piece has one mode."""
    if len(sample.cells) < 2 * FEWEST_CELLS:
        return [sample]
    beyond = strongest_valley(*sample, resolution, rng)
    if beyond is None or min(beyond.sum(), (~beyond).sum()) < FEWEST_CELLS:
        return [sample]
    sides = sample.within(beyond), sample.within(~beyond)
    return [piece for side in sides for piece in _pieces(side, resolution, rng)]


def _in_parts(score: Callable, scorer: Scorer, sample: Weighted, map_tasks: MapTasks) -> list:
    return list(map_tasks(partial(score, scorer), np.array_split(sample.cells, SCORED_PARTS)))


def _membership(mixture: Mixture, sample: Weighted, map_tasks: MapTasks) -> sparse.csr_array:
    parts = _in_parts(memberships, prepare(mixture), sample, map_tasks)
    return sparse.hstack(parts, format="csr")


def _ranks(
    scorer: Scorer, sample: Weighted, map_tasks: MapTasks
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Return each cell's log density, and the fraction of the cohort with one as low."""
    densities = np.concatenate(_in_parts(log_densities, scorer, sample, map_tasks))
    order = np.argsort(densities, kind="stable")
    ranks = np.empty(len(densities))
    ranks[order] = np.cumsum(sample.weights[order], dtype=float) / sample.weights.sum(dtype=float)
    return densities, ranks


def _with_clumps(
    mixture: Mixture,
    sample: Weighted,
    ridge: NDArray,
    rng: np.random.Generator,
    map_tasks: MapTasks,
) -> Mixture:
    densities, ranks = _ranks(prepare(mixture), sample, map_tasks)
    rows = np.argsort(ranks)[: np.count_nonzero(ranks < BADLY_FITTED)]
    if len(rows) < 2 * FEWEST_CELLS:
        return mixture
    worst = Weighted(sample.cells[rows], sample.weights[rows] / sample.weights.sum())
    components = [*zip(*mixture, strict=True), *find_clumps(worst, densities[rows], ridge, rng)]
    return Mixture(*map(np.array, zip(*components, strict=True)))
