"""Sheet columns that a network reads beside cells: covariates, and the order of visits.

A model keeps how each was coded, as JSON, so that another store's columns are read alike.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.data.metadata.numbers import as_numbers, holds_numbers
from cytoscale.data.metadata.outcomes import measurements
from cytoscale.errors import InputError
from cytoscale.store import Store
from cytoscale.wording import listing

log = logging.getLogger(__name__)
Coding = dict[str, Any]


def covariate_coding(column: pd.Series) -> Coding:
    """Code a column as a number, or else one-hot. `usual` replaces a missing value."""
    known = column[column != ""]
    if known.nunique() < 2:
        raise InputError(
            f"Covariate {column.name!r} does not vary among the training samples. Leave it out."
        )
    levels = [] if holds_numbers(known) else sorted(set(known))
    return {
        "column": column.name,
        "levels": levels,
        "usual": _coded(known, levels).mean(0).tolist(),
    }


def _coded(text: pd.Series, levels: list[str]) -> NDArray[np.float64]:
    if not levels:
        return measurements(text).to_numpy()[:, None]
    matches = text.to_numpy(str)[:, None] == np.array(levels)
    return np.where(matches.any(axis=1, keepdims=True), matches, np.nan)


def covariate_matrix(
    store: Store, codings: Sequence[Coding], samples: list[str]
) -> NDArray[np.float64]:
    """Return (samples, coded covariates)."""
    parts = [np.zeros((len(samples), 0))]
    for coding in codings:
        text = store.column(coding["column"])[samples]
        coded = _coded(text, coding["levels"])
        unknown = text.index[np.isnan(coded[:, 0])]
        if len(unknown):
            log.warning(
                "Covariate %r is blank, or unlike any training value, for %s. "
                "They get the training samples' average.",
                coding["column"],
                listing(unknown),
            )
        parts.append(np.where(np.isnan(coded), coding["usual"], coded))
    return np.hstack(parts)


def visit_coding(column: pd.Series, order: list[str] | None) -> Coding:
    """Code a column of visits, in the order given or else by their numbers."""
    visits = pd.Series(sorted(set(column) - {""}), dtype=object)
    if order is None and holds_numbers(column, "list the visits in --visit-order"):
        order = visits[as_numbers(visits).argsort()].tolist()
    if order is None or sorted(order) != visits.tolist() or len(order) < 2:
        raise InputError(
            f"Column {column.name!r} holds the visits {listing(visits, 20)}. There must be two or "
            "more: number them, or list each of them once, from first to last, in --visit-order."
        )
    return {"column": column.name, "order": order}


def visit_table(store: Store, coding: Coding | None, samples: list[str]) -> NDArray[np.int64]:
    """Return (samples, visits): the place in `samples` of the subject's visit, or else -1.

    A sample without a subject or a visit, or a control, stands alone as a first visit.
    """
    if not coding:
        return np.zeros((len(samples), 0), np.int64)
    subject, visit = (store.column(name)[samples] for name in ("subject", coding["column"]))
    if unknown := set(visit) - {"", *coding["order"]}:
        raise InputError(
            f"Column {visit.name!r} holds {listing(sorted(unknown))}, and the model knows only the "
            f"visits {listing(coding['order'], 20)}. Correct the sheet, and ingest again."
        )
    is_control = store.sheet["control"][samples]
    rows = pd.DataFrame({"subject": subject, "visit": visit, "place": range(len(samples))})
    rows = rows[(subject != "") & (visit != "") & ~is_control]
    twice = rows.duplicated(["subject", "visit"], keep=False)
    if twice.any():
        raise InputError(
            f"These samples share a subject and a {visit.name!r} with another: "
            f"{listing(rows.index[twice])}. Keep one sample per visit, and ingest again."
        )
    places = rows.pivot(index="subject", columns="visit", values="place")
    table = np.full((len(samples), len(coding["order"])), -1)
    table[:, 0] = range(len(samples))
    table[rows["place"]] = places.reindex(rows["subject"], columns=coding["order"]).fillna(-1)
    return table
