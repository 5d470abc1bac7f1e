"""Tidying and checking the columns that describe a sheet's samples."""

import re

from cytoscale.inputs import typed_text
from cytoscale.inputs.sheet import Sheet
from cytoscale.inputs.spellings import respell
from cytoscale.wording import listing


def tidy_column(sheet: Sheet, column: str) -> list[str]:
    """Give each value of a descriptive column one spelling."""
    values = [typed_text.unless_missing(typed_text.tidy(cell)) for cell in sheet.samples[column]]
    if errors := set(filter(typed_text.is_error, values)):
        sheet.notes.append(f"In {column}, {listing(sorted(errors))} is read as a blank.")
        values = ["" if value in errors else value for value in values]
    respelt = respell(column, values)
    sheet.notes += respelt.notes
    for value, problem in respelt.problems.items():
        sheet.problems.append((sheet.samples.index[values.index(value)], problem))
    return respelt.values


def check_cells(sheet: Sheet) -> None:
    samples = sheet.samples
    problems = sheet.problems
    for row, cell in samples["control"].items():
        if typed_text.flag(cell) is None:
            problems.append((row, f"control is {cell!r}. Write yes or no."))
    if "batch" in samples and any(samples["batch"]):
        for row in samples.index[samples["batch"] == ""]:
            problems.append((row, "the batch is blank or NA. Every sample needs one."))
    if "data_set" in samples:
        for row, cell in samples["data_set"].items():
            number = re.fullmatch(r"0*([1-9]\d{0,5})(\.0*)?", cell)
            if cell and not number:
                problems.append((row, f"data_set is {cell!r}. Write a whole number from 1."))
            samples.loc[row, "data_set"] = number[1] if number else ""
