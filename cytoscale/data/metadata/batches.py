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


def handling_columns(store: Store, outcome: str = "") -> list[str]:
    """Return the sheet's batch, study and site columns, unless one is the very outcome."""
    usual = [name for name in USUAL_COLUMNS if name in store.sheet]
    others = sorted(name for name in store.sheet if OTHER_COLUMNS.fullmatch(name))
    return [name for name in usual + others if name != outcome]


def handling_inputs(store: Store) -> list[str]:
    return [column_input(name) for name in {*USUAL_COLUMNS, *handling_columns(store)}]


def handled_together(store: Store, samples: pd.Index, outcome: str) -> pd.Series:
    """Return each sample's batch, divided by study or site if a batch spans several."""
    columns = [store.column(name)[samples] for name in handling_columns(store, outcome)]
    batches = columns[0] if columns else pd.Series("", samples)
    for column in columns[1:]:
        if column.where(column != "").groupby(batches).nunique().max() > 1:
            batches = (column + " " + batches).str.strip()
    return batches
