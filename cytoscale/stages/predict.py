"""`predict`: score every sample from all of its cells."""

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.cnn.network import scores
from cytoscale.errors import listing
from cytoscale.execution import Executor
from cytoscale.schema import Predict
from cytoscale.sheets import write_table
from cytoscale.stages.fitted import load_fitted
from cytoscale.stages.model import ensemble_of, outcome_attrs, pool_samples
from cytoscale.store import Draft, Store, result_id


def run(store: Store, options: Predict, executor: Executor) -> xr.Dataset:
    model, values, settings, inputs = load_fitted(store, "train", options.model, options)

    def compute(_: Draft) -> xr.Dataset:
        ensemble, samples = ensemble_of(model), store.sheet.index
        pools = pool_samples(store, values, ensemble, executor)
        score = pd.Series(scores(ensemble, np.stack(list(pools.values()))), list(pools))
        # By content: in another store a file may have a new id, and an id another file.
        in_training = np.isin(store.contents["checksum"], model["checksum"])
        return xr.Dataset(
            {
                "score": ("sample", score.reindex(samples).to_numpy()),
                "in_training": ("sample", in_training),
                "n_cells": ("sample", store.n_cells.to_numpy()),
            },
            coords={"sample": samples},
            attrs={**outcome_attrs(model), "values": values.provenance()},
        )

    result = store.produce(result_id("predict", options.name), settings, inputs, compute)
    if options.out:
        options.out.parent.mkdir(parents=True, exist_ok=True)
        write_table(tables(result)["predictions"], options.out)
    return result


def describe(result: xr.Dataset) -> str:
    about, scored = result.attrs, result["score"].notnull()
    lines = [f"Scored {int(scored.sum())} samples for {about['outcome']} = {about['positive']}."]
    if n_seen := int(result["in_training"].sum()):
        lines.append(
            f"The model was trained on {n_seen} of them, marked in_training: "
            "their scores do not show how well it predicts."
        )
    if not scored.all():
        empty = result["sample"].to_numpy()[~scored]
        lines.append(f"No usable cells, and so no score: {listing(empty)}.")
    return " ".join(lines)


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    return {"predictions": result[["score", "in_training", "n_cells"]].to_dataframe().reset_index()}
