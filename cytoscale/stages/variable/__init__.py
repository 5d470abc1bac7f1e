"""The user's own per-cell variables: labels that are given, and values that a function computes."""

import pandas as pd
import xarray as xr

from cytoscale.execution import Executor
from cytoscale.schema import AddLabels, MapCells
from cytoscale.stages.variable import labels, mapping
from cytoscale.store import Store
from cytoscale.wording import counted, listing


def run(store: Store, options: AddLabels | MapCells, executor: Executor) -> xr.Dataset:
    if isinstance(options, AddLabels):
        return labels.run(store, options, executor)
    return mapping.run(store, options, executor)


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
