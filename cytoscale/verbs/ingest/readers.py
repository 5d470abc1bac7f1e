"""Where ingest gets a sample's events, and the checksum by which it knows them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.inputs.matrices import from_record, undo
from cytoscale.inputs.sources import Source, open_source
from cytoscale.locations import version_of
from cytoscale.store import Block, CellArray, fingerprint
from cytoscale.store.arrays import blocks_of
from cytoscale.store.event_hashes import events_hash
from cytoscale.store.set_aside import StoredSample


@dataclass(frozen=True)
class FromFile:
    source: Source
    applied: list | None  # as in `Origin`

    def read(self, block: Block) -> NDArray[np.float32]:
        events = self.source.read(block.start, block.stop)
        if not self.applied:
            return events
        return undo(from_record(self.applied), events, self.source.channels)


@dataclass(frozen=True)
class FromStore:
    """A sample that the store holds, in its file's channel order. The file may be long gone."""

    array: CellArray
    position: int
    columns: list[int]

    def read(self, block: Block) -> NDArray[np.float32]:
        return self.array.read(block._replace(position=self.position)).take(self.columns, axis=1)


def checksums_of(files: Mapping[str, FromFile], executor: Executor) -> dict[str, str]:
    """Return the checksum that each sample would have in the store."""
    counts = pd.Series({name: file.source.n_events for name, file in files.items()}, dtype=int)
    hashes = executor.per_sample("", partial(_hashed, files), blocks_of(counts))
    return {name: fingerprint(hashes.get(name, [])) for name in files}


def _hashed(files: Mapping[str, FromFile], block: Block) -> list[str]:
    try:
        return [events_hash(files[block.sample].read(block))]
    except InputError:  # it then matches no stored sample
        return [""]


def still_in_files(samples: Mapping[str, StoredSample], executor: Executor) -> set[str]:
    """Return those of the samples whose files still hold the same cells."""
    versions = {name: _version_if_reachable(stored.origin.path) for name, stored in samples.items()}
    untouched = {name for name, stored in samples.items() if versions[name] == stored.origin.stamp}
    touched = {}
    for name, stored in samples.items():
        if name in untouched or not versions[name]:
            continue
        if file := _look_alike(stored):
            touched[name] = file
    checksums = checksums_of(touched, executor)
    return untouched | {name for name in touched if checksums[name] == samples[name].checksum}


def _version_if_reachable(path: str) -> list[int]:
    try:
        return version_of(path)
    except InputError:  # without the keys to its bucket, a file cannot be counted on
        return []


def _look_alike(stored: StoredSample) -> FromFile | None:
    """Open a sample's file, if there is one with the same channels and number of events."""
    try:
        source = open_source(*stored.origin.address)
    except InputError:
        return None
    names = [channel.name for channel in source.channels]
    stored_names = [name for name, *_ in stored.origin.as_measured().channels]
    if source.n_events != stored.n_cells or names != stored_names:
        return None
    return FromFile(source, stored.origin.applied)
