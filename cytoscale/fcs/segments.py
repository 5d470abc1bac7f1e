"""The HEADER and TEXT segments of each data set in a file."""

import re
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from cytoscale.fcs.keywords import DECISIVE, parse_keywords, whole_number
from cytoscale.fcs.source import COPY_AGAIN, Refusal, read_at, size_of

HEADER_BYTES = 58
LAST_HEADER_OFFSET = 99_999_999  # HEADER has eight digits for each
CRC_BYTES = 8  # a file may end with a checksum, or with zeros in its place
# Limits on the work that a damaged file can ask for.
MAX_TEXT_BYTES = 64 * 2**20
MAX_DATA_SETS = 4096


class Span(NamedTuple):
    """The first and last byte of a segment, counted from the start of its data set."""

    first: int
    last: int

    @property
    def length(self) -> int:
        return self.last - self.first + 1

    def __str__(self) -> str:
        return f"bytes {self.first:,} to {self.last:,}"


@dataclass(frozen=True)
class DataSet:
    """What one data set's HEADER and TEXT say, and the repairs that reading them took."""

    origin: int  # the offset of its HEADER in the file
    length: int  # bytes from the origin to the end of the file
    text: Span
    header_data: Span | None
    delimiter: bytes
    keywords: dict[str, str]
    repairs: list[str]

    def keyword_span(self, segment: str) -> Span | None:
        return _keyword_span(self.keywords, segment)


def find_data_set(file: BinaryIO, number: int) -> tuple[DataSet, int]:
    """Return a data set by its number, counted from 1, and how many the file holds."""
    current = _read_data_set(file, 0)
    chosen = current if number == 1 else None
    count = 1
    has_broken_link = False
    while (step := whole_number(current.keywords.get("$NEXTDATA") or "0")) != 0:
        following = _next_data_set(file, current, step)
        if following is None:
            has_broken_link = True
            break
        current = following
        count += 1
        if count > MAX_DATA_SETS:
            raise Refusal(f"$NEXTDATA links more data sets than the limit of {MAX_DATA_SETS:,}")
        if count == number:
            chosen = current
    if chosen is None:
        raise Refusal(f"has no data set {number}", f"Choose one from 1 to {count}.")
    if has_broken_link:
        chosen.repairs.append("$NEXTDATA leads to no readable data set; ignored")
    if count > 1:
        chosen.repairs.append("several data sets; read only one")
    _add_supplemental_text(file, chosen)
    return chosen, count


def _next_data_set(file: BinaryIO, current: DataSet, step: int | None) -> DataSet | None:
    # Each step must clear the TEXT just read, so the walk can neither loop nor read it again.
    if step is None or not current.text.last < step < current.length:
        return None
    try:
        return _read_data_set(file, current.origin + step)
    except Refusal:
        return None


def _read_data_set(file: BinaryIO, origin: int) -> DataSet:
    bytes_left = size_of(file) - origin
    if bytes_left == 0:
        raise Refusal("is empty (0 bytes)", COPY_AGAIN)
    header = read_at(file, origin, min(bytes_left, HEADER_BYTES))
    if not re.match(rb"FCS\d\.\d", header):
        raise Refusal(
            f"is not an FCS file: it starts with {header[:6]!r}, not with a version like FCS3.1",
            "Export it as FCS, or leave it out.",
        )
    if bytes_left < HEADER_BYTES:
        raise Refusal(
            f"is truncated: HEADER needs {HEADER_BYTES} bytes, not {bytes_left}", COPY_AGAIN
        )

    offsets = header.decode("ascii", errors="replace")[10:]
    fields = [offsets[at : at + 8] for at in range(0, 48, 8)]
    text = _span(*fields[:2])
    if text is None or not HEADER_BYTES <= text.first < text.last:
        raise Refusal(f"HEADER does not locate TEXT: its offsets are {fields[0]!r}, {fields[1]!r}")
    if text.length > MAX_TEXT_BYTES:
        raise Refusal(f"TEXT has {text.length:,} bytes, and the limit is {MAX_TEXT_BYTES:,}")
    # A last byte just past the end is a common slip, and harmless where no DATA follows.
    if text.last > bytes_left or text.first >= bytes_left:
        raise Refusal(f"is truncated: TEXT is at {text}, of {bytes_left:,} in the file", COPY_AGAIN)

    repairs: list[str] = []
    analysis = _span(*fields[4:])
    if "".join(fields[4:]).strip(" 0\0") and (analysis is None or analysis.last > bytes_left):
        repairs.append("unusable ANALYSIS offsets; ignored")
    content = read_at(file, origin + text.first, min(text.length, bytes_left - text.first))
    text_repairs: list[str] = []
    keywords = parse_keywords(content, text_repairs)
    data = _span(*fields[2:4])
    if _ends_in_data(content, text, data or _keyword_span(keywords, "DATA"), bytes_left):
        text_repairs = ["TEXT end is off by one byte"]
        text = Span(text.first, text.last - 1)
        keywords = parse_keywords(content[:-1], text_repairs)
    return DataSet(origin, bytes_left, text, data, content[:1], keywords, repairs + text_repairs)


def _ends_in_data(content: bytes, text: Span, data: Span | None, bytes_left: int) -> bool:
    """Tell whether TEXT's last byte is DATA's first, as in files from the Nolan lab's tools."""
    if data is None or data.first != text.last or text.last >= bytes_left:
        return False
    delimiter = content[:1]
    closed_before = content[:-1].rstrip(b" \0").endswith(delimiter)
    could_be_text = content[-1:] in (delimiter, b" ", b"\0")
    # Such writers overshoot DATA's end as well, which then lies outside the file or on its CRC.
    return closed_before and (not could_be_text or bytes_left - data.last in (0, CRC_BYTES))


def _add_supplemental_text(file: BinaryIO, data_set: DataSet) -> None:
    span = data_set.keyword_span("STEXT")
    if span is None or span.first == data_set.text.first:
        return
    keywords = _supplemental_keywords(file, data_set, span)
    if keywords is None:
        data_set.repairs.append("unusable supplemental TEXT; ignored")
        return
    for key, value in keywords.items():
        if not DECISIVE.fullmatch(key) and key not in ("$BEGINDATA", "$ENDDATA"):
            data_set.keywords.setdefault(key, value)


def _supplemental_keywords(file: BinaryIO, data_set: DataSet, span: Span) -> dict[str, str] | None:
    if not 0 < span.length <= MAX_TEXT_BYTES or span.last >= data_set.length:
        return None
    start = data_set.origin + span.first
    if read_at(file, start, 1) != data_set.delimiter:
        return None
    try:
        return parse_keywords(read_at(file, start, span.length), [])
    except Refusal:
        return None


def _keyword_span(keywords: dict[str, str], segment: str) -> Span | None:
    return _span(keywords.get(f"$BEGIN{segment}", ""), keywords.get(f"$END{segment}", ""))


def _span(first: str, last: str) -> Span | None:
    """Return None for offsets that are zero, blank or not numbers."""
    start, end = whole_number(first), whole_number(last)
    return Span(start, end) if start and end else None
