"""ASCII DATA whose values are separated by white space or commas ($PnB is *)."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from cytoscale.fcs.channels import StoredChannel
from cytoscale.fcs.keywords import required_count
from cytoscale.fcs.locate import SURPLUS, data_spans, describe_spans, is_clear_of_text, note_choice
from cytoscale.fcs.scale import scale_into
from cytoscale.fcs.segments import DataSet, Span
from cytoscale.fcs.source import COPY_AGAIN, Refusal, read_at

PIECE_BYTES = 2**17
_TO_SPACES = bytes.maketrans(b",\t\n\r\v\f\0", b" " * 7)


@dataclass(frozen=True)
class FreeFormatData:
    """Values have no fixed place, so DATA is indexed once, in pieces that end between values."""

    columns: tuple[StoredChannel, ...]
    n_events: int
    offsets: list[int]  # of each piece, then of the end
    values_before: list[int]  # how many values precede each offset

    def fill(self, file: BinaryIO, start: int, out: NDArray[np.float32]) -> None:
        """Fill `out` with the scaled events from `start` on."""
        n_channels = len(self.columns)
        rows = max(PIECE_BYTES // n_channels, 1)
        for row in range(0, len(out), rows):
            block = out[row : row + rows]
            stored = self._values(file, (start + row) * n_channels, block.size)
            scale_into(block, stored.reshape(block.shape), self.columns)

    def _values(self, file: BinaryIO, first: int, count: int) -> NDArray[np.float64]:
        words: list[bytes] = []
        piece = bisect_right(self.values_before, first) - 1
        skip = first - self.values_before[piece]
        while self.values_before[piece] < first + count:
            begin, end = self.offsets[piece : piece + 2]
            words += read_at(file, begin, end - begin).translate(_TO_SPACES).split()
            piece += 1
        try:
            return np.fromiter(map(float, words[skip:]), np.float64, count)
        except ValueError as error:
            raise Refusal(f"$DATATYPE is A, but DATA holds other text ({error!s:.80})") from None


def free_format_data(
    file: BinaryIO, data_set: DataSet, columns: tuple[StoredChannel, ...]
) -> FreeFormatData:
    if any(column.bits for column in columns):
        raise Refusal("$PnB is * for some channels and a fixed width for others")
    n_events = required_count(data_set.keywords, "$TOT")
    n_needed = n_events * len(columns)
    indexes = {
        span: _index(file, data_set, span)
        for span in data_spans(data_set)
        # A span that the file cuts short may end in the middle of a number.
        if is_clear_of_text(data_set, span.first, span.length) and span.last <= data_set.length
    }
    n_values = {span: values_before[-1] for span, (_, values_before) in indexes.items()}
    if n_needed == 0:
        if any(n_values.values()):
            data_set.repairs.append(SURPLUS)
        return FreeFormatData(columns, 0, [], [])

    fitting = [span for span in n_values if n_values[span] == n_needed]
    longer = [span for span in n_values if n_values[span] > n_needed]
    requirement = f"$TOT {n_events:,} events of {len(columns):,} channels need {n_needed:,} values"
    if fitting:
        # Two spans with one count differ by padding, or else the shorter cuts a number.
        chosen = max(fitting, key=lambda span: span.length)
    elif len({span.first for span in longer}) == 1:
        chosen = max(longer)
        data_set.repairs.append(SURPLUS)
    elif longer:
        raise Refusal(f"DATA cannot be located: {requirement}, but {describe_spans(data_set)}")
    else:
        found = (
            f"DATA holds {max(n_values.values()):,}" if n_values else "DATA is not all in the file"
        )
        raise Refusal(
            f"is truncated: {requirement}, but {found} ({describe_spans(data_set)})", COPY_AGAIN
        )
    note_choice(data_set, chosen)
    return FreeFormatData(columns, n_events, *indexes[chosen])


def _index(file: BinaryIO, data_set: DataSet, span: Span) -> tuple[list[int], list[int]]:
    offsets = [data_set.origin + span.first]
    values_before = [0]
    end = data_set.origin + min(span.last + 1, data_set.length)
    while (offset := offsets[-1]) < end:
        piece = read_at(file, offset, min(PIECE_BYTES, end - offset)).translate(_TO_SPACES)
        if offset + len(piece) < end:
            piece = piece[: piece.rfind(b" ") + 1]
        if not piece:
            raise Refusal(
                f"$PnB is *, but DATA has no separator for {PIECE_BYTES:,} bytes "
                f"from byte {offset:,}"
            )
        offsets.append(offset + len(piece))
        values_before.append(values_before[-1] + len(piece.split()))
    return offsets, values_before
