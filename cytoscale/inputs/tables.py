"""Tables as people save them, read into text cells that remember their row; and CSV output."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import pandas as pd
from charset_normalizer import CharsetMatch, from_bytes
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from cytoscale.errors import InputError, raise_problems
from cytoscale.inputs import typed_text
from cytoscale.locations import Location, location, replacing
from cytoscale.wording import listing

log = logging.getLogger(__name__)

Table: TypeAlias = str | Location | pd.DataFrame
Grid = list[list[str]]
TextRows = dict[int, list[str]]  # by the row number that a spreadsheet shows
IsReal = Callable[[str], bool]  # whether a cell names something that exists, such as a file

MAX_TABLE_BYTES = 16 * 2**20
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
TEXT_SUFFIXES = {".csv", ".tsv", ".tab", ".txt"}
TABLE_SUFFIXES = TEXT_SUFFIXES | WORKBOOK_SUFFIXES
SEPARATORS = ",;\t|"
FILE_HEADERS = {"file": ("filename", "files", "fcsfile", "fcsfilename", "filepath", "path", "fcs")}

_PROSE = re.compile(r"[#*`]|//|.*:(\s|$)|(\S+\s+){3}\S|(grand )?totals?$|\(?\d+ rows", re.I)
_DATA_FILE = re.compile(r"\.(fcs|lmd|h5ad)$", re.I)


def title(table: Table, kind: str) -> str:
    """Name a table in a message."""
    return f"the {kind}" if isinstance(table, pd.DataFrame) else f"the {kind} {table}"


def decode(content: bytes) -> CharsetMatch | None:
    """Return text in whichever of the usual encodings it was saved; None if it is in none."""
    readings = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    # The library's own ranking can take a short, valid UTF-8 table for cp1252.
    return min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)


def read_text(path: Location) -> str:
    decoded = decode(path.read_bytes())
    if decoded is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return str(decoded)


def _text_grids(path: Location) -> Iterator[Grid]:
    """Yield the file split at each separator that it might use."""
    content = read_text(path)
    declared = re.match(r'"?sep=(.)', content, re.I)
    separators = declared[1] if declared else SEPARATORS
    for separator in separators:
        lines = io.StringIO(content, newline=None)
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=separator != " "))
        if declared:  # Excel hides the sep= line, so it has no row number
            rows = rows[1:]
        yield [[typed_text.text(cell) for cell in row] for row in rows]


def _workbook_grids(path: Location) -> Iterator[tuple[str, Grid]]:
    with CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes())) as workbook:
        for metadata in workbook.sheets_metadata:
            if metadata.visible != SheetVisibleEnum.Visible:
                continue
            can_merge = path.suffix.lower() != ".ods"
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=can_merge)
            grid = [
                [
                    cell.value if isinstance(cell, CellError) else typed_text.text(cell)
                    for cell in row
                ]
                for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
            ]
            # A batch merged down several rows is stored in the top one only.
            for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                for row in grid[top + 1 : bottom + 1]:
                    row[left : left + 1] = grid[top][left : left + 1]
            yield metadata.name, grid


def with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """A named index, such as `sample`, is one of a table's columns."""
    named = [name for name in frame.index.names if name and name not in frame.columns]
    return frame.reset_index(named) if named else frame


def _frame_grid(frame: pd.DataFrame) -> Grid:
    frame = with_index_as_columns(frame)
    rows = [frame.columns, *frame.itertuples(index=False, name=None)]
    return [[typed_text.text(cell) for cell in row] for row in rows]


def _grids(table: Table, kind: str) -> list[tuple[str, Grid]]:
    """Return each possible reading of the table, with its worksheet's name if it has one."""
    if isinstance(table, pd.DataFrame):
        return [("", _frame_grid(table))]
    path = location(table)
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(
                f"{path} is larger than the {MAX_TABLE_BYTES >> 20} MB allowed for a {kind}. "
                "Check that it is the right file."
            )
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return list(_workbook_grids(path))
        return [("", grid) for grid in _text_grids(path)]
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot open {title(table, kind)}: {cause}. Check the path.") from error
    except (CalamineError, csv.Error) as error:
        raise InputError(
            f"Cannot read {title(table, kind)}: {error}. Save it again as CSV or xlsx."
        ) from error


def _n_filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _remarks(rows: TextRows, is_real: IsReal) -> list[int]:
    """Return the comment lines, and the remarks or totals below the last record."""
    header, *numbers = rows
    remarks = []
    at_foot = True
    for number in reversed(numbers):
        row = rows[number]
        first = next(filter(None, row))
        lone = _n_filled(row) == 1 and _n_filled(rows[header]) > 1
        set_apart = any(above not in rows for above in range(max(header, number - 3), number))
        if typed_text.is_error(first) or any(map(_DATA_FILE.search, row)):
            is_remark = False
        elif first.startswith("# ") or (lone and first.startswith("#")):
            is_remark = not is_real(first)
        elif at_foot and _PROSE.match(first) and (lone or set_apart or first.lower() == "total"):
            is_remark = not any(map(is_real, filter(None, row)))
        else:
            is_remark = False
        if is_remark:
            remarks.append(number)
        else:
            at_foot = False
    return remarks[::-1]


def _from_header(rows: TextRows, header: int, is_real: IsReal, name: str) -> TextRows:
    """Drop titles and remarks, but never a row that names something real."""
    problems = []
    for number, row in rows.items():
        if number < header:
            real = [cell for cell in row if cell and is_real(cell)]
            if real:
                problems.append(f"Row {number} names {real[0]!r}.")
    raise_problems(
        f"The header of {name} is in row {header}. Move it above these rows, or delete them:",
        problems,
    )
    rows = {number: row for number, row in rows.items() if number >= header}
    remarks = {number: next(filter(None, rows[number])) for number in _remarks(rows, is_real)}
    if remarks:
        shown = (f"row {number} ({first[:40]!r})" for number, first in remarks.items())
        log.warning("Skipped as remarks in %s: %s.", name, listing(shown))
    return {number: row for number, row in rows.items() if number not in remarks}


def read_rows(
    table: Table,
    kind: str,
    find_header: Callable[[TextRows], int | None],
    need: str,
    is_real: IsReal = lambda cell: False,
) -> TextRows:
    """Return the header and the records below it. `need` says what `find_header` looks for."""
    found: list[tuple[str, TextRows, int]] = []
    grids = _grids(table, kind)
    for worksheet, grid in grids:
        rows = {number: row for number, row in enumerate(grid, 1) if any(row)}
        start = find_header(rows)
        if start is not None:
            found.append((worksheet, rows, start))
    if not found:
        tops = [next(filter(any, grid), []) for _, grid in grids]
        top = [cell[:40] for cell in max(tops, key=_n_filled, default=[]) if cell]
        seen = f"It starts with: {listing(top)}." if top else "It is empty."
        raise InputError(f"Expected {need} in {title(table, kind)}. {seen}")
    worksheets = [name for name, *_ in found if name]
    if len(worksheets) > 1:
        raise InputError(
            f"Several worksheets of {table} could be the {kind}: {listing(worksheets)}. "
            "Hide the others, or save the right one by itself."
        )
    widths = [_n_filled(rows[start]) for _, rows, start in found]
    _, rows, start = found[widths.index(max(widths))]
    return _from_header(rows, start, is_real, title(table, kind))


def plain_header(header: str) -> str:
    """Return what File_Name and filename share."""
    return re.sub(r"[\W_]", "", header.lower())


def _headers(row: Sequence[str], keys: Mapping[str, Sequence[str]]) -> list[str]:
    headers = [typed_text.tidy(cell).lower() for cell in row]
    letters = list(map(plain_header, headers))
    for key, synonyms in keys.items():
        if present := [name for name in (key, *synonyms) if name in letters]:
            headers[letters.index(present[0])] = key
    return headers


def read_table(
    table: Table, kind: str, keys: Mapping[str, Sequence[str]], is_real: IsReal
) -> pd.DataFrame:
    """Return text cells under lower-case headers, indexed by row number.

    `keys` maps the columns that mark the header row to the other names they go by.
    """

    def find_header(rows: TextRows) -> int | None:
        widths = {
            number: _n_filled(row)
            for number, row in list(rows.items())[:100]
            if not keys.keys().isdisjoint(_headers(row, keys))
        }
        # A preamble may hold a line such as "File, study.xlsx", which is narrower.
        return max(widths, key=widths.__getitem__, default=None)

    need = f"a column named {' or '.join(map(repr, keys))}"
    rows = read_rows(table, kind, find_header, need, is_real)
    top = rows.pop(min(rows))
    headers = _headers(top, keys)
    records = {number: row for number, row in rows.items() if row != top}
    problems = [
        f"The column {header!r} appears {count} times. Rename or delete all but one."
        for header, count in Counter(filter(None, headers)).items()
        if count > 1
    ]
    for number, row in records.items():
        if any(row[len(headers) :]):
            problems.append(
                f"Row {number} has more cells than the header. Quote values that hold a separator."
            )
        elif any(cell.count("\n") and _swallows_row(cell, len(headers)) for cell in row):
            problems.append(f"Row {number} opens a quotation mark and runs on. Close or remove it.")
    raise_problems(f"Cannot read {title(table, kind)}:", problems)
    columns = {}
    for place, header in enumerate(headers):
        column = [row[place] if place < len(row) else "" for row in records.values()]
        if header:
            columns[header] = column
        elif any(column) and not (place == 0 and all(map(str.isdecimal, column))):  # row numbers
            log.warning("Skipped column %d of %s: it has no header.", place + 1, title(table, kind))
    return pd.DataFrame(columns, index=list(records), dtype=object)


def formula_errors(table: pd.DataFrame, columns: Iterable[str]) -> list[tuple[int, str]]:
    """Return the failed formulas in these columns, by row. Read as blanks, they get defaults."""
    return [
        (row, f"the {column} is the spreadsheet error {cell}. Correct the cell or empty it.")
        for column in columns
        for row, cell in table.get(column, {}).items()
        if typed_text.is_error(cell)
    ]


def _swallows_row(cell: str, width: int) -> bool:
    """Tell a cell that has taken in the rows below it from one with an ordinary line break."""
    return any(
        width > 1
        and line.count(separator) == width - 1
        and re.search(r"\.fcs\b|Di\b|-A\b", line, re.I)
        for line in cell.splitlines()[1:]
        for separator in ",;\t"
    )


def write_table(frame: pd.DataFrame, path: str | Location) -> None:
    """Write CSV, without the index, in which no text can run as a spreadsheet formula."""
    write_table_in_parts([frame], path)


def write_table_in_parts(parts: Iterable[pd.DataFrame], path: str | Location) -> None:
    """Like `write_table`, for runs of rows that would be too many to hold at once."""
    with replacing(location(path)) as partial:
        for number, part in enumerate(parts):
            header = [typed_text.protected(name) for name in part.columns]
            is_first = number == 0
            _protected(part).to_csv(partial, mode="a", index=False, header=is_first and header)


def _protected(frame: pd.DataFrame) -> pd.DataFrame:
    safe = frame.copy(deep=False)
    for place, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(place, frame.iloc[:, place].astype(object).map(typed_text.protected))
    return safe
