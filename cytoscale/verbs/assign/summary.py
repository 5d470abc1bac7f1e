"""Each sample's clusters, in words, and as tables."""

import pandas as pd
import xarray as xr

from cytoscale.data.values import in_gate
from cytoscale.wording import counted

HIGH_MISFIT = 0.05  # the proportion of a sample's cells that may fit no component without a warning


def describe(result: xr.Dataset) -> str:
    values = result.attrs["values"]
    cells = result["count"].sum("cluster")
    misfit = float((result["misfit"] * cells).sum()) / max(1, int(cells.sum()))
    return (
        f"Assigned {int(cells.sum()):,} cells of {counted((cells > 0).sum(), 'sample')} to "
        f"{counted(result.sizes['cluster'], 'cluster')}, by {values['kind']} values of "
        f"{len(values['markers'])} markers{in_gate(values)}. {misfit:.2%} of them fit no component."
    )


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    sizes = result[["name", "size", "count"]].to_dataframe(["sample", "cluster"])
    medians = result[["name", "median"]].to_dataframe(["sample", "cluster", "marker"])
    phenotypes = result[["name", "template_median", "cutoff"]].to_dataframe(["cluster", "marker"])
    return {
        "cluster_sizes": sizes.reset_index(),
        "cluster_medians": medians.dropna().reset_index(),
        "cluster_phenotypes": phenotypes.dropna(subset="template_median").reset_index(),
        "template_fit": result["misfit"].to_dataframe().reset_index(),
    }
