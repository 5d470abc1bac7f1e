"""Filling the cube, from files and from what the store already holds."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
import xxhash
from numpy.typing import NDArray

from cytoscale.errors import raise_problems
from cytoscale.execution import Executor
from cytoscale.fcs import Spillover
from cytoscale.kernels.events import Extent, compensate
from cytoscale.sheets import Panel, Source, Study
from cytoscale.sheets.samples import stamp_of
from cytoscale.store import Block, CellArray, Draft, Store, fingerprint
from cytoscale.store.arrays import chunk_length
from cytoscale.store.origins import Origin
from cytoscale.store.sheet import LOGICLE_COLUMNS, as_coordinate
from cytoscale.store.store import blocks_of

# What reading a sample's blocks tells: their extent, and a hash of each.
Reading = tuple[Extent, list[str]]


def describe_cube(sheet: pd.DataFrame, panel: Panel, n_cells: list[int]) -> xr.Dataset:
    """Return the cube's coordinates, and room for what reading the events will tell."""
    coords = {"sample": ("sample", sheet.index.to_numpy(str))}
    coords |= {name: ("sample", as_coordinate(name, sheet[name])) for name in sheet}
    coords |= {name: ("marker", np.array(panel.table[name].tolist())) for name in panel.table}
    unknown = np.full((len(sheet), len(panel.table)), np.nan, np.float32)
    variables = {
        "n_cells": ("sample", np.array(n_cells, np.int64)),
        "n_broken": ("sample", np.zeros(len(sheet), np.int64)),
        "checksum": ("sample", np.zeros(len(sheet), "U32")),
        "lowest": (("sample", "marker"), unknown),
        "highest": (("sample", "marker"), unknown.copy()),
    }
    return xr.Dataset(variables, coords, {"sheet": list(sheet.columns)})


@dataclass(frozen=True)
class _FromFile:
    source: Source
    applied: Spillover | None

    def read(self, block: Block) -> NDArray[np.float32]:
        events = self.source.read(block.start, block.stop)
        if self.applied:
            names = [channel.name for channel in self.source.channels]
            compensate(events, [names.index(n) for n in self.applied.channels], self.applied.matrix)
        return events


@dataclass(frozen=True)
class _FromCube:
    """A stored sample whose channels move to other columns. Its file may be long gone."""

    array: CellArray
    position: int
    columns: list[int]

    def read(self, block: Block) -> NDArray[np.float32]:
        return self.array.read(block._replace(position=self.position)).take(self.columns, axis=1)


def fill_cube(
    store: Store,
    draft: Draft,
    executor: Executor,
    study: Study,
    origins: dict[str, Origin],
    contents: xr.Dataset,
) -> None:
    """Write `intensity`, and complete `contents` with what the events tell."""
    n_cells, n_markers = contents["n_cells"].to_series(), contents.sizes["marker"]
    found = {
        name: contents[name].to_numpy() for name in ("lowest", "highest", "n_broken", "checksum")
    }
    readers: dict[str, _FromFile | _FromCube] = {}
    # By address, so that a sample may be renamed without its file.
    stored = {old.address: (place, old) for place, old in enumerate(store.origins.values())}
    for position, (name, origin) in enumerate(origins.items()):
        old_position, old = stored.get(origin.address, (0, None))
        if old is None or (old.stamp, old.applied) != (origin.stamp, origin.applied):
            readers[name] = _FromFile(study.sources[name], study.spillovers[name])
            continue
        if (old.columns, len(store.panel)) != (origin.columns, n_markers):
            readers[name] = _FromCube(store.array("intensity"), old_position, old.columns)
            continue
        draft.carry("intensity", old_position, position)
        for variable, array in found.items():
            array[position] = store.contents.variables[variable].data[old_position]

    draft.shape = (len(n_cells), int(n_cells.max()), n_markers)
    draft.chunk = draft.chunk if draft.carried else chunk_length(n_cells.to_numpy())
    intensity = draft.cell_array("intensity", "float32", per_marker=True)
    columns = {name: origins[name].columns for name in readers}
    work = partial(_ingest_block, readers, columns, intensity, n_markers)
    readings = executor.per_sample("Ingesting", work, blocks_of(n_cells, readers), _join)
    _check_unchanged([origins[n] for n, r in readers.items() if isinstance(r, _FromFile)])
    for name, (extent, hashes) in readings.items():
        position = n_cells.index.get_loc(name)
        found["lowest"][position, columns[name]] = extent.lowest
        found["highest"][position, columns[name]] = extent.highest
        found["n_broken"][position] = extent.broken
        found["checksum"][position] = fingerprint(hashes)

    def listed(*names: str) -> list:
        return [contents[name].to_numpy().tolist() for name in names]

    places = [origin.columns for origin in origins.values()]
    events = fingerprint([*listed("sample", "checksum", "marker"), places])
    cells = fingerprint([events, *listed("modelled", "transform", "cofactor", *LOGICLE_COLUMNS)])
    contents.attrs |= {"events": events, "cells": cells}
    contents.attrs |= {"shape": list(draft.shape), "chunk": draft.chunk}


def _check_unchanged(read: list[Origin]) -> None:
    changed = {origin.path for origin in read if stamp_of(origin.path) != origin.stamp}
    raise_problems(
        "These files changed while they were being read. Let whatever is writing them finish, "
        "then run again.",
        sorted(changed),
    )


def _ingest_block(
    readers: dict[str, _FromFile | _FromCube],
    columns: dict[str, list[int]],
    intensity: CellArray,
    n_markers: int,
    block: Block,
) -> Reading:
    events = placed = readers[block.sample].read(block)
    if columns[block.sample] != list(range(n_markers)):
        channel_of = np.full(n_markers, -1)
        channel_of[columns[block.sample]] = range(events.shape[1])
        placed = events.take(channel_of, axis=1)
        placed[:, channel_of < 0] = np.nan
    intensity.write(block, placed)
    return Extent.of(events), [xxhash.xxh3_128_hexdigest(events.data)]


def _join(first: Reading, second: Reading) -> Reading:
    return first[0].join(second[0]), first[1] + second[1]
