"""A random eighth of each block, kept beside it so that a subsample need not read the whole.

An excerpt only repeats its block. If it is absent or damaged, the block gives the same values.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cytoscale.errors import StoreError
from cytoscale.locations import Location, read_range
from cytoscale.store.chunks import CHECKSUM_BYTES, checked, encode

PIECE_ROWS = 256  # that share a checksum, and so are read together
BLOCK_PARTS = 8


def n_kept(n_cells: int) -> int:
    """Return how many of a block's rows its excerpt has."""
    return n_cells // (BLOCK_PARTS * PIECE_ROWS) * PIECE_ROWS


def random_order(n_cells: int, rng: np.random.Generator) -> NDArray[np.int32]:
    """Return a block's rows, so that the first so many are one stretch of its excerpt."""
    kept, others = np.split(_shuffle(n_cells)[0], [n_kept(n_cells)])
    start = rng.integers(len(kept) + 1)
    return np.concatenate([kept[start:], kept[:start][::-1], _in_any_order(others, rng)])


def encode_excerpt(events: NDArray) -> list[Any]:
    """Return the parts of a block's excerpt, which has none if the block is small."""
    rows = _shuffle(len(events))[0][: n_kept(len(events))]
    pieces = events.take(rows, axis=0).reshape(-1, PIECE_ROWS, events.shape[1])
    return [part for piece in pieces for part in encode(piece, None)]


def read_excerpt(file: Location, n_cells: int, rows: NDArray, row_type: np.dtype) -> NDArray | None:
    """Return some rows of a block, or None unless its excerpt has them all."""
    places = _shuffle(n_cells)[1][rows]
    if places.max() >= n_kept(n_cells):
        return None
    first = int(places.min()) // PIECE_ROWS
    n_pieces = int(places.max()) // PIECE_ROWS + 1 - first
    size = PIECE_ROWS * row_type.itemsize + CHECKSUM_BYTES
    try:
        content = memoryview(read_range(file, first * size, n_pieces * size))
    except (FileNotFoundError, StoreError):  # S3 refuses a range that starts beyond the end
        return None
    pieces = [checked(content[start : start + size]) for start in range(0, n_pieces * size, size)]
    if not all(pieces):
        return None
    stretch = np.frombuffer(b"".join(filter(None, pieces)), row_type)
    return stretch.take(places - first * PIECE_ROWS, axis=0)


@lru_cache(maxsize=16)
def _shuffle(n_cells: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return the row at each place, and the place of each row. This is part of the format."""
    # Unlike a Generator, NumPy promises that this gives the same numbers in every release.
    rows = np.random.RandomState(0).permutation(n_cells).astype(np.int32)
    places = np.empty_like(rows)
    places[rows] = np.arange(n_cells)
    return rows, places


def _in_any_order(rows: NDArray, rng: np.random.Generator) -> NDArray:
    """The rows are shuffled already, so a random start does as well as a slow second shuffle."""
    return np.roll(rows, rng.integers(len(rows)))
