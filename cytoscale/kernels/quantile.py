"""Quantile registration: match each marker's distribution, channel-wide and then per population."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels import affine, curves, em
from cytoscale.kernels.curves import EVEN
from cytoscale.kernels.denoising import BOLDNESS, smooth_part, true_part
from cytoscale.kernels.middle import middle, weighted_quantile
from cytoscale.kernels.mixture import Mixture, Scorer, log_densities, posteriors, prepare
from cytoscale.kernels.shifts import Each, Step, replay
from cytoscale.kernels.transform import Cells

VERSION = 2
COMPONENTS = 24
RIDGE = 0.08  # of each marker's variance; broad components reach the same cells in every batch
MIXTURE_CELLS = 30_000
SHARED_CELLS = 20_000  # from which an E step repays a second core
ITERATIONS = 15
CHANNEL_ROUNDS = 3
OUTSKIRTS_POWER = 0.7  # gives the worst-fitted tenth of cells 40% of the last mixture's sample
# Exact zeros cannot be parted, so they can be matched only to a batch that has more of them.
# This level picks the dimmer of two batches, but never the poorest of three.
LEVEL_WITH_ZEROS = 0.4
NO_VOTE = 1e-6  # of an anchor's weight
LEAST_WIDTH = 0.02  # in sd, so that a population without any width is not stretched

# Takes shifts, the quantiles that they lead to and the cells behind them. Returns what is no noise.
Denoise = Callable[[NDArray, NDArray, NDArray], NDArray]


def fit(
    anchors: Sequence[Cells],
    weights: NDArray[np.float64],
    floors: NDArray[np.float32],
    rng: np.random.Generator,
    each: Each,
    version: int = VERSION,
) -> list[list[Step]]:
    """Return each anchor's steps towards a target in the middle of the anchors, by `weights`.

    The anchors must have the same markers, and their cells must be in random order.
    A saved target gives its own `version`, so that later batches are treated as earlier ones were.
    """
    votes = np.tile(weights[:, None], len(floors))
    if version > 1:
        votes = np.where(_have_lost_a_peak(anchors, weights), NO_VOTE * votes, votes)
    units = np.average([em.spread(cells) for cells in anchors], axis=0, weights=weights)
    denoise: Denoise = partial(true_part, units=units) if version > 1 else _denoise_as_version_1
    match_channels = partial(_match_channels, votes=votes, units=units, denoise=denoise)

    def after(steps: list[Step], cells: Sequence[Cells]) -> list[Cells]:
        jobs = [([step], some) for step, some in zip(steps, cells, strict=True)]
        return each(partial(replay, floors), jobs)

    moved = curves.with_peaks_matched(anchors, units, weights)
    if version > 1:
        # Whatever difference the start leaves, the populations would take for one in abundance.
        quantiles = curves.quantiles_between_valleys(anchors, moved)
        moved = after(match_channels(quantiles, np.array(list(map(len, anchors)))), anchors)

    orders = each(curves.orders_of, anchors)
    mixture = populations(moved, COMPONENTS, rng, each)
    for _ in range(CHANNEL_ROUNDS):
        memberships = each(partial(posteriors, prepare(mixture)), moved)
        quantiles, sizes = _at_equal_abundance(anchors, orders, memberships, each)
        channel_wide = match_channels(quantiles, sizes)
        moved = after(channel_wide, anchors)
        mixture = populations(moved, mixture, rng, each)

    linear = affine.fit(moved, mixture, RIDGE * units**2, weights, each)
    moved = after(linear, moved)

    finer = _favouring_outskirts(moved, mixture, rng, each)
    went_low = _has_more_zeros(quantiles, votes) & (version > 1)
    curved = _match_populations(anchors, moved, finer, votes, went_low, units, denoise, each)
    return [list(steps) for steps in zip(channel_wide, linear, curved, strict=True)]


def populations(
    anchors: Sequence[Cells], start: Mixture | int, rng: np.random.Generator, each: Each
) -> Mixture:
    """Fit a small mixture of broad components to the first cells of every anchor.

    `start` is an earlier mixture, or the number of components of a new one.
    """
    pool = _pooled(anchors, MIXTURE_CELLS)
    ridge = RIDGE * em.spread(pool) ** 2
    if isinstance(start, int):
        start = em.initial(pool, start, ridge, rng)
    parts = np.array_split(pool, 2 if len(pool) >= SHARED_CELLS else 1)

    def expect(scorer: Scorer) -> em.Moments:
        sums, likelihoods = zip(*each(partial(em.moments, scorer), parts), strict=True)
        return em.Moments(np.sum(sums, axis=0), sum(likelihoods))

    return em.iterate(start, expect, em.Prior(ridge), ITERATIONS, 3e-3)


def all_cells(n_markers: int) -> Mixture:
    """Return the mixture of a step that treats all cells alike."""
    return Mixture(np.ones(1), np.zeros((1, n_markers)), np.eye(n_markers)[None])


def _have_lost_a_peak(anchors: Sequence[Cells], weights: NDArray) -> NDArray[np.bool_]:
    """Return (anchors, markers): where a stain is too weak to part peaks that other anchors part.

    Such anchors have more zeros, so the target would follow them, and the others lose their peak.
    """
    subsamples = [cells[: curves.CURVE_CELLS] for cells in anchors]
    has_valley = np.array([[len(curves.valleys_of(x)) > 0 for x in own.T] for own in subsamples])
    zeros = np.array([(own == 0).mean(axis=0) for own in subsamples])
    are_enough = weights @ has_valley >= LEVEL_WITH_ZEROS * weights.sum()
    return are_enough & ~has_valley & (zeros > (zeros * has_valley).max(axis=0))


def _denoise_as_version_1(shifts: NDArray, target: NDArray, sizes: NDArray) -> NDArray:
    return smooth_part(shifts, target, BOLDNESS * sizes)


def _favouring_outskirts(
    anchors: Sequence[Cells], earlier: Mixture, rng: np.random.Generator, each: Each
) -> Mixture:
    """Fit a fresh mixture that spends more of its components on what an earlier one fits badly."""
    pool = _pooled(anchors, 2 * MIXTURE_CELLS)
    pool = pool[np.argsort(log_densities(prepare(earlier), pool), kind="stable")]
    chances = (np.linspace(0, 1, len(pool)) + 0.005) ** -OUTSKIRTS_POWER
    drawn = rng.choice(len(pool), min(len(pool), MIXTURE_CELLS * 2 // 3), p=chances / chances.sum())
    mixture = populations([pool[drawn]], COMPONENTS, rng, each)
    shares = posteriors(prepare(mixture), pool).mean(axis=0, dtype=float)
    return mixture._replace(weights=shares + 1e-5)


def _pooled(anchors: Sequence[Cells], size: int) -> Cells:
    return np.concatenate([cells[: size // len(anchors) + 1] for cells in anchors])


def _at_equal_abundance(
    anchors: Sequence[Cells], orders: Sequence[NDArray], memberships: Sequence[NDArray], each: Each
) -> tuple[NDArray, NDArray]:
    """Return quantiles and effective sizes, with cells weighted to equal shares of populations.

    Without the weights, a difference in abundance would pass for a shift.
    """
    shares = np.array([membership.mean(axis=0, dtype=float) for membership in memberships])
    shares += curves.LEAST_SHARE
    ratios = (curves.common_shares(shares) / shares).astype(np.float32)
    found = each(_weighted_quantiles, list(zip(anchors, orders, memberships, ratios, strict=True)))
    quantiles, sizes = map(np.array, zip(*found, strict=True))
    return quantiles, sizes


def _weighted_quantiles(job: tuple[Cells, NDArray, NDArray, NDArray]) -> tuple[NDArray, float]:
    cells, orders, memberships, ratios = job
    weights = memberships @ ratios
    size = weights.sum(dtype=float) ** 2 / (weights @ weights)
    return curves.quantiles_of(cells, weights[:, None], orders)[0][0], size


def _match_channels(
    quantiles: NDArray, sizes: NDArray, votes: NDArray, units: NDArray, denoise: Denoise
) -> list[Step]:
    """Return steps for all cells alike, given quantiles (anchors, markers, levels)."""
    whole = all_cells(len(units))
    knots = quantiles[:, None]
    scaled = knots / units[:, None]
    target = _target(scaled, votes[:, None])
    support = affine.support_of(sizes[:, None], votes.max(axis=1))
    shifts = denoise(target - scaled, target, support) * units[:, None]
    return [Step(whole, x, y, fades=True) for x, y in zip(knots, shifts, strict=True)]


def _match_populations(
    anchors: Sequence[Cells],
    moved: Sequence[Cells],
    mixture: Mixture,
    votes: NDArray,
    went_low: NDArray[np.bool_],
    units: NDArray,
    denoise: Denoise,
    each: Each,
) -> list[Step]:
    """Return steps for the `moved` cells, which began as `anchors`."""
    found = each(partial(_population_quantiles, mixture), list(zip(anchors, moved, strict=True)))
    raw, knots, sizes = map(np.array, zip(*found, strict=True))
    weights = votes.max(axis=1)
    trust = affine.trust_of(sizes, weights)
    votes = votes[:, None] * (trust[..., None] + 1e-12)
    scaled = knots / units[:, None]
    target = _target(scaled, votes)
    shifts = denoise(target - scaled, target, affine.support_of(sizes, weights))
    shifts += _to_former_place(raw / units[:, None], scaled + shifts, votes, went_low)
    shifts *= trust[..., None, None] * units[:, None]
    return [Step(mixture, x, y, fades=True) for x, y in zip(knots, shifts, strict=True)]


def _population_quantiles(mixture: Mixture, job: tuple[Cells, Cells]) -> tuple[NDArray, ...]:
    raw, moved = job
    memberships = posteriors(prepare(mixture), moved)
    return curves.quantiles_of(raw, memberships)[0], *curves.quantiles_of(moved, memberships)


def _target(quantiles: NDArray, votes: NDArray) -> NDArray[np.float64]:
    """Return where quantiles (anchors, components, markers, levels) are to meet."""
    return _middle_or_lower(quantiles, votes, _has_more_zeros(quantiles, votes))


def _has_more_zeros(quantiles: NDArray, votes: NDArray) -> NDArray[np.bool_]:
    """Return which curves have more zeros in the dimmer anchors than in the middle."""
    lower = weighted_quantile(quantiles, votes[..., None], LEVEL_WITH_ZEROS)
    return ((lower == 0) & (middle(quantiles, votes[..., None]) > 0)).any(axis=-1)


def _middle_or_lower(values: NDArray, votes: NDArray, is_lower: NDArray) -> NDArray[np.float64]:
    lower = weighted_quantile(values, votes[..., None], LEVEL_WITH_ZEROS)
    return np.where(is_lower[..., None], lower, middle(values, votes[..., None]))


def _to_former_place(
    raw: NDArray, registered: NDArray, votes: NDArray, went_low: NDArray
) -> NDArray[np.float64]:
    """Return shifts that give each population the centre and width that it had in the middle batch.

    Where populations moved against each other, the channel-wide step squeezes some of them in most
    batches, and with them any difference between groups. A marker that `went_low` to meet a batch
    with more zeros stays there, or its populations without zeros would part from the rest.
    """

    def centre_and_width(quantiles: NDArray) -> tuple[NDArray, NDArray]:
        centres = quantiles[..., EVEN].mean(axis=-1, keepdims=True)
        widths = quantiles[..., EVEN].std(axis=-1, keepdims=True)
        centre = _middle_or_lower(centres, votes, went_low)
        return centre, middle(widths, votes[..., None]) + LEAST_WIDTH

    former_centre, former_width = centre_and_width(raw)
    centre, width = centre_and_width(registered)
    restored = former_centre + (registered - centre) * former_width / width
    # Exact zeros stay put, so a population that has them cannot be moved as a whole.
    has_zeros = (raw[..., EVEN] == 0).any(axis=(0, -1))
    return np.where(has_zeros[..., None], 0, restored - registered)
