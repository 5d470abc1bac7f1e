"""A spillover matrix kept as a table."""

from itertools import pairwise, product
from pathlib import Path

import numpy as np

from cytoscale.errors import InputError, listing, raise_problems
from cytoscale.fcs import Spillover
from cytoscale.sheets import cells, names
from cytoscale.sheets.tables import Rows, read_rows

KIND = "spillover matrix"


def _digits(cell: str) -> str:
    return cell.removesuffix("%").strip()


def _count_numbers(row: list[str]) -> int:
    return sum(cells.is_number(_digits(cell)) for cell in row)


def _find_header(rows: Rows) -> int | None:
    for (number, row), (_, below) in pairwise(rows.items()):
        if sum(map(bool, row)) > 1 and not _count_numbers(row) and _count_numbers(below) > 1:
            return number
    return None


def _detector(cell: str) -> str:
    """Drop FlowJo's " :: CD3" and the "# " that NumPy puts before a header."""
    return cells.tidy(cell.split("::")[0].lstrip("#"))


def read_matrix(path: Path) -> Spillover:
    """Read fractions or percentages: a row for each dye, a column for each detector."""
    rows = read_rows(path, KIND, _find_header, "a row of detector names above rows of numbers")
    header = [_detector(cell) for cell in rows.pop(min(rows))]
    width = max(map(len, rows.values()), default=0)
    padded = [row + [""] * (width - len(row)) for row in rows.values()]
    columns = [column for column in zip(*padded, strict=True) if any(column)]
    size = len(rows)
    row_names = columns.pop(0) if len(columns) == size + 1 else ()
    detectors = [name for name in header if name]
    if row_names and len(detectors) == size + 1:
        del detectors[0]
    keys = [names.channel_key(name) for name in detectors]
    if not len(columns) == len(keys) == len(set(keys)) == size > 1:
        raise InputError(
            f"The {KIND} {path} has {len(set(keys))} distinct names above {size} rows of "
            f"{len(columns)} cells. It needs one row and one column for each detector."
        )

    typed = [cell for row in zip(*columns, strict=True) for cell in row]
    plain = cells.plain_numbers([_digits(cell) for cell in typed])
    places = product(rows, detectors)
    problems = [
        f"Row {row}, {detector}: {cells.not_a_number(_digits(cell))}"
        for (row, detector), cell, number in zip(places, typed, plain, strict=True)
        if number is None
    ]
    raise_problems(f"Cannot use the {KIND} {path}:", problems)
    values = [
        float(number or 0) / (100 if cell.endswith("%") else 1)
        for cell, number in zip(typed, plain, strict=True)
    ]
    matrix = np.reshape(values, (size, size))
    # Rows named after dyes or tubes say nothing of their order; the diagonal then has to.
    row_keys = [names.channel_key(_detector(name)) for name in row_names]
    if sorted(row_keys) == sorted(keys):
        matrix = matrix[[row_keys.index(key) for key in keys]]
    if np.allclose(matrix.diagonal(), 100):
        matrix = matrix / 100
    if odd := [
        d for d, own in zip(detectors, matrix.diagonal(), strict=True) if abs(own - 1) > 1e-4
    ]:
        raise InputError(
            f"The diagonal of the {KIND} {path} is not 1 (or 100%) for {listing(odd)}. "
            "Give the spillover rather than its inverse, with rows in the order of the columns."
        )
    return Spillover(tuple(detectors), matrix)
