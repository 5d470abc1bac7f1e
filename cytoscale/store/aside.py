"""Samples that have left the cube, kept because their cells exist nowhere else."""

import json
from typing import NamedTuple

from cytoscale.locations import Location, each, location, relative
from cytoscale.store.arrays import CellArray
from cytoscale.store.layout import SET_ASIDE
from cytoscale.store.origins import Origin
from cytoscale.store.records import INGEST

ABOUT = "sample.json"


class StoredSample(NamedTuple):
    """A sample whose cells the store holds, in the cube or set aside."""

    name: str
    origin: Origin
    n_cells: int
    checksum: str
    array: CellArray
    position: int  # in that array

    @property
    def home(self) -> str:
        """Where in the store it lies once it is set aside."""
        return f"{SET_ASIDE}/{self.checksum}"

    @property
    def stand_in(self) -> str:
        """A file name by which a sheet can list it, even if another file has taken its own."""
        path = location(self.origin.path)
        return str(path.parent / f"{path.stem}.{self.checksum[:8]}.fcs")

    def at(self, path: str) -> "StoredSample":
        return self._replace(origin=self.origin._replace(path=path))

    def chunks(self, store: Location) -> str:
        return f"{relative(self.array.path, store)}/c/{self.position}"

    def described(self, turn: int) -> bytes:
        """`turn` orders the samples, as several may have come from one path."""
        about = {"name": self.name, "origin": self.origin._asdict(), "n_cells": self.n_cells}
        return json.dumps(about | {"chunk": self.array.chunk, "turn": turn}).encode()


def read_set_aside(store: Location) -> dict[int, StoredSample]:
    """Return the samples that are set aside by their turn, earliest first."""

    def read(file: Location) -> tuple[int, StoredSample]:
        about = json.loads(file.read_bytes())
        array = CellArray(file.parent, tuple(about["chunk"]), "float32", INGEST)
        origin = Origin(**about["origin"])
        held = StoredSample(about["name"], origin, about["n_cells"], file.parent.name, array, 0)
        return about["turn"], held

    found = each(store, read, (store / SET_ASIDE).glob(f"*/{ABOUT}"))
    return dict(sorted(found, key=lambda pair: pair[0]))
