"""Work on many measurements, a few at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from numpy.typing import NDArray

T = TypeVar("T")

CHUNK_VALUES = 100_000  # worked on at a time, so that they stay in the cache


def in_chunks(work: Callable[[slice], T], values: NDArray, workers: int) -> list[T]:
    """Return `work` of each run of an array's columns. The runs do not depend on `workers`."""
    width = max(1, CHUNK_VALUES // len(values))
    chunks = [slice(start, start + width) for start in range(0, max(1, values.shape[1]), width)]
    if len(chunks) == 1:  # too little to repay starting a thread
        return [work(chunks[0])]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, chunks))
