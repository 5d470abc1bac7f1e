"""Each sample's histogram of each modelled marker, from a bounded number of blocks."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.layers import current_layers
from cytoscale.data.values import Values, transform_of, values_of
from cytoscale.execution import Executor
from cytoscale.store import Block, Store, by_sample

T = TypeVar("T")
BINS = 96
MOST_SAMPLES = 500
FEW_BLOCKS = 32  # read to place the bins, and shared out among the samples of a small cohort
ALL_CELLS, MOST_CELLS = 2_500_000, 20_000  # counted in all, and in one block
TAILS = (0.002, 0.9995)  # the quantiles at which the bins end


def marker_histograms(store: Store, executor: Executor) -> xr.DataArray:
    """Return shares of cells by (values, sample, marker, bin); NaN where there are none.

    `values` is raw, and registered if the store has it. Exact zeros are left out, because in mass
    cytometry they would dwarf all else. Samples come by batch, and of very many only some.
    """
    markers = list(store.panel.index[store.panel["modelled"]])
    transform = transform_of(store.panel.loc[markers])
    kinds = current_layers(store)
    values = [values_of(store, kind, markers, transform) for kind in kinds]

    batches = store.batches()[store.n_cells > 0].sort_values(kind="stable")
    samples = _spread(list(batches.index), MOST_SAMPLES)
    blocks = [
        block
        for own in by_sample(store.blocks(samples)).values()
        for block in _spread(own, max(1, FEW_BLOCKS // len(samples)))
    ]
    most = min(ALL_CELLS // len(blocks), MOST_CELLS)
    ends = np.stack(executor.map("", partial(_ends, values[0], most), _spread(blocks, FEW_BLOCKS)))
    edges = _edges(ends)
    found = executor.per_sample("Reading cells", partial(_count, values, most, edges), blocks)
    counts = np.stack([found[sample] for sample in samples], axis=1)
    totals = counts.sum(axis=-1, keepdims=True)
    return xr.DataArray(
        counts / np.where(totals > 0, totals, np.nan),
        dims=("values", "sample", "marker", "bin"),
        coords={
            "values": kinds,
            "sample": samples,
            "batch": ("sample", batches[samples].to_numpy(str)),
            "control": ("sample", store.sheet["control"][samples].to_numpy()),
            "marker": markers,
            "centre": (("marker", "bin"), (edges[:, 1:] + edges[:, :-1]) / 2),
        },
    )


def _spread(items: Sequence[T], most: int) -> list[T]:
    """Return the middle item of each of `most` equal parts."""
    n = min(most, len(items))
    return [items[(2 * part + 1) * len(items) // (2 * n)] for part in range(n)]


def _by_marker(values: Values, most: int, block: Block) -> list[NDArray]:
    """Return each marker's values by themselves: a sample may lack some."""
    events = values.array.read(block)[:: (block.n_cells - 1) // most + 1]
    cells = values.transform.forward(events.take(values.columns, axis=1))
    return [column[np.isfinite(column) & (column != 0)] for column in cells.T.copy()]


def _ends(values: Values, most: int, block: Block) -> NDArray[np.float64]:
    columns = _by_marker(values, most, block)
    return np.array([np.quantile(c, TAILS) if len(c) else [np.nan, np.nan] for c in columns])


def _edges(ends: NDArray) -> NDArray[np.float64]:
    """Return (marker, BINS + 1) from (block, marker, 2), with a margin for shifts and for zero."""
    lows, highs = (pd.DataFrame(ends[..., side]) for side in (0, 1))
    # One sample's long tail must not squeeze all the others into a few bins.
    reach = (highs.median() - lows.median()).fillna(0)
    low = np.fmax(lows.min(), lows.median() - reach / 2).fillna(0).to_numpy()
    high = np.fmin(highs.max(), highs.median() + 3 * reach).fillna(0).to_numpy()
    margin = np.where(high > low, 0.03 * (high - low), 1 + 0.01 * np.abs(low))
    return np.linspace(low - margin, high + margin, BINS + 1, axis=1)


def _count(values: list[Values], most: int, edges: NDArray, block: Block) -> NDArray[np.int64]:
    return np.array(
        [
            [
                np.histogram(column, BINS, (own[0], own[-1]))[0]
                for column, own in zip(_by_marker(kind, most, block), edges, strict=True)
            ]
            for kind in values
        ]
    )
