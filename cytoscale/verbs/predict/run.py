"""`predict`: score every sample from all of its cells."""

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.data.models import (
    context_inputs,
    context_of,
    coverage_attrs,
    ensemble_of,
    outcome_attrs,
    pool_samples,
    pools_key,
    pools_variable,
    training_record,
)
from cytoscale.data.saved_models import check_outcome_balance, load_model
from cytoscale.execution import Executor
from cytoscale.inputs.tables import write_table
from cytoscale.locations.receipts import Claim
from cytoscale.network.inference import outputs
from cytoscale.store import Draft, Store, result_id
from cytoscale.verbs.predict.options import Predict
from cytoscale.verbs.predict.summary import tables

# Raised when the same model and cells would give another result.
METHOD = 3


def run(store: Store, options: Predict, executor: Executor) -> xr.Dataset:
    model, values, settings, inputs = load_model(store, options.model, options)

    def compute(draft: Draft) -> xr.Dataset:
        resumable = executor.resuming(draft)
        ensemble = ensemble_of(model)
        pools = pool_samples(store, values, ensemble, resumable)
        found = outputs(ensemble, np.stack(list(pools.values())), context_of(store, model, pools))
        table = _scores(model, pd.DataFrame(found, list(pools)).reindex(store.sheet.index))
        record = training_record(store, model)
        table.insert(1, "in_training", record["in_training"])
        table.insert(2, "n_cells", values.n_cells(store))
        table.insert(3, "held_out", record["held_out"])
        columns = {name: ("sample", column.to_numpy()) for name, column in table.items()}
        return xr.Dataset(
            columns | {"pool": pools_variable(store, pools)},  # which spares `explain` a pass
            coords={"sample": table.index},
            attrs=outcome_attrs(model)
            | coverage_attrs(store, model, values)
            | {"values": values.provenance(), "pools_key": pools_key(values, ensemble)},
        )

    settings = settings | {"method": METHOD}
    inputs = [*inputs, *context_inputs(model), *check_outcome_balance(store, model, values)]
    result = store.produce(result_id("predict", options.name), settings, inputs, compute)
    if options.out:
        with Claim(options.out).writing() as path:
            write_table(tables(result)["predictions"], path)
    return result


def _scores(model: xr.Dataset, found: pd.DataFrame) -> pd.DataFrame:
    """Return the score and, for classes, the one called and each one's probability."""
    table = pd.DataFrame({"score": found.iloc[:, -1]})
    classes = model.attrs["classes"]
    if not classes:
        return table
    if len(classes) == 2:
        called = table["score"].to_numpy() > model["threshold"][0].item()
    else:
        called = found.to_numpy().argmax(axis=1)
    table["call"] = np.where(table["score"].isna(), "", np.array(classes)[called.astype(int)])
    each = found.rename(columns=lambda index: f"probability_{classes[index]}")
    return table if len(classes) == 2 else table.join(each)
