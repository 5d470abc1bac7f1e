"""Filling the cube, from files and from what the store already holds."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.errors import InputError, raise_problems
from cytoscale.execution import Executor
from cytoscale.execution.preflight import check_files
from cytoscale.inputs.panel import Panel
from cytoscale.inputs.sources import Source, open_source
from cytoscale.kernels.events import Extent
from cytoscale.locations import begin_sync, each, location, stamp_of
from cytoscale.store import Block, CellArray, Draft, Store, fingerprint
from cytoscale.store.arrays import blocks_of, chunk_length
from cytoscale.store.checkpoints import recall, remember
from cytoscale.store.event_hashes import events_hash
from cytoscale.store.layout import RAW_ARRAY
from cytoscale.store.origins import Origin
from cytoscale.store.sheet import LOGICLE_COLUMNS, MARKER_CLASS, as_coordinate
from cytoscale.verbs.ingest.readers import FromFile, FromStore
from cytoscale.verbs.ingest.stored_samples import StoredSamples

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


class _Job(NamedTuple):
    reader: FromFile | FromStore
    columns: list[int]
    number: int  # a hash of all that decides the sample's chunks


def fill_cube(
    store: Store,
    draft: Draft,
    executor: Executor,
    stored_samples: StoredSamples,
    sources: dict[str, Source],
    origins: dict[str, Origin],
    contents: xr.Dataset,
) -> dict[str, FromStore]:
    """Write `intensity`, add what the events tell to `contents`, and say where each sample is."""
    n_cells = contents["n_cells"].to_series()
    n_markers = contents.sizes["marker"]
    statistics = {
        name: contents[name].to_numpy() for name in ("lowest", "highest", "n_broken", "checksum")
    }
    damaged = {damage.sample for damage in store.damage("ingest")} if store.records else set()
    # Chunks can stay as they are if their columns do, but can serve one sample only.
    reusable = {name for name in store.stored_samples if len(store.panel) == n_markers}
    readers: dict[str, FromFile | FromStore] = {}
    written = {}
    for position, (name, origin) in enumerate(origins.items()):
        # By address, so that a sample may be renamed without its file.
        stored = stored_samples.by_address.get(origin.address)
        in_cube = stored is not None and stored is store.stored_samples.get(stored.name)
        if (
            stored is None
            or not stored.origin.reads_as(origin)
            or (in_cube and stored.name in damaged)
        ):
            readers[name] = FromFile(sources.get(name) or _reopened(origin), origin.applied)
        elif in_cube and stored.name in reusable and stored.origin.columns == origin.columns:
            reusable.remove(stored.name)
            draft.gather(RAW_ARRAY, position, stored.array, stored.position)
            written[name] = FromStore(stored.array, stored.position, origin.columns)
            for variable, array in statistics.items():
                array[position] = store.contents.variables[variable].data[stored.position]
        else:
            readers[name] = FromStore(stored.array, stored.position, stored.origin.columns)

    from_files = {name: reader for name, reader in readers.items() if isinstance(reader, FromFile)}
    check_files(executor, [reader.source.path for reader in from_files.values()])
    draft.shape = (len(n_cells), int(n_cells.max()), n_markers)
    draft.chunk = draft.chunk if draft.gathered else chunk_length(n_cells.to_numpy())
    # Chunks that stay as they are decide how the new ones are written.
    is_compressed = store.array(RAW_ARRAY).is_compressed if draft.gathered else True
    intensity = draft.cell_array(RAW_ARRAY, "float32", per_marker=True, is_compressed=is_compressed)
    # Samples wait under a number of their own, to be of use when a bad file's row is deleted.
    waiting = replace(intensity, path=draft.reusable_folder / RAW_ARRAY)
    jobs = {}
    for name, reader in readers.items():
        origin = origins[name]
        identity = [origin.address, origin.stamp, origin.columns, intensity.chunk]
        number = int(fingerprint([identity, origin.applied])[:15], 16)  # 60 bits of the hash
        jobs[name] = _Job(reader, origin.columns, number)
        draft.gather(RAW_ARRAY, n_cells.index.get_loc(name), waiting, number)
        written[name] = FromStore(waiting, number, origin.columns)
    columns = {name: job.columns for name, job in jobs.items()}
    work = partial(_ingest_block, jobs, waiting)
    readings = executor.per_sample("Ingesting", work, blocks_of(n_cells, jobs), _join)
    raise_problems(
        "Cannot read these files. Mend them or leave them out, and run this again: "
        "the other files will not be read twice.",
        [reading for reading in readings.values() if isinstance(reading, str)],
    )
    _check_unchanged([origins[name] for name in from_files])
    for name, (extent, hashes) in readings.items():
        position = n_cells.index.get_loc(name)
        statistics["lowest"][position, columns[name]] = extent.lowest
        statistics["highest"][position, columns[name]] = extent.highest
        statistics["n_broken"][position] = extent.broken
        statistics["checksum"][position] = fingerprint(hashes)
    return written


def add_fingerprints(contents: xr.Dataset, origins: dict[str, Origin], draft: Draft) -> None:
    """Record what later results depend on, once the events and the cofactors are known."""

    def values_of(*names: str) -> list:
        return [contents[name].to_numpy().tolist() for name in names]

    places = [origin.columns for origin in origins.values()]
    events = fingerprint([*values_of("sample", "checksum", "marker"), places])
    scales = values_of("modelled", "transform", "cofactor", *LOGICLE_COLUMNS)
    classes = values_of(MARKER_CLASS) if any(contents[MARKER_CLASS].to_numpy()) else []
    cells = fingerprint([events, *scales, *classes])
    contents.attrs |= {"events": events, "cells": cells}
    contents.attrs |= {"shape": list(draft.shape), "chunk": draft.chunk}


def _check_unchanged(read: list[Origin]) -> None:
    before = {origin.path: origin.stamp[:2] for origin in read}
    now = each(location(max(before, default="")), stamp_of, before)
    changed = [path for path, stamp in zip(before, now, strict=True) if stamp != before[path]]
    raise_problems(
        "These files changed while they were being read. Let whatever is writing them finish, "
        "then run again.",
        sorted(changed),
    )


def _reopened(origin: Origin) -> Source:
    """Open the file of a damaged sample that this input does not list."""
    if stamp_of(origin.path) != origin.stamp[:2]:
        raise InputError(
            f"The store's copy of {origin.path} is damaged, and that file is gone or has changed. "
            "Restore it, or list it in this input, or drop it with --replace."
        )
    return open_source(origin.path, origin.part)


def _ingest_block(jobs: dict[str, _Job], waiting: CellArray, block: Block) -> Reading | str:
    """Return a file's refusal rather than raise it, so that the other files get read."""
    job = jobs[block.sample]
    place = block._replace(position=job.number)
    note = waiting.path.parent / f"{job.number}-{block.start}"
    earlier = recall(note)
    # A power cut can leave the note whole and the chunks empty.
    if earlier and not any(map(waiting.fault, waiting.keys(place))):
        return earlier[0]
    try:
        events = placed = job.reader.read(block)
    except InputError as error:
        return str(error)
    if job.columns != list(range(waiting.chunk[1])):
        channel_of = np.full(waiting.chunk[1], -1)
        channel_of[job.columns] = range(events.shape[1])
        placed = events.take(channel_of, axis=1)
        placed[:, channel_of < 0] = np.nan
    waiting.write(place, placed)
    for key in waiting.keys(place):
        begin_sync(waiting.path / key)
    reading = Extent.of(events), [events_hash(events)]
    remember(note, reading)
    return reading


def _join(first: Reading | str, second: Reading | str) -> Reading | str:
    if isinstance(first, str):
        return first
    if isinstance(second, str):
        return second
    first_extent, first_hashes = first
    second_extent, second_hashes = second
    return first_extent.join(second_extent), first_hashes + second_hashes
