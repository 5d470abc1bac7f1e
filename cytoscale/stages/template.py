"""`template`: fit a mixture to the cohort."""

from functools import partial, reduce

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.errors import InputError, listing
from cytoscale.execution import Executor, add
from cytoscale.kernels import em
from cytoscale.kernels.mixture import Mixture, Scorer, prepare
from cytoscale.kernels.streams import stream
from cytoscale.schema import Template
from cytoscale.stages.values import Values, choose_values, draw_cells, equal_shares
from cytoscale.store import Block, Draft, Store, result_id, save_bundle

PART_CELLS = 12_500
MOST_ITERATIONS = 100
RIDGE = 1e-2  # of each marker's variance


def run(store: Store, options: Template, executor: Executor) -> xr.Dataset:
    values = choose_values(store, options.values, options.markers)

    def compute(_: Draft) -> xr.Dataset:
        mixture = _fit(store, values, options, executor)
        order = np.argsort(-mixture.weights, kind="stable")
        return xr.Dataset(
            {
                "weight": ("component", mixture.weights[order]),
                "mean": (("component", "marker"), mixture.means[order]),
                "covariance": (("component", "marker", "other"), mixture.covariances[order]),
                "cluster_of": ("component", np.arange(1, len(order) + 1)),
            },
            coords={"marker": values.markers},
            attrs={"verb": "template", "method": options.method, "values": values.provenance()},
        )

    settings = options.settings() | {"values": values.kind}
    result = store.produce(result_id("template", options.name), settings, values.inputs, compute)
    if options.out:
        save_bundle(result, options.out)
    return result


def scorer_of(template: xr.Dataset) -> Scorer:
    """Prepare a template for assignment. Column 0 of its posteriors is cluster 1."""
    mixture = Mixture(*(template[name].to_numpy() for name in ("weight", "mean", "covariance")))
    return prepare(mixture, template["cluster_of"].to_numpy() - 1)


def describe(result: xr.Dataset) -> str:
    values = result.attrs["values"]
    return (
        f"Fitted {result.sizes['component']} components to {values['kind']} values of "
        f"{listing(values['markers'], 60)}."
    )


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    means = result[["cluster_of", "weight", "mean"]].to_dataframe(["component", "marker"])
    return {"template_components": means.reset_index().rename(columns={"cluster_of": "cluster"})}


def _fit(store: Store, values: Values, options: Template, executor: Executor) -> Mixture:
    counts = equal_shares(store.n_cells, options.cells)
    drawn = draw_cells(store, values, executor, counts, options.seed)
    if sum(map(len, drawn.values())) < 2 * options.components:
        raise InputError(
            f"{sum(map(len, drawn.values()))} usable cells cannot support {options.components} "
            "components. Ask for fewer with --components."
        )
    pool = np.concatenate(list(drawn.values()))
    ridge = RIDGE * em.spread(pool) ** 2
    parts = executor.keep(np.array_split(pool, len(pool) // PART_CELLS + 1))

    def on_pool(scorer: Scorer) -> em.Moments:
        return reduce(add, executor.map("", partial(em.moments, scorer), parts))

    def on_every_cell(scorer: Scorer) -> em.Moments:
        return executor.total("Fitting", partial(_block_moments, values, scorer), store.blocks())

    mixture = em.initial(pool, options.components, ridge, stream(options.seed, "template"))
    mixture = em.iterate(mixture, on_pool, ridge, MOST_ITERATIONS)
    return em.iterate(mixture, on_every_cell, ridge, options.passes)


def _block_moments(values: Values, scorer: Scorer, block: Block) -> em.Moments:
    return em.moments(scorer, values.read(block)[0])
