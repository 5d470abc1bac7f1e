"""What a typed cell means: its text, a blank, a yes or no, a number."""

import datetime
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

# "none" and "-" are absent on purpose: they are a treatment and a test result.
MISSING = {"na", "n/a", "n.a.", "#n/a", "#na", "nan", "<na>", "null", "#nv"}
YES = {"yes", "y", "true", "t", "x", "on", "✓", "✔", "ja", "oui", "si", "sí", "wahr", "vrai"}
NO = {"no", "n", "false", "f", "", "off", "-", "nein", "non", "falsch", "faux"}

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x00\x1a"))
_TO_ASCII = {ord("−"): ord("-")} | {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
_ERROR = re.compile(r"#(N/A|NV|DIV/0!|[A-ZÀ-Ý¡¿]{3,12}[!?])|Err:\d{3}")
_FORMULA = re.compile(r"'*[=+\-@]")
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPING = "[{} '\u2019]"
_WITH_POINT = re.compile(rf"[+-]?[1-9]\d{{0,2}}({_GROUPING.format(',')}\d{{3}})+(\.\d+)?")
_WITH_COMMA = re.compile(
    rf"[+-]?([1-9]\d{{0,2}}({_GROUPING.format('.')}\d{{3}})+|\d*)(,\d+)?([eE][+-]?\d+)?"
)


def text(value: object) -> str:
    """Return a cell of any type as trimmed text, the way a spreadsheet shows it."""
    if isinstance(value, str):
        trimmed = value.translate(_INVISIBLE).strip()
        return trimmed[1:] if trimmed[:1] == "'" and _FORMULA.match(trimmed) else trimmed
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)


def protected(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and _FORMULA.match(value.lstrip()) and not _PLAIN.fullmatch(value):
        return f"'{value.lstrip()}"
    return value


def tidy(cell: str) -> str:
    """Return the cell with single spaces and composed accents."""
    return " ".join(unicodedata.normalize("NFC", cell).split())


def bare(cell: str) -> str:
    """Return the cell without slips of typing: full-width letters, and punctuation at its end."""
    return cell.translate(_TO_ASCII).rstrip(".,;:!。、 ") or cell


def is_error(cell: str) -> bool:
    """Tell whether a spreadsheet's formula failed in this cell, as in #REF!."""
    return bool(_ERROR.fullmatch(cell))


def unless_missing(cell: str) -> str:
    return "" if cell.casefold() in MISSING else cell


def flag(cell: str) -> bool | None:
    """Return the truth of a yes-or-no cell, or None if it is neither."""
    word = cell.casefold()
    if word in YES or re.fullmatch(r"1([.,]0+)?", word):
        return True
    if word in NO or re.fullmatch(r"0([.,]0+)?", word):
        return False
    return None


def _read_with_point(cell: str) -> str | None:
    plain = re.sub(_GROUPING.format(","), "", cell) if _WITH_POINT.fullmatch(cell) else cell
    return plain if _PLAIN.fullmatch(plain) else None


def _read_with_comma(cell: str) -> str | None:
    plain = re.sub(_GROUPING.format("."), "", cell).replace(",", ".")
    return plain if _WITH_COMMA.fullmatch(cell) and _PLAIN.fullmatch(plain) else None


def _readings(cell: str) -> tuple[str | None, str | None]:
    cell = tidy(cell).translate(_TO_ASCII)
    return _read_with_point(cell), _read_with_comma(cell)


def is_number(cell: str) -> bool:
    return any(_readings(cell))


def plain_numbers(cells: Sequence[str]) -> list[str | None]:
    """Rewrite numbers with a decimal point and no grouping; None for what is not clearly one.

    The cells settle each other's meaning: 1,500 is 1.5 beside 2,25 and 1500 beside 2.25.
    """
    readings = [_readings(cell) for cell in cells]
    uses_points = any(point and not comma for point, comma in readings)
    uses_commas = any(comma and not point for point, comma in readings)

    def settle(cell: str, point: str | None, comma: str | None) -> str | None:
        if not (point and comma) or point == comma:
            return point or comma
        if uses_points != uses_commas:
            return point if uses_points else comma
        return None if "," in cell else point

    return [settle(cell, *pair) for cell, pair in zip(cells, readings, strict=True)]


def not_a_number(cell: str) -> str:
    """Say why `plain_numbers` gave None for this cell."""
    if is_number(cell):
        whole, fraction = _readings(cell)
        return f"{cell!r} could mean {whole} or {fraction}. Write it without a comma."
    return f"{cell!r} is not a number."


def commonest(spellings: Iterable[str] | Counter[str]) -> str:
    """Return the most frequent spelling; ties go by the alphabet, so that order cannot matter."""
    counts = Counter(spellings)
    return min(counts, key=lambda spelling: (-counts[spelling], spelling))


def zero_padded(label: str) -> str:
    """Return a key that sorts day7 before day14."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), label)
