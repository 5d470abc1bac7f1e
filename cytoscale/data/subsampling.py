"""Random subsamples of bounded size, for what is fitted on fewer than all."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from cytoscale.data.values import Values
from cytoscale.execution import Executor
from cytoscale.kernels.random_streams import stream
from cytoscale.kernels.transform import Cells
from cytoscale.store import Block, Store, random_rows


def equal_counts(n_cells: pd.Series, total: int) -> dict[str, int]:
    """Split `total` cells equally among samples; what a small one cannot give, the rest do."""
    sizes = np.sort(n_cells.to_numpy())
    # For each sample: what is left once all smaller ones gave every cell, split among the others.
    quotas = (total - np.cumsum(sizes) + sizes) / np.arange(len(sizes), 0, -1)
    can_fill = quotas < sizes
    limit = np.ceil(quotas[can_fill][0]) if can_fill.any() else np.inf
    return {sample: int(min(count, limit)) for sample, count in n_cells.items()}


def subsample_cells(
    store: Store, values: Values, executor: Executor, counts: Mapping[str, int], seed: int
) -> dict[str, Cells]:
    """Take up to `counts[sample]` cells without replacement, evenly over each sample's rows.

    The choice depends only on the seed and the sample. Samples with no usable cell are left out.
    In a gate, the counts hold on average.
    """
    n_cells = values.n_cells(store)
    fractions = {name: min(1, count / max(1, n_cells[name])) for name, count in counts.items()}
    work = partial(_subsample_as_list, values, fractions, seed)
    by_block = executor.per_sample("Drawing cells", work, store.blocks(counts))
    by_sample = {sample: np.concatenate(parts) for sample, parts in by_block.items()}
    return {sample: cells for sample, cells in by_sample.items() if len(cells)}


def _subsample_as_list(
    values: Values, fractions: dict[str, float], seed: int, block: Block
) -> list[Cells]:
    return [subsample_block(values, fractions[block.sample], seed, block)]


def subsample_block(values: Values, fraction: float, seed: int, block: Block) -> Cells:
    """Return a random fraction of a block's usable cells."""
    if fraction == 1:
        return values.read(block)[0]
    size = min(block.n_cells, round(fraction * block.stop) - round(fraction * block.start))
    rng = stream(seed, "draw", block.sample, block.start)
    rows = np.sort(random_rows(block, rng)[:size])
    if values.gate:
        rows = rows[values.gate.read(block)[rows]]
    return values.cells_of(values.array.read_rows(block, rows))[0]
