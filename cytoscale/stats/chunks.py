"""Work on many measurements, a few at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

CHUNK_VALUES = 100_000  # worked on at a time, so that they stay in the cache


def column_chunks(shape: tuple[int, ...]) -> list[slice]:
    """Return runs of the columns of an array of this shape."""
    n_rows, n_columns = shape
    width = max(1, CHUNK_VALUES // n_rows)
    return [slice(start, start + width) for start in range(0, max(1, n_columns), width)]


def in_chunks(work: Callable[[slice], T], shape: tuple[int, ...], workers: int) -> list[T]:
    """Return `work` of each run of an array's columns. The runs do not depend on `workers`."""
    chunks = column_chunks(shape)
    if len(chunks) == 1:  # too little to repay starting a thread
        return [work(chunks[0])]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, chunks))
