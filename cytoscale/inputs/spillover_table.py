"""A spillover matrix kept as a table."""

from collections.abc import Sequence
from itertools import pairwise, product, zip_longest

import numpy as np

from cytoscale.errors import InputError, raise_problems
from cytoscale.fcs import Spillover
from cytoscale.inputs import channel_names, typed_text
from cytoscale.inputs.tables import TextRows, read_rows
from cytoscale.locations import Location
from cytoscale.wording import listing

KIND = "spillover matrix"


def _digits(cell: str) -> str:
    return cell.removesuffix("%").strip()


def _count_numbers(row: Sequence[str]) -> int:
    return sum(typed_text.is_number(_digits(cell)) for cell in row)


def _find_header(rows: TextRows) -> int | None:
    for (number, row), (_, below) in pairwise(rows.items()):
        if sum(map(bool, row)) > 1 and not _count_numbers(row) and _count_numbers(below) > 1:
            return number
    return None


def _detector(cell: str) -> str:
    """Drop FlowJo's " :: CD3" and the "# " that NumPy puts before a header."""
    return typed_text.tidy(cell.split("::")[0].lstrip("#"))


def read_matrix(path: Location) -> Spillover:
    """Read fractions or percentages: a row for each dye, a column for each detector."""
    rows = read_rows(path, KIND, _find_header, "a row of detector names above rows of numbers")
    header = [_detector(cell) for cell in rows.pop(min(rows))]
    size = len(rows)
    if len(header) == size and all(len(row) == size + 1 and row[-1] for row in rows.values()):
        header.insert(0, "")  # R writes no header above the row names
    all_columns = list(zip_longest(header, *rows.values(), fillvalue=""))
    numeric = [column for column in all_columns if column[0] and _count_numbers(column[1:])]
    labels = [column[1:] for column in all_columns if not _count_numbers(column[1:])]
    detectors = [column[0] for column in numeric]
    columns = [column[1:] for column in numeric]
    keys = [channel_names.channel_key(name) for name in detectors]
    if not len(keys) == len(set(keys)) == size > 1:
        raise InputError(
            f"The {KIND} {path} has {len(set(keys))} distinct names above {size} rows of "
            "numbers. It needs one row and one column for each detector."
        )

    typed = [cell for row in zip(*columns, strict=True) for cell in row]
    plain = typed_text.plain_numbers([_digits(cell) for cell in typed])
    places = product(rows, detectors)
    problems = [
        f"Row {row}, {detector}: {typed_text.not_a_number(_digits(cell))}"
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
    for row_names in labels:
        row_keys = [channel_names.channel_key(_detector(name)) for name in row_names]
        if sorted(row_keys) == sorted(keys):
            matrix = matrix[[row_keys.index(key) for key in keys]]
            break
    if np.allclose(matrix.diagonal(), 100):
        matrix = matrix / 100
    odd = [
        detector
        for detector, value in zip(detectors, matrix.diagonal(), strict=True)
        if abs(value - 1) > 1e-4
    ]
    if odd:
        raise InputError(
            f"The diagonal of the {KIND} {path} is not 1 (or 100%) for {listing(odd)}. "
            "Give the spillover rather than its inverse, with rows in the order of the columns."
        )
    return Spillover(tuple(detectors), matrix)
