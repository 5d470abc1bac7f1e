"""Arrays with a value for every cell, read and written a block at a time."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from numpy.typing import DTypeLike, NDArray
from zarr.codecs import Crc32cCodec
from zarr.storage import LocalStore

from cytoscale.errors import StoreError

BLOCK_CELLS = 65_536
CHUNK_OVERHEAD = 4_096  # Zarr spends as long on having a chunk as on this many cells in it


class Block(NamedTuple):
    """Rows `start` to `stop` of one sample: the unit of reading, writing and computing."""

    sample: str
    position: int  # of the sample, in the cube
    start: int
    stop: int

    @property
    def n_cells(self) -> int:
        return self.stop - self.start


def chunk_length(n_cells: NDArray[np.integer]) -> int:
    """Return the chunk length that is quickest to read and write, padding included."""
    lengths = [BLOCK_CELLS >> halvings for halvings in range(7)]
    return min(lengths, key=lambda n: np.ceil(n_cells / n).sum() * (n + CHUNK_OVERHEAD))


class _Strict(LocalStore):
    """Zarr reads an absent chunk as fill. Only valid rows are ever asked for, so here it fails."""

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        value = await super().get(key, *args, **kwargs)
        if value is None and key.startswith("c/"):
            raise FileNotFoundError(f"chunk {key} is missing")
        return value


@dataclass(frozen=True)
class CellArray:
    """A (sample, cell) or (sample, cell, marker) array. It travels to workers as its path."""

    path: Path

    @classmethod
    def create(
        cls, path: Path, shape: tuple[int, ...], chunk: int, dtype: DTypeLike
    ) -> "CellArray":
        zarr.create_array(
            path,
            shape=shape,
            chunks=(1, chunk, *shape[2:]),
            dtype=np.dtype(dtype),
            fill_value=np.nan if np.issubdtype(dtype, np.floating) else -1,
            # Cytometry floats barely compress, and compressing costs more than the disk does.
            compressors=Crc32cCodec(),
            dimension_names=("sample", "cell", "marker")[: len(shape)],
        )
        return cls(path)

    def read(self, block: Block) -> NDArray:
        try:
            return np.asarray(self._reader[block.position, block.start : block.stop])
        except (FileNotFoundError, ValueError) as error:
            raise StoreError(
                f"{self.path} is damaged at sample {block.sample!r}: {error}\n"
                "Restore the store from a copy, or ingest into a new one."
            ) from None

    def write(self, block: Block, data: NDArray, valid: NDArray[np.bool_] | None = None) -> None:
        """Write a block. With `valid`, `data` holds those rows only and the rest get the fill."""
        array = self._writer
        # Whole chunks spare Zarr a read before the write.
        stop = min(block.stop + -block.stop % array.chunks[1], array.shape[1])
        if len(data) < stop - block.start:
            padded = np.full((stop - block.start, *data.shape[1:]), array.fill_value, array.dtype)
            padded[: block.n_cells][slice(None) if len(data) == block.n_cells else valid] = data
            data = padded
        array[block.position : block.position + 1, block.start : stop] = data[None]

    @cached_property
    def _reader(self) -> zarr.Array:
        return zarr.open_array(_Strict(self.path, read_only=True), mode="r", zarr_format=3)

    @cached_property
    def _writer(self) -> zarr.Array:
        array = zarr.open_array(self.path, mode="r+", zarr_format=3)
        return array.with_config({"write_empty_chunks": True})

    def __reduce__(self) -> tuple[Any, ...]:
        return CellArray, (self.path,)
