"""Choosing samples by id or by a column of the sheet, and finding a value in a column."""

import pandas as pd

from cytoscale.errors import InputError
from cytoscale.store import Store, column_input
from cytoscale.wording import listing, suggestion


def choose_samples(store: Store, wanted: list[str] | None) -> list[str]:
    """Return the samples named by id or matched by COLUMN=VALUE, in the cube's order."""
    ids = store.sheet.index
    chosen = pd.Series(wanted is None, ids)
    for term in wanted or []:
        if term in ids or "=" not in term:
            column = "sample"
            value = term
        else:
            column, value = term.split("=", 1)
        known = store.column(column)
        if not (known == value).any():
            raise InputError(
                f"No sample has {known.name} {value!r}.{suggestion(value, known)} "
                f"Choose from {listing(known.unique())}."
            )
        chosen |= known == value
    if not chosen.any():
        raise InputError("The list of samples is empty. Name some, or leave it out for all.")
    return list(ids[chosen])


def find_value(column: pd.Series, wanted: str, option: str) -> str:
    """Return the value of a column that the user means, in whichever case it was typed."""
    known = sorted(set(column))
    if wanted in known:
        return wanted
    alike = [value for value in known if value.casefold() == wanted.casefold()]
    if len(alike) != 1:
        raise InputError(
            f"Column {column.name!r} has no value {wanted!r}.{suggestion(wanted, known)} "
            f"Give {option} one of {listing(known, 20)}."
        )
    return alike[0]


def choosing_columns(store: Store, wanted: list[str] | None) -> list[str]:
    """Return the sheet columns that a choice of samples depends on, as a result's inputs."""
    terms = [term for term in wanted or [] if term not in store.sheet.index]
    return [column_input(store.column(term.partition("=")[0]).name) for term in terms]
