"""What an export of cells holds: their values, and the results that exist for each."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.cell_columns import CellColumn, current_columns, unused_names
from cytoscale.data.layers import choose_layer, layer_array
from cytoscale.data.values import corrected, unmeasured, unstained
from cytoscale.store import Block, CellArray, Store, by_sample
from cytoscale.verbs.export.gate_columns import GateColumns
from cytoscale.verbs.export.options import Export

POPULATIONS = {"population": "rising", "falling_population": "falling"}  # and their directions


@dataclass(frozen=True)
class ExportedColumns:
    """The cube of the chosen values, and the per-cell results by name."""

    layer: str
    values: CellArray
    results: list[CellColumn]
    gates: GateColumns
    explanation: str  # the id of the result of `explain`, if there is one
    labels: dict[str, str]  # for the column of each population that is not confirmed

    @classmethod
    def of(cls, store: Store, options: Export) -> "ExportedColumns":
        layer = choose_layer(store, options.values)
        values = layer_array(store, layer)
        results = current_columns(store, options.name)
        populations = (column for column in results if column.name in POPULATIONS)
        explanation_id = next((column.array.result for column in populations), "")
        labels = _population_labels(store.load(explanation_id)) if explanation_id else {}
        return cls(layer, values, results, GateColumns.of(store, options), explanation_id, labels)

    @property
    def names(self) -> list[str]:
        return unused_names([*(column.name for column in self.results), *self.gates.names], [])

    @property
    def categorical(self) -> list[CellColumn]:
        """The results whose numbers are codes for names."""
        return [column for column in self.results if column.names]

    def read_results(self, block: Block) -> list[NDArray]:
        """Return a column for each of `names`."""
        return [column.array.read(block) for column in self.results] + self.gates.columns(block)

    def read(self, block: Block, columns: list[int]) -> NDArray[np.float32]:
        """Return these columns of the cube, followed by the results, for the cells in the gate."""
        events = self.values.read(block)
        if columns != list(range(events.shape[1])):
            events = events.take(columns, axis=1)
        if results := [column[:, None] for column in self.read_results(block)]:
            events = np.concatenate([events, *results], axis=1, dtype=np.float32)
        return events[self.gates.rows(block)]


def _population_labels(explanation: xr.Dataset) -> dict[str, str]:
    confirmed = explanation["confirmed"].to_series()
    return {
        column: f"{column} (not confirmed)"
        for column, direction in POPULATIONS.items()
        if not confirmed[direction]
    }


def corrections_of(store: Store, layer: str) -> pd.DataFrame:
    """Return a row for each sample and measured marker, saying what batch correction did to it."""
    flags = {"corrected": corrected(store, layer), "unstained": unstained(store)}
    table = pd.DataFrame({name: flag.stack() for name, flag in flags.items()})
    table = table[~unmeasured(store).to_numpy().ravel()]
    return table.rename_axis(["sample", "marker"]).reset_index()


def blocks_by_sample(store: Store, samples: list[str]) -> list[list[Block]]:
    """Return each sample's blocks, which are none if it has no cells."""
    groups = by_sample(store.blocks(samples))
    return [groups.get(sample, []) for sample in samples]
