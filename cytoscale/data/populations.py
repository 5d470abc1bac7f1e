"""Populations in each sample. Each kind gives `count`, and the `row` of a `MedianTable`.

`whole` is the number of cells that a count is a share of.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.cell_columns import CellColumn
from cytoscale.data.cluster_rules import ClusterGate
from cytoscale.data.gates import Mask, read_masks
from cytoscale.data.values import Values, lacking, transform_of, values_of
from cytoscale.execution import Executor
from cytoscale.kernels.medians import (
    Medians,
    Sorted,
    merge,
    rows_by_label,
    sort_populations,
    summarise,
)
from cytoscale.kernels.transform import Cells
from cytoscale.store import Block, CellArray, Store
from cytoscale.store.large_arrays import slabs_of

STATISTICS = Medians._fields[1:]  # of each marker in a population
# Each population's rows among a block's usable cells, given which of the block's rows are usable.
RowFinder = Callable[[Block, NDArray[np.bool_]], Sequence[NDArray[np.intp]]]
# Of some cells: each population's count, and the values of those whose medians are wanted.
PopulationSums = tuple[NDArray[np.int64], list[Sorted]]


@dataclass(frozen=True)
class MarkerReader:
    """Values, and further markers to take medians of. A cell is usable without the latter."""

    values: Values
    further: Values | None

    @classmethod
    def of(cls, store: Store, values: Values, markers: Sequence[str]) -> "MarkerReader":
        further = [marker for marker in markers if marker not in values.markers]
        if not further:
            return cls(values, None)
        transform = transform_of(store.panel.loc[further])
        return cls(values, values_of(store, values.kind, further, transform))

    @property
    def markers(self) -> list[str]:
        return self.values.markers + (self.further.markers if self.further else [])

    def read(self, block: Block) -> tuple[Cells, Cells, NDArray[np.bool_]]:
        """Return the usable cells' values, the same with the further markers, and their rows."""
        if not self.further:
            cells, usable = self.values.read(block)
            return cells, cells, usable
        events = self.values.array.read(block)
        gate = self.values.gate
        usable = gate.read(block) if gate else np.ones(block.n_cells, bool)
        events = events[usable] if gate else events
        cells, is_finite = self.values.cells_of(events)
        usable[np.flatnonzero(usable)] = is_finite
        further = self.further.transform.forward(events.take(self.further.columns, axis=1))
        return cells, np.hstack([cells, further[is_finite]]), usable


def packed_medians(populations: Sequence[Sorted], fewest: int) -> NDArray[np.float32]:
    """Return (populations of at least `fewest` cells, STATISTICS, markers)."""
    found = summarise(populations)
    is_kept = found.count >= fewest
    return np.stack([statistic[is_kept] for statistic in found[1:]], axis=1)


class MedianTable:
    """The medians of those populations of each sample that have `fewest` cells or more.

    Of small samples, that is a small part. Row 0 is NaN, and stands for all the others.
    """

    def __init__(self, markers: list[str], fewest: int) -> None:
        self.markers = markers
        self.fewest = fewest
        self._blank = np.full((len(STATISTICS), len(markers)), np.nan, np.float32)
        self._content = bytearray(self._blank.tobytes())  # unlike an array, it grows in place
        self._n_rows = 1

    def add(self, counts: NDArray[np.int64], packed: NDArray[np.float32]) -> NDArray[np.int32]:
        """Add the medians of those of `counts` that are enough. Return the row of each count."""
        rows = np.zeros(counts.shape, np.int32)
        rows[counts >= self.fewest] = self._n_rows + np.arange(len(packed))
        self._n_rows += len(packed)
        self._content += packed.tobytes()
        return rows

    def add_stored(self, clusters: xr.Dataset) -> NDArray[np.int32]:
        """Add the medians in a result of `assign`. Return their rows, by sample and cluster."""
        counts = clusters["count"].to_numpy()
        columns = clusters.indexes["marker"].get_indexer(self.markers)
        rows = np.zeros(counts.shape, np.int32)
        for samples in slabs_of(clusters["median"].shape, clusters["median"].dtype):
            is_kept = counts[samples] >= self.fewest
            slabs = (clusters.variables[name][samples].to_numpy() for name in STATISTICS)
            packed = np.stack([slab[is_kept] for slab in slabs], axis=1)
            rows[samples] = self.add(counts[samples], packed[..., columns])
        return rows

    def medians(self, counts: NDArray[np.int64], rows: NDArray[np.int32]) -> Medians:
        """Return the medians in these rows, uncopied. Nothing can be added afterwards."""
        table = np.frombuffer(self._content, np.float32).reshape(self._n_rows, *self._blank.shape)
        views: list[Any] = [_InRows(statistic, rows) for statistic in table.swapaxes(0, 1)]
        return Medians(counts, *views)


@dataclass(frozen=True)
class _InRows:
    """Stands for an array of (samples, populations, markers) that is indexed along all three."""

    table: NDArray[np.float32]  # (rows, markers)
    rows: NDArray[np.int32]  # (samples, populations)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.rows.shape, self.table.shape[1])

    def __getitem__(self, places: tuple[NDArray, NDArray, NDArray]) -> NDArray[np.float32]:
        samples, populations, markers = places
        return self.table[self.rows[samples, populations], markers]


@dataclass(frozen=True)
class PopulationCounter:
    """Measures populations in some samples."""

    store: Store
    reader: MarkerReader
    samples: list[str]
    executor: Executor
    table: MedianTable  # which takes the medians

    def clusters(self, labels: CellArray, n_clusters: int) -> xr.Dataset:
        return self._measure(partial(_in_clusters, labels, n_clusters), n_clusters)[0]

    def cluster_gates(self, labels: CellArray, gates: list[ClusterGate]) -> xr.Dataset:
        members = np.array([gate.members for gate in gates])
        found, _ = self._measure(partial(_in_sets, labels, members), len(gates))
        return labelled(found, "gate", [g.label for g in gates], [g.rule for g in gates])

    def cell_gates(self, gates: list[Mask], parents: list[Mask | None]) -> xr.Dataset:
        """Return gates of the store, each as a share of its parent, as cytometrists count them."""
        masks = list(dict.fromkeys([*gates, *filter(None, parents)]))
        found, counts = self._measure(partial(_in_gates, masks), len(gates), len(masks) + 1)
        whole = counts[:, [masks.index(parent) if parent else -1 for parent in parents]]
        whole[np.transpose([self.store.sheet.index.isin(gate.lacking) for gate in gates])] = 0
        paths = [gate.path for gate in gates]
        return labelled(found, "cell gate", paths, paths).assign(
            whole=(("sample", "population"), whole),
            parent=("population", [parent.path if parent else "" for parent in parents]),
        )

    def cell_types(
        self, types: CellArray, members: NDArray[np.bool_], wholes: NDArray[np.bool_]
    ) -> tuple[xr.Dataset, NDArray[np.int64]]:
        """Measure the sets of types in `members`, and count those in `wholes`. A row is a set."""
        rows = partial(_in_sets, types, np.vstack([members, wholes]))
        found, counts = self._measure(rows, len(members), len(members) + len(wholes))
        return found, counts[:, len(members) :]

    def labels(self, column: CellColumn) -> xr.Dataset:
        """Return each of a variable's labels, as a share of the cells that have one."""
        members = partial(_with_labels, column.array, np.array(list(column.labels)))
        found, _ = self._measure(members, len(column.labels))
        names = [f"{column.name}={label}" for label in column.labels.values()]
        found = labelled(found, "label", names, names)
        return found.assign(whole=found["count"].sum("population").broadcast_like(found["count"]))

    def _measure(
        self, members: RowFinder, size: int, n_counted: int = 0
    ) -> tuple[xr.Dataset, NDArray[np.int64]]:
        """Return the first `size` populations, and (samples, `n_counted`) counts of all."""
        work = partial(_sort_block, self.reader, members, size)
        blocks = self.store.blocks(self.samples)
        samples = self.store.sheet.index
        columns = [self.reader.markers.index(marker) for marker in self.table.markers]
        is_lacking = lacking(self.store, self.reader.values.kind)[self.table.markers].to_numpy(bool)
        counts = np.zeros((len(samples), max(size, n_counted)), np.int64)
        rows = np.zeros((len(samples), size), np.int32)

        def receive(sample: str, found: tuple[NDArray, NDArray]) -> None:
            place = samples.get_loc(sample)
            counts[place], packed = found
            packed = np.where(is_lacking[place], np.nan, packed[..., columns])
            rows[place] = self.table.add(counts[place, :size], packed)

        finish = partial(_finish, self.table.fewest)
        self.executor.stream_per_sample("Gating", work, blocks, _combine, finish, receive)
        return by_population(samples, counts[:, :size], rows), counts


def by_population(samples: pd.Index, counts: NDArray, rows: NDArray) -> xr.Dataset:
    dimensions = ("sample", "population")
    variables = {"count": (dimensions, counts), "row": (dimensions, rows)}
    return xr.Dataset(variables, coords={"sample": samples})


def labelled(found: xr.Dataset, kind: str, labels: list[str], names: list[str]) -> xr.Dataset:
    return found.assign_coords(population=labels).assign(
        name=("population", names),
        kind=("population", [kind] * len(labels)),
        parent=("population", [""] * len(labels)),
    )


def _in_clusters(labels: CellArray, n_clusters: int, block: Block, usable: NDArray) -> list:
    return rows_by_label(labels.read(block)[usable] - 1, n_clusters)


def _with_labels(array: CellArray, codes: NDArray, block: Block, usable: NDArray) -> list:
    values = array.read(block)[usable]
    places = np.where(values == -1, len(codes), np.searchsorted(codes, values))
    return rows_by_label(places, len(codes) + 1)[:-1]


def _in_sets(labels: CellArray, members: NDArray, block: Block, usable: NDArray) -> list:
    """`members` is (sets, labels). Labels count from 1, and a cell without one is in no set."""
    places = np.maximum(labels.read(block)[usable], 0)
    unlabelled, *by_label = rows_by_label(places, 1 + members.shape[1])
    return [np.concatenate([unlabelled[:0], *compress(by_label, row)]) for row in members]


def _in_gates(masks: list[Mask], block: Block, usable: NDArray) -> list:
    """The last population is all of the cells."""
    return list(map(np.flatnonzero, np.vstack([read_masks(masks, block), usable])[:, usable]))


def _sort_block(
    reader: MarkerReader, members: RowFinder, size: int, block: Block
) -> PopulationSums:
    _, cells, usable = reader.read(block)
    rows = members(block, usable)
    return np.array([len(own) for own in rows]), sort_populations(cells, rows[:size])


def _combine(first: PopulationSums, second: PopulationSums) -> PopulationSums:
    return first[0] + second[0], merge(first[1], second[1])


def _finish(fewest: int, _: str, sums: PopulationSums) -> tuple[NDArray, NDArray]:
    counts, populations = sums
    return counts, packed_medians(populations, fewest)
