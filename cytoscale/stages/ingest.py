"""`ingest`: a study's files into the cube. Samples that the store already holds are not reread."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import xxhash
from numpy.typing import NDArray

from cytoscale.errors import InputError, listing, raise_problems
from cytoscale.execution import Executor
from cytoscale.fcs import Channel, Spillover
from cytoscale.kernels.events import Extent, compensate
from cytoscale.schema import Ingest
from cytoscale.sheets import Panel, Source, Study, harmonise, read_study
from cytoscale.stages.info import describe_contents
from cytoscale.store import Block, CellArray, Draft, Store, fingerprint
from cytoscale.store.arrays import chunk_length
from cytoscale.store.origins import FILE_NAME, Origin, save_origins
from cytoscale.store.sheet import LOGICLE_COLUMNS, as_coordinate, as_text, coordinate_name
from cytoscale.store.store import blocks_of

log = logging.getLogger(__name__)

# What reading a sample's blocks tells: their extent, and a hash of each.
Reading = tuple[Extent, list[str]]


def run(store: Store, options: Ingest, executor: Executor) -> xr.Dataset:
    study = read_study(options.input, options.compensation, options.data_set)
    listed_in = _portable(options.input) if isinstance(options.input, str | Path) else ""
    origins = {name: _origin(study, name, listed_in, options) for name in study.sources}
    kept = {} if options.replace else _kept(store, origins, listed_in)
    origins = kept | origins

    tables = {"panel": _portable(options.panel), "aliases": _portable(options.aliases)}
    if kept:
        tables = {name: table or store.contents.attrs[name] for name, table in tables.items()}
    panel = harmonise(
        {
            name: [Channel(*fields) for fields in origin.channels]
            for name, origin in origins.items()
        },
        *(pd.DataFrame(table) if isinstance(table, dict) else table for table in tables.values()),
        {name: origin.keywords for name, origin in origins.items()},
    )
    origins = {name: o._replace(columns=list(panel.columns[name])) for name, o in origins.items()}
    sheet = _sheet(store, study, list(kept))

    def compute(draft: Draft) -> xr.Dataset:
        for note in (*study.notes, *panel.notes):
            log.warning("%s", note)
        counts = [
            store.n_cells[name] if name in kept else study.sources[name].n_events
            for name in origins
        ]
        n_cells = pd.Series(counts, sheet.index, "int64")
        if not n_cells.any():
            raise InputError(
                "None of the files holds an event. Check that they are the right ones."
            )
        read = [
            *tables.values(),
            _portable(options.compensation),
            *(o.listed_in for o in origins.values()),
        ]
        tables_read = sorted({path for path in read if path and isinstance(path, str)})
        contents = _describe_cube(sheet, panel, n_cells).assign_attrs(
            tables, tables_read=tables_read
        )
        _fill_cube(store, draft, executor, study, origins, contents)
        for name in [*map(str, contents.coords), "n_cells"]:
            draft.add_variable(name, contents[name])
        save_origins(origins, draft.file(FILE_NAME))
        return contents

    described = [sheet.to_json(), panel.table.to_json(double_precision=15), origins, tables]
    return store.produce("ingest", {"study": fingerprint(described)}, [], compute)


def describe(result: xr.Dataset) -> str:
    return describe_contents(result)


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    samples = result[[*result.attrs["sheet"], "n_cells"]].reset_coords().to_dataframe()
    panel = result["marker"].reset_coords().to_dataframe()
    return {
        "sample_summary": samples.reset_index(),
        "channels": panel.dropna(axis=1, how="all").reset_index(),
    }


def _portable(table: Any) -> Any:
    """Return a path or a DataFrame as JSON can hold it."""
    if isinstance(table, pd.DataFrame):
        return table.astype(object).fillna("").astype(str).rename(columns=str).to_dict("list")
    return table and str(Path(table).expanduser().resolve())


def _origin(study: Study, sample: str, listed_in: str, options: Ingest) -> Origin:
    source, applied = study.sources[sample], study.spillovers[sample]
    status = Path(source.path).stat()
    return Origin(
        path=str(source.path),
        stamp=[status.st_size, status.st_mtime_ns, options.data_set],
        listed_in=listed_in,
        keywords=dict(source.keywords),
        channels=[[channel.name, channel.label, channel.range] for channel in source.channels],
        columns=[],
        applied=applied and [list(applied.channels), applied.matrix.tolist()],
        repairs=list(source.repairs),
    )


def _kept(store: Store, listed: dict[str, Origin], listed_in: str) -> dict[str, Origin]:
    """Return the samples that other inputs added and that this one does not mention."""
    others = {
        name: origin
        for name, origin in store.origins.items()
        if not listed_in or origin.listed_in != listed_in
    }
    raise_problems(
        f"{store.path} already holds other files under these sample ids. Give the new files "
        "other ids in the sheet's `sample` column, or start the store afresh with --replace.",
        [
            f"{name} is {origin.path}, not {listed[name].path}."
            for name, origin in others.items()
            if name in listed and listed[name].path != origin.path
        ],
    )
    paths = {origin.path for origin in listed.values()}
    kept = {name: origin for name, origin in others.items() if origin.path not in paths}
    if kept:
        log.warning(
            "Keeping %d samples that this input does not list (%s). --replace drops them.",
            len(kept),
            listing(kept),
        )
    return kept


def _sheet(store: Store, study: Study, kept: list[str]) -> pd.DataFrame:
    """Return the kept samples' rows and then the study's, as text under their stored names."""
    sheet = study.samples.set_index("sample").rename(columns=coordinate_name)
    if sheet.columns.has_duplicates:
        repeated = sheet.columns[sheet.columns.duplicated()]
        raise InputError(f"Several sheet columns are named like {listing(repeated)}. Rename one.")
    if not kept:
        return sheet
    earlier = store.sheet.loc[kept].apply(as_text).assign(control=store.sheet["control"])
    return pd.concat([earlier, sheet]).fillna("")


def _describe_cube(sheet: pd.DataFrame, panel: Panel, n_cells: pd.Series) -> xr.Dataset:
    """Return the cube's coordinates, and room for what reading the events will tell."""
    coords = {"sample": ("sample", sheet.index.to_numpy(str))}
    coords |= {name: ("sample", as_coordinate(name, sheet[name])) for name in sheet}
    coords |= {name: ("marker", np.array(panel.table[name].tolist())) for name in panel.table}
    unknown = np.full((len(sheet), len(panel.table)), np.nan, np.float32)
    variables = {
        "n_cells": ("sample", n_cells.to_numpy()),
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


def _fill_cube(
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
    for position, (name, origin) in enumerate(origins.items()):
        old = store.origins.get(name)
        if old is None or not old.same_events(origin):
            readers[name] = _FromFile(study.sources[name], study.spillovers[name])
            continue
        old_position = store.sheet.index.get_loc(name)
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
    for name, (extent, hashes) in readings.items():
        position = n_cells.index.get_loc(name)
        found["lowest"][position, columns[name]] = extent.lowest
        found["highest"][position, columns[name]] = extent.highest
        found["n_broken"][position] = extent.broken
        found["checksum"][position] = fingerprint([hashes, columns[name]])

    named = ["sample", "checksum", "marker", "modelled", "transform", "cofactor", *LOGICLE_COLUMNS]
    cells = fingerprint([contents[name].to_numpy().tolist() for name in named])
    contents.attrs |= {"shape": list(draft.shape), "chunk": draft.chunk, "cells": cells}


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
