"""Arrays with a value for every cell, read and written a block at a time.

Zarr writes their metadata. A chunk is its values and their CRC-32C, which are handled here: that
spares Zarr's copies and its event loop, and lets an absent chunk be an error rather than fill.
"""

import itertools
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from cytoscale.errors import StoreError
from cytoscale.locations import Location, read_into, write_whole
from cytoscale.store.layout import DAMAGED
from cytoscale.store.records import command

BLOCK_CELLS = 65_536
CHUNK_OVERHEAD = 4_096  # having a chunk costs as much as this many cells in it
CHECKSUM_BYTES = 4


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


def checksum(content: NDArray[np.uint8]) -> bytes:
    return google_crc32c.value(content).to_bytes(CHECKSUM_BYTES, "little")


@dataclass(frozen=True)
class CellArray:
    """A (sample, cell) or (sample, cell, marker) array. Workers get this."""

    path: Location
    chunk: tuple[int, ...]  # without the sample's dimension
    dtype: str
    result: str  # that it belongs to

    @classmethod
    def from_metadata(cls, path: Location, metadata: dict[str, Any], result: str) -> "CellArray":
        chunk = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        return cls(path, tuple(chunk[1:]), metadata["data_type"], result)

    @property
    def chunk_bytes(self) -> int:
        return int(np.prod(self.chunk)) * np.dtype(self.dtype).itemsize + CHECKSUM_BYTES

    def keys(self, block: Block) -> list[str]:
        """Return the block's chunks, as paths below the array's."""
        length = self.chunk[0]
        marker_chunk = "/0" if len(self.chunk) > 1 else ""  # one chunk has all the markers
        numbers = range(block.start // length, math.ceil(block.stop / length))
        return [f"c/{block.position}/{number}{marker_chunk}" for number in numbers]

    def read(self, block: Block) -> NDArray:
        keys = self.keys(block)
        # Each chunk's checksum is read to where the next one's values then go.
        step = self.chunk_bytes - CHECKSUM_BYTES
        content = np.empty(len(keys) * step + CHECKSUM_BYTES, np.uint8)
        for key, start in zip(keys, itertools.count(0, step)):
            if fault := self._read_chunk(key, content[start : start + step + CHECKSUM_BYTES]):
                raise self.damaged(block.sample, key, fault)
        rows = content[:-CHECKSUM_BYTES].view(self.dtype).reshape(-1, *self.chunk[1:])
        return rows[block.start % self.chunk[0] :][: block.n_cells]

    def fault(self, key: str) -> str:
        """Return what is wrong with a chunk, or "" if nothing is."""
        return self._read_chunk(key, np.empty(self.chunk_bytes, np.uint8))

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
        chunks = np.ascontiguousarray(data, self.dtype).reshape(len(keys), -1).view(np.uint8)
        for key, chunk in zip(keys, chunks, strict=True):
            write_whole(self.path / key, [chunk.data, checksum(chunk)], scratch=self.path.parent)

    def _read_chunk(self, key: str, content: NDArray[np.uint8]) -> str:
        try:
            size = read_into(self.path / key, content.data)
        except FileNotFoundError:
            return "is missing"
        whole = (
            size == len(content)
            and checksum(content[:-CHECKSUM_BYTES]) == content[-CHECKSUM_BYTES:].tobytes()
        )
        return "" if whole else "is corrupt"
