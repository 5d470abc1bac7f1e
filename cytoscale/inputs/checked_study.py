"""A study checked from its headers, with every problem found before any event is read."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cytoscale.errors import InputError
from cytoscale.fcs import Spillover
from cytoscale.fcs.exported_keywords import APPLIED_SPILLOVER, PANEL, TRANSFORMED, UNMIXED
from cytoscale.fcs.spillover import format_spillover
from cytoscale.inputs import earlier_processing
from cytoscale.inputs.control_tubes import without_control_tubes
from cytoscale.inputs.h5ad import is_h5ad
from cytoscale.inputs.matrices import NONNEGATIVE, IonSpillover, Matrix, describe_use
from cytoscale.inputs.samples import read_sheet
from cytoscale.inputs.sheet import Sheet, locate
from cytoscale.inputs.sources import Address, Source, open_source, with_keywords
from cytoscale.inputs.spectral import needs_unmixing, raw_signals
from cytoscale.inputs.spillover import already_compensated, choose_spillover, names_a_table
from cytoscale.inputs.tables import TEXT_SUFFIXES, Table
from cytoscale.inputs.transforms import is_mass
from cytoscale.inputs.typed_text import commonest
from cytoscale.locations import each, location
from cytoscale.locations.spelling import as_text
from cytoscale.wording import listing

_IF_RAW = "If they still need compensation, `cytoscale spillover` makes one from single stains."


@dataclass(frozen=True)
class CheckedStudy:
    """The sheet, and by sample its opened file and the matrix to undo, if any."""

    samples: pd.DataFrame
    sources: dict[str, Source]
    spillovers: dict[str, Matrix | None]
    notes: tuple[str, ...]
    parts: dict[str, int | str]  # by sample: its data set, or its name in a file of several
    stamps: dict[str, list[int]]  # by file: its size and modification time
    matrices: list[str]  # the matrix tables that were read


def _parts(sheet: Sheet, data_set: int) -> dict[int, int | str]:
    """Return, by row, the data set of an FCS file or the sample's name in a file of several."""
    typed = sheet.samples.get("data_set", {})
    return {
        row: sheet.parts.get(row, int(typed.get(row) or data_set)) for row in sheet.samples.index
    }


def open_sources(
    sheet: Sheet,
    data_set: int,
    remembered: Mapping[Address, Source] = {},
    keep_control_tubes: bool = False,
) -> dict[int, Source]:
    """Open the files by sheet row, adding refusals to the sheet's problems."""
    files = sheet.samples["file"].to_dict()
    parts = _parts(sheet, data_set)

    def opened(row: int) -> Source | None:
        try:
            address = files[row], parts[row]
            if files[row] not in sheet.stamps and address in remembered:
                return remembered[address]
            source = sheet.opened.get(address) or open_source(*address)
            if isinstance(source, InputError):
                raise source
            return source
        except InputError as error:
            sheet.problems.append((row, str(error)))
            return None

    rows = [row for row, file in files.items() if file]
    found = each(location(max(files.values())), opened, rows)
    sources = {row: source for row, source in zip(rows, found, strict=True) if source}
    if not keep_control_tubes:
        sources = without_control_tubes(sheet, sources)
    _note_headers(sheet, sources)
    by_script: dict[tuple, dict[int, Source]] = defaultdict(dict)
    for row, source in sources.items():
        names = frozenset(channel.name for channel in source.channels)
        writer = earlier_processing.was_rewritten(source.keywords), "$CYT" in source.keywords
        by_script[names, writer][row] = source
    for alike in by_script.values():
        sources |= _marked_like_their_peers(sheet, alike)
    return sources


def _marked_like_their_peers(sheet: Sheet, alike: dict[int, Source]) -> dict[int, Source]:
    """Mark as transformed the files too small or dim to judge, if most similar files are."""
    marks = [
        source.keywords[TRANSFORMED] for source in alike.values() if TRANSFORMED in source.keywords
    ]
    others = {row: source for row, source in alike.items() if TRANSFORMED not in source.keywords}
    n_linear = sum(source.n_events >= earlier_processing.MIN_EVENTS for source in others.values())
    if len(marks) <= n_linear:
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
        samples = listing(sheet.samples.loc[rows, "sample"], 3)
        sheet.notes.append(f"{len(rows)} of {len(sheet.samples)} files ({samples}): {remark}")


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
    sheet: Sheet, sources: dict[int, Source], spillovers: dict[int, Spillover | IonSpillover]
) -> list[int]:
    """Return those of these rows whose values are compensated, although nothing says so."""

    def judge(row: int) -> bool | None:
        source = sources[row]
        spillover = spillovers[row]
        known = [channel.name for channel in source.channels]
        places = [known.index(name) for name in spillover.channels]
        return earlier_processing.looks_compensated(
            source.read(0, earlier_processing.FIRST_EVENTS)[:, places], spillover
        )

    def is_suspect(source: Source) -> bool:
        is_table = location(source.path).suffix.lower() in TEXT_SUFFIXES
        return (
            is_table
            or is_h5ad(source.path)
            or earlier_processing.may_be_compensated(source.keywords, source.channels)
        )

    present = (row for row in spillovers if str(sources[row].path) in sheet.stamps)
    rows = [row for row in present if is_suspect(sources[row])]
    if not rows:
        return []
    verdicts = each(location(sources[rows[0]].path), judge, rows)
    # A file without bright cells cannot tell, and has been through the same script as the others.
    most_are_compensated = verdicts.count(True) > verdicts.count(False)
    return [
        row
        for row, is_compensated in zip(rows, verdicts, strict=True)
        if is_compensated or (is_compensated is None and most_are_compensated)
    ]


def _mark_of(matrix: Spillover | IonSpillover) -> dict[str, str]:
    """Return the keyword that says a file has been compensated with this matrix."""
    if isinstance(matrix, IonSpillover):
        return {UNMIXED: NONNEGATIVE}
    return {APPLIED_SPILLOVER: format_spillover(matrix)}


def _not_applied(choice: str) -> str:
    matrix = choice if names_a_table(choice) else "their matrix"
    return f"{matrix} is not applied. To apply it, write {choice} in the compensation column."


def _lacks_matrix(source: Source) -> bool:
    """Tell whether a fluorescence file says nothing at all about its compensation."""
    return (
        not already_compensated(source)
        and source.spillover() is None
        and not is_mass(source.channels, source.keywords)
    )


def _chosen_spillovers(
    sheet: Sheet, sources: dict[int, Source], option: str
) -> dict[int, Matrix | None]:
    """Return the matrix that each row asks for. A row whose matrix is unusable is left out."""
    spillovers = {}
    failures: dict[str, int] = {}
    distinct: dict[tuple, Spillover] = {}

    def shared(matrix: Matrix | None) -> Matrix | None:
        """Many files hold the same matrix, which need be kept only once."""
        if not isinstance(matrix, Spillover):
            return matrix
        return distinct.setdefault((matrix.channels, matrix.matrix.tobytes()), matrix)

    cells = sheet.samples.get("compensation", {})
    for row, source in sources.items():
        cell = cells.get(row, "")
        folder = sheet.folder if cell else Path.cwd()
        try:
            spillovers[row] = shared(choose_spillover(source, cell or option, folder))
        except InputError as error:
            # One bad table is one problem, however many rows use it.
            about_row = cell or str(source.path) in str(error)
            failures.setdefault(str(error), row if about_row else 0)
    sheet.problems += [(row, failure) for failure, row in failures.items()]
    return spillovers


def plan_compensation(
    sheet: Sheet, sources: dict[int, Source], option: str
) -> dict[int, Matrix | None]:
    """Choose each row's matrix, adding to the sheet's problems and notes.

    A source that turns out to be compensated is replaced by one whose keywords say so.
    """
    spillovers = _chosen_spillovers(sheet, sources, option)
    cells = sheet.samples.get("compensation", {})
    by_default = {
        row: spillover
        for row, spillover in spillovers.items()
        if isinstance(spillover, Spillover | IonSpillover) and not cells.get(row)
    }
    # An export that kept its matrix was analysed without it, and is read back as it was.
    with_own_matrix = () if names_a_table(option) else by_default
    exports = {row for row in with_own_matrix if _is_untouched_export(sources[row])}
    spillovers |= dict.fromkeys(exports)
    by_default = {row: matrix for row, matrix in by_default.items() if row not in exports}
    found_compensated = _found_compensated(sheet, sources, by_default)
    for row in found_compensated:
        sources[row] = with_keywords(sources[row], _mark_of(by_default[row]))
        spillovers[row] = None

    remarks = defaultdict(list)
    without_matrix = []
    for row, spillover in spillovers.items():
        source = sources[row]
        choice = cells.get(row) or option
        from_file = choice.lower() == "file"
        if spillover is not None:
            remarks[describe_use(spillover, "their own matrix" if from_file else choice)].append(
                row
            )
        elif TRANSFORMED in source.keywords:
            remarks["already transformed, so left as they are."].append(row)
        elif choice.lower() == "none":
            continue
        elif row in found_compensated:
            remarks[f"their values show no spillover, so {_not_applied(choice)}"].append(row)
        elif row in exports:
            remarks[f"analysed without compensation before, so {_not_applied(choice)}"].append(row)
        elif from_file and needs_unmixing(source.channels):
            remarks["analysed without unmixing before, so left as they are."].append(row)
        elif already_compensated(source) or raw_signals(source.channels):
            remarks["already compensated, so left as they are."].append(row)
        elif from_file and _lacks_matrix(source):
            without_matrix.append(row)
        elif not is_mass(source.channels, source.keywords):
            remarks["not compensated, as the matrix is the identity."].append(row)
    any_compensated = any(spillover is not None for spillover in spillovers.values())
    for row in without_matrix:
        if cells.get(row) or any_compensated:
            though = "its row asks for it" if cells.get(row) else "other files are compensated"
            problem = (
                f"{sources[row].path} has no spillover matrix, though {though}. In the sheet's "
                "compensation column, write none if it needs none, or the path of its matrix."
            )
            sheet.problems.append((row, problem))
        else:
            remarks[f"no spillover matrix, so values are used as stored. {_IF_RAW}"].append(row)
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
    keep_control_tubes: bool = False,
    split: bool = True,
) -> CheckedStudy:
    """Check the samples, their headers and their matrices; raise all problems as one error.

    `remembered` has the headers to use for files that are gone.
    """
    sheet = read_sheet(input, {path for path, _ in remembered}, gone, split)
    sources = open_sources(sheet, data_set, remembered, keep_control_tubes)
    spillovers = plan_compensation(sheet, sources, str(compensation))
    sheet.check()
    names = sheet.samples["sample"]
    return CheckedStudy(
        sheet.samples.assign(file=sheet.samples["file"].map(as_text)).reset_index(drop=True),
        {names[row]: source for row, source in sources.items()},
        {names[row]: spillover for row, spillover in spillovers.items()},
        tuple(sheet.notes),
        {names[row]: part for row, part in _parts(sheet, data_set).items()},
        sheet.stamps,
        _matrix_tables(sheet, str(compensation)),
    )
