"""A variable in words, and as a table."""

import pandas as pd
import xarray as xr

from cytoscale.wording import counted, listing


def describe(result: xr.Dataset) -> str:
    known = result["n_known"]
    where = f"{counted(known.sum(), 'cell')} of {counted((known > 0).sum(), 'sample')}"
    names = result["label"].to_numpy()
    values = f"{counted(len(names), 'label')} ({listing(names)})" if len(names) else "numbers"
    return f"{result.attrs['name']} holds {values} for {where}."


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    name = result.attrs["name"]
    if result.sizes["label"]:
        return {f"{name}_label_counts": result["count"].to_dataframe().reset_index()}
    return {f"{name}_sample_means": result[["n_known", "mean"]].to_dataframe().reset_index()}
