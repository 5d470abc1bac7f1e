"""A model as a dataset of plain arrays, and what `predict` and `explain` both do with one.

Besides its layers, a model records the samples with an outcome that `train` was given:

- `label` (sample): the index in `attrs["classes"]`, or the continuous outcome.
- `subject`, `checksum` (sample): "" where the sheet names no subject; a hash of the events.
- `trained` (member, sample): whether the member was fitted, or its epoch chosen, on the sample.
  Members are usually cross-validation's folds, so each sample has some that never saw its subject.
- `held_out` (sample): its score from such members only; NaN if there are none.

`inherited` holds the checksums of the samples behind any pretrained model that it was built on.
A saved or imported model has only `seen` and `seen_subject` instead; see `data.saved_models`.

Attributes: `outcome`; `kind` (binary, classes or continuous); `classes`, with the positive one
last; `positive` and `negative`, in words; `covariates`; `visits`; `recipe`; `values`.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.metadata.covariates import covariate_matrix, visit_table
from cytoscale.data.pseudonyms import alias
from cytoscale.data.values import Values, samples_with
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.network.inference import Context, Ensemble, Layer, Network, PartialPool, pool_cells
from cytoscale.store import Block, Store, column_input, fingerprint
from cytoscale.wording import listing

PooledFilters = Mapping[str, NDArray[np.float64]]  # by sample, each (members, filters)
# Raised when the same cells and networks would give other pools, if only by rounding.
POOLING_METHOD = 1


def networks_dataset(ensemble: Ensemble) -> xr.Dataset:
    """Return `weights_0`, `bias_0` and so on: the cell layers, the LSTM if any, and the head."""
    variables: dict[str, Any] = {}
    members = [_all_layers(network) for network in ensemble]
    for index, layers in enumerate(zip(*members, strict=True)):
        inputs = f"input_{index}" if index else "marker"
        outputs = f"unit_{index}"
        weights, biases = zip(*layers, strict=True)
        variables[f"weights_{index}"] = ("member", inputs, outputs), np.stack(weights)
        variables[f"bias_{index}"] = ("member", outputs), np.stack(biases)
    first = ensemble[0]
    shape = {
        "cell_layers": len(first.cell_layers),
        "head_layers": len(first.head_layers),
        "recurrent": first.recurrent is not None,
        "pooling": first.pooling,
    }
    return xr.Dataset(variables, attrs={"network": shape, "kind": first.kind})


def _all_layers(network: Network) -> tuple[Layer, ...]:
    if network.recurrent:
        return (*network.cell_layers, network.recurrent, *network.head_layers)
    return (*network.cell_layers, *network.head_layers)


def ensemble_of(model: xr.Dataset) -> list[Network]:
    shape = model.attrs["network"]
    depth = shape["cell_layers"]
    head = depth + 1 if shape["recurrent"] else depth
    arrays = [
        (model[f"weights_{index}"].to_numpy(), model[f"bias_{index}"].to_numpy())
        for index in range(head + shape["head_layers"])
    ]
    members = [
        tuple(Layer(weights[member], bias[member]) for weights, bias in arrays)
        for member in range(model.sizes["member"])
    ]
    return [
        Network(
            layers[:depth],
            layers[head:],
            shape["pooling"],
            model.attrs["kind"],
            recurrent=layers[depth] if shape["recurrent"] else None,
        )
        for layers in members
    ]


def outcome_attrs(model: xr.Dataset) -> dict[str, Any]:
    """Return what the model's scores stand for, which every result made with it repeats.

    For a continuous outcome, `positive` is "high" and `negative` "low".
    """
    return {key: model.attrs[key] for key in ("outcome", "kind", "classes", "positive", "negative")}


def score_meaning(result: xr.Dataset) -> str:
    """Return what a high score stands for."""
    attrs = result.attrs
    return f"{attrs['outcome']} = {attrs['positive']}" if attrs["classes"] else attrs["outcome"]


def seen_by(store: Store, model: xr.Dataset) -> pd.DataFrame:
    """Return (the store's samples, members): whether a member saw the sample or its subject."""
    subjects = store.column_or_blank("subject")

    def related(checksums: Iterable[str], names: Iterable[str]) -> pd.Series:
        # By content: in another store a file may have a new id, and an id another file.
        is_same = store.checksums.isin(checksums)
        return is_same | subjects.isin({*names, *subjects[is_same]} - {""})

    if "seen" in model:
        seen = model["seen"].to_numpy()
        is_known = np.isin(subject_aliases(subjects, seen), model["seen_subject"])
        by_any = related(seen, subjects[is_known])
        return pd.DataFrame(dict.fromkeys(range(model.sizes["member"]), by_any))
    checksums = model["checksum"].to_numpy()
    names = model["subject"].to_numpy()
    inherited = np.asarray(model.get("inherited", []))
    by_member = [
        related([*checksums[trained], *inherited], names[trained])
        for trained in model["trained"].to_numpy()
    ]
    return pd.DataFrame(dict(enumerate(by_member)))


def subject_aliases(subjects: Iterable[str], seen: NDArray[np.str_]) -> NDArray[np.str_]:
    """Return the pseudonyms of these subjects in the saved model whose checksums are `seen`."""
    salt = fingerprint(seen.tolist())
    return np.array([alias(name, salt) for name in subjects], str)


def samples_behind(model: xr.Dataset) -> NDArray[np.str_]:
    """Return the sorted checksums of all samples that a model records."""
    known = [model[name].to_numpy() for name in ("seen", "checksum", "inherited") if name in model]
    return np.unique(np.concatenate(known))


def training_record(store: Store, model: xr.Dataset) -> pd.DataFrame:
    """Return, for each of the store's samples, `in_training` and its `held_out` score or NaN.

    `in_training` is true if any member saw the sample, or another of its subject.
    """
    record = pd.DataFrame({"in_training": seen_by(store, model).any(axis=1), "held_out": np.nan})
    if "held_out" in model:
        held_out = pd.Series(model["held_out"].to_numpy(), model["checksum"].to_numpy())
        record["held_out"] = store.checksums.map(held_out)
    return record


def pool_samples(
    store: Store, values: Values, ensemble: Ensemble, executor: Executor
) -> dict[str, NDArray[np.float64]]:
    """Return the pools, (members, filters), of each sample that has usable cells, by sorted id."""
    work = partial(_pool_block, values, ensemble)
    samples = samples_with(store, values.kind, values.markers)
    by_sample = executor.per_sample("Scoring", work, store.blocks(samples), PartialPool.join)
    pools = {sample: part.pools for sample, part in sorted(by_sample.items()) if part.n_cells}
    if not pools:
        raise InputError(
            f"No sample in {store.path} has a cell with all of the model's markers. "
            "Check the files and the panel, and ingest again."
        )
    return pools


def pools_variable(store: Store, pools: PooledFilters) -> tuple[tuple[str, ...], NDArray]:
    """Return pools as a result keeps them: for all of the store's samples, NaN if one has none."""
    blank = np.full_like(next(iter(pools.values())), np.nan)
    by_sample = [pools.get(sample, blank) for sample in store.sheet.index]
    return ("sample", "member", "filter"), np.stack(by_sample)


def pools_key(values: Values, ensemble: Ensemble) -> str:
    """Return a hash of what decides the pools, besides the results that the values come from."""
    weights = fingerprint(networks_dataset(ensemble))
    return fingerprint([POOLING_METHOD, weights, values.provenance(), values.inputs])


def known_pools(store: Store, values: Values, ensemble: Ensemble) -> PooledFilters | None:
    """Return what `pool_samples` would, if a result of `predict` has it."""
    key = pools_key(values, ensemble)
    for result in sorted(store.records):
        if result.partition(".")[0] != "predict" or store.why_stale(result, values.inputs):
            continue
        if store.damage(result):
            continue
        scores = store.load(result)
        if scores.attrs.get("pools_key") == key:
            pools = dict(zip(scores.indexes["sample"], scores["pool"].to_numpy(), strict=True))
            return {name: pools[name] for name in sorted(pools) if not np.isnan(pools[name]).all()}
    return None


def _pool_block(values: Values, ensemble: Ensemble, block: Block) -> PartialPool:
    return pool_cells(ensemble, values.read(block)[0])


def subject_attrs(store: Store) -> dict[str, str]:
    """Return the column that tells subjects apart, or "" if none does."""
    column = store.column_or_blank("subject")
    return {"subject_column": str(column.name) if (column != "").any() else ""}


def subject_notes(result: xr.Dataset) -> list[str]:
    """Put `subject_attrs` in words. Results of earlier releases have none."""
    if "subject_column" not in result.attrs:
        return []
    if column := result.attrs["subject_column"]:
        return [f"Subjects are those of the column {column!r}."]
    return ["The sheet names no subjects, so each sample counts as one."]


def coverage_attrs(store: Store, model: xr.Dataset, values: Values) -> dict[str, Any]:
    """Return the samples that lack one of the model's markers, and whether it knows its own."""
    lacking = store.sheet.index.difference(samples_with(store, values.kind, values.markers))
    is_imported = "seen" in model and not model["seen"].size
    return {"lacking": list(lacking), "imported": is_imported} | subject_attrs(store)


def coverage_notes(result: xr.Dataset) -> list[str]:
    """Put `coverage_attrs` in words."""
    notes = []
    if result.attrs.get("imported"):
        notes.append("The model has no record of its training samples, so all pass as unseen.")
    if lacking := result.attrs.get("lacking"):
        notes.append(f"Left out, with a marker missing or unstained: {listing(lacking)}.")
    return notes


def context_of(store: Store, model: xr.Dataset, pools: PooledFilters) -> Context:
    """Return the covariates and other visits of the samples in `pools`, a row each, in order.

    Every kind of model has one. A result made with it records `context_inputs`.
    """
    samples = list(pools)
    stacked = np.stack(list(pools.values()))
    covariates = covariate_matrix(store, model.attrs["covariates"], samples)
    return Context.of(stacked, covariates, visit_table(store, model.attrs["visits"], samples))


def context_inputs(model: xr.Dataset) -> list[str]:
    """Return the sheet columns that `context_of` and `seen_by` read, as a result's inputs."""
    codings = list(model.attrs["covariates"])
    design = ["subject"]
    if model.attrs["visits"]:
        codings.append(model.attrs["visits"])
        design.append("control")
    return [column_input(name) for name in design + [coding["column"] for coding in codings]]
