from functools import partial

import pandas as pd
import xarray as xr

from cytoscale.data.values import choose_values
from cytoscale.store import result_id
from tests.brightness import BRIGHTNESS


def run(store, options, executor):
    values = choose_values(store, options.values)

    def compute(draft):
        work = partial(_write_block, values, options.power, draft.cell_variable(BRIGHTNESS))
        totals = executor.resuming(draft).per_sample("Averaging", work, store.blocks())
        means = pd.Series(totals).reindex(store.sheet.index) / store.n_cells
        return xr.Dataset({"mean": means})

    result = result_id("brightness", options.name)
    return store.produce(result, options.settings(), values.inputs, compute)


def _write_block(values, power, array, block):
    cells, usable = values.read(block)
    brightness = cells.mean(axis=1) ** power
    array.write(block, brightness, usable)
    return brightness.sum()
