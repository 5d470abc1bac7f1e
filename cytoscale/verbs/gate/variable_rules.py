"""Rules on the user's own per-cell variables, such as "mine=T cell" or "score>0.5"."""

from typing import NamedTuple

import pandas as pd

from cytoscale.data.cell_columns import variable_column, variable_names
from cytoscale.data.metadata.selection import find_value
from cytoscale.data.rules import Term, plain
from cytoscale.errors import InputError
from cytoscale.store import Store
from cytoscale.verbs.gate.steps import OnVariable


class VariableTerm(NamedTuple):
    name: str
    words: str
    test: OnVariable

    @property
    def result(self) -> str:
        return self.test.array.result

    def lacking(self, store: Store) -> pd.Index:
        """Return the samples in which no cell has a value."""
        n_known = store.load(self.result)["n_known"].to_series()
        return n_known.index[(n_known == 0) & (store.n_cells > 0)]


def label_term(store: Store, rule: str) -> VariableTerm | None:
    """Read NAME=LABEL, if the rule starts so. The label is all the rest, whatever signs it has."""
    name, equals, wanted = (part.strip() for part in plain(rule).partition("="))
    if not equals or name not in variable_names(store):
        return None
    column = variable_column(store, name)
    if not column.labels:
        raise InputError(f"{name} holds numbers. Give it a bound, as in {name}>0.5.")
    codes = {plain(label): code for code, label in column.labels.items()}
    label = find_value(pd.Series(list(codes), name=name), wanted, "the rule")
    return VariableTerm(name, f"{name}={label}", OnVariable(column.array, "=", codes[label]))


def bound_term(store: Store, term: Term) -> VariableTerm:
    name, relation, bound = term
    column = variable_column(store, name)
    if bound is None or column.is_text:
        example = f"={next(iter(column.labels.values()))}" if column.labels else ">0.5"
        raise InputError(f"{name} is not a marker, and has no cutoff. Write {name}{example}.")
    words = f"{name}{relation}{bound:.9g}"
    return VariableTerm(name, words, OnVariable(column.array, relation, bound))
