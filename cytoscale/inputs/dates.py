"""The days that a column's cells stand for, however they are spelled."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta

_UNAMBIGUOUS = ("%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y")
_DAY_FIRST = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")
_MONTH = re.compile(
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t(ember)?)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?"
)
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)([a-z]*day)?\b"
_MIDNIGHT = r"[ t](0?0:00(:00(\.0+)?)?z?|12:00(:00)? am)$"
_SPREADSHEET_EPOCH = date(1899, 12, 30)
_SERIAL = re.compile(r"[345]\d{4}")  # a day from 1982 to 2064 whose cell has lost its format


def possible_days(cells: Iterable[str]) -> list[dict[str, date]]:
    """Return the day of each cell that is a date, once for each order that the column allows.

    03/04/2024 has the day first beside 25/03/2024, and may have either first beside 2024-04-03.
    """
    words = {cell: _words(cell) for cell in cells if re.search(r"\d\d", cell)}
    unambiguous = _days(words, _UNAMBIGUOUS)
    unambiguous |= {cell: _from_serial(cell) for cell in words if _SERIAL.fullmatch(cell)}
    numeric = {cell: text for cell, text in words.items() if cell not in unambiguous}
    day_first = _days(numeric, _DAY_FIRST)
    # No country puts the month first and writes dots.
    without_dots = {cell: text for cell, text in numeric.items() if "." not in cell}
    month_first = _days(without_dots, _MONTH_FIRST)
    unambiguous |= {cell: day_first.pop(cell) for cell in list(day_first) if "." in cell}
    either = day_first | month_first
    orders = [order for order in (day_first, month_first) if len(order) == len(either)]
    return [unambiguous | either | order for order in orders or (day_first, month_first)]


def _words(cell: str) -> str:
    """Return a date's parts with single spaces between, as in "25 mar 2024"."""
    text = re.sub(rf"{_WEEKDAY}|{_MIDNIGHT}|(?<=\d)(st|nd|rd|th)\b", "", cell.lower())
    text = re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1 \2 \3", text)
    text = _MONTH.sub(lambda month: f" {month[0][:3]} ", text)
    return " ".join(re.sub(r"[-/.,_年月日]", " ", text).split())


def _days(words: dict[str, str], formats: tuple[str, ...]) -> dict[str, date]:
    days = {}
    for cell, text in words.items():
        if text.count(" ") != 2:
            continue
        for form in formats:
            with suppress(ValueError):
                days[cell] = datetime.strptime(text, form).date()
                break
    return days


def _from_serial(cell: str) -> date:
    return _SPREADSHEET_EPOCH + timedelta(int(cell))
