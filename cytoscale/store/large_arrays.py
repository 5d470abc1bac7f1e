"""Variables that grow with a cohort and stay out of memory. Xarray reads the parts it needs."""

import math
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

SLAB_BYTES = 2**21

Places = NDArray[np.intp]
# Takes the wanted places along each axis, and returns every combination of them.
Reader = Callable[..., NDArray]
ByteReader = Callable[[int, int], bytes]  # takes an offset and a length


def lazy_array(shape: tuple[int, ...], dtype: DTypeLike, read: Reader) -> Any:
    """Return what a dataset takes in place of an array. `Dataset.load` makes it a real one."""
    return indexing.LazilyIndexedArray(_Backend(shape, np.dtype(dtype), read))


def slabs_of(shape: tuple[int, ...], dtype: np.dtype) -> Iterator[slice]:
    """Yield runs of rows that are small enough to hold."""
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    n_rows = max(1, SLAB_BYTES // max(1, row_bytes))
    for start in range(0, shape[0], n_rows):
        yield slice(start, min(start + n_rows, shape[0]))


def stored_array(read_at: ByteReader, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """Return an array whose bytes lie in a file. Each use reads those it needs, in their order."""
    return lazy_array(shape, dtype, partial(_read_stored, read_at, shape, dtype))


def _read_stored(
    read_at: ByteReader, shape: tuple[int, ...], dtype: np.dtype, rows: Places, *others: Places
) -> NDArray:
    found = np.empty((len(rows), *map(len, others)), dtype)
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    for slab in slabs_of(shape, dtype):
        is_inside = (slab.start <= rows) & (rows < slab.stop)
        if not is_inside.any():
            continue
        wanted = rows[is_inside]
        first = int(wanted.min())
        n_rows = int(wanted.max()) + 1 - first
        content = read_at(first * row_bytes, n_rows * row_bytes)
        run = np.frombuffer(content, dtype).reshape(n_rows, *shape[1:])
        found[is_inside] = _within_rows(run, others)[wanted - first]
    return found


class RowFile:
    """A float32 array in a temporary file. It is NaN until its rows are set, in any order."""

    def __init__(self, n_rows: int, row_shape: tuple[int, ...]) -> None:
        self._row_shape = row_shape
        self._is_set = np.zeros(n_rows, bool)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the array)
        weakref.finalize(self, self._file.close)

    def __setitem__(self, row: int, values: NDArray) -> None:
        content = values.astype(np.float32).tobytes()
        self._file.seek(row * len(content))
        self._file.write(content)
        self._is_set[row] = True

    def as_array(self) -> Any:
        return lazy_array((len(self._is_set), *self._row_shape), np.float32, self._read)

    def _read(self, rows: Places, *others: Places) -> NDArray:
        found = np.full((len(rows), *self._row_shape), np.nan, np.float32)
        for row, values in zip(rows.tolist(), found, strict=True):
            if self._is_set[row]:
                self._file.seek(row * values.nbytes)
                self._file.readinto(values.data)
        return _within_rows(found, others)


def _within_rows(array: NDArray, others: Iterable[Places]) -> NDArray:
    for axis, places in enumerate(others, start=1):
        if not np.array_equal(places, np.arange(array.shape[axis])):
            array = array.take(places, axis)
    return array


class _Backend(BackendArray):
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, read: Reader) -> None:
        self.shape = shape
        self.dtype = dtype
        self._read = read

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._select)

    def __deepcopy__(self, _memo: dict) -> "_Backend":
        return self  # it cannot be changed, and its open file cannot be copied

    def _select(self, key: tuple) -> NDArray:
        places = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        found = self._read(*map(np.atleast_1d, places))
        # A single place, as opposed to a list of one, drops its axis.
        return found.reshape([len(along) for along in places if along.ndim])
