"""Replaying a registration: steps that each move a cell by shifts blended over populations."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import jit
from cytoscale.kernels.mixture import Mixture, Scorer, prepare, tiles
from cytoscale.kernels.transform import Cells

# `each(function, items)` maps over anchors, in parallel if the caller can.
Each = Callable[[Callable, Sequence], list]

TABLE_POINTS = 128
LEAST_POSTERIOR = 5e-3
REACH = 40.0  # squared distance from a component that its cells keep within; more in wide panels
MOST_GAIN = 6  # where zeros stay put, this keeps the dimmest cells from parting with them
NO_SLOPES = np.zeros((0, 0, 0), np.float32)


class Step(NamedTuple):
    """One batch's move. For each component and marker, the shift is piecewise linear in the
    cell's value between the knots, and constant beyond them, so it is always bounded.

    With `slopes`, it is instead linear in all of the cell's markers within the outer knots.
    """

    mixture: Mixture
    knots: NDArray[np.float32]  # (components, markers, knots), rising
    shifts: NDArray[np.float32]  # the same shape
    slopes: NDArray[np.float32] = NO_SLOPES  # (components, from marker, to marker)
    fades: bool = False  # whether cells that fit no component are spared


class Move(NamedTuple):
    """A step prepared for `apply`, with its curves tabulated at even intervals."""

    scorer: Scorer
    blend: Callable[..., None]  # moves cells, given their posteriors, the floors and `arrays`
    arrays: tuple[NDArray[np.float32], ...]
    reach: float  # the squared distance from every component at which a shift starts to fade

    @classmethod
    def of(cls, step: Step) -> "Move":
        knots, shifts, slopes = (np.array(array, np.float32, order="C") for array in step[1:4])
        scorer, reach = (
            prepare(step.mixture),
            max(knots.shape[1] + 15, REACH) if step.fades else np.inf,
        )
        if slopes.size:
            ends = (knots[..., 0].copy(), knots[..., -1].copy(), shifts[..., 0].copy())
            return cls(scorer, _blend_linear, (*ends, slopes), reach)
        points = TABLE_POINTS if knots.shape[2] > 1 else 1
        return cls(scorer, _blend_tables, _tabulate(knots, shifts, points), reach)


def apply(moves: Sequence[Move], cells: Cells, floors: NDArray[np.float32]) -> Cells:
    """Return moved cells. Exact zeros stay, and no marker is pushed below its floor."""
    start = np.require(cells, np.float32, ["C", "W"])
    cells = start.copy()
    for scorer, blend, arrays, reach in moves:
        if scorer.n_clusters == 1:
            blend(cells, np.ones((1, len(cells)), np.float32), floors, *arrays)
            continue
        for tile in tiles(scorer, cells):
            _fade(tile.posteriors, tile.distance, reach)
            blend(cells[tile.rows], tile.posteriors, floors, *arrays)
    _limit_gain(start, cells, floors)
    return cells


def replay(floors: NDArray[np.float32], job: tuple[Sequence[Step], Cells]) -> Cells:
    """Return the cells of a job (steps, cells), moved."""
    steps, cells = job
    return apply([Move.of(step) for step in steps], cells, floors)


@jit
def overwrite(
    events: NDArray, rows: NDArray, columns: NDArray, values: NDArray, changed: NDArray
) -> None:
    """Put the changed values into these rows and columns. The others keep their exact bits."""
    for cell in range(len(rows)):
        event = events[rows[cell]]
        for marker in range(len(columns)):
            column = np.uint32(columns[marker])
            event[column] = values[cell, marker] if changed[cell, marker] else event[column]


@jit
def _tabulate(knots: NDArray, shifts: NDArray, points: int) -> tuple[NDArray, NDArray, NDArray]:
    n_components, n_markers, n_knots = knots.shape
    rates = np.zeros((n_components, n_markers), np.float32)
    tables = np.empty((n_components, n_markers, points + 1), np.float32)
    for k in range(n_components):
        for marker in range(n_markers):
            x, y = knots[k, marker], shifts[k, marker]
            interval = (x[-1] - x[0]) / max(points - 1, 1)
            rates[k, marker] = 1 / interval if interval > 1e-20 else 0
            below = 0
            for point in range(points + 1):
                value = x[0] + point * interval
                while below + 1 < n_knots and x[below + 1] <= value:
                    below += 1
                tables[k, marker, point] = y[below]
                if below + 1 < n_knots:
                    along = (value - x[below]) / (x[below + 1] - x[below])
                    tables[k, marker, point] += along * (y[below + 1] - y[below])
    return knots[:, :, 0].copy(), rates, tables


@jit
def _blend_tables(
    cells: NDArray,
    posteriors: NDArray,
    floors: NDArray,
    starts: NDArray,
    rates: NDArray,
    tables: NDArray,
) -> None:
    n_markers, zero, last = cells.shape[1], np.float32(0), np.float32(tables.shape[2] - 2)
    total = np.empty(n_markers, np.float32)
    for cell in range(len(cells)):
        for marker in range(n_markers):
            total[marker] = 0
        for k in range(len(posteriors)):
            weight = posteriors[k, cell]
            if weight < LEAST_POSTERIOR:
                continue
            for marker in range(n_markers):
                position = (cells[cell, marker] - starts[k, marker]) * rates[k, marker]
                position = min(max(position, zero), last)
                point = np.uint32(position)
                low, high = tables[k, marker, point], tables[k, marker, point + np.uint32(1)]
                total[marker] += weight * (low + (position - np.float32(point)) * (high - low))
        for marker in range(n_markers):
            cells[cell, marker] = _moved(cells[cell, marker], total[marker], floors[marker])


@jit
def _blend_linear(
    cells: NDArray,
    posteriors: NDArray,
    floors: NDArray,
    lows: NDArray,
    highs: NDArray,
    at_lows: NDArray,
    slopes: NDArray,
) -> None:
    """Gather each component's cells, so that its slopes apply as one matrix product."""
    n_markers = cells.shape[1]
    totals, offsets = np.zeros_like(cells), np.empty_like(cells)
    members = np.empty(len(cells), np.uint32)
    for k in range(len(posteriors)):
        count = 0
        for row in range(len(cells)):
            members[count] = row
            count += posteriors[k, row] >= LEAST_POSTERIOR
        for row in range(count):
            for marker in range(n_markers):
                value = min(cells[members[row], marker], highs[k, marker])
                offsets[row, marker] = max(value - lows[k, marker], np.float32(0))
        shifts = offsets[:count] @ slopes[k]
        for row in range(count):
            cell = members[row]
            weight = posteriors[k, cell]
            for marker in range(n_markers):
                totals[cell, marker] += weight * (at_lows[k, marker] + shifts[row, marker])
    for row in range(len(cells)):
        for marker in range(n_markers):
            cells[row, marker] = _moved(cells[row, marker], totals[row, marker], floors[marker])


@jit
def _fade(posteriors: NDArray, distances: NDArray, reach: float) -> None:
    for cell in range(len(distances)):
        if distances[cell] > reach:
            for k in range(len(posteriors)):
                posteriors[k, cell] *= max(2 - distances[cell] / reach, 0)


@jit
def _limit_gain(start: NDArray, cells: NDArray, floors: NDArray) -> None:
    for cell in range(len(cells)):
        for marker in range(len(floors)):
            value, most = cells[cell, marker], np.float32(MOST_GAIN) * start[cell, marker]
            cells[cell, marker] = min(value, most) if floors[marker] == 0 and most > 0 else value


@jit
def _moved(value: np.float32, shift: np.float32, floor: np.float32) -> np.float32:
    return max(value + shift, min(value, floor)) if value != 0 else value
