"""Quantile registration: match each marker's distribution, channel-wide and then per population."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels import em
from cytoscale.kernels.jit import jit
from cytoscale.kernels.mixture import Mixture, posteriors, prepare
from cytoscale.kernels.shifts import Move, Step, apply
from cytoscale.kernels.transform import Cells

# `each(function, items)` maps over anchors, in parallel if the caller can.
Each = Callable[[Callable, Sequence], list]

LEVELS = np.array([0.005, 0.02, *np.linspace(0.05, 0.95, 19), 0.98, 0.995])
COMPONENTS = 12
RIDGE = 0.1  # of each marker's variance; broad components reach the same cells in every batch
MIXTURE_CELLS = 30_000
CHANNEL_ROUNDS = 3
POPULATION_ROUNDS = 2
HALF_TRUST = 100  # a component of this many cells gets half of its shift


def fit(
    anchors: Sequence[Cells],
    pulls: NDArray[np.float64],
    floors: NDArray[np.float32],
    rng: np.random.Generator,
    each: Each,
) -> list[list[Step]]:
    """Return each anchor's steps towards the mean of all anchors, weighted by `pulls`."""
    n_markers = anchors[0].shape[1]
    whole = Mixture(np.ones(1), np.zeros((1, n_markers)), np.eye(n_markers)[None])
    orders = each(_orders, anchors)
    weights = [np.ones((len(cells), 1), np.float32) for cells in anchors]
    mixture = whole
    for remaining in reversed(range(CHANNEL_ROUNDS + 1)):
        steps = _match(
            whole, each(_quantiles, list(zip(anchors, orders, weights, strict=True))), pulls, 0
        )
        moved = each(partial(_take, floors), list(zip(steps, anchors, strict=True)))
        mixture = _populations(moved, None if mixture is whole else mixture, rng)
        if remaining:
            weights = _equal_abundance(each(partial(posteriors, prepare(mixture)), moved), pulls)

    history = [steps]
    for done in range(POPULATION_ROUNDS):
        if done:
            moved = each(partial(_take, floors), list(zip(history[-1], moved, strict=True)))
            mixture = _populations(moved, mixture, rng)
        found = each(partial(_population_quantiles, mixture), moved)
        history.append(_match(mixture, found, pulls, HALF_TRUST))
    return [list(steps) for steps in zip(*history, strict=True)]


def _populations(
    anchors: Sequence[Cells], start: Mixture | None, rng: np.random.Generator
) -> Mixture:
    share = MIXTURE_CELLS // len(anchors) + 1
    pool = np.concatenate([cells[:: len(cells) // share + 1] for cells in anchors])
    ridge = RIDGE * em.spread(pool) ** 2
    start = start or em.initial(pool, COMPONENTS, ridge, rng)
    return em.iterate(start, partial(em.moments, cells=pool), em.Prior(ridge), 50)


def _equal_abundance(memberships: Sequence[NDArray], pulls: NDArray) -> list[NDArray]:
    """Weigh each anchor's cells so that all anchors hold the populations in equal shares.

    Otherwise a difference in abundance would pass for a shift.
    """
    shares = np.array([membership.mean(axis=0, dtype=float) for membership in memberships])
    ratios = (np.average(shares, axis=0, weights=pulls) + 1e-3) / (shares + 1e-3)
    pairs = zip(memberships, ratios.astype(np.float32), strict=True)
    return [membership @ ratio[:, None] for membership, ratio in pairs]


def _match(
    mixture: Mixture, found: Sequence[tuple[NDArray, NDArray]], pulls: NDArray, half_trust: float
) -> list[Step]:
    """Return the step of each anchor, given its (quantiles, component sizes)."""
    quantiles, sizes = map(np.array, zip(*found, strict=True))
    weights = pulls[:, None] * (sizes / sizes.sum(axis=1, keepdims=True)) + 1e-12
    target = np.einsum("ak,akmq->kmq", weights / weights.sum(axis=0), quantiles)
    support = np.minimum(sizes, (sizes * (pulls > 0)[:, None]).sum(axis=0))
    trust = support / (support + half_trust + 1e-9)
    shifts = ((target - quantiles) * trust[:, :, None, None]).astype(np.float32)
    return [Step(mixture, *pair) for pair in zip(quantiles, shifts, strict=True)]


def _take(floors: NDArray, job: tuple[Step, Cells]) -> Cells:
    step, cells = job
    return apply([Move.of(step)], cells, floors)


def _orders(cells: Cells) -> NDArray[np.int32]:
    return np.argsort(np.ascontiguousarray(cells.T)).astype(np.int32)


def _population_quantiles(mixture: Mixture, cells: Cells) -> tuple[NDArray, NDArray]:
    return _quantiles((cells, _orders(cells), posteriors(prepare(mixture), cells)))


def _quantiles(job: tuple[Cells, NDArray, NDArray]) -> tuple[NDArray, NDArray]:
    cells, orders, weights = (np.require(array, requirements=["C", "W"]) for array in job)
    sizes = weights.sum(axis=0, dtype=float)
    return weighted_quantiles(cells, orders, weights, sizes, LEVELS), sizes


@jit
def weighted_quantiles(
    cells: NDArray, orders: NDArray, weights: NDArray, sizes: NDArray, levels: NDArray
) -> NDArray:
    """Return (components, markers, levels): the first value at which each level is reached.

    `orders` (markers, cells) sorts each marker; `weights` (cells, components) sum to `sizes`.
    """
    n_components, n_levels = len(sizes), len(levels)
    quantiles = np.empty((n_components, len(orders), n_levels), np.float32)
    for marker in range(len(orders)):
        quantiles[:, marker] = cells[orders[marker, -1], marker]
        reached, level = np.zeros(n_components), np.zeros(n_components, np.int64)
        goal = levels[0] * sizes
        for cell in orders[marker]:
            for k in range(n_components):
                reached[k] += weights[cell, k]
                while reached[k] >= goal[k]:
                    quantiles[k, marker, level[k]] = cells[cell, marker]
                    level[k] += 1
                    goal[k] = levels[level[k]] * sizes[k] if level[k] < n_levels else np.inf
    return quantiles
