"""Quantile curves: measuring them, and laying their peaks on each other."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.counting import sorted_histogram
from cytoscale.kernels.jit import jit
from cytoscale.kernels.middle import middle
from cytoscale.kernels.transform import Cells

LEVELS = np.array([0.005, 0.02, *np.linspace(0.05, 0.95, 19), 0.98, 0.995])
CURVE_CELLS = 10_000  # of an anchor, for the rough first alignment
LEAST_SHARE = 1e-4  # that an absent population is given, to keep its logarithm finite
EVEN = slice(2, -2)  # the evenly spaced levels
CENTRAL = slice(6, -6)  # those between the quartiles
BINS = 48
VALLEY_DEPTH = 0.7  # of the root of the density, which is half of the density itself


def orders_of(cells: Cells) -> NDArray[np.int32]:
    """Return (markers, cells): the rows that sort each marker."""
    return np.argsort(np.ascontiguousarray(cells.T)).astype(np.int32)


def quantiles_of(
    cells: Cells, weights: NDArray[np.float32], orders: NDArray[np.int32] | None = None
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Return quantiles (components, markers, levels) and sizes, given (cells, components)."""
    arrays = cells, orders_of(cells) if orders is None else orders, weights
    values, rows, shares = (np.require(array, requirements=["C", "W"]) for array in arrays)
    sizes = weights.sum(axis=0, dtype=float)
    goals = np.c_[np.multiply.outer(sizes, LEVELS), np.full(len(sizes), np.inf)]
    highest = cells.max(axis=0)[:, None]
    quantiles = np.tile(highest.astype(np.float32), (len(sizes), 1, len(LEVELS)))
    reached = np.zeros((len(rows), len(sizes)))
    goal = np.tile(goals[:, 0], (len(rows), 1))
    _quantiles(values, rows, shares, goals, reached, goal, np.zeros(goal.shape, int), quantiles)
    return quantiles, sizes


@jit
def _quantiles(
    cells: NDArray,
    orders: NDArray,
    weights: NDArray,
    goals: NDArray,
    all_reached: NDArray,
    next_goals: NDArray,
    levels: NDArray,
    quantiles: NDArray,
) -> None:
    """A quantile is the first value at which its level's goal is reached."""
    for marker in range(len(orders)):
        reached = all_reached[marker]
        goal = next_goals[marker]
        level = levels[marker]
        for cell in orders[marker]:
            due = False
            for k in range(len(goal)):
                reached[k] += weights[cell, k]
                due |= reached[k] >= goal[k]
            if not due:
                continue
            for k in range(len(goal)):
                while reached[k] >= goal[k]:
                    quantiles[k, marker, level[k]] = cells[cell, marker]
                    level[k] += 1
                    goal[k] = goals[k, level[k]]


def valleys_of(values: NDArray, depth: float = VALLEY_DEPTH) -> NDArray[np.float64]:
    """Return where clear valleys part the peaks of one marker. Exact zeros are not a peak."""
    values = np.sort(values[values != 0]).astype(float)
    if not len(values):
        return np.zeros(0)
    ends = values[[len(values) // 500, -1 - len(values) // 500]]
    counts, edges = sorted_histogram(values, BINS, (ends[0], ends[1] + 1e-3))
    # A count's square root has about the same noise at any height.
    heights = np.sqrt(np.convolve(counts, np.array([1, 4, 6, 4, 1]) / 16, "same"))
    rims = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
    deep = np.flatnonzero((rims - heights > 1.5) & (heights < depth * rims))
    # Deep bins belong to one valley until the histogram comes back up to the rim.
    valleys = np.cumsum(heights == rims)[deep]
    centres = (edges[deep] + edges[deep + 1]) / 2
    lowest = np.lexsort([heights[deep], valleys])[np.unique(valleys, return_index=True)[1]]
    return centres[lowest]


def common_shares(shares: NDArray) -> NDArray[np.float64]:
    """Return the shares of populations to compare anchors at, given theirs (anchors, populations).

    It is a geometric mean, so that a population which one anchor lacks counts little in the others.
    """
    common = np.exp(np.log(shares).mean(axis=0))
    return common / common.sum()


def quantiles_between_valleys(anchors: Sequence[Cells], aligned: Sequence[Cells]) -> NDArray:
    """Return quantiles (anchors, markers, levels) as if all anchors had peaks of equal sizes.

    `aligned` holds the same cells, moved so that their valleys roughly coincide.
    """
    quantiles = np.empty((len(anchors), anchors[0].shape[1], len(LEVELS)), np.float32)
    ranked = [np.sort(cells[:CURVE_CELLS].T) for cells in anchors]
    moved = [np.sort(cells[:CURVE_CELLS].T) for cells in aligned]
    for marker in range(quantiles.shape[1]):
        pooled = np.concatenate([own[marker] for own in moved])
        bounds = np.r_[-np.inf, valleys_of(pooled[:: len(pooled) // (3 * CURVE_CELLS) + 1]), np.inf]
        below = np.array([np.searchsorted(own[marker], bounds) / own.shape[1] for own in moved])
        common = np.r_[0, np.cumsum(common_shares(np.diff(below) + LEAST_SHARE))]
        for anchor, own in enumerate(ranked):
            levels = np.interp(LEVELS, common, below[anchor])
            quantiles[anchor, marker] = own[marker, (levels * (own.shape[1] - 1)).astype(int)]
    return quantiles


def match_peaks(anchors: Sequence[Cells], units: NDArray, weights: NDArray) -> NDArray[np.float64]:
    """Return (offset, gain), each (anchors, markers), that lay the anchors' peaks on each other.

    They maximise the overlap of the densities' square roots, which asks where the peaks are and
    hardly how tall. Matching quantiles instead would carry cells across a valley.
    """
    levels = np.linspace(0, 1, 401)
    ranked = (np.sort(cells[:CURVE_CELLS].T) for cells in anchors)
    curves = np.array([r[:, (levels * (r.shape[1] - 1)).astype(int)] for r in ranked])
    curves = curves / units[:, None]
    grid = np.meshgrid(np.linspace(-2.5, 2.5, 51), np.linspace(-0.7, 0.7, 11))
    shifts, log_scales = (axis.ravel() for axis in grid)
    scales = np.exp(log_scales)
    cost = 0.05 * (np.abs(shifts) + np.abs(log_scales))
    found = np.empty((2, len(anchors), len(units)))
    for marker, unit in enumerate(units):
        own = curves[:, marker]
        typical = own[most_typical(own, weights)]
        centre = typical.mean()
        edges = np.linspace(typical[2] - 0.5, typical[-3] + 0.5, 33)
        roots = np.sqrt(np.diff(np.interp(edges, typical, levels)))
        tried = centre + shifts[:, None] + (edges - centre) * scales[:, None]
        for anchor, curve in enumerate(own):
            overlaps = np.sqrt(np.diff(np.interp(tried, curve, levels)).clip(0)) @ roots
            best = (overlaps - cost).argmax()
            gain = 1 / scales[best]
            found[:, anchor, marker] = (centre - (centre + shifts[best]) * gain) * unit, gain
    return found


def with_peaks_matched(anchors: Sequence[Cells], units: NDArray, weights: NDArray) -> list[Cells]:
    """Return the anchors, moved by `match_peaks`. Exact zeros stay."""
    lines = zip(anchors, *match_peaks(anchors, units, weights), strict=True)
    return [np.where(x == 0, 0, offset + gain * x).astype("f4") for x, offset, gain in lines]


def most_typical(curves: NDArray, weights: NDArray) -> int:
    """Return which anchor, of those with any weight, has the curves nearest to their middle."""
    flat = curves.reshape(len(curves), -1)
    distances = np.abs(flat - middle(flat, weights[:, None])).mean(axis=1)
    return int(np.where(weights > 0, distances, np.inf).argmin())
