"""The keywords of a TEXT segment, and the numbers in their values."""

import math
import re
from collections.abc import Mapping

from cytoscale.fcs.source import Refusal

MAX_DELIMITERS = 1_000_000  # bounds the memory that a damaged TEXT can take
# The keywords on which the values of events depend.
DECISIVE = re.compile(r"\$(?:TOT|PAR|MODE|DATATYPE|BYTEORD|P\d+(?:[BEGNR]|DATATYPE))")

_PADDING = b" \t\r\n\0"
_WHOLE_NUMBER = re.compile(r"\+?0*([0-9]{1,18})(?:\.0*)?")


def parse_keywords(text: bytes, repairs: list[str]) -> dict[str, str]:
    """Return upper-case keywords and trimmed values; the first byte is the delimiter."""
    delimiter = text[:1]
    body = text[1:].rstrip(b" \0")
    if (count := body.count(delimiter)) > MAX_DELIMITERS:
        raise Refusal(f"TEXT has {count:,} delimiters, and the limit is {MAX_DELIMITERS:,}")
    if delimiter not in _PADDING and not body.rstrip(_PADDING).endswith(delimiter):
        repairs.append("TEXT lacks its final delimiter")

    # A doubled delimiter is an escape inside a value, and an empty value straight after a
    # keyword. Keywords and values line up under this one rule, even if a file has both.
    pair = rb"([^D]+)D?([^D]*(?:DD[^D]*)*)".replace(b"D", re.escape(delimiter))
    escape = delimiter * 2
    keywords: dict[str, str] = {}
    for raw_key, raw_value in re.findall(pair, body):
        key = raw_key.strip(_PADDING).decode(errors="replace").upper()
        if not key:
            continue
        value = raw_value.replace(escape, delimiter).strip(_PADDING).decode(errors="replace")
        if not raw_value:
            repairs.append("empty keyword values")
        if key in keywords and _normalised(keywords[key]) != _normalised(value):
            if DECISIVE.fullmatch(key):
                raise Refusal(f"{key} is given twice, as {keywords[key]!r:.40} and {value!r:.40}")
            repairs.append("a keyword has two values; took the last")
        keywords[key] = value
    _check_lined_up(keywords)
    return keywords


def _normalised(value: str) -> list[float | str]:
    """Return something that is equal for two spellings of the same numbers."""
    parts = value.split(",", 8)
    numbers = map(real_number, parts)
    return [part if number is None else number for part, number in zip(parts, numbers, strict=True)]


def _check_lined_up(keywords: Mapping[str, str]) -> None:
    # After a stray delimiter, a lost $PnE or $PnG would change values without a word.
    for key, value in keywords.items():
        if value[:1] == "$" and DECISIVE.fullmatch(value) and value not in keywords:
            raise Refusal(
                f"keywords and values do not line up in TEXT: {value} comes as "
                f"the value of {key!r:.40}, so an earlier value holds a bare delimiter"
            )


def whole_number(text: str) -> int | None:
    match = _WHOLE_NUMBER.fullmatch(text.strip())
    return int(match[1]) if match else None


def real_number(text: str) -> float | None:
    """Return the finite number that the text spells, if it spells one."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def required_count(keywords: Mapping[str, str], key: str) -> int:
    count = whole_number(keywords.get(key, ""))
    if count is None:
        raise bad_keyword(keywords, key, "a whole number")
    return count


def bad_keyword(keywords: Mapping[str, str], key: str, expected: str) -> Refusal:
    found = f"{keywords[key]!r:.60}" if key in keywords else "missing"
    return Refusal(f"{key} is {found}, but must be {expected}")
