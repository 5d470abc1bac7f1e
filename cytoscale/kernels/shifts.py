"""Replaying a registration: steps that each move a cell by shifts blended over populations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import jit
from cytoscale.kernels.mixture import Mixture, Scorer, prepare, tiles
from cytoscale.kernels.transform import Cells

TABLE_POINTS = 256


class Step(NamedTuple):
    """One batch's move. For each component and marker, the shift is piecewise linear in the
    cell's value between the knots, and constant beyond them, so it is always bounded."""

    mixture: Mixture
    knots: NDArray[np.float32]  # (components, markers, knots), rising
    shifts: NDArray[np.float32]  # the same shape


class Move(NamedTuple):
    """A step prepared for `apply`, with its shifts tabulated at even intervals."""

    scorer: Scorer
    starts: NDArray[np.float32]  # (components, markers)
    rates: NDArray[np.float32]  # table points per unit
    tables: NDArray[np.float32]  # (components, markers, points + 1)

    @classmethod
    def of(cls, step: Step) -> "Move":
        knots, shifts = (np.array(array, np.float32) for array in (step.knots, step.shifts))
        points = TABLE_POINTS if knots.shape[2] > 1 else 1
        return cls(prepare(step.mixture), *_tabulate(knots, shifts, points))


def apply(moves: Sequence[Move], cells: Cells, floors: NDArray[np.float32]) -> Cells:
    """Return moved cells. Exact zeros stay, and no marker is pushed below its floor."""
    cells = np.array(cells, np.float32, order="C")
    for scorer, *tabulated in moves:
        if scorer.n_clusters == 1:
            _shift(cells, np.ones((1, len(cells)), np.float32), floors, *tabulated)
            continue
        for tile in tiles(scorer, cells):
            _shift(cells[tile.rows], tile.posteriors, floors, *tabulated)
    return cells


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
def _shift(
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
            if weight < 1e-4:
                continue
            for marker in range(n_markers):
                position = (cells[cell, marker] - starts[k, marker]) * rates[k, marker]
                position = min(max(position, zero), last)
                point = np.uint32(position)
                low, high = tables[k, marker, point], tables[k, marker, point + np.uint32(1)]
                total[marker] += weight * (low + (position - np.float32(point)) * (high - low))
        for marker in range(n_markers):
            value = cells[cell, marker]
            moved = max(value + total[marker], min(value, floors[marker]))
            cells[cell, marker] = moved if value != 0 else value
