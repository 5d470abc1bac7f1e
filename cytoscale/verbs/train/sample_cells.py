"""Counting and drawing the samples' usable cells, while reading few of them."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.data.values import LARGEST_VALUE, Values, value_ranges
from cytoscale.execution import Executor
from cytoscale.kernels.transform import Cells
from cytoscale.network.examples import QUICK_SHARE
from cytoscale.store import BLOCK_CELLS, Block, Store, random_rows

# So many evenly spaced blocks follow a sample's drift during acquisition.
FEWEST_BLOCKS = 4
SCORED_CELLS = 250_000


class Counted(NamedTuple):
    block: Block
    n_usable: int  # above zero


class SampleCells(NamedTuple):
    """Where the usable cells of numbered samples lie. Workers get this."""

    values: Values
    blocks: list[list[Counted]]

    @property
    def n_cells(self) -> NDArray[np.int64]:
        return np.array([sum(each.n_usable for each in own) for own in self.blocks])

    def name(self, sample: int) -> str:
        return self.blocks[sample][0].block.sample

    def draw(self, sample: int, most: int, rng: np.random.Generator) -> Cells:
        """Return at most so many of a sample's cells, in random order."""
        own = _evenly_spaced(self.blocks[sample], most / QUICK_SHARE, rng)
        counts = [each.n_usable for each in own]
        sizes = rng.multivariate_hypergeometric(counts, min(most, sum(counts)))
        pairs = zip(own, sizes, strict=True)
        parts = [self._draw_from(counted, size, rng) for counted, size in pairs if size]
        cells = np.concatenate(parts)
        return cells.take(rng.permutation(len(cells)), axis=0)

    def blocks_to_score(self, sample: int, rng: np.random.Generator) -> list[Block]:
        """Return the blocks whose usable cells give a sample's held-out score."""
        return [each.block for each in _evenly_spaced(self.blocks[sample], SCORED_CELLS, rng)]

    def _draw_from(self, counted: Counted, size: int, rng: np.random.Generator) -> Cells:
        block, n_usable = counted
        values = self.values
        if size == n_usable:
            return values.read(block)[0]
        rows = random_rows(block, rng)
        if values.gate:
            rows = rows[values.gate.read(block)[rows]]
        if len(rows) == n_usable:
            return values.cells_of(values.array.read_rows(block, rows[:size]))[0]
        # Only the cells themselves tell which of them are usable.
        return values.read(block)[0][rng.choice(n_usable, size, replace=False)]


def _evenly_spaced(
    blocks: list[Counted], n_cells: float, rng: np.random.Generator
) -> list[Counted]:
    """Return enough blocks to hold about so many usable cells."""
    if len(blocks) <= FEWEST_BLOCKS:
        return blocks
    # A sample's last block is short, and so says little about the others.
    typical = np.mean([each.n_usable for each in blocks[:-1]])
    n_blocks = np.clip(math.ceil(n_cells / typical), FEWEST_BLOCKS, len(blocks))
    places = (np.arange(n_blocks) + rng.random()) * len(blocks) / n_blocks
    return [blocks[int(place)] for place in places]


def count_usable(
    store: Store, values: Values, samples: pd.Index, executor: Executor
) -> dict[str, list[Counted]]:
    """Return each sample's blocks that have usable cells."""
    work = partial(_count, values, _sound_samples(store, values))
    return executor.per_sample("Counting cells", work, store.blocks(samples))


def _sound_samples(store: Store, values: Values) -> set[str]:
    """Return the samples in which `ingest` met no gap, and whose range is all usable."""
    ends = np.hstack(value_ranges(store, values))
    is_in_range = (np.abs(ends) < LARGEST_VALUE).all(axis=1)
    return set(store.sheet.index[is_in_range & (store.contents["n_broken"].to_numpy() == 0)])


def _count(values: Values, sound: set[str], block: Block) -> list[Counted]:
    if block.sample not in sound or _lacks_a_marker(values, block):
        n_usable = len(values.read(block)[0])
    elif values.gate:
        n_usable = int(values.gate.read(block).sum())
    else:
        n_usable = block.n_cells
    return [Counted(block, n_usable)] if n_usable else []


def _lacks_a_marker(values: Values, block: Block) -> bool:
    """`ingest` counts no cell as broken for a marker that is blank throughout a block."""
    if block.start == 0 and block.n_cells < BLOCK_CELLS:
        return False  # the sample's range is this block's
    any_row = random_rows(block, np.random.default_rng(0))[:1]
    return not len(values.cells_of(values.array.read_rows(block, any_row))[0])
