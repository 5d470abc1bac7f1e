"""The sheet columns that say where and when a sample was measured."""

import re

import pandas as pd

from cytoscale.store import Store, column_input

USUAL_COLUMNS = ("batch", "study")
# Whole headers only: a "tumour site" is biology.
OTHER_COLUMNS = re.compile(
    r"((study|clinical|trial)[ _.-]?)?(site|centre|center|hospital|lab|laboratory|instrument"
    r"|cytometer)([ _.-]?(id|name))?"
)


def handling_headers(store: Store) -> list[str]:
    """Return the sheet's columns that are named like a batch, study or site, the batch first."""
    usual = [name for name in USUAL_COLUMNS if name in store.sheet]
    return usual + sorted(name for name in store.sheet if OTHER_COLUMNS.fullmatch(name))


def handling_columns(store: Store, *tested: str) -> list[str]:
    """Return the batch, study and site columns to allow for when the `tested` ones are studied."""
    names = [name for name in handling_headers(store) if name not in tested]
    return [name for name in names if name in USUAL_COLUMNS or not _is_identifier(store, name)]


def handling_inputs(store: Store) -> list[str]:
    return [column_input(name) for name in {*USUAL_COLUMNS, *handling_headers(store)}]


def handled_together(store: Store, samples: pd.Index, outcome: str) -> pd.Series:
    """Return each sample's batch, divided by study or site if a batch spans several."""
    columns = [store.column(name)[samples] for name in handling_columns(store, outcome)]
    batches = columns[0] if columns else pd.Series("", samples)
    for column in columns[1:]:
        if column.where(column != "").groupby(batches).nunique().max() > 1:
            batches = (column + " " + batches).str.strip()
    return batches


def _is_identifier(store: Store, name: str) -> bool:
    """Tell whether no two subjects share a value, as when "lab id" is a specimen's number."""
    column = store.column(name)
    subjects = store.subjects()
    return bool(subjects[column != ""].groupby(column).nunique().max() == 1)
