"""The values that a gate file means by a channel, as sums of the cube's columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.data.source_files import applied_matrix, channels_of
from cytoscale.errors import InputError
from cytoscale.fcs import Spillover
from cytoscale.fcs.exported_keywords import APPLIED_SPILLOVER
from cytoscale.fcs.keywords import real_number
from cytoscale.fcs.spillover import spillover_in
from cytoscale.inputs.matrices import method_of
from cytoscale.store.origins import Origin

AS_STORED = "stored"  # in place of a matrix, for gates that were drawn on an export
SAME_WEIGHT = 3e-8  # half of float32's precision; workspaces round their copy of a file's matrix


class Mix(NamedTuple):
    """A weighted sum of the cube's columns."""

    columns: tuple[int, ...]
    weights: tuple[float, ...]


@dataclass
class Channels:
    """One sample's channels."""

    origin: Origin
    matrices: dict[str, Any]
    time_columns: list[int]  # of the cube; some instruments have another name for time

    def __post_init__(self) -> None:
        self.names = [name for name, *_ in self.origin.channels]
        self._mixes: dict[tuple[str, str], Mix] = {}
        self._unmixed: dict[str, NDArray[np.float64]] = {}

    def mix(self, channel: str, matrix: str, time_gain: float | None) -> Mix:
        """Return a channel with ingest's matrix undone, and then this one applied.

        Time is multiplied by `time_gain`, or else by $TIMESTEP.
        """
        place = self._find(channel)
        if place is not None:
            column = self.origin.columns[place]
            is_called_time = self.names[place].lower() == "time"
            if is_called_time or (time_gain and column in self.time_columns):
                tick = time_gain or real_number(self.origin.keywords.get("$TIMESTEP", "")) or 1
                return Mix((column,), (tick,))
        if (channel, matrix) not in self._mixes:
            weights = self._weights(channel, matrix)
            # Where the two matrices are the same, that leaves the stored column itself.
            rounded = weights.round()
            if np.abs(weights - rounded).max() < SAME_WEIGHT and rounded.any():
                weights = rounded
            places = np.flatnonzero(weights)
            columns = tuple(self.origin.columns[place] for place in places)
            self._mixes[channel, matrix] = Mix(columns, tuple(weights[places].tolist()))
        return self._mixes[channel, matrix]

    def is_stored(self, channel: str, matrix: str) -> bool:
        """Tell whether the store can give a channel. Only inversion can be reversed."""
        applied = self.origin.applied
        if not (applied and method_of(applied)) or matrix == AS_STORED:
            return True
        place = self._find(channel)
        dyes, detectors, _ = self._matrix(matrix)
        is_remixed = channel in dyes or place in map(self._find, detectors)
        is_overwritten = place is not None and self.names[place] in applied[0]
        return place is not None and not is_remixed and not is_overwritten

    def _find(self, channel: str) -> int | None:
        for spellings in self._spellings:
            if spellings.count(channel.strip()) == 1:
                return spellings.index(channel.strip())
        return None

    @cached_property
    def _spellings(self) -> list[list[str]]:
        # FlowJo writes a slash as an underscore.
        labels = [label for _, label, _ in self.origin.channels]
        slashless_names = [name.replace("/", "_") for name in self.names]
        slashless_labels = [label.replace("/", "_") for label in labels]
        return [self.names, slashless_names, labels, slashless_labels]

    def _place(self, channel: str) -> int:
        place = self._find(channel)
        if place is None:
            raise InputError(f"the channel {channel!r} is not in the FCS file")
        return place

    def _weights(self, channel: str, matrix: str) -> NDArray[np.float64]:
        if matrix == AS_STORED:
            return np.eye(len(self.names))[self._place(channel)]
        dyes, detectors, rows = self._matrix(matrix)
        if channel in dyes:
            return self._unmix(matrix)[:, dyes.index(channel)]
        place = self._place(channel)
        # A channel outside the matrix can be read even if the sample lacks one of the detectors.
        compensated = [self._find(detector) for detector in detectors[: len(rows)]]
        if place in compensated:
            return self._unmix(matrix)[:, compensated.index(place)]
        return self._uncompensated[:, place]

    def _matrix(self, key: str) -> list:
        return self._file_matrix if key == "FCS" else self.matrices.get(key, [[], [], []])

    def _unmix(self, matrix: str) -> NDArray[np.float64]:
        """Return (stored channels, dyes)."""
        if matrix not in self._unmixed:
            _, detectors, rows = self._matrix(matrix)
            places = [self._place(detector) for detector in detectors]
            self._unmixed[matrix] = self._uncompensated[:, places] @ np.linalg.pinv(rows)
        return self._unmixed[matrix]

    @cached_property
    def _uncompensated(self) -> NDArray[np.float64]:
        """(stored channels, channels as measured)."""
        undo = np.eye(len(self.names))
        if applied := applied_matrix(self.origin) or self._before_export:
            places = [self.names.index(name) for name in applied.channels]
            undo[np.ix_(places, places)] = applied.matrix
        return undo

    @property
    def _before_export(self) -> Spillover | None:
        """The matrix that a file which cytoscale exported has had applied already."""
        return self._spillover_in({"$SPILLOVER": self.origin.keywords.get(APPLIED_SPILLOVER, "")})

    @cached_property
    def _file_matrix(self) -> list:
        """The file's own matrix. Without one, Gating-ML means uncompensated values."""
        found = self._spillover_in(self.origin.keywords) or self._before_export
        return [[], list(found.channels), found.matrix] if found else [[], [], []]

    def _spillover_in(self, keywords: Mapping[str, str]) -> Spillover | None:
        return spillover_in(self.origin.path, keywords, channels_of(self.origin))
