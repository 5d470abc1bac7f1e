"""`add_labels`: store the values that the user gives."""

import xarray as xr

from cytoscale.data.variables.labels import store_labels
from cytoscale.data.variables.storing import check_name
from cytoscale.execution import Executor
from cytoscale.store import Store
from cytoscale.verbs.variable.options import AddLabels


def run(store: Store, options: AddLabels, executor: Executor) -> xr.Dataset:
    check_name(store, options.name)
    return store_labels(store, options.name, options.labels, "add_labels", executor)
