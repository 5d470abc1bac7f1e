"""Where a data set's events lie, when HEADER, TEXT and $TOT may each be wrong."""

from collections.abc import Sequence

from cytoscale.fcs.channels import StoredChannel
from cytoscale.fcs.keywords import required_count, whole_number
from cytoscale.fcs.segments import CRC_BYTES, HEADER_BYTES, LAST_HEADER_OFFSET, DataSet, Span
from cytoscale.fcs.source import COPY_AGAIN, Refusal

SURPLUS = "DATA holds more than $TOT events; read $TOT"


def data_spans(data_set: DataSet) -> list[Span]:
    """Return the distinct spans given for DATA, HEADER's first."""
    spans = (data_set.header_data, data_set.keyword_span("DATA"))
    first = whole_number(data_set.keywords.get("$BEGINDATA", ""))
    if first and not any(spans):
        return [Span(first, first - 1)]  # the writer never filled in the end
    return [span for span in dict.fromkeys(spans) if span]


def is_clear_of_text(data_set: DataSet, first: int, length: int) -> bool:
    return first > data_set.text.last or HEADER_BYTES <= first <= data_set.text.first - length


def describe_spans(data_set: DataSet) -> str:
    in_header = data_set.header_data
    in_text = data_set.keyword_span("DATA")
    return (
        f"HEADER gives {in_header or 'no offsets'} and $BEGINDATA/$ENDDATA give "
        f"{in_text or 'no offsets'}; TEXT ends at byte {data_set.text.last:,} "
        f"and the file at byte {data_set.length - 1:,}"
    )


def note_choice(data_set: DataSet, chosen: Span) -> None:
    """Record the repair, if HEADER and TEXT do not both give the chosen span."""
    if len(data_spans(data_set)) > 1:
        source = "HEADER" if chosen == data_set.header_data else "TEXT"
        data_set.repairs.append(f"HEADER and TEXT disagree on DATA offsets; took {source}")
    elif data_set.header_data is None and chosen.last <= LAST_HEADER_OFFSET:
        data_set.repairs.append("HEADER lacks DATA offsets; took TEXT")


def locate_events(data_set: DataSet, columns: Sequence[StoredChannel]) -> tuple[int, int]:
    """Return the file offset and the number of events, for columns of fixed width."""
    event_bytes = sum(column.width for column in columns)
    spans = data_spans(data_set)
    n_events = _count_events(data_set, columns, event_bytes)
    needed_bytes = n_events * event_bytes
    if needed_bytes == 0:
        if any(span.length > max(event_bytes - 1, 1) for span in spans):
            data_set.repairs.append(SURPLUS)
        return data_set.origin, 0

    clear_of_text = [span for span in spans if is_clear_of_text(data_set, span.first, needed_bytes)]
    usable = [span for span in clear_of_text if span.first + needed_bytes <= data_set.length]
    fitting = [span for span in usable if abs(span.length - needed_bytes) <= 1]
    longer = [span for span in usable if span.length > needed_bytes]
    without_end = [span for span in usable if _has_useless_end(data_set, span, needed_bytes)]
    requirement = f"$TOT {n_events:,} events of {event_bytes:,} bytes need {needed_bytes:,} bytes"

    for number, column in enumerate(columns, 1):
        if column.bits % 8:
            if not fitting:
                raise Refusal(
                    f"$P{number}B is {column.bits}, and DATA does not hold it as whole bytes: "
                    f"{requirement}, but {describe_spans(data_set)}"
                )
            data_set.repairs.append("$PnB is not whole bytes; rounded up")

    if fitting:
        chosen = fitting[0]
        if chosen.length != needed_bytes:
            data_set.repairs.append("DATA end is off by one byte")
    elif len({span.first for span in longer}) == 1:
        chosen = longer[0]
        data_set.repairs.append(SURPLUS)
    elif not longer and len({span.first for span in without_end}) == 1:
        chosen = without_end[0]
        data_set.repairs.append("DATA has no usable end; read $TOT events from its start")
    elif clear_of_text and not longer:
        found_bytes = max(
            max(min(span.length, data_set.length - span.first), 0) for span in clear_of_text
        )
        raise Refusal(
            f"is truncated: {requirement}, but DATA holds {found_bytes:,} "
            f"({describe_spans(data_set)})",
            COPY_AGAIN,
        )
    else:
        raise Refusal(f"DATA cannot be located: {requirement}, but {describe_spans(data_set)}")
    note_choice(data_set, chosen)
    return data_set.origin + chosen.first, n_events


def _has_useless_end(data_set: DataSet, span: Span, needed_bytes: int) -> bool:
    """Tell a wrong end from a truncated file: it leaves no DATA, or is a placeholder."""
    ends_with_file = data_set.length - (span.first + needed_bytes) in (0, CRC_BYTES)
    is_placeholder = span.last in (needed_bytes - 1, needed_bytes, LAST_HEADER_OFFSET)
    return span.length <= 1 or (is_placeholder and ends_with_file)


def _count_events(data_set: DataSet, columns: Sequence[StoredChannel], event_bytes: int) -> int:
    # FCS 2.0 lets a file leave $TOT out, but only $TOT can show whether odd widths are packed.
    if not data_set.keywords.get("$TOT") and not any(column.bits % 8 for column in columns):
        spans = data_spans(data_set)
        counts = {span.length // event_bytes for span in spans if span.length % event_bytes <= 1}
        # An end that leaves no DATA proves nothing while an event's bytes follow the start.
        is_empty = all(data_set.length - span.first < event_bytes + CRC_BYTES for span in spans)
        if len(counts) == 1 and (min(counts) > 0 or (counts == {0} and is_empty)):
            data_set.repairs.append("missing $TOT; counted the events in DATA")
            return counts.pop()
    return required_count(data_set.keywords, "$TOT")
