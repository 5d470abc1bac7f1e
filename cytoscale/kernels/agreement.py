"""How well batches agree, before and after a correction."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels import em
from cytoscale.kernels.curves import EVEN, LEVELS, quantiles_of, valleys_of
from cytoscale.kernels.mixture import Mixture, posteriors, prepare
from cytoscale.kernels.quantile import populations
from cytoscale.kernels.shifts import Each
from cytoscale.kernels.transform import Cells

COMPONENTS = 8
PEAK_DEPTH = 0.8  # shallower than the valleys that a fit relies on, to see a peak begin to split


class Agreement(NamedTuple):
    """Each is (batches, markers), and taken within populations so that abundance plays no part."""

    distance_before: NDArray[np.float64]  # Wasserstein-1 to the target, in the marker's sd
    distance_after: NDArray[np.float64]
    distance_floor: NDArray[np.float64]  # what sampling alone would leave of it
    relative_rmse: NDArray[np.float64]  # of centroids from the target's, after over before
    spread: NDArray[np.float64]  # after over before
    new_modes: NDArray[np.float64]  # peaks of the whole histogram, beyond any batch's before
    # The distances over all cells, which see a batch that has left its populations altogether.
    overall_before: NDArray[np.float64]
    overall_after: NDArray[np.float64]
    overall_floor: NDArray[np.float64]


class _Described(NamedTuple):
    """One batch before and after. The last population is all of its cells."""

    curves: NDArray  # (2, populations, markers, levels)
    shares: NDArray  # (populations,)
    sizes: NDArray  # (populations,) the number of cells that soft memberships are worth
    units: NDArray  # (2, markers)
    modes: NDArray  # (2, markers)


def measure(
    before: Sequence[Cells],
    after: Sequence[Cells],
    target: Cells | None,
    rng: np.random.Generator,
    each: Each,
) -> tuple[Agreement, Mixture]:
    """Compare each batch with the target's cells, or else with the mean of the batches.

    Also returns the populations within which they were compared.
    """
    pairs = list(zip(before, after, strict=True)) + ([] if target is None else [(target, target)])
    mixture = populations([cells for _, cells in pairs], COMPONENTS, rng, each)
    described = each(partial(_describe, mixture), pairs)
    curves, shares, sizes, units, modes = map(np.array, zip(*described, strict=True))
    curves = curves / units.mean(axis=0)[:, None, :, None]

    weights = shares + 1e-12
    if target is not None:
        weights[:-1] = 0
    weights /= weights.sum(axis=0)
    gaps = (curves - np.einsum("bk,bskmq->skmq", weights, curves))[..., EVEN]
    floors = _expected_gaps(curves[:, 1], sizes, weights)[:, None, ..., EVEN]
    distances = np.concatenate([np.abs(gaps), floors], axis=1).mean(axis=-1)

    def within_populations(values: NDArray) -> NDArray:
        return np.einsum("bk,bskm->sbm", shares[:, :-1], values[:, :, :-1])

    in_units = units.mean(axis=0)[:, None]
    errors = np.sqrt(within_populations(gaps.mean(axis=-1) ** 2)) * in_units
    widths = within_populations(curves[..., EVEN].std(axis=-1)) * in_units
    relative_rmse, spread = ((pair[1] + 1e-9) / (pair[0] + 1e-9) for pair in (errors, widths))
    new_modes = (modes[:, 1] - modes[:, 0].max(axis=0)).clip(0)
    overall = distances[:, :, -1].swapaxes(0, 1)
    figures = [*within_populations(distances), relative_rmse, spread, new_modes, *overall]
    return Agreement(*(figure[: len(before)] for figure in figures)), mixture


def _describe(mixture: Mixture, pair: tuple[Cells, Cells]) -> _Described:
    # A cell keeps one membership for both measurements, so that only its values differ.
    memberships = posteriors(prepare(mixture), pair[1])
    memberships = np.pad(memberships, [(0, 0), (0, 1)], constant_values=1)
    totals = memberships.sum(axis=0, dtype=float)
    return _Described(
        np.array([quantiles_of(cells, memberships)[0] for cells in pair]),
        totals / len(memberships),
        np.maximum(totals**2 / ((memberships**2).sum(axis=0) + 1e-9), 1),
        np.array([em.spread(cells) for cells in pair]),
        np.array([[len(valleys_of(x, PEAK_DEPTH)) + 1 for x in cells.T] for cells in pair]),
    )


def _expected_gaps(curves: NDArray, sizes: NDArray, weights: NDArray) -> NDArray[np.float64]:
    """Return the mean absolute gap of each quantile from the weighted mean, under sampling alone.

    `curves` is (batches, populations, markers, levels); the others are (batches, populations).
    """
    slopes = np.gradient(curves, LEVELS, axis=-1)
    variances = slopes**2 * LEVELS * (1 - LEVELS) / sizes[..., None, None]
    weights = weights[..., None, None]
    of_gaps = (weights**2 * variances).sum(axis=0) + (1 - 2 * weights) * variances
    return np.sqrt(2 / np.pi * of_gaps.clip(0))


def share_beyond(anchor: Cells, cells: Cells) -> NDArray[np.float64]:
    """Return, per marker, the share of cells that are clearly brighter than all of an anchor."""
    return (cells > np.quantile(anchor, 0.999, axis=0) + 0.5 * em.spread(cells)).mean(axis=0)
