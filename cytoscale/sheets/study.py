"""A study checked from its headers, with every problem found before any event is read."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cytoscale.errors import InputError, listing
from cytoscale.fcs import Spillover
from cytoscale.sheets.samples import Sheet, read_sheet
from cytoscale.sheets.sources import Source, open_source
from cytoscale.sheets.spillover import already_compensated, choose_spillover
from cytoscale.sheets.tables import Table
from cytoscale.sheets.transforms import is_mass


@dataclass(frozen=True)
class Study:
    """The sheet, and by sample its opened file and the matrix to undo, if any."""

    samples: pd.DataFrame
    sources: dict[str, Source]
    spillovers: dict[str, Spillover | None]
    notes: tuple[str, ...]


def open_sources(sheet: Sheet, data_set: int) -> dict[int, Source]:
    """Open the files by sheet row, adding refusals to the sheet's problems."""
    sources = {}
    for row, sample in sheet.samples.to_dict("index").items():
        if sample["file"]:
            try:
                sources[row] = open_source(sample["file"], int(sample.get("data_set") or data_set))
            except InputError as error:
                sheet.problems.append((row, str(error)))
    _note_headers(sheet, sources)
    return sources


def _note(sheet: Sheet, rows_by_remark: dict[str, list[int]]) -> None:
    for remark, rows in rows_by_remark.items():
        who = listing(sheet.samples.loc[rows, "sample"], 3)
        sheet.notes.append(f"{len(rows)} of {len(sheet.samples)} files ({who}): {remark}")


def _note_headers(sheet: Sheet, sources: dict[int, Source]) -> None:
    remarks = defaultdict(list)
    for row, source in sources.items():
        for repair in source.repairs:
            remarks[f"{repair}."].append(row)
        if source.data_sets > 1:
            remarks[f"choose among their {source.data_sets} data sets with data_set."].append(row)
        if not source.n_events:
            remarks["no events."].append(row)
    _note(sheet, remarks)


def _lacks_matrix(source: Source) -> bool:
    """Tell whether a fluorescence file says nothing at all about its compensation."""
    return (
        not already_compensated(source)
        and source.spillover() is None
        and not is_mass(source.channels, source.keywords)
    )


def plan_compensation(
    sheet: Sheet, sources: dict[int, Source], option: str
) -> dict[int, Spillover | None]:
    """Choose each row's matrix, adding to the sheet's problems and notes."""
    spillovers: dict[int, Spillover | None] = {}
    remarks = defaultdict(list)
    failures: dict[str, int] = {}
    silent = []
    cells = sheet.samples.get("compensation", {})
    for row, source in sources.items():
        cell = cells.get(row, "")
        choice = cell or option
        try:
            spillovers[row] = choose_spillover(source, choice, sheet.folder if cell else Path.cwd())
        except InputError as error:
            # One bad table is one problem, however many rows use it.
            about_row = cell or str(source.path) in str(error)
            failures.setdefault(str(error), row if about_row else 0)
            continue
        from_file = choice.lower() == "file"
        if spillovers[row] is not None:
            remarks[f"compensated with {'their own matrix' if from_file else choice}."].append(row)
        elif choice.lower() == "none":
            continue
        elif already_compensated(source):
            remarks["already compensated, so left as they are."].append(row)
        elif from_file and _lacks_matrix(source):
            silent.append(row)
        elif not is_mass(source.channels, source.keywords):
            remarks["not compensated, as the matrix is the identity."].append(row)
    sheet.problems += [(row, failure) for failure, row in failures.items()]
    others_are = any(spillover is not None for spillover in spillovers.values())
    for row in silent:
        if cells.get(row) or others_are:
            though = "its row asks for it" if cells.get(row) else "other files are compensated"
            problem = (
                f"{sources[row].path} has no spillover matrix, though {though}. In the sheet's "
                "compensation column, write none if it needs none, or the path of its matrix."
            )
            sheet.problems.append((row, problem))
        else:
            remarks["no spillover matrix, so values are used as stored."].append(row)
    _note(sheet, remarks)
    return spillovers


def read_study(input: Table, compensation: str = "file", data_set: int = 1) -> Study:
    """Check the samples, their headers and their matrices; raise all problems as one error."""
    sheet = read_sheet(input)
    sources = open_sources(sheet, data_set)
    spillovers = plan_compensation(sheet, sources, str(compensation))
    sheet.check()
    name = sheet.samples["sample"]
    return Study(
        sheet.samples.reset_index(drop=True),
        {name[row]: source for row, source in sources.items()},
        {name[row]: spillover for row, spillover in spillovers.items()},
        tuple(sheet.notes),
    )
