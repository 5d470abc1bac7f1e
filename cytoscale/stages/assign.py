"""`assign`: label every cell, and summarise each sample's clusters."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.execution import Executor
from cytoscale.kernels.mixture import Scorer
from cytoscale.kernels.summaries import Grid, Tally, label_cells, medians
from cytoscale.schema import Assign
from cytoscale.stages.template import scorer_of
from cytoscale.stages.values import Values, load_fitted, value_ranges
from cytoscale.store import Block, CellArray, Draft, Store, result_id


def run(store: Store, options: Assign, executor: Executor) -> xr.Dataset:
    template, values, settings, inputs = load_fitted(store, "template", options.template, options)

    def compute(draft: Draft) -> xr.Dataset:
        scorer, samples = scorer_of(template), store.sheet.index
        ranges = zip(samples, *value_ranges(store, values), strict=True)
        grids = {sample: Grid.covering(lowest, highest) for sample, lowest, highest in ranges}
        work = partial(_assign_block, values, scorer, grids, draft.cell_array("cluster", "int32"))
        found = executor.per_sample(
            "Assigning", work, store.blocks(), finish=partial(_summarise, grids)
        )

        shape = (len(samples), scorer.n_clusters)
        size, count = np.zeros(shape), np.zeros(shape, np.int64)
        median = np.full((*shape, len(values.markers)), np.nan, np.float32)
        for row, sample in enumerate(samples):
            if sample in found:
                size[row], count[row], median[row] = found[sample]
        return xr.Dataset(
            {
                "size": (("sample", "cluster"), size),
                "count": (("sample", "cluster"), count),
                "median": (("sample", "cluster", "marker"), median),
            },
            coords={
                "sample": samples,
                "cluster": np.arange(1, scorer.n_clusters + 1),
                "marker": values.markers,
            },
            attrs={"values": values.provenance()},
        )

    return store.produce(result_id("assign", options.name), settings, inputs, compute)


def describe(result: xr.Dataset) -> str:
    values = result.attrs["values"]
    return (
        f"Assigned {int(result['count'].sum()):,} cells of {result.sizes['sample']} samples to "
        f"{result.sizes['cluster']} clusters, by {values['kind']} values of "
        f"{len(values['markers'])} markers."
    )


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    return {
        "cluster_sizes": result[["size", "count"]]
        .to_dataframe(["sample", "cluster"])
        .reset_index(),
        "cluster_medians": result["median"].to_dataframe().dropna().reset_index(),
    }


def _assign_block(
    values: Values, scorer: Scorer, grids: dict[str, Grid], clusters: CellArray, block: Block
) -> Tally:
    cells, valid = values.read(block)
    labels, tally = label_cells(scorer, grids[block.sample], cells)
    clusters.write(block, labels + 1, valid)
    return tally


def _summarise(grids: dict[str, Grid], sample: str, tally: Tally) -> tuple[NDArray, ...]:
    found = medians(tally.counts, tally.histograms, *grids[sample])
    return tally.sizes, tally.counts, found.astype(np.float32)
