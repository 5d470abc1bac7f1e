"""Unfinished work, kept out of sight until it is published whole."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from cytoscale.locations import Location, each, relative, write_whole
from cytoscale.registry import CellVariable
from cytoscale.store.arrays import CellArray, cell_metadata
from cytoscale.store.damage import file_hash
from cytoscale.store.layout import DRAFTS, METADATA, array_suffix
from cytoscale.store.set_aside import DESCRIPTION, StoredSample


@dataclass
class Draft:
    """A folder laid out like the store, whose entries will replace the store's."""

    store: Location
    result: str
    key: str
    shape: tuple[int, ...]  # of the cube
    chunk: int
    arrays: dict[str, dict[str, Any]] = field(default_factory=dict)  # with their Zarr metadata
    files: dict[str, str] = field(default_factory=dict)  # all but chunks of cells, with hashes
    # Arrays put together from samples that lie elsewhere: {array: {position: path in the store}}
    gathered: dict[str, dict[int, str]] = field(default_factory=dict)
    # What is moved to safety before anything is deleted: {source: target}
    saved: dict[str, str] = field(default_factory=dict)
    obsolete: list[str] = field(default_factory=list)  # paths to delete once the result is in place

    @property
    def result_folder(self) -> str:
        """The folder of this result's drafts, whatever their settings."""
        return f"{DRAFTS}/{self.result}"

    @property
    def place(self) -> str:
        """This draft's folder, below the store."""
        return f"{self.result_folder}/{self.key}"

    @property
    def reusable_folder(self) -> Location:
        """A folder for work that is still of use after the settings have changed."""
        return self.store / self.result_folder / "lasting"

    def cell_array(
        self, name: str, dtype: DTypeLike, per_marker: bool = False, is_compressed: bool = True
    ) -> CellArray:
        """Create an array with a value per cell. Every block of it must be written."""
        name += array_suffix(self.result)
        shape = self.shape if per_marker else self.shape[:2]
        self.arrays[name] = cell_metadata(shape, self.chunk, np.dtype(dtype), is_compressed)
        self.add_files({f"{name}/{METADATA}": json.dumps(self.arrays[name], indent=2).encode()})
        return CellArray.from_metadata(
            self.store / self.place / name, self.arrays[name], self.result
        )

    def cell_variable(self, variable: CellVariable) -> CellArray:
        return self.cell_array(variable.name, variable.dtype)

    def gather(self, array: str, position: int, source: CellArray, source_position: int) -> None:
        """Take one sample's chunks from another array, without reading them."""
        path = f"{relative(source.path, self.store)}/c/{source_position}"
        self.gathered.setdefault(array, {})[position] = path

    def set_aside(self, sample: StoredSample, turn: int) -> None:
        """Keep the chunks of a sample that is leaving the cube."""
        self.saved[sample.chunk_folder(self.store)] = f"{sample.set_aside_folder}/c/0"
        self.describe_set_aside(sample, turn)

    def describe_set_aside(self, sample: StoredSample, turn: int) -> None:
        description = f"{sample.set_aside_folder}/{DESCRIPTION}"
        write_whole(self.store / self.place / description, [sample.encoded(turn)])
        self.saved[f"{self.place}/{description}"] = description

    def add_variable(self, name: str, variable: xr.DataArray) -> None:
        """Add a small array to the cube, such as a coordinate."""
        import zarr

        data = variable.to_numpy()
        written: dict[str, Any] = {}
        zarr.create_array(
            written,
            data=data.astype(np.dtypes.StringDType()) if data.dtype.kind in "OU" else data,
            dimension_names=[str(dim) for dim in variable.dims],
        )
        self.add_files({f"{name}/{key}": value.to_bytes() for key, value in written.items()})
        self.arrays[name] = json.loads(written[METADATA].to_bytes())

    def add_files(self, files: dict[str, bytes]) -> None:
        """Add small files, by their paths in the store."""
        folder = self.store / self.place
        each(folder, lambda path: write_whole(folder / path, [files[path]], folder), files)
        self.files |= {path: file_hash(content) for path, content in files.items()}
