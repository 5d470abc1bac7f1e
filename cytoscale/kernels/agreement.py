"""How well batches agree, before and after a correction."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels import em
from cytoscale.kernels.curves import quantiles_of
from cytoscale.kernels.mixture import Mixture, posteriors, prepare
from cytoscale.kernels.quantile import populations
from cytoscale.kernels.shifts import Each
from cytoscale.kernels.transform import Cells

COMPONENTS = 8
EVEN_LEVELS = slice(2, -2)  # of a quantile curve
BINS = 48


class Agreement(NamedTuple):
    """Each is (batches, markers), and taken within populations so that abundance plays no part."""

    distance_before: NDArray[np.float64]  # Wasserstein-1 to the target, in the marker's sd
    distance_after: NDArray[np.float64]
    relative_rmse: NDArray[np.float64]  # of centroids from the target's, after over before
    spread: NDArray[np.float64]  # after over before
    new_modes: NDArray[np.float64]  # peaks of the whole histogram, beyond any batch's before
    # The distances over all cells, which see a batch that has left its populations altogether.
    overall_before: NDArray[np.float64]
    overall_after: NDArray[np.float64]


def measure(
    before: Sequence[Cells],
    after: Sequence[Cells],
    target: Cells | None,
    rng: np.random.Generator,
    each: Each,
) -> Agreement:
    """Compare each batch with the target's cells, or else with the mean of the batches."""
    pairs = list(zip(before, after, strict=True)) + ([] if target is None else [(target, target)])
    mixture = populations([cells for _, cells in pairs], COMPONENTS, rng)
    found = each(partial(_describe, mixture), pairs)
    curves, shares, units, modes, wholes = map(np.array, zip(*found, strict=True))

    say = shares + 1e-12
    if target is not None:
        say[:-1] = 0
    gaps = curves - np.einsum("bk,bskmq->skmq", say / say.sum(axis=0), curves)

    def averaged(values: NDArray) -> NDArray:
        return np.einsum("bk,bskm->sbm", shares, values)[:, : len(before)]

    distances = averaged(np.abs(gaps).mean(axis=-1)) / units.mean(axis=0)[:, None]
    errors, widths = np.sqrt(averaged(gaps.mean(axis=-1) ** 2)), averaged(curves.std(axis=-1))
    relative_rmse, spread = ((pair[1] + 1e-9) / (pair[0] + 1e-9) for pair in (errors, widths))
    new_modes = (modes[:, 1] - modes[:, 0].max(axis=0)).clip(0)
    whole_gaps = wholes - (wholes.mean(axis=0) if target is None else wholes[-1])
    overall = (np.abs(whole_gaps).mean(axis=2) / units.mean(axis=0))[: len(before)]
    figures = [*distances, relative_rmse, spread, new_modes[: len(before)], *overall.swapaxes(0, 1)]
    return Agreement(*figures)


def _describe(mixture: Mixture, pair: tuple[Cells, Cells]) -> tuple[NDArray, ...]:
    # A cell keeps one membership for both measurements, so that only its values differ.
    memberships = posteriors(prepare(mixture), pair[1])
    curves = np.array([quantiles_of(cells, memberships)[0][..., EVEN_LEVELS] for cells in pair])
    modes = np.array([[count_modes(values) for values in cells.T] for cells in pair])
    units = np.array([em.spread(cells) for cells in pair])
    wholes = np.array([np.quantile(cells, np.linspace(0.05, 0.95, 19), axis=0) for cells in pair])
    return curves, memberships.mean(axis=0, dtype=float), units, modes, wholes


def count_modes(values: NDArray) -> int:
    """Count the peaks that a clear valley separates. A pile of exact zeros is not a peak."""
    values = np.sort(values[values != 0]).astype(float)
    if not len(values):
        return 0
    ends = values[[len(values) // 500, -1 - len(values) // 500]]
    counts = np.histogram(values, BINS, (ends[0], ends[1] + 1e-3))[0]
    # A count's square root has about the same noise at any height.
    heights = np.sqrt(np.convolve(counts, np.array([1, 4, 6, 4, 1]) / 16, "same"))
    rims = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
    deep = (rims - heights > 1.5) & (heights < 0.8 * rims)
    # Deep bins belong to one valley until the histogram comes back up to the rim.
    return 1 + len(np.unique(np.cumsum(heights == rims)[deep]))


def share_beyond(anchor: Cells, cells: Cells) -> NDArray[np.float64]:
    """Return, per marker, the share of cells that are clearly brighter than all of an anchor."""
    return (cells > np.quantile(anchor, 0.999, axis=0) + 0.5 * em.spread(cells)).mean(axis=0)
