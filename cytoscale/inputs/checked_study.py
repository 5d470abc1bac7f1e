"""A study checked from its headers, with every problem found before any event is read."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cytoscale.errors import InputError
from cytoscale.fcs import Spillover
from cytoscale.fcs.exported_keywords import APPLIED_SPILLOVER, PANEL, TRANSFORMED
from cytoscale.fcs.spillover import format_spillover
from cytoscale.inputs import earlier_processing
from cytoscale.inputs.h5ad import is_h5ad
from cytoscale.inputs.samples import read_sheet
from cytoscale.inputs.sheet import Sheet, locate
from cytoscale.inputs.sources import Source, open_source, with_keywords
from cytoscale.inputs.spillover import already_compensated, choose_spillover, names_a_table
from cytoscale.inputs.tables import Table
from cytoscale.inputs.transforms import is_mass
from cytoscale.inputs.typed_text import commonest
from cytoscale.locations import each, location
from cytoscale.locations.spelling import as_text
from cytoscale.wording import listing

Address = tuple[str, int | str]  # a path, and a data set or sample in it
_NOT_APPLIED = "their matrix is not applied. To apply it, write file in the compensation column."


@dataclass(frozen=True)
class CheckedStudy:
    """The sheet, and by sample its opened file and the matrix to undo, if any."""

    samples: pd.DataFrame
    sources: dict[str, Source]
    spillovers: dict[str, Spillover | None]
    notes: tuple[str, ...]
    parts: dict[str, int | str]  # by sample: its data set, or its name in an AnnData file
    stamps: dict[str, list[int]]  # by file: its size and modification time
    matrices: list[str]  # the matrix tables that were read


def _parts(sheet: Sheet, data_set: int) -> dict[int, int | str]:
    typed = sheet.samples.get("data_set", {})
    return {
        row: sheet.parts.get(row, int(typed.get(row) or data_set)) for row in sheet.samples.index
    }


def open_sources(
    sheet: Sheet, data_set: int, remembered: Mapping[Address, Source] = {}
) -> dict[int, Source]:
    """Open the files by sheet row, adding refusals to the sheet's problems."""
    files, parts = sheet.samples["file"].to_dict(), _parts(sheet, data_set)

    def opened(row: int) -> Source | None:
        try:
            gone = files[row] not in sheet.stamps and remembered.get((files[row], parts[row]))
            return gone or open_source(files[row], parts[row])
        except InputError as error:
            sheet.problems.append((row, str(error)))
            return None

    rows = [row for row, file in files.items() if file]
    found = each(location(max(files.values())), opened, rows)
    sources = {row: source for row, source in zip(rows, found, strict=True) if source}
    _note_headers(sheet, sources)
    by_script: dict[tuple, dict[int, Source]] = defaultdict(dict)
    for row, source in sources.items():
        names = frozenset(channel.name for channel in source.channels)
        writer = earlier_processing.was_rewritten(source.keywords), "$CYT" in source.keywords
        by_script[names, writer][row] = source
    for alike in by_script.values():
        sources |= _following_the_transformed(sheet, alike)
    return sources


def _following_the_transformed(sheet: Sheet, alike: dict[int, Source]) -> dict[int, Source]:
    """A file with too few or too dim cells to be judged has been through its fellows' script."""
    marks = [s.keywords[TRANSFORMED] for s in alike.values() if TRANSFORMED in s.keywords]
    others = {row: source for row, source in alike.items() if TRANSFORMED not in source.keywords}
    if len(marks) <= sum(
        source.n_events >= earlier_processing.MIN_EVENTS for source in others.values()
    ):
        return {}
    usual = {TRANSFORMED: commonest(marks)}
    tops = earlier_processing.marked_transforms(usual)
    return {
        row: with_keywords(source, usual)
        for row, source in others.items()
        if str(source.path) in sheet.stamps
        and earlier_processing.fit_under(
            tops, source.channels, source.read(0, earlier_processing.FIRST_EVENTS)
        )
    }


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


def _is_untouched_export(source: Source) -> bool:
    return PANEL in source.keywords and not earlier_processing.was_rewritten(source.keywords)


def _found_compensated(
    sheet: Sheet, sources: dict[int, Source], spillovers: dict[int, Spillover]
) -> list[int]:
    """Return those of these rows whose values are compensated, although the matrix was kept."""

    def verdict(row: int) -> bool | None:
        source, spillover = sources[row], spillovers[row]
        known = [channel.name for channel in source.channels]
        places = [known.index(name) for name in spillover.channels]
        return earlier_processing.looks_compensated(
            source.read(0, earlier_processing.FIRST_EVENTS)[:, places], spillover
        )

    def is_suspect(source: Source) -> bool:
        return is_h5ad(source.path) or earlier_processing.may_be_compensated(
            source.keywords, source.channels
        )

    present = (row for row in spillovers if str(sources[row].path) in sheet.stamps)
    rows = [row for row in present if is_suspect(sources[row])]
    if not rows:
        return []
    verdicts = each(location(sources[rows[0]].path), verdict, rows)
    # A file without bright cells cannot tell, and has been through the same script as the others.
    usual = verdicts.count(True) > verdicts.count(False)
    return [row for row, own in zip(rows, verdicts, strict=True) if own or (own is None and usual)]


def _lacks_matrix(source: Source) -> bool:
    """Tell whether a fluorescence file says nothing at all about its compensation."""
    return (
        not already_compensated(source)
        and source.spillover() is None
        and not is_mass(source.channels, source.keywords)
    )


def _chosen_spillovers(
    sheet: Sheet, sources: dict[int, Source], option: str
) -> dict[int, Spillover | None]:
    """Return the matrix that each row asks for. A row whose matrix is unusable is left out."""
    spillovers = {}
    failures: dict[str, int] = {}
    cells = sheet.samples.get("compensation", {})
    for row, source in sources.items():
        cell = cells.get(row, "")
        folder = sheet.folder if cell else Path.cwd()
        try:
            spillovers[row] = choose_spillover(source, cell or option, folder)
        except InputError as error:
            # One bad table is one problem, however many rows use it.
            about_row = cell or str(source.path) in str(error)
            failures.setdefault(str(error), row if about_row else 0)
    sheet.problems += [(row, failure) for failure, row in failures.items()]
    return spillovers


def plan_compensation(
    sheet: Sheet, sources: dict[int, Source], option: str
) -> dict[int, Spillover | None]:
    """Choose each row's matrix, adding to the sheet's problems and notes.

    A source that turns out to be compensated is replaced by one whose keywords say so.
    """
    spillovers = _chosen_spillovers(sheet, sources, option)
    cells = sheet.samples.get("compensation", {})
    by_default = {
        row: spillover
        for row, spillover in spillovers.items()
        if spillover and option.lower() == "file" and not cells.get(row)
    }
    # An export that kept its matrix was analysed without it, and is read back as it was.
    exports = {row for row in by_default if _is_untouched_export(sources[row])}
    spillovers |= dict.fromkeys(exports)
    by_default = {row: matrix for row, matrix in by_default.items() if row not in exports}
    found = _found_compensated(sheet, sources, by_default)
    for row in found:
        applied = {APPLIED_SPILLOVER: format_spillover(by_default[row])}
        sources[row] = with_keywords(sources[row], applied)
        spillovers[row] = None

    remarks = defaultdict(list)
    silent = []
    for row, spillover in spillovers.items():
        source = sources[row]
        choice = cells.get(row) or option
        from_file = choice.lower() == "file"
        if spillover is not None:
            remarks[f"compensated with {'their own matrix' if from_file else choice}."].append(row)
        elif TRANSFORMED in source.keywords:
            remarks["already transformed, so left as they are."].append(row)
        elif choice.lower() == "none":
            continue
        elif row in found:
            remarks[f"their values show no spillover, so {_NOT_APPLIED}"].append(row)
        elif row in exports:
            remarks[f"analysed without compensation before, so {_NOT_APPLIED}"].append(row)
        elif already_compensated(source):
            remarks["already compensated, so left as they are."].append(row)
        elif from_file and _lacks_matrix(source):
            silent.append(row)
        elif not is_mass(source.channels, source.keywords):
            remarks["not compensated, as the matrix is the identity."].append(row)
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


def _matrix_tables(sheet: Sheet, option: str) -> list[str]:
    choices = {(cell, sheet.folder) for cell in sheet.samples.get("compensation", ())}
    return [
        str(locate(choice, folder))
        for choice, folder in choices | {(option, Path.cwd())}
        if names_a_table(choice)
    ]


def read_study(
    input: Table,
    compensation: str = "file",
    data_set: int = 1,
    remembered: Mapping[Address, Source] = {},
    gone: Collection[str] = (),
) -> CheckedStudy:
    """Check the samples, their headers and their matrices; raise all problems as one error.

    `remembered` holds headers that stand in for files that are gone.
    """
    sheet = read_sheet(input, {path for path, _ in remembered}, gone)
    sources = open_sources(sheet, data_set, remembered)
    spillovers = plan_compensation(sheet, sources, str(compensation))
    sheet.check()
    name = sheet.samples["sample"]
    return CheckedStudy(
        sheet.samples.assign(file=sheet.samples["file"].map(as_text)).reset_index(drop=True),
        {name[row]: source for row, source in sources.items()},
        {name[row]: spillover for row, spillover in spillovers.items()},
        tuple(sheet.notes),
        {name[row]: part for row, part in _parts(sheet, data_set).items()},
        sheet.stamps,
        _matrix_tables(sheet, str(compensation)),
    )
