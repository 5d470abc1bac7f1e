"""The cube's arrays as Dask arrays, for users' own analyses."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import dask.array
import numpy as np
from dask.array.core import normalize_chunks
from dask.task_spec import Task
from numpy.typing import DTypeLike, NDArray

from cytoscale.errors import StoreError
from cytoscale.execution.graphs import pack
from cytoscale.locations import Location, stamp_of
from cytoscale.python_terms import with_python_errors
from cytoscale.store import BLOCK_CELLS, Block, CellArray, Store, fingerprint
from cytoscale.store.arrays import fill_of
from cytoscale.store.layout import bundle_of

CHUNK_CELLS = 4 * BLOCK_CELLS  # 40 MB of 40 markers


def lazy_array(store: Store, array: CellArray) -> dask.array.Array:
    """Unlike Zarr's, this array fails on a lost chunk, and its graph holds no credentials."""
    shape = tuple(store.root.arrays[array.path.name]["shape"])
    read = partial(_read_unless_rewritten, _stamps(store, [array.result]), array.read)
    return dask.array.map_blocks(
        partial(_padded, array, read, tuple(store.n_cells.items()), shape[1]),
        name=f"{array.path.name}-{store.records[array.result].key}",
        chunks=normalize_chunks((1, BLOCK_CELLS, *shape[2:]), shape),
        meta=np.empty((0,) * len(shape), array.dtype),
    )


class LazyCells:
    """Makes arrays along one dimension of cells. Small samples share a chunk."""

    def __init__(self, store: Store, sizes: Mapping[Block, int], choice: Any) -> None:
        """`sizes` has the rows that each block gives, and `choice` all else that decides them."""
        self._packs = pack([[block] for block in sizes], CHUNK_CELLS)
        self._chunks = tuple(sum(sizes[block] for block in blocks) for blocks in self._packs)
        self._token = fingerprint([str(store.path), store.records, choice])
        self._store = store

    def array(
        self,
        name: str,
        read: Callable[[Block], NDArray],
        results: Iterable[str],
        dtype: DTypeLike,
        row_shape: tuple[int, ...] = (),
    ) -> dask.array.Array:
        """Return what `read` gives for each block, from the arrays of these results."""
        stamps = _stamps(self._store, results)
        name = f"{name}-{self._token}"
        read_pack = partial(_read_unless_rewritten, stamps, partial(_joined, read))
        keys = [(name, number, *[0] * len(row_shape)) for number in range(len(self._packs))]
        tasks = {
            key: Task(key, read_pack, blocks) for key, blocks in zip(keys, self._packs, strict=True)
        }
        chunks = (self._chunks, *((length,) for length in row_shape))
        return dask.array.Array(tasks, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def _joined(read: Callable[[Block], NDArray], blocks: list[Block]) -> NDArray:
    return np.concatenate([read(block) for block in blocks])


def _stamps(store: Store, results: Iterable[str]) -> dict[Location, list[int]]:
    bundles = (store.path / bundle_of(result) for result in results)
    return {bundle: stamp_of(bundle) for bundle in bundles}


@with_python_errors
def _read_unless_rewritten(
    stamps: dict[Location, list[int]], read: Callable[[Any], NDArray], where: Any
) -> NDArray:
    # Samples may have changed places since the lazy array was made.
    for bundle, stamp in stamps.items():
        if stamp_of(bundle) != stamp:
            raise StoreError(
                f"{bundle.stem} has been rewritten. Take the array from the cohort again."
            )
    return read(where)


def _padded(
    array: CellArray,
    read: Callable[[Block], NDArray],
    samples: tuple[tuple[str, int], ...],
    longest: int,
    block_id: tuple[int, ...],
) -> NDArray:
    sample, n_cells = samples[block_id[0]]
    start = block_id[1] * BLOCK_CELLS
    shape = (1, min(BLOCK_CELLS, longest - start), *array.chunk[1:])
    padded = np.full(shape, fill_of(array.dtype), array.dtype)
    if start < n_cells:
        block = Block(sample, block_id[0], start, min(start + BLOCK_CELLS, n_cells))
        padded[0, : block.n_cells] = read(block)
    return padded
