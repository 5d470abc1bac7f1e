"""The samples that an AnnData file's table of cells tells apart."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.errors import InputError
from cytoscale.inputs import typed_text
from cytoscale.locations import Location

SAMPLE_COLUMNS = ("sample", "sampleid", "samplename", "file", "filename", "fileid", "fcsfile")
# These would describe the files that the AnnData was made from.
_OF_OTHER_FILES = {"file", "sample", "compensation", "data_set"}


class Group(NamedTuple):
    """One sample's rows, rising, and the cells of its row in the sheet."""

    rows: range | NDArray[np.intp]
    cells: dict[str, str]


def group_cells(
    path: Location, n_cells: int, columns: Sequence[str], read: Callable[[str], Any]
) -> tuple[dict[str, Group], dict[str, bool]]:
    """Return the samples by name ("" if obs names none), and the columns that vary within one.

    With each of those columns comes whether it holds text.
    Columns are read one at a time, as each is as long as the cohort.
    """
    if not n_cells:
        return {"": Group(range(0), {})}, {}
    letters = {re.sub(r"[\W_]", "", column.lower()): column for column in columns}
    key = next((letters[name] for name in SAMPLE_COLUMNS if name in letters), None)
    codes, names = _coded(read(key)) if key else (np.zeros(n_cells, np.intp), [""])
    if key and "" in names:
        raise InputError(
            f"{path} has {(codes == names.index('')).sum():,} cells with a blank {key} in obs. "
            "Name their sample, or drop them."
        )
    rows = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    firsts = [own[0] for own in rows]
    groups = {name: Group(_compact(own), {}) for name, own in zip(names, rows, strict=True)}
    varying = {}
    for column in columns:
        header = typed_text.tidy(column).lower()
        if column == key or header in _OF_OTHER_FILES:
            continue
        values = pd.Series(read(column))
        own_codes = values.factorize()[0]
        if (own_codes == own_codes[firsts][codes]).all():
            for group, value in zip(groups.values(), values.array[firsts], strict=True):
                group.cells[header] = typed_text.text(value)
        else:
            varying[column] = values.dtype.kind == "O"
    return groups, varying


def _coded(column: Any) -> tuple[NDArray[np.intp], list[str]]:
    """Return each cell's place among the column's distinct texts, in order of appearance."""
    codes, values = pd.Series(column).factorize(use_na_sentinel=False)
    merged, texts = pd.Series(
        [typed_text.tidy(typed_text.text(value)) for value in values]
    ).factorize()
    return merged[codes], list(texts)


def _compact(rows: NDArray[np.intp]) -> range | NDArray[np.intp]:
    span = range(rows[0], rows[-1] + 1)
    return span if len(span) == len(rows) else rows
