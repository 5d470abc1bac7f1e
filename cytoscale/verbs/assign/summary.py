"""Each sample's clusters, in words, and as tables."""

import math
from collections.abc import Iterator

import pandas as pd
import xarray as xr

from cytoscale.data.values import in_gate
from cytoscale.wording import counted

HIGH_MISFIT = 0.05  # the proportion of a sample's cells that may fit no component without a warning
MOST_ROWS = 200_000  # of a table, that are made at a time


def describe(result: xr.Dataset) -> str:
    values = result.attrs["values"]
    cells = result["count"].sum("cluster")
    misfit = float((result["misfit"] * cells).sum()) / max(1, int(cells.sum()))
    return (
        f"Assigned {int(cells.sum()):,} cells of {counted((cells > 0).sum(), 'sample')} to "
        f"{counted(result.sizes['cluster'], 'cluster')}, by {values['kind']} values of "
        f"{len(values['markers'])} markers{in_gate(values)}. {misfit:.2%} of them fit no component."
    )


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame | Iterator[pd.DataFrame]]:
    """Return the tables. The long ones come as runs of their rows."""
    sizes = _in_parts(result[["name", "size", "count"]], ["sample", "cluster"])
    medians = _in_parts(result[["name", "median"]], ["sample", "cluster", "marker"])
    phenotypes = result[["name", "template_median", "cutoff"]].to_dataframe(["cluster", "marker"])
    return {
        "cluster_sizes": (part.reset_index() for part in sizes),
        "cluster_medians": (part.dropna().reset_index() for part in medians),
        "cluster_phenotypes": phenotypes.dropna(subset="template_median").reset_index(),
        "template_fit": result["misfit"].to_dataframe().reset_index(),
    }


def _in_parts(dataset: xr.Dataset, dimensions: list[str]) -> Iterator[pd.DataFrame]:
    """Yield a dataset's rows, for a few samples at a time."""
    rows_per_sample = math.prod(dataset.sizes[name] for name in dimensions[1:])
    step = max(1, MOST_ROWS // rows_per_sample)
    for start in range(0, dataset.sizes["sample"], step):
        yield dataset.isel(sample=slice(start, start + step)).to_dataframe(dimensions)
