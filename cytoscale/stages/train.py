"""`train`: fit an ensemble of networks that predicts a sample's outcome from its cells."""

from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.cnn.network import Network
from cytoscale.cnn.recipe import Recipe, TrainingSet, robust_recipe, training_set
from cytoscale.execution import Executor
from cytoscale.kernels.streams import stream
from cytoscale.schema import Train
from cytoscale.stages.draws import draw_cells, equal_shares
from cytoscale.stages.fitted import save_fitted
from cytoscale.stages.model import networks_dataset
from cytoscale.stages.outcomes import Outcome, binary_outcome
from cytoscale.stages.values import Values, choose_values
from cytoscale.store import Draft, Store, column_input, result_id

# Bounds on the pools that bags come from. Each member holds a copy, of at most 400 MB.
MOST_POOL_VALUES = 100_000_000
MOST_CELLS_PER_SAMPLE = 50_000


def run(store: Store, options: Train, executor: Executor) -> xr.Dataset:
    column = store.column(options.outcome)
    is_control = store.sheet.get("control", pd.Series(False, column.index))
    eligible = binary_outcome(column[~is_control & (store.n_cells > 0)], options.positive)
    values = choose_values(store, options.values, options.markers)

    def compute(_: Draft) -> xr.Dataset:
        outcome, data = _gather(store, values, eligible, executor, options.seed)
        recipe, samples = robust_recipe(len(outcome.labels)), outcome.labels.index
        work = partial(_train_member, data, recipe, options.seed)
        ensemble = executor.map("Training", work, range(recipe.members))
        return xr.Dataset(
            {
                **networks_dataset(ensemble),
                "subject": ("sample", store.sheet.get("subject", column.str[:0])[samples]),
                "trained": (("member", "sample"), np.ones((len(ensemble), len(samples)), bool)),
                "held_out": ("sample", np.full(len(samples), np.nan)),
                "gain_sd": ("marker", data.gain_sd),
                "label": ("sample", data.outcomes),
                "checksum": ("sample", store.contents["checksum"].sel(sample=samples).to_numpy()),
            },
            coords={"marker": values.markers, "sample": samples},
            attrs={
                **networks_dataset(ensemble).attrs,
                "verb": "train",
                "classes": [outcome.negative, outcome.positive],
                "covariates": [],
                "visits": None,
                "outcome": outcome.column,
                "positive": outcome.positive,
                "negative": outcome.negative,
                "recipe": asdict(recipe) | {"name": options.recipe},
                "values": values.provenance(),
            },
        )

    meant = {"outcome": eligible.column, "positive": eligible.positive, "values": values.kind}
    inputs = [*values.inputs, column_input(eligible.column), column_input("control")]
    result_name = result_id("train", options.name)
    result = store.produce(result_name, options.settings() | meant, inputs, compute)
    save_fitted(store, result, options.out)
    return result


def describe(result: xr.Dataset) -> str:
    about, n_positive = result.attrs, int(result["label"].sum())
    return (
        f"Trained {result.sizes['member']} networks on {about['values']['kind']} values of "
        f"{result.sizes['marker']} markers, from {n_positive} samples with {about['outcome']} = "
        f"{about['positive']} and {result.sizes['sample'] - n_positive} with {about['negative']}. "
        f"High scores stand for {about['positive']!r}."
    )


def _gather(
    store: Store, values: Values, eligible: Outcome, executor: Executor, seed: int
) -> tuple[Outcome, TrainingSet]:
    n_cells = store.n_cells[eligible.labels.index].clip(upper=MOST_CELLS_PER_SAMPLE)
    counts = equal_shares(n_cells, MOST_POOL_VALUES // len(values.markers))
    drawn = draw_cells(store, values, executor, counts, seed)
    # Only now is it known which samples have a usable cell.
    outcome = binary_outcome(store.column(eligible.column)[list(drawn)], eligible.positive)
    pools = [drawn[sample] for sample in outcome.labels.index]
    return outcome, training_set(pools, outcome.labels.to_numpy(np.int64), stream(seed, "pools"))


def _train_member(data: TrainingSet, recipe: Recipe, seed: int, member: int) -> Network:
    # Imported here, so that only a process that trains waits for TensorFlow.
    from cytoscale.cnn.training import fit

    return fit(data, recipe, stream(seed, "member", member)).folded()
