"""Arrays with a value for every cell, read and written a block at a time.

Chunks are read and written here rather than by Zarr. That spares its copies and its event loop, and
lets an absent chunk be an error rather than fill.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from cytoscale.errors import StoreError
from cytoscale.locations import Location, S3Path, write_whole
from cytoscale.store import chunks, excerpts
from cytoscale.store.layout import DAMAGED
from cytoscale.store.records import command

DIMENSIONS = ("sample", "cell", "marker")
BLOCK_CELLS = 65_536
CHUNK_OVERHEAD = 4_096  # having a chunk costs as much as this many cells in it
FEW_CELLS = 4_096  # in a block, whose compression then costs little beside that of having a file
EXCERPT = "excerpt"


class Block(NamedTuple):
    """Rows `start` to `stop` of one sample: the unit of reading, writing and computing."""

    sample: str
    position: int  # of the sample, in the cube
    start: int
    stop: int

    @property
    def n_cells(self) -> int:
        return self.stop - self.start


def blocks_of(n_cells: pd.Series, samples: Iterable[str] | None = None) -> list[Block]:
    """Cut samples into blocks, given every sample's cell count in the cube's order."""
    positions = {sample: position for position, sample in enumerate(n_cells.index)}
    counts = n_cells.tolist()
    blocks = []
    for sample in sorted(positions if samples is None else samples):
        position = positions[sample]
        for start in range(0, counts[position], BLOCK_CELLS):
            stop = min(start + BLOCK_CELLS, counts[position])
            blocks.append(Block(sample, position, start, stop))
    return blocks


def by_sample(blocks: Iterable[Block]) -> dict[str, list[Block]]:
    """Group blocks by their sample, keeping their order."""
    groups: dict[str, list[Block]] = {}
    for block in blocks:
        groups.setdefault(block.sample, []).append(block)
    return groups


def chunk_length(n_cells: NDArray[np.integer]) -> int:
    """Return the chunk length that is quickest to read and write, padding included."""
    lengths = [BLOCK_CELLS >> halvings for halvings in range(7)]
    return min(lengths, key=lambda n: np.ceil(n_cells / n).sum() * (n + CHUNK_OVERHEAD))


def fill_of(dtype: DTypeLike) -> float:
    return np.nan if np.issubdtype(dtype, np.floating) else -1


def cell_metadata(
    shape: tuple[int, ...], chunk: int, dtype: np.dtype, is_compressed: bool
) -> dict[str, Any]:
    """Return the `zarr.json` of such an array. Importing Zarr for it would slow every command."""
    grid = {"chunk_shape": [1, chunk, *shape[2:]]}
    zstd = {"name": "zstd", "configuration": {"level": chunks.COMPACT, "checksum": False}}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "dimension_names": list(DIMENSIONS[: len(shape)]),
        "data_type": dtype.name,
        "fill_value": "NaN" if np.isnan(fill_of(dtype)) else fill_of(dtype),
        "chunk_grid": {"name": "regular", "configuration": grid},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            *([zstd] if is_compressed else []),
            {"name": "crc32c"},
        ],
        "attributes": {},
    }


def random_rows(block: Block, rng: np.random.Generator) -> NDArray[np.int32]:
    """Return all of a block's rows in random order. `read_rows` reads little for the first ones."""
    return excerpts.random_order(block.n_cells, rng)


@dataclass(frozen=True)
class CellArray:
    """A (sample, cell) or (sample, cell, marker) array. Workers get this."""

    path: Location
    chunk: tuple[int, ...]  # without the sample's dimension
    dtype: str
    result: str  # that it belongs to
    is_compressed: bool = True  # as all are but those of format 1

    @classmethod
    def from_metadata(cls, path: Location, metadata: dict[str, Any], result: str) -> "CellArray":
        chunk = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        is_compressed = any(codec["name"] == "zstd" for codec in metadata["codecs"])
        return cls(path, tuple(chunk[1:]), metadata["data_type"], result, is_compressed)

    @property
    def has_markers(self) -> bool:
        return len(self.chunk) > 1

    def keys(self, block: Block) -> list[str]:
        """Return the block's chunks, as paths below the array's."""
        length = self.chunk[0]
        marker_chunk = "/0" if self.has_markers else ""  # one chunk has all the markers
        numbers = range(block.start // length, math.ceil(block.stop / length))
        return [f"c/{block.position}/{number}{marker_chunk}" for number in numbers]

    def read(self, block: Block) -> NDArray:
        keys = self.keys(block)
        values = np.empty((len(keys), *self.chunk), self.dtype)
        for key, chunk in zip(keys, values, strict=True):
            if fault := self._read_chunk(key, chunk):
                raise self.damaged(block.sample, key, fault)
        rows = values.reshape(-1, *self.chunk[1:])
        return rows[block.start % self.chunk[0] :][: block.n_cells]

    def read_rows(self, block: Block, rows: NDArray[np.integer]) -> NDArray:
        """Return some rows of a block, from its excerpt if that has them."""
        if not len(rows):
            return np.empty((0, *self.chunk[1:]), self.dtype)
        if self.has_markers:
            row_type = np.dtype((self.dtype, self.chunk[1:]))
            found = excerpts.read_excerpt(self._excerpt(block), block.n_cells, rows, row_type)
            if found is not None:
                return found
        return self.read(block).take(rows, axis=0)

    def fault(self, key: str) -> str:
        """Return what is wrong with a chunk, or "" if nothing is."""
        return self._read_chunk(key, np.empty(self.chunk, self.dtype))

    def damaged(self, sample: str, key: str, fault: str) -> StoreError:
        self.note_damage(key)
        return StoreError(
            f"{self.path} is damaged at sample {sample!r}: chunk {key} {fault}. "
            f"Run {command(self.result)} again as before, which repairs it."
        )

    def note_damage(self, key: str) -> None:
        """Leave a note for the verb's next run, which does not reread every chunk."""
        with suppress(OSError, StoreError):  # the store may be read-only
            write_whole(self.path.parent / DAMAGED / self.path.name / key, [b"damaged"])

    def write(self, block: Block, data: NDArray, valid: NDArray[np.bool_] | None = None) -> None:
        """Write a block. With `valid`, `data` holds those rows only and the rest get the fill."""
        keys = self.keys(block)
        length = self.chunk[0]
        if len(data) < len(keys) * length:
            padded = np.full((len(keys) * length, *self.chunk[1:]), fill_of(self.dtype), self.dtype)
            rows = slice(None) if len(data) == block.n_cells else valid
            padded[: block.n_cells][rows] = data
            data = padded
        data = np.ascontiguousarray(data, self.dtype)
        for key, chunk in zip(keys, np.split(data, len(keys)), strict=True):
            self._write(self.path / key, chunks.encode(chunk, self._level(block)))
        if self.has_markers and excerpts.n_kept(block.n_cells):
            self._write(self._excerpt(block), excerpts.encode_excerpt(data[: block.n_cells]))

    def _level(self, block: Block) -> int | None:
        """Compress where it pays: over a network, for labels, and in small files."""
        if not self.is_compressed:
            return None
        is_labels = np.issubdtype(self.dtype, np.integer)
        pays = isinstance(self.path, S3Path) or is_labels or block.n_cells <= FEW_CELLS
        return chunks.COMPACT if pays else chunks.QUICK

    def _excerpt(self, block: Block) -> Location:
        """It lies in the sample's folder, and so moves with the chunks."""
        return (self.path / self.keys(block)[0]).parent / EXCERPT

    def _write(self, file: Location, parts: list[Any]) -> None:
        write_whole(file, parts, scratch=self.path.parent)

    def _read_chunk(self, key: str, values: NDArray) -> str:
        try:
            content = (self.path / key).read_bytes()
        except FileNotFoundError:
            return "is missing"
        return "" if chunks.decode_into(content, self.is_compressed, values) else "is corrupt"
