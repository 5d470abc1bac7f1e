"""A model as a dataset of plain arrays, and what `predict` and `explain` both do with one."""

from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.cnn.network import Ensemble, Layer, Network, activation_sums
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.stages.values import Values
from cytoscale.store import Block, Store


def layer_variables(ensemble: Ensemble) -> dict[str, tuple[tuple[str, ...], NDArray]]:
    """Return `weights_0`, `bias_0` and so on: the cell layers, then the head's, by member."""
    variables: dict[str, tuple[tuple[str, ...], NDArray]] = {}
    members = [network.cell_layers + network.head_layers for network in ensemble]
    for index, layers in enumerate(zip(*members, strict=True)):
        inputs, outputs = f"unit_{index - 1}" if index else "marker", f"unit_{index}"
        weights, biases = zip(*layers, strict=True)
        variables[f"weights_{index}"] = ("member", inputs, outputs), np.stack(weights)
        variables[f"bias_{index}"] = ("member", outputs), np.stack(biases)
    return variables


def ensemble_of(model: xr.Dataset) -> list[Network]:
    recipe = model.attrs["recipe"]
    depth = len(recipe["cell_widths"])
    arrays = [
        (model[f"weights_{index}"].to_numpy(), model[f"bias_{index}"].to_numpy())
        for index in range(depth + len(recipe["head_widths"]) + 1)
    ]
    members = [
        tuple(Layer(weights[member], bias[member]) for weights, bias in arrays)
        for member in range(model.sizes["member"])
    ]
    return [Network(layers[:depth], layers[depth:]) for layers in members]


def outcome_attrs(model: xr.Dataset) -> dict[str, str]:
    """Return what the model's scores stand for, which every result made with it repeats."""
    return {name: model.attrs[name] for name in ("outcome", "positive", "negative")}


def pool_samples(
    store: Store, values: Values, ensemble: Ensemble, executor: Executor
) -> dict[str, NDArray[np.float64]]:
    """Return the mean activations, (members, filters), of each sample that has usable cells."""
    work = partial(_sum_block, values, ensemble)
    found = executor.per_sample("Scoring", work, store.blocks())
    pools = {sample: sums / count for sample, (sums, count) in sorted(found.items()) if count}
    if not pools:
        raise InputError(
            f"No sample in {store.path} has a cell with all of the model's markers. "
            "Check the files and the panel, and ingest again."
        )
    return pools


def _sum_block(values: Values, ensemble: Ensemble, block: Block) -> tuple[NDArray[np.float64], int]:
    cells, _ = values.read(block)
    return activation_sums(ensemble, cells), len(cells)
