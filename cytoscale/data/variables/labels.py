"""`add_labels`: values that the user gives for each cell of some samples.

Labels cannot be computed again. So they are also kept as they were given, and are laid out anew
when the store's samples change.
"""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.variables.encoding import Encoded, as_series, decode, encode
from cytoscale.data.variables.storing import why_unfit, write_variable
from cytoscale.errors import raise_problems
from cytoscale.execution import Executor
from cytoscale.store import Block, Draft, Store, fingerprint, result_id
from cytoscale.store.arrays import fill_of
from cytoscale.store.bundles import decode_bundle, encode_bundle
from cytoscale.store.layout import bundle_of
from cytoscale.store.records import EVENTS, VARIABLE
from cytoscale.wording import listing, suggestion

log = logging.getLogger(__name__)


def store_labels(
    store: Store, name: str, labels: Mapping[str, Any], source: str, executor: Executor
) -> xr.Dataset:
    by_sample = _checked(store, labels)
    encoded = encode(list(by_sample.values()), name)
    samples = list(by_sample)
    given = xr.Dataset(
        {
            "value": ("cell", encoded.values),
            "n_cells": ("sample", store.n_cells[samples].to_numpy()),
            "checksum": ("sample", store.checksums[samples].to_numpy(str)),
        },
        coords={"sample": samples, "label": np.array(encoded.labels, str)},
        attrs={"kind": encoded.kind},
    )
    return _lay_out(store, name, given, source, executor)


def stored_labels(store: Store, name: str) -> dict[str, pd.Series]:
    """Return the labels that were given under a name, for the samples that the store now has."""
    given = _load_given(store, result_id(VARIABLE, name))
    kind = given.attrs["kind"]
    labels = given["label"].to_numpy().tolist()
    by_sample = _by_sample(store, given)
    return {sample: decode(Encoded(kind, values, labels)) for sample, values in by_sample.items()}


def label_sources(store: Store) -> dict[str, str]:
    """Return where each set of given labels came from, by its name."""
    return {
        result.partition(".")[2]: record.settings["source"]
        for result, record in store.root.records.items()
        if _given_file(result) in record.files
    }


def follow_samples(store: Store, recompensated: Mapping[str, str], executor: Executor) -> None:
    """Lay out again the labels whose samples have changed places.

    `recompensated` has the new checksums, by the old, of cells that got another spillover matrix.
    """
    for name, source in label_sources(store).items():
        store = store.reopened()
        result = result_id(VARIABLE, name)
        if not store.why_stale(result):
            continue
        if reason := why_unfit(store, name):
            log.warning("The labels %r are kept but cannot be used, as %s.", name, reason)
            continue
        given = _load_given(store, result)
        checksums = [recompensated.get(old, old) for old in given["checksum"].to_numpy().tolist()]
        given["checksum"] = ("sample", np.array(checksums, str))
        _lay_out(store, name, given, source, executor)
        labelled = store.sheet.index.intersection(given.indexes["sample"])
        if changed := list(labelled.difference(list(_by_sample(store, given)))):
            log.warning("%s: the cells have changed, and so have no %r.", listing(changed), name)


def _checked(store: Store, labels: Mapping[str, Any]) -> dict[str, pd.Series]:
    by_sample = {}
    problems = [] if labels else ["No sample is given."]
    for sample in sorted(labels):
        by_sample[sample] = as_series(labels[sample], f"The array for {sample!r}")
        if sample not in store.sheet.index:
            problems.append(f"There is no sample {sample!r}.{suggestion(sample, store.origins)}")
        elif (n_labels := len(by_sample[sample])) != store.n_cells[sample]:
            problems.append(f"{sample} has {store.n_cells[sample]:,} cells, not {n_labels:,}.")
    raise_problems(
        "Give each sample one label for every event of its file, in the file's order. "
        "None stands for no label.",
        problems,
    )
    return by_sample


def _given_file(result: str) -> str:
    return bundle_of(f"{result}.given")


def _load_given(store: Store, result: str) -> xr.Dataset:
    return decode_bundle(store.read_file(_given_file(result), result), store.path)


def _lay_out(
    store: Store, name: str, given: xr.Dataset, source: str, executor: Executor
) -> xr.Dataset:
    result = result_id(VARIABLE, name)

    def compute(draft: Draft) -> xr.Dataset:
        draft.add_files({_given_file(result): encode_bundle(given, compress=True)})
        values_of = partial(_block_of, _by_sample(store, given), given["value"].dtype)
        # The labels are in this process, and writing them is less work than sending them.
        here = Executor(executor.workers)
        labels = given["label"].to_numpy().tolist()
        return write_variable(store, draft, here, given.attrs["kind"], labels, values_of)

    settings = {"source": source, "labels": fingerprint(given)}
    return store.produce(result, settings, [EVENTS], compute)


def _by_sample(store: Store, given: xr.Dataset) -> dict[str, NDArray]:
    """Match samples by their cells: labels follow a renamed file, and leave an edited one."""
    parts = np.split(given["value"].to_numpy(), given["n_cells"].to_numpy().cumsum()[:-1])
    checksums = given["checksum"].to_numpy().tolist()
    keys = zip(given["sample"].to_numpy().tolist(), checksums, strict=True)
    exact = dict(zip(keys, parts, strict=True))
    present = {key: exact[key] for key in store.checksums.items() if key in exact}
    renamed = {key[1]: part for key, part in exact.items() if key not in present}
    found = {
        sample: renamed[cells] for sample, cells in store.checksums.items() if cells in renamed
    }
    return found | {sample: part for (sample, _), part in present.items()}


def _block_of(by_sample: dict[str, NDArray], dtype: np.dtype, block: Block) -> NDArray:
    if block.sample not in by_sample:
        return np.full(block.n_cells, fill_of(dtype), dtype)
    return by_sample[block.sample][block.start : block.stop]
