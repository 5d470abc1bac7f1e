"""The user's own per-cell variables: labels that are given, and values that a function computes."""

import xarray as xr

from cytoscale.execution import Executor
from cytoscale.store import Store
from cytoscale.verbs.variable import add_labels, map_cells
from cytoscale.verbs.variable.options import AddLabels, MapCells


def run(store: Store, options: AddLabels | MapCells, executor: Executor) -> xr.Dataset:
    if isinstance(options, AddLabels):
        return add_labels.run(store, options, executor)
    return map_cells.run(store, options, executor)
