"""Open an FCS file, and read its events by ranges of rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cytoscale.fcs.channels import Channel, parse_channels
from cytoscale.fcs.fixed_width import FixedWidthData, fixed_width_data
from cytoscale.fcs.free_format import FreeFormatData, free_format_data
from cytoscale.fcs.keywords import real_number
from cytoscale.fcs.segments import find_data_set
from cytoscale.fcs.source import Refusal, opened
from cytoscale.fcs.spillover import Spillover, spillover_in
from cytoscale.locations import Location


@dataclass(frozen=True)
class FcsFile:
    """One data set of an FCS file. It holds no open handle, so it can be sent to a worker.

    `repairs` are fixed phrases, so that equal repairs can be counted over a study.
    """

    path: str
    keywords: Mapping[str, str] = field(repr=False)
    channels: tuple[Channel, ...]
    n_events: int
    data_sets: int
    repairs: tuple[str, ...]
    _data: FixedWidthData | FreeFormatData = field(repr=False)

    def read(self, start: int, stop: int) -> NDArray[np.float32]:
        """Return the rows `[start:stop]` as (events, channels), scaled but not compensated."""
        rows = range(self.n_events)[start:stop]
        events = np.empty((len(rows), len(self.channels)), np.float32)
        if rows:
            with opened(self.path) as file:
                self._data.fill(file, rows.start, events)
        return events

    def spillover(self) -> Spillover | None:
        """Return the file's matrix, or None if it has none; a malformed one is an `InputError`."""
        return spillover_in(self.path, self.keywords, self.channels)


def open_fcs(path: str | Location, data_set: int = 1) -> FcsFile:
    """Describe one data set of a file, counted from 1, and check that its events are all there."""
    with opened(str(path)) as file:
        segments, data_sets = find_data_set(file, data_set)
        keywords = segments.keywords
        repairs = segments.repairs
        if (mode := keywords.get("$MODE") or "L").upper() != "L":
            raise Refusal(
                f"$MODE is {mode!r:.40}, not L, so it holds histograms and no events",
                "Export the sample in list mode.",
            )
        channels, columns = parse_channels(keywords, repairs)
        data = (
            fixed_width_data(segments, columns)
            if all(column.bits for column in columns)
            else free_format_data(file, segments, columns)
        )
    if real_number(keywords.get("$TIMESTEP", "1")) is None:
        repairs.append("$TIMESTEP is not a number; ignored")
    distinct_repairs = tuple(dict.fromkeys(repairs))
    return FcsFile(str(path), keywords, channels, data.n_events, data_sets, distinct_repairs, data)
