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
from cytoscale.inputs.h5ad import H5adSample, read_obs
from cytoscale.inputs.sources import Source
from cytoscale.store import Store, result_id
from cytoscale.store.records import VARIABLE
from cytoscale.store.sheet import coordinate_name

log = logging.getLogger(__name__)


def without_label_columns(
    sheet: pd.DataFrame, store: Store, sources: Mapping[str, Source], kept: Collection[str]
) -> pd.DataFrame:
    """Keep a file whose cells all have one label from taking the labels' name for the sheet."""
    stored = label_sources(store)
    for column, samples in _label_columns(store, sources, kept).items():
        header = coordinate_name(column)
        is_taken = any(
            name.lower() == header and source == _source_name(column)
            for name, source in stored.items()
        )
        if is_taken and header in sheet:
            constant = [name for name, sample in samples.items() if column not in sample.per_cell]
            if sheet.index[sheet[header] != ""].isin(constant).all():
                sheet = sheet.drop(columns=header)
    return sheet


def keep_obs_labels(
    store: Store, sources: Mapping[str, Source], kept: Collection[str], executor: Executor
) -> None:
    """Store the listed samples' columns, beside those that the `kept` samples already have."""
    listed = {sample: sources[sample] for sample in store.sheet.index if sample in sources}
    for column, samples in _label_columns(store, listed, kept).items():
        store = store.reopened()
        source_name = _source_name(column)
        try:
            name = _name_for(store, column, source_name)
            is_known = kept and result_id(VARIABLE, name) in store.records
            earlier = stored_labels(store, name) if is_known else {}
            labels = {sample: earlier[sample] for sample in kept if sample in earlier}
            store_labels(store, name, labels | _read(samples, column), source_name, executor)
        except InputError as error:
            log.warning("The column %r of obs is not kept. %s", column, error)


def _label_columns(
    store: Store, sources: Mapping[str, Source], kept: Collection[str]
) -> dict[str, dict[str, H5adSample]]:
    """Return the samples that have each column which varies within any sample, listed or kept."""
    by_column: dict[str, dict[str, H5adSample]] = defaultdict(dict)
    for sample, source in sources.items():
        if isinstance(source, H5adSample):
            for column in source.obs_columns:
                by_column[column][sample] = source
    of_kept = label_sources(store).values() if kept else ()
    return {
        column: samples
        for column, samples in by_column.items()
        if _source_name(column) in of_kept
        or any(column in sample.per_cell for sample in samples.values())
    }


def _source_name(column: str) -> str:
    return f"obs[{column!r}]"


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
