"""Each sample's histogram of each modelled marker, from a bounded number of cells."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.layers import current_layers
from cytoscale.data.marker_classes import modelled_markers
from cytoscale.data.values import Values, values_to_draw
from cytoscale.execution import Executor
from cytoscale.kernels.random_streams import stream
from cytoscale.store import Block, Store, by_sample, random_rows

T = TypeVar("T")
BINS = 96
MOST_SAMPLES = 500
FEW_BLOCKS = 32  # read to place the bins
ALL_CELLS = 2_500_000  # counted in all
MOST_CELLS = 20_000  # counted in one sample
MOST_BLOCKS = 4  # of one sample
ENDS_CELLS = 5_000  # of a block, to place the bins
TAILS = (0.002, 0.9995)  # the quantiles at which the bins end


def marker_histograms(store: Store, executor: Executor) -> xr.DataArray:
    """Return proportions of cells by (values, sample, marker, bin); NaN where there are none.

    `values` is raw, and registered if the store has it. Exact zeros are left out, because in mass
    cytometry they would dwarf all else. Samples come by batch, and of very many only some.
    """
    markers = modelled_markers(store)
    layers = current_layers(store)
    values = [values_to_draw(store, layer, markers) for layer in layers]

    batches = store.batches()[store.n_cells > 0].sort_values(kind="stable")
    samples = evenly_spaced(list(batches.index), MOST_SAMPLES)
    most = min(ALL_CELLS // len(samples), MOST_CELLS)
    sizes: dict[Block, int] = {}
    for sample_blocks in by_sample(store.blocks(samples)).values():
        chosen = evenly_spaced(sample_blocks, MOST_BLOCKS)
        fraction = most / sum(block.n_cells for block in chosen)
        sizes |= {block: math.ceil(fraction * block.n_cells) for block in chosen}
    blocks = list(sizes)
    few_blocks = evenly_spaced(blocks, FEW_BLOCKS)
    ends = np.stack(executor.map("", partial(_ends, values[0]), few_blocks))
    edges = _edges(ends.astype(float))
    raw_edges = values[0].transform.inverse(edges.T.astype(np.float32)).T
    by_id = executor.per_sample("Reading cells", partial(_count, values, sizes, raw_edges), blocks)
    counts = np.stack([by_id[sample] for sample in samples], axis=1)
    totals = counts.sum(axis=-1, keepdims=True)
    return xr.DataArray(
        counts / np.where(totals > 0, totals, np.nan),
        dims=("values", "sample", "marker", "bin"),
        coords={
            "values": layers,
            "sample": samples,
            "batch": ("sample", batches[samples].to_numpy(str)),
            "control": ("sample", store.sheet["control"][samples].to_numpy()),
            "marker": markers,
            "centre": (("marker", "bin"), (edges[:, 1:] + edges[:, :-1]) / 2),
        },
    )


def evenly_spaced(items: Sequence[T], most: int) -> list[T]:
    """Return the middle item of each of `most` equal parts."""
    n_parts = min(most, len(items))
    return [items[(2 * part + 1) * len(items) // (2 * n_parts)] for part in range(n_parts)]


def _by_marker(values: Values, most: int, block: Block) -> list[NDArray]:
    """Return each marker's values by themselves, as a sample may lack some.

    They are sorted, and left on the instrument's scale: only the bins' edges need transforming.
    """
    rows = random_rows(block, stream(0, "histograms", block.start))[:most]
    events = values.array.read_rows(block, rows)
    columns = np.sort(events.T[values.columns], axis=1)
    return [column[np.isfinite(column) & (column != 0)] for column in columns]


def _ends(values: Values, block: Block) -> NDArray[np.float32]:
    ends = np.full((2, len(values.markers)), np.nan, np.float32)
    for marker, column in enumerate(_by_marker(values, ENDS_CELLS, block)):
        if len(column):
            ends[:, marker] = column[np.rint(np.multiply(TAILS, len(column) - 1)).astype(int)]
    return values.transform.forward(ends).T


def _edges(ends: NDArray) -> NDArray[np.float64]:
    """Return (marker, BINS + 1) from (block, marker, 2), with a margin for shifts and for zero."""
    lows, highs = (pd.DataFrame(ends[..., side]) for side in (0, 1))
    # One sample's long tail must not squeeze all the others into a few bins.
    reach = (highs.median() - lows.median()).fillna(0)
    low = np.fmax(lows.min(), lows.median() - reach / 2).fillna(0).to_numpy()
    high = np.fmin(highs.max(), highs.median() + 3 * reach).fillna(0).to_numpy()
    margin = np.where(high > low, 0.03 * (high - low), 1 + 0.01 * np.abs(low))
    return np.linspace(low - margin, high + margin, BINS + 1, axis=1)


def _count(
    values: list[Values], sizes: dict[Block, int], edges: NDArray, block: Block
) -> NDArray[np.int64]:
    """Return (layers, markers, bins). `edges` are on the instrument's scale."""
    counts = np.zeros((len(values), len(edges), BINS), np.int64)
    for layer, layer_values in enumerate(values):
        for marker, column in enumerate(_by_marker(layer_values, sizes[block], block)):
            counts[layer, marker] = np.diff(column.searchsorted(edges[marker]))
    return counts
