"""Quantile registration: match each marker's distribution, channel-wide and then per population."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels import affine, em
from cytoscale.kernels.curves import denoise, match_peaks, orders_of, quantiles_of
from cytoscale.kernels.mixture import Mixture, log_densities, posteriors, prepare
from cytoscale.kernels.shifts import Each, Step, replay
from cytoscale.kernels.transform import Cells

COMPONENTS = 24
RIDGE = 0.08  # of each marker's variance; broad components reach the same cells in every batch
MIXTURE_CELLS = 30_000
ITERATIONS = 15
CHANNEL_ROUNDS = 3
RESOLUTION_POWER = 16
NARROWNESS_POWER = 4
OUTSKIRTS_POWER = 0.7


def fit(
    anchors: Sequence[Cells],
    pulls: NDArray[np.float64],
    floors: NDArray[np.float32],
    rng: np.random.Generator,
    each: Each,
) -> list[list[Step]]:
    """Return each anchor's steps towards a target in which the anchors have a say of `pulls`.

    An anchor's cells must be in random order.
    """
    units = np.average([em.spread(cells) for cells in anchors], axis=0, weights=pulls)

    def take(steps: list[Step], cells: Sequence[Cells]) -> list[Cells]:
        jobs = [([step], some) for step, some in zip(steps, cells, strict=True)]
        return each(partial(replay, floors), jobs)

    lines = zip(anchors, *match_peaks(list(anchors), units, pulls), strict=True)
    moved = [np.where(x == 0, 0, offset + gain * x).astype("f4") for x, offset, gain in lines]
    orders = each(orders_of, anchors)
    mixture = populations(moved, COMPONENTS, rng)
    for _ in range(CHANNEL_ROUNDS):
        memberships = each(partial(posteriors, prepare(mixture)), moved)
        channel_wide = _match_channels(anchors, orders, memberships, pulls, units, each)
        moved = take(channel_wide, anchors)
        mixture = populations(moved, mixture, rng)

    linear = affine.fit(moved, mixture, RIDGE * units**2, pulls, each)
    moved = take(linear, moved)

    curved = _match_populations(
        moved, _favouring_outskirts(moved, mixture, rng), pulls, units, each
    )
    return [list(steps) for steps in zip(channel_wide, linear, curved, strict=True)]


def populations(
    anchors: Sequence[Cells], start: Mixture | int, rng: np.random.Generator
) -> Mixture:
    """Fit a small mixture of broad components to the first cells of every anchor.

    `start` is an earlier mixture, or the number of components of a new one.
    """
    pool = _pooled(anchors, MIXTURE_CELLS)
    ridge = RIDGE * em.spread(pool) ** 2
    if isinstance(start, int):
        start = em.initial(pool, start, ridge, rng)
    return em.iterate(start, partial(em.moments, cells=pool), em.Prior(ridge), ITERATIONS, 3e-3)


def _favouring_outskirts(
    anchors: Sequence[Cells], earlier: Mixture, rng: np.random.Generator
) -> Mixture:
    """Fit a fresh mixture that spends more of its components on what an earlier one fits badly."""
    pool = _pooled(anchors, 2 * MIXTURE_CELLS)
    pool = pool[np.argsort(log_densities(prepare(earlier), pool), kind="stable")]
    chances = (np.linspace(0, 1, len(pool)) + 0.005) ** -OUTSKIRTS_POWER
    drawn = rng.choice(len(pool), min(len(pool), MIXTURE_CELLS * 2 // 3), p=chances / chances.sum())
    mixture = populations([pool[drawn]], COMPONENTS, rng)
    shares = posteriors(prepare(mixture), pool).mean(axis=0, dtype=float)
    return mixture._replace(weights=shares + 1e-5)


def _pooled(anchors: Sequence[Cells], size: int) -> Cells:
    return np.concatenate([cells[: size // len(anchors) + 1] for cells in anchors])


def _match_channels(
    anchors: Sequence[Cells],
    orders: Sequence[NDArray],
    memberships: Sequence[NDArray],
    pulls: NDArray,
    units: NDArray,
    each: Each,
) -> list[Step]:
    """Weigh cells so that all anchors hold the populations in equal shares, and match quantiles.

    Without the weights, a difference in abundance would pass for a shift.
    """
    shares = np.array([membership.mean(axis=0, dtype=float) for membership in memberships]) + 1e-4
    # A geometric mean, so that a population which one anchor lacks counts little in the others.
    common = np.exp(np.log(shares).mean(axis=0))
    ratios = (common / common.sum() / shares).astype(np.float32)
    found = each(_weighted_channels, list(zip(anchors, orders, memberships, ratios, strict=True)))
    quantiles, sizes, unexplained = map(np.array, zip(*found, strict=True))

    # The target leans to the anchors in which a marker best tells the populations apart.
    say = pulls[:, None] * unexplained**-RESOLUTION_POWER
    n_markers = len(units)
    whole = Mixture(np.ones(1), np.zeros((1, n_markers)), np.eye(n_markers)[None])
    return _match(whole, quantiles, sizes, say[:, None], pulls, units)


def _weighted_channels(job: tuple[Cells, NDArray, NDArray, NDArray]) -> tuple[NDArray, ...]:
    """Return quantiles, the effective size, and each marker's variance share within components."""
    cells, orders, memberships, ratios = job
    weights = memberships @ ratios
    centred = cells - weights @ cells / weights.sum()
    sizes = memberships.sum(axis=0) + 1e-6
    between = (ratios / sizes) @ (memberships.T @ centred) ** 2
    unexplained = 1 - between / (weights @ centred**2 + 1e-12)
    size = weights.sum(dtype=float) ** 2 / (weights @ weights)
    quantiles = quantiles_of(cells, weights[:, None], orders)[0]
    return quantiles, np.array([size]), unexplained.clip(0.01, 1).astype(float)


def _match_populations(
    anchors: Sequence[Cells], mixture: Mixture, pulls: NDArray, units: NDArray, each: Each
) -> list[Step]:
    found = each(partial(_population_quantiles, mixture), anchors)
    quantiles, sizes = map(np.array, zip(*found, strict=True))
    # The target leans to the anchors in which a population is tightest.
    widths = quantiles.std(axis=-1) / units + 0.05
    say = affine.say_and_trust(sizes, pulls, 0)[0][..., None] * widths**-NARROWNESS_POWER
    return _match(mixture, quantiles, sizes, say, pulls, units)


def _population_quantiles(mixture: Mixture, cells: Cells) -> tuple[NDArray, NDArray]:
    return quantiles_of(cells, posteriors(prepare(mixture), cells))


def _match(
    mixture: Mixture,
    quantiles: NDArray,
    sizes: NDArray,
    say: NDArray,
    pulls: NDArray,
    units: NDArray,
) -> list[Step]:
    """Return each anchor's step to the mean of the quantiles, weighted by `say` per marker."""
    scaled = quantiles / units[:, None]
    target = np.einsum("akm,akmq->kmq", say / say.sum(axis=0), scaled)
    _, trust = affine.say_and_trust(sizes, pulls, affine.HALF_TRUST if sizes.shape[1] > 1 else 0)
    support = np.minimum(sizes, sizes[pulls > 0].sum(axis=0))
    shifts = denoise(target - scaled, target, support) * trust[..., None, None] * units[:, None]
    return [Step(mixture, x, y, fades=True) for x, y in zip(quantiles, shifts, strict=True)]
