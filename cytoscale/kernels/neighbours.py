"""Near neighbours of millions of cells among some thousands, in a fraction of a microsecond each.

Candidates come in groups, and a search returns the nearest of each group. That takes no sorting,
always finds the nearest of all, and misses another only if a nearer one shares its group.
`nearest_others` misses none, and is for some tens of thousands of cells among themselves.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import inlined, jit
from cytoscale.kernels.simd import (
    BAND,
    LANES,
    Lanes,
    all_above,
    filled,
    if_above,
    load,
    product,
    store,
)
from cytoscale.kernels.transform import Cells

# |a|² - 2ab + |b|² in float32 is out by less than this part of |a|² + |b|².
ROUNDING = 1e-5


class Found(NamedTuple):
    """Cells are searched in tiles of `LANES`. A short tile repeats a cell."""

    rows: NDArray[np.int32]  # (tiles, LANES): the cells
    lists: NDArray[np.int32]  # (tiles,): the list of candidates that each tile was searched in
    squares: NDArray[np.float32]  # (tiles, groups, LANES): squared distances
    places: NDArray[np.float32]  # likewise: places in the list


def packed(candidates: Cells, groups: int) -> NDArray[np.float32]:
    """Return (..., places, markers + 1) for `search`, from (..., candidates, markers).

    Each group is a run of places. Those added to fill the last are infinitely far away.
    """
    *lists, n_candidates, n_markers = candidates.shape
    n_places = n_candidates + -n_candidates % (BAND * groups)
    rows = np.zeros((*lists, n_places, n_markers + 1), np.float32)
    rows[..., -1] = np.inf
    rows[..., :n_candidates, :-1] = -2 * candidates
    rows[..., :n_candidates, -1] = np.square(candidates).sum(axis=-1)
    return rows


def search(cells: Cells, lists: NDArray[np.float32], list_of: NDArray, groups: int) -> Found:
    """Find each cell's nearest candidate in each group of its own `packed` list."""
    if lists.shape[2] != cells.shape[1] + 1 or lists.shape[1] % (BAND * groups):
        raise ValueError(f"Cells of shape {cells.shape} do not fit lists of {lists.shape}.")
    rows, list_of_tile = _tiles(list_of, len(lists))
    squares, places = np.empty((2, len(rows), groups, LANES), np.float32)
    tile = np.empty((cells.shape[1], LANES), np.float32)
    cells = np.require(cells, np.float32, ["C", "W"])
    _search(cells, rows, list_of_tile, np.require(lists, requirements="W"), tile, squares, places)
    return Found(rows, list_of_tile, squares, places)


def nearest(cells: Cells, candidates: Cells) -> NDArray[np.int16]:
    """Return the row of each cell's nearest candidate."""
    found = search(cells, packed(candidates[None], 1), np.zeros(len(cells), np.int16), 1)
    return found.places.ravel()[: len(cells)].astype(np.int16)


def nearest_others(
    cells: Cells, count: int, part: slice = slice(None)
) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """Return the distances from a part of the cells to their nearest others, and those rows.

    Both are (part, count), the nearest first. Of two that are equally near, the earlier is first.
    """
    count = min(count, len(cells) - 1)
    cells = np.ascontiguousarray(cells - cells.mean(axis=0), np.float32)
    wanted = np.arange(len(cells), dtype=np.int32)[part]
    rows = np.pad(wanted, (0, -len(wanted) % LANES), "edge").reshape(-1, LANES)
    candidates = packed(cells, 1)
    candidates[:, -1] *= 1 - ROUNDING
    squares = np.full((*rows.shape, count), np.inf, np.float32)
    others = np.zeros(squares.shape, np.int32)
    tile = np.empty((cells.shape[1], LANES), np.float32)
    scratch = np.empty((BAND + 1, LANES), np.float32)
    _nearest_others(cells, rows, candidates, tile, scratch, squares, others)
    kept = slice(len(wanted))
    return np.sqrt(squares.reshape(-1, count)[kept]), others.reshape(-1, count)[kept]


def k_means(cells: Cells, count: int, rounds: int) -> Cells:
    """Return up to `count` centres, by Lloyd's rounds from the first cells."""
    centres = cells[:count]
    for _ in range(rounds):
        labels = nearest(cells, centres)
        sizes = np.bincount(labels)
        sums = np.stack([np.bincount(labels, column) for column in cells.T], axis=1)
        centres = (sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32)
    return centres


def _tiles(list_of: NDArray, n_lists: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return the rows in each tile, and its list."""
    order = np.argsort(list_of, kind="stable").astype(np.int32)
    sizes = np.bincount(list_of, minlength=n_lists)
    repeats = np.ones(len(order), np.int64)
    repeats[sizes.cumsum()[sizes > 0] - 1] += -sizes[sizes > 0] % LANES
    rows = order.repeat(repeats).reshape(-1, LANES)
    return rows, list_of[rows[:, 0]].astype(np.int32)


@jit
def _search(
    cells: NDArray,
    rows: NDArray,
    list_of: NDArray,
    lists: NDArray,
    tile: NDArray,
    squares: NDArray,
    places: NDArray,
) -> None:
    depth = cells.shape[1]
    groups = squares.shape[1]
    group_size = lists.shape[1] // groups
    for number in range(len(rows)):
        norms = _fill_tile(cells, rows[number], tile)
        candidates = lists[list_of[number]]
        for group in range(groups):
            least = filled(np.inf)
            best = filled(0)
            for first in range(group * group_size, (group + 1) * group_size, BAND):
                products = product(candidates, first, tile, 0, depth)
                for step in range(BAND):
                    square = products[step] + candidates[first + step, depth]
                    best = if_above(least, square, first + step, best)
                    least = min(least, square)
            store(squares, (number, group, 0), max(least + norms, 0))
            store(places, (number, group, 0), best)


@jit
def _nearest_others(
    cells: NDArray,
    rows: NDArray,
    candidates: NDArray,
    tile: NDArray,
    scratch: NDArray,
    squares: NDArray,
    others: NDArray,
) -> None:
    """Products rule out nearly all candidates. The rest are measured by their differences."""
    depth = cells.shape[1]
    for number in range(len(rows)):
        norms = _fill_tile(cells, rows[number], tile) * (1 - ROUNDING)
        store(scratch, (BAND, 0), filled(np.inf))  # each cell's furthest neighbour so far
        for first in range(0, len(candidates), BAND):
            products = product(candidates, first, tile, 0, depth)
            least = filled(np.inf)
            for step in range(BAND):
                at_least = products[step] + candidates[first + step, depth] + norms
                store(scratch, (step, 0), at_least)
                least = min(least, at_least)
            if all_above(least, load(scratch, (BAND, 0))):
                continue
            for step in range(BAND):
                if all_above(load(scratch, (step, 0)), load(scratch, (BAND, 0))):
                    continue
                other = first + step
                for lane in range(LANES):
                    row = rows[number, lane]
                    if scratch[step, lane] < scratch[BAND, lane] and other != row:
                        square = _squared_distance(cells, row, other)
                        _insert(square, other, squares[number, lane], others[number, lane])
                        scratch[BAND, lane] = squares[number, lane, -1]


@inlined
def _fill_tile(cells: NDArray, rows: NDArray, tile: NDArray) -> Lanes:
    """Give each of the rows a lane of the tile, and return their squared lengths."""
    for lane in range(LANES):
        row = np.uint64(rows[lane])
        for marker in range(np.uint64(len(tile))):
            tile[marker, lane] = cells[row, marker]
    norms = filled(0)
    for marker in range(len(tile)):
        norms += load(tile, (marker, 0)) * load(tile, (marker, 0))
    return norms


@inlined
def _squared_distance(cells: NDArray, first: int, second: int) -> np.float32:
    total = np.float32(0)
    for marker in range(np.uint64(cells.shape[1])):
        difference = cells[first, marker] - cells[second, marker]
        total += difference * difference
    return total


@inlined
def _insert(square: np.float32, other: int, squares: NDArray, others: NDArray) -> None:
    """Put a candidate in its place among sorted neighbours, if it is nearer than the last."""
    place = len(squares) - 1
    if square >= squares[place]:
        return
    while place > 0 and square < squares[place - 1]:
        squares[place] = squares[place - 1]
        others[place] = others[place - 1]
        place -= 1
    squares[place] = square
    others[place] = other
