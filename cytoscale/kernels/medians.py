"""Medians of populations, from their own cells alone, in bounded memory.

A population is held as its sorted values of each marker, thinned to evenly spaced ranks if it is
large. A median is exact for the cells of one block, or for up to POINTS cells. Otherwise it is a
cell's value whose rank is off by about one part in POINTS.

The smoothed median is the average, over all subsets of SUBSET cells, of the subset's median
(the estimator of Kaigh and Lachenbruch). It has the same expectation for any larger number of
cells, which the plain median has only if the marker is symmetric.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import jit

POINTS = 1024
# Nine tenths of the weight then lies between the quartiles, so stray cells have no say.
SUBSET = 9


class Sorted(NamedTuple):
    count: int  # type: ignore[assignment]
    points: NDArray[np.float32]  # (markers, at most POINTS), ascending, with NaN last


class Medians(NamedTuple):
    """Counts are (populations,), and the rest (populations, markers) with NaN where empty."""

    count: NDArray[np.int64]  # type: ignore[assignment]
    median: NDArray[np.float32]
    smoothed_median: NDArray[np.float32]
    spread: NDArray[np.float32]  # the standard deviation of the subsets' medians


def rows_by_label(labels: NDArray[np.integer], n_labels: int) -> list[NDArray[np.intp]]:
    """Return the rows of each label, counted from 0."""
    order = np.argsort(labels.astype(np.uint16), kind="stable")
    ends = np.bincount(labels, minlength=n_labels).cumsum().tolist()
    return [order[start:end] for start, end in pairwise([0, *ends])]


def sort_populations(cells: NDArray[np.float32], members: Iterable[NDArray]) -> list[Sorted]:
    """Return each population, given as row numbers of (cells, markers)."""
    empty = Sorted(0, np.empty((cells.shape[1], 0), np.float32))
    populations = []
    for rows in members:
        if not len(rows):  # as most are in a small sample
            populations.append(empty)
            continue
        points = np.empty((cells.shape[1], len(rows)), np.float32)
        _gather(cells, rows, points)
        points.sort(axis=1)
        if len(rows) > POINTS:
            ranks = _even_ranks(len(rows), POINTS)
            ranks[POINTS // 2 - 1 : POINTS // 2 + 1] = (len(rows) - 1) // 2, len(rows) // 2
            points = points.take(ranks, axis=1)
        populations.append(Sorted(len(rows), points))
    return populations


def merge(first: Sequence[Sorted], second: Sequence[Sorted]) -> list[Sorted]:
    """Join the same populations of two sets of cells."""
    return [_merged(*pair) for pair in zip(first, second, strict=True)]


def summarise(populations: Sequence[Sorted]) -> Medians:
    n_markers = len(populations[0].points)
    found = np.full((len(populations), 3, n_markers), np.nan, np.float32)
    weights = np.empty(POINTS)
    for population, own in zip(populations, found, strict=True):
        if population.count:
            _summarise(population.points, population.count, weights, own)
    counts = np.array([population.count for population in populations], np.int64)
    return Medians(counts, *found.swapaxes(0, 1))


def _merged(first: Sorted, second: Sorted) -> Sorted:
    count = first.count + second.count
    parts = [first.points, second.points]
    if count > POINTS:
        own = round(POINTS * first.count / count)
        parts = [
            part.take(_even_ranks(part.shape[1], size), axis=1)
            for part, size in zip(parts, (own, POINTS - own), strict=True)
        ]
    points = np.hstack(parts)
    points.sort(axis=1)
    return Sorted(count, points)


def _even_ranks(n: int, size: int) -> NDArray[np.intp]:
    return np.rint((np.arange(size) + 0.5) * n / max(size, 1) - 0.5).astype(np.intp)


@jit
def _gather(cells: NDArray, rows: NDArray, points: NDArray) -> None:
    # A few rows at a time, so that both arrays are used a whole cache line at a time.
    for start in range(0, len(rows), 16):
        for marker in range(cells.shape[1]):
            for place in range(start, min(start + 16, len(rows))):
                points[marker, place] = cells[rows[place], marker]


@jit
def _summarise(points: NDArray, count: int, weights: NDArray, found: NDArray) -> None:
    weighed = 0
    for marker in range(len(points)):
        start, end = 0, points.shape[1]
        while start < end and not abs(points[marker, end - 1]) < np.inf:
            end -= 1
        while start < end and not abs(points[marker, start]) < np.inf:
            start += 1
        values = points[marker, start:end]
        size = end - start
        if size == 0:
            continue
        if size != weighed:
            _weigh_ranks(count * size / points.shape[1], weights[:size])
            weighed = size
        median = (np.float64(values[(size - 1) // 2]) + values[size // 2]) / 2
        shift, square = 0.0, 0.0
        for place in range(size):
            gap = values[place] - median
            shift += weights[place] * gap
            square += weights[place] * gap * gap
        found[0, marker] = median
        found[1, marker] = median + shift
        found[2, marker] = np.sqrt(max(square - shift * shift, 0.0))


@jit
def _weigh_ranks(count: float, weights: NDArray) -> None:
    """Fill in each point's chance of being the median of a subset."""
    flank = min(SUBSET - 1, len(weights) - 1) // 2
    total = 0.0
    for place in range(len(weights)):
        below = (place + 0.5) * count / len(weights) - 0.5
        ways = 1.0
        for taken in range(flank):
            ways *= max(below - taken, 0.0) * max(count - 1 - below - taken, 0.0)
        weights[place] = ways
        total += ways
    for place in range(len(weights)):
        weights[place] /= total
