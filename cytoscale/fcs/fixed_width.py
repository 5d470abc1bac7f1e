"""DATA in which every event takes the same number of bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from cytoscale.fcs.channels import StoredChannel
from cytoscale.fcs.keywords import bad_keyword, whole_number
from cytoscale.fcs.locate import locate_events
from cytoscale.fcs.scale import scale_into
from cytoscale.fcs.segments import DataSet
from cytoscale.fcs.source import Refusal, read_at, read_into

# Small enough to stay in cache between the passes over a block.
BLOCK_BYTES = 2**19


@dataclass(frozen=True)
class FixedWidthData:
    columns: tuple[StoredChannel, ...]
    n_events: int
    offset: int
    byte_order: str  # NumPy's "<" or ">"

    def fill(self, file: BinaryIO, start: int, out: NDArray[np.float32]) -> None:
        """Fill `out` with the scaled events from `start` on."""
        event_bytes = sum(column.width for column in self.columns)
        offset = self.offset + start * event_bytes
        is_native = np.dtype(f"{self.byte_order}f4").isnative
        if is_native and all(
            column.kind == "F" and not column.is_scaled for column in self.columns
        ):
            read_into(file, offset, out.data)
            return
        alike = groupby(self.columns, lambda column: (column.kind, column.width))
        runs = [list(run) for _, run in alike]
        block_rows = max(BLOCK_BYTES // event_bytes, 256)
        for row in range(0, len(out), block_rows):
            block = out[row : row + block_rows]
            content = read_at(file, offset + row * event_bytes, len(block) * event_bytes)
            events = np.frombuffer(content, np.uint8).reshape(len(block), event_bytes)
            for run in runs:
                run_bytes = len(run) * run[0].width
                stored = _decode(events[:, :run_bytes], run, self.byte_order)
                scale_into(block[:, : len(run)], stored, run)
                events = events[:, run_bytes:]
                block = block[:, len(run) :]


def fixed_width_data(data_set: DataSet, columns: tuple[StoredChannel, ...]) -> FixedWidthData:
    order_matters = any(column.kind != "A" and column.width > 1 for column in columns)
    byte_order = _byte_order(data_set.keywords) if order_matters else "<"
    offset, n_events = locate_events(data_set, columns)
    return FixedWidthData(columns, n_events, offset, byte_order)


def _byte_order(keywords: Mapping[str, str]) -> str:
    places = [whole_number(place) for place in keywords.get("$BYTEORD", "").split(",", 8)]
    rising = list(range(1, len(places) + 1))
    if len(places) < 2 or places not in (rising, rising[::-1]):
        raise bad_keyword(keywords, "$BYTEORD", "rising (1,2,3,4) or falling (4,3,2,1)")
    return "<" if places == rising else ">"


def _decode(raw: NDArray[np.uint8], run: Sequence[StoredChannel], byte_order: str) -> NDArray:
    """Turn (events, bytes) into (events, columns), for neighbouring columns stored alike."""
    kind = run[0].kind
    width = run[0].width
    if kind == "A":
        try:
            return raw.view(f"S{width}").astype(np.float64)
        except ValueError as error:
            raise Refusal(f"$DATATYPE is A, but DATA holds other text ({error})") from None
    if kind != "I":
        return raw.view(f"{byte_order}f{width}")
    machine_width = 1 << (width - 1).bit_length()
    if width < machine_width:
        padded = np.zeros((len(raw), len(run) * machine_width), np.uint8)
        leading_zeros = 0 if byte_order == "<" else machine_width - width
        for byte in range(width):
            padded[:, leading_zeros + byte :: machine_width] = raw[:, byte::width]
        raw = padded
    masks = np.array([column.mask for column in run], f"u{machine_width}")
    return raw.view(f"{byte_order}u{machine_width}") & masks
