"""Placing cells on a fitted map, each among the landmarks that are most like it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import inlined, jit
from cytoscale.kernels.neighbours import k_means, nearest, packed, search
from cytoscale.kernels.simd import BAND, LANES, Lanes, filled, if_above, load, store
from cytoscale.kernels.transform import Cells

REGIONS = 256  # of the markers' space; about the root of the number of landmarks is quickest
ROUNDS = 5  # of k-means, which need not converge
LISTED = 384  # landmarks searched for a region's cells: its own, and then those at its border
NEIGHBOURS = 8  # landmarks that place a cell
FEWEST_LANDMARKS = BAND * NEIGHBOURS
# Landmarks further apart than this part of the map's width are seldom on one island.
REACH = 0.02


@dataclass(frozen=True)
class Placer:
    """A cell's place depends on its own values alone."""

    origin: Cells  # subtracted first, as squares of large values lose the small differences
    regions: Cells
    lists: NDArray[np.float32]  # each region's landmarks, packed
    positions: NDArray[np.float32]  # (regions, listed, 2)
    reach: np.float32

    @classmethod
    def of(cls, centres: Cells, positions: NDArray[np.float32]) -> "Placer":
        """Prepare landmarks that are in random order."""
        origin = centres.mean(axis=0)
        centres = centres - origin
        regions = k_means(centres, REGIONS, ROUNDS)
        listed = min(LISTED, len(centres) - len(centres) % FEWEST_LANDMARKS)
        members = _members(regions, centres, listed)
        # Dealt out in turn, so that each group has landmarks from all over the region.
        dealt = np.arange(listed).reshape(-1, NEIGHBOURS).T.ravel()
        members = members[:, dealt]
        reach = np.float32(REACH * np.ptp(positions, axis=0).max())
        return cls(origin, regions, packed(centres[members], NEIGHBOURS), positions[members], reach)

    def place(self, cells: Cells) -> NDArray[np.float32]:
        """Return (2, cells)."""
        cells = cells - self.origin
        found = search(cells, self.lists, nearest(cells, self.regions), NEIGHBOURS)
        placed = np.empty((2, len(cells)), np.float32)
        scratch = np.empty((3, NEIGHBOURS, LANES), np.float32)
        positions = np.require(self.positions, requirements=["C", "W"])
        _blend(*found, positions, self.reach, scratch, placed)
        return placed


def _members(regions: Cells, centres: Cells, count: int) -> NDArray[np.intp]:
    """Return each region's `count` landmarks: its own, and then those least beyond its border."""
    # Squared distances, less the landmark's own square, which is the same for every region.
    squares = -2 * regions.astype(float) @ centres.astype(float).T
    squares += np.square(regions, dtype=float).sum(axis=1, keepdims=True)
    squares -= squares.min(axis=0)
    return np.array([_least(beyond_border, count) for beyond_border in squares])


def _least(values: NDArray, count: int) -> NDArray[np.intp]:
    """Return the start of a stable argsort, without sorting the rest."""
    places = np.flatnonzero(values <= np.partition(values, count - 1)[count - 1])
    return places[np.argsort(values[places], kind="stable")[:count]]


@jit
def _blend(
    rows: NDArray,
    lists: NDArray,
    squares: NDArray,
    places: NDArray,
    positions: NDArray,
    reach: float,
    scratch: NDArray,
    placed: NDArray,
) -> None:
    """Put each cell where most of its neighbours are.

    Their plain mean would strand a cell in the sea if they lay on two islands.
    """
    sharpness = np.float32(1) / (reach * reach)
    for tile in range(len(rows)):
        _weigh(squares[tile], scratch)
        for neighbour in range(NEIGHBOURS):
            for lane in range(LANES):
                place = np.uint64(places[tile, neighbour, lane])
                scratch[0, neighbour, lane] = positions[lists[tile], place, 0]
                scratch[1, neighbour, lane] = positions[lists[tile], place, 1]
        most = best_x = best_y = filled(0)
        for neighbour in range(NEIGHBOURS):
            support, x, y = _around(neighbour, scratch, sharpness)
            best_x = if_above(support, most, x, best_x)
            best_y = if_above(support, most, y, best_y)
            most = max(support, most)
        store(scratch, (0, 0, 0), best_x)
        store(scratch, (1, 0, 0), best_y)
        for lane in range(LANES):
            placed[0, rows[tile, lane]] = scratch[0, 0, lane]
            placed[1, rows[tile, lane]] = scratch[1, 0, lane]


@inlined
def _weigh(squares: NDArray, scratch: NDArray) -> None:
    """Weights fall to nothing at the furthest neighbour, so that its leaving makes no jump."""
    furthest = filled(1e-12)
    for neighbour in range(NEIGHBOURS):
        furthest = max(furthest, load(squares, (neighbour, 0)))
    for neighbour in range(NEIGHBOURS):
        closeness = 1.001 - load(squares, (neighbour, 0)) / furthest
        store(scratch, (2, neighbour, 0), closeness * closeness)


@inlined
def _around(neighbour: int, scratch: NDArray, sharpness: float) -> tuple[Lanes, Lanes, Lanes]:
    """Return the weight of the neighbours that lie near this one, and their mean position."""
    x = load(scratch, (0, neighbour, 0))
    y = load(scratch, (1, neighbour, 0))
    support = sum_x = sum_y = filled(0)
    for other in range(NEIGHBOURS):
        dx = load(scratch, (0, other, 0)) - x
        dy = load(scratch, (1, other, 0)) - y
        apart = 1 + (dx * dx + dy * dy) * sharpness
        weight = load(scratch, (2, other, 0)) / (apart * apart)
        support += weight
        sum_x += weight * dx
        sum_y += weight * dy
    return support, x + sum_x / support, y + sum_y / support


@dataclass(frozen=True)
class SparseRows:
    """An array without its rows of zeros, such as the sums of a map's empty bins."""

    rows: NDArray[np.int32]
    values: NDArray[np.float32]

    @classmethod
    def of(cls, array: NDArray[np.float32]) -> "SparseRows":
        rows = np.flatnonzero(array.any(axis=1)).astype(np.int32)
        return cls(rows, array[rows])

    def whole(self, n_rows: int) -> NDArray[np.float32]:
        array = np.zeros((n_rows, self.values.shape[1]), np.float32)
        array[self.rows] = self.values
        return array

    def __add__(self, other: "SparseRows") -> "SparseRows":
        n_rows = 1 + max(self.rows.max(initial=0), other.rows.max(initial=0))
        return SparseRows.of(self.whole(n_rows) + other.whole(n_rows))


@jit
def add_to_bins(bins: NDArray, values: NDArray, sums: NDArray, counts: NDArray) -> None:
    """Add each cell's finite values to its row of `sums`, and count them."""
    for cell in range(len(bins)):
        row = np.uint64(bins[cell])
        for marker in range(np.uint64(values.shape[1])):
            value = values[cell, marker]
            is_known = abs(value) < np.float32(np.inf)
            sums[row, marker] += value if is_known else np.float32(0)
            counts[row, marker] += np.float32(is_known)
