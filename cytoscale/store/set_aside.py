"""Samples that have left the cube, kept because their cells exist nowhere else."""

import json
from typing import NamedTuple

from cytoscale.locations import Location, each, location, relative
from cytoscale.store.arrays import CellArray
from cytoscale.store.layout import SET_ASIDE
from cytoscale.store.origins import Origin
from cytoscale.store.records import INGEST

DESCRIPTION = "sample.json"


class StoredSample(NamedTuple):
    """A sample whose cells the store holds, in the cube or set aside."""

    name: str
    origin: Origin
    n_cells: int
    checksum: str
    array: CellArray
    position: int  # in that array

    @property
    def set_aside_folder(self) -> str:
        """Where in the store it lies once it is set aside."""
        return f"{SET_ASIDE}/{self.checksum}"

    @property
    def placeholder_path(self) -> str:
        """A file name by which a sheet can list it, even if another file has taken its own."""
        path = location(self.origin.path)
        return str(path.parent / f"{path.stem}.{self.checksum[:8]}.fcs")

    def with_path(self, path: str) -> "StoredSample":
        return self._replace(origin=self.origin._replace(path=path))

    def chunk_folder(self, store: Location) -> str:
        return f"{relative(self.array.path, store)}/c/{self.position}"

    def encoded(self, turn: int) -> bytes:
        """Return its description. `turn` orders the samples, as several may share one path."""
        description = {"name": self.name, "origin": self.origin.as_json(), "n_cells": self.n_cells}
        description |= {"chunk": self.array.chunk, "compressed": self.array.is_compressed}
        return json.dumps(description | {"turn": turn}).encode()


def read_set_aside(store: Location) -> dict[int, StoredSample]:
    """Return the samples that are set aside by their turn, earliest first."""

    def read(file: Location) -> tuple[int, StoredSample]:
        description = json.loads(file.read_bytes())
        is_compressed = description.get("compressed", False)  # format 1 has no such entry
        array = CellArray(
            file.parent, tuple(description["chunk"]), "float32", INGEST, is_compressed
        )
        origin = Origin.from_json(description["origin"])
        sample = StoredSample(
            description["name"], origin, description["n_cells"], file.parent.name, array, 0
        )
        return description["turn"], sample

    found = each(store, read, (store / SET_ASIDE).glob(f"*/{DESCRIPTION}"))
    return dict(sorted(found, key=lambda pair: pair[0]))
