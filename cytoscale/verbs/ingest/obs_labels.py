"""The per-cell columns of AnnData's `obs`, kept as labels."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping

import pandas as pd

from cytoscale.data.variables.labels import label_sources, store_labels, stored_labels
from cytoscale.data.variables.storing import why_unfit
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.inputs import Source
from cytoscale.inputs.h5ad import H5adSample, read_obs
from cytoscale.store import Store, result_id
from cytoscale.store.records import VARIABLE

log = logging.getLogger(__name__)


def keep_obs_labels(
    store: Store, sources: Mapping[str, Source], kept: Collection[str], executor: Executor
) -> None:
    """Store the listed samples' columns, beside those that the `kept` samples already have."""
    by_column: dict[str, dict[str, H5adSample]] = defaultdict(dict)
    for sample, source in sources.items():
        if isinstance(source, H5adSample) and sample in store.sheet.index:
            for column in source.per_cell:
                by_column[column][sample] = source
    for column, samples in by_column.items():
        store = store.reopened()
        source_name = f"obs[{column!r}]"
        try:
            name = _name_for(store, column, source_name)
            is_known = kept and result_id(VARIABLE, name) in store.records
            earlier = stored_labels(store, name) if is_known else {}
            labels = {sample: earlier[sample] for sample in kept if sample in earlier}
            store_labels(store, name, labels | _read(samples, column), source_name, executor)
        except InputError as error:
            log.warning("The column %r of obs is not kept. %s", column, error)


def _name_for(store: Store, column: str, source_name: str) -> str:
    plain = re.sub(r"\W+", "_", column).strip("_")
    sources = label_sources(store)
    for name in (plain, f"obs_{plain}"):
        is_free = result_id(VARIABLE, name) not in store.root.records
        if (is_free or sources.get(name) == source_name) and not why_unfit(store, name):
            return name
    raise InputError("Its name is taken or too long. Rename it.")


def _read(samples: Mapping[str, H5adSample], column: str) -> dict[str, pd.Series]:
    paths = {sample.path for sample in samples.values()}
    by_file = {path: read_obs(path, column) for path in paths}
    return {name: by_file[sample.path].iloc[sample.group.rows] for name, sample in samples.items()}
