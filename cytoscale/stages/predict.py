"""`predict`: score every sample from all of its cells."""

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.cnn.network import outputs
from cytoscale.execution import Executor
from cytoscale.locations.receipts import Claim
from cytoscale.schema import Predict
from cytoscale.sheets import write_table
from cytoscale.stages.model import (
    context_inputs,
    context_of,
    coverage_attrs,
    coverage_notes,
    ensemble_of,
    outcome_attrs,
    pool_samples,
    score_meaning,
    subject_notes,
    training_record,
)
from cytoscale.stages.saved_model import check_outcome_balance, load_model
from cytoscale.store import Draft, Store, result_id
from cytoscale.wording import listing

# Raised when the same model and cells would give another result.
METHOD = 2


def run(store: Store, options: Predict, executor: Executor) -> xr.Dataset:
    model, values, settings, inputs = load_model(store, options.model, options)

    def compute(_: Draft) -> xr.Dataset:
        ensemble = ensemble_of(model)
        pools = pool_samples(store, values, ensemble, executor)
        found = outputs(ensemble, np.stack(list(pools.values())), context_of(store, model, pools))
        table = _scores(model, pd.DataFrame(found, list(pools)).reindex(store.sheet.index))
        record = training_record(store, model)
        table.insert(1, "in_training", record["in_training"])
        table.insert(2, "n_cells", values.n_cells(store))
        table.insert(3, "held_out", record["held_out"])
        return xr.Dataset(
            {name: ("sample", column.to_numpy()) for name, column in table.items()},
            coords={"sample": table.index},
            attrs=outcome_attrs(model)
            | coverage_attrs(store, model, values)
            | {"values": values.provenance()},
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
    table, classes = pd.DataFrame({"score": found.iloc[:, -1]}), model.attrs["classes"]
    if not classes:
        return table
    if len(classes) == 2:
        called = table["score"].to_numpy() > model["threshold"][0].item()
    else:
        called = found.to_numpy().argmax(axis=1)
    table["call"] = np.where(table["score"].isna(), "", np.array(classes)[called.astype(int)])
    each = found.rename(columns=lambda index: f"probability_{classes[index]}")
    return table if len(classes) == 2 else table.join(each)


def describe(result: xr.Dataset) -> str:
    scored = result["score"].notnull()
    lines = [f"Scored {int(scored.sum())} samples for {score_meaning(result)}."]
    if n_seen := int(result["in_training"].sum()):
        instead = ", but those under held_out do" if result["held_out"].notnull().any() else ""
        lines.append(
            f"The model was trained on {n_seen} of them or on their subjects, marked in_training: "
            f"their scores do not show how well it predicts{instead}."
        )
        lines += subject_notes(result)
    unscored = result.indexes["sample"][~scored]
    if len(empty := unscored.drop(result.attrs.get("lacking", []))):
        lines.append(f"No usable cells, and so no score: {listing(empty)}.")
    return " ".join([*lines, *coverage_notes(result)])


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    return {"predictions": result.to_dataframe().reset_index()}
