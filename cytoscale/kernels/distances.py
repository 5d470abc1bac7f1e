"""Scoring cells against Gaussians, without finishing the distances that cannot matter.

A squared Mahalanobis distance is a sum of squares, one for each row of a triangular matrix, and
the first rows are the cheapest. Cells go in groups, one to a lane. A component is dropped once its
partial sum makes it negligible for the whole group.
"""

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import inlined, jit
from cytoscale.kernels.simd import (
    BAND,
    LANES,
    Lanes,
    all_above,
    exp,
    filled,
    if_above,
    load,
    product,
    store,
)

ROWS = 5  # of the triangle at a time: as many sums as fit in registers
# Where a marker's lanes lie in a group, or 0 between bands of rows; and its part in each row.
STEP = np.dtype([("place", "u4"), ("row", "f4", ROWS)], align=True)
SMALL_ERROR = 0.05  # of a score; up to here its effect on a posterior is linear


def pack(orders: NDArray, means: NDArray, whiteners: NDArray) -> NDArray[np.void]:
    """Return (components, steps): for each band its constants, then each marker that it reads."""
    n_components, n_markers = means.shape
    ends = range((n_markers - 1) % ROWS + 1, n_markers + 1, ROWS)
    table = np.zeros((n_components, 1 + n_markers, ROWS + n_markers), np.float32)
    table[:, :1, ROWS:] = -means[:, None] @ whiteners.mT
    table[:, 1:, ROWS:] = whiteners.mT
    steps = np.zeros((n_components, sum(ends) + len(ends) + 1), STEP)
    at = 0
    for end in ends:
        band = steps[:, at : at + 1 + end]
        at += 1 + end
        band["place"][:, 1:] = (1 + orders[:, :end]) * LANES
        band["row"] = table[:, : 1 + end, end : end + ROWS]
    return steps


def planes(intercepts: NDArray, slopes: NDArray) -> NDArray[np.float32]:
    """Pack linear scores for `guess`. The last is repeated up to a whole band, and never wins."""
    rows = np.column_stack([intercepts, slopes]).astype(np.float32, order="C")
    return np.pad(rows, [(0, -len(rows) % BAND), (0, 0)], mode="edge")


def scratch(n_components: int, n_markers: int) -> tuple[NDArray, ...]:
    """Return the working arrays of `score`."""
    group = np.empty((1 + n_markers, LANES), np.float32)
    squares = np.empty((2 * n_components + 2) * LANES, np.float32)
    kept = np.empty(n_components + 1, np.uint32)
    return group, squares, kept


@inlined
def _fill_group(cells: NDArray, start: int, centre: NDArray, group: NDArray) -> None:
    """Put a cell in each lane. A short group repeats the last."""
    for lane in range(LANES):
        cell = np.uint64(min(start + lane, len(cells) - 1))
        for marker in range(len(centre)):
            group[np.uint64(1 + marker), np.uint64(lane)] = cells[cell, marker] - centre[marker]


@inlined
def _squared_distance(group: NDArray, steps: NDArray, limit: Lanes) -> Lanes:
    """Return the group's squared distances to a component, or less once all exceed `limit`."""
    total, one, at = filled(0), np.uint64(1), np.uint64(0)
    while True:
        row = steps[at].row
        a, b, c = filled(row[0]), filled(row[1]), filled(row[2])
        d, e = filled(row[3]), filled(row[4])
        at += one
        # A loop with a known count would be unrolled, which costs more than it saves here.
        while steps[at].place:
            values, row = load(group, (0, steps[at].place)), steps[at].row
            a += values * row[0]
            b += values * row[1]
            c += values * row[2]
            d += values * row[3]
            e += values * row[4]
            at += one
        total = (total + a * a + b * b) + (c * c + d * d + e * e)
        if all_above(total, limit) or at + one == np.uint64(len(steps)):
            return total


@jit
def guess(cells: NDArray, centre: NDArray, planes: NDArray, group: NDArray, best: NDArray) -> None:
    """Find each cell's highest plane. A plane is an intercept, and a slope for each marker."""
    store(group, (0, 0), filled(1))
    for start in range(0, len(cells), LANES):
        _fill_group(cells, start, centre, group)
        top, place = filled(-np.inf), filled(0)
        for first in range(0, len(planes), BAND):
            heights = product(planes, first, group, 0, len(group))
            for below in range(BAND):
                place = if_above(heights[below], top, first + below, place)
                top = max(heights[below], top)
        store(best, (start,), place)


@jit
def score_guesses(
    cells: NDArray,
    guesses: NDArray,
    centre: NDArray,
    steps: NDArray,
    peaks: NDArray,
    group: NDArray,
    scores: NDArray,
) -> None:
    """Find each cell's best score among the guesses of its group. The cells are sorted by guess."""
    for start in range(0, len(cells), LANES):
        _fill_group(cells, start, centre, group)
        top = filled(-np.inf)
        for cell in range(start, min(start + LANES, len(cells))):
            k = guesses[cell]
            if cell == start or k != guesses[cell - 1]:
                top = max(peaks[k] - 0.5 * _squared_distance(group, steps[k], filled(np.inf)), top)
        store(scores, (start,), top)


@jit
def score(
    cells: NDArray,
    guesses: NDArray,
    centre: NDArray,
    steps: NDArray,
    cluster_of: NDArray,
    peaks: NDArray,
    errors: NDArray,
    negligible: np.float32,
    group: NDArray,
    squares: NDArray,
    kept: NDArray,
    output: NDArray,
) -> None:
    """Add each cluster's posteriors to its row of `output`, which is padded to whole lanes.

    Four more rows get each cell's best score, its summed densities relative to that, its least
    squared distance, and how far rounding may have moved a posterior. A score that is
    `negligible` below the best gets posterior 0.
    """
    for start in range(0, len(cells), LANES):
        _fill_group(cells, start, centre, group)

        # The guess also goes first, so that there is a good score to beat from the start.
        top, nearest, n_kept = filled(-np.inf), filled(np.inf), np.uint64(0)
        for turn in range(-1, len(peaks)):
            k = np.uint64(guesses[start] if turn < 0 else turn)
            limit = max(2 * (peaks[k] + negligible - top), nearest)
            limit += 8 * (errors[k, 0] + limit * errors[k, 1])
            squared = _squared_distance(group, steps[k], limit)
            if not all_above(squared, limit):
                top, nearest = max(peaks[k] - 0.5 * squared, top), min(squared, nearest)
                store(squares, (2 * LANES * np.int64(n_kept),), squared)
                kept[n_kept] = k
                n_kept += np.uint64(turn >= 0)

        total, doubt = filled(0), filled(0)
        for place in range(np.int64(n_kept)):
            gap = peaks[kept[place]] - 0.5 * load(squares, (2 * place * LANES,)) - top
            posterior = if_above(gap, -negligible, exp(gap), 0)
            store(squares, ((2 * place + 1) * LANES,), posterior)
            total += posterior
        inverse = 1 / total
        for place in range(np.int64(n_kept)):
            k, squared = kept[place], load(squares, (2 * place * LANES,))
            posterior = load(squares, ((2 * place + 1) * LANES,)) * inverse
            store(output, (cluster_of[k], start), load(output, (cluster_of[k], start)) + posterior)
            # A posterior r moves by r(1 - r) times its score's error.
            error, behind = errors[k, 0] + squared * errors[k, 1], top - peaks[k] + 0.5 * squared
            error = if_above(behind, negligible + 2 * error, 0, error)
            doubt += if_above(error, SMALL_ERROR, 1, error * posterior * (1 - posterior))
        for row, values in enumerate((top, total, nearest, doubt)):
            store(output, (len(output) - 4 + row, start), values)
