"""Unfinished work, kept out of sight until it is published whole.

A draft is complete once its journal exists. Publishing only renames and can be repeated, so a
process killed half-way leaves work that the next one finishes.
"""

import json
import shutil
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from numpy.typing import DTypeLike

from cytoscale.store.arrays import CellArray

PRIVATE = "cytoscale"  # the one folder of a store that is not Zarr
RESULTS = f"{PRIVATE}/results"
DRAFTS = f"{PRIVATE}/drafts"
JOURNAL = "journal.json"


@dataclass
class Draft:
    """A folder laid out like the store, whose entries will replace the store's."""

    folder: Path
    shape: tuple[int, ...]  # of the cube
    chunk: int
    suffix: str = ""
    arrays: list[str] = field(default_factory=list)
    carried: dict[str, str] = field(default_factory=dict)

    def cell_array(self, name: str, dtype: DTypeLike, per_marker: bool = False) -> CellArray:
        """Create an array with a value per cell. Unwritten cells hold NaN, or -1 for integers."""
        self.arrays.append(name + self.suffix)
        shape = self.shape if per_marker else self.shape[:2]
        return CellArray.create(self.folder / self.arrays[-1], shape, self.chunk, dtype)

    def carry(self, array: str, old_position: int, new_position: int) -> None:
        """Take one sample's chunks over from the published array, without copying them."""
        self.carried[f"{array}/c/{old_position}"] = f"{array}/c/{new_position}"

    def add_variable(self, name: str, variable: xr.DataArray) -> None:
        """Add a small array to the cube, such as a coordinate."""
        data = variable.to_numpy()
        self.arrays.append(name)
        zarr.create_array(
            self.folder / name,
            data=data.astype(np.dtypes.StringDType()) if data.dtype.kind in "OU" else data,
            dimension_names=[str(dim) for dim in variable.dims],
        )

    def file(self, name: str) -> Path:
        """Return where to write a file that will stand among the store's results."""
        (self.folder / RESULTS).mkdir(parents=True, exist_ok=True)
        return self.folder / RESULTS / name

    def seal(self, attributes: dict[str, Any], removed: list[str]) -> None:
        """Declare the draft complete, with the root attributes that it will give the store."""
        files = [f"{RESULTS}/{path.name}" for path in (self.folder / RESULTS).iterdir()]
        journal = {
            "entries": self.arrays + files,
            "carried": self.carried,
            "removed": removed,
            "attributes": attributes,
        }
        partial = self.folder / "journal.partial"
        partial.write_text(json.dumps(journal))
        partial.replace(self.folder / JOURNAL)


def sealed_drafts(root: Path) -> list[Path]:
    return [journal.parent for journal in (root / DRAFTS).glob(f"*/{JOURNAL}")]


def settle(root: Path) -> None:
    """Publish sealed drafts and delete the rest. The caller holds the store's lock."""
    for folder in sealed_drafts(root):
        _publish(root, folder)
    shutil.rmtree(root / DRAFTS, ignore_errors=True)


def _publish(root: Path, folder: Path) -> None:
    journal = json.loads((folder / JOURNAL).read_text())
    outgoing = folder / PRIVATE / "outgoing"
    waiting = [entry for entry in journal["entries"] if (folder / entry).exists()]
    for old, new in journal["carried"].items():
        if new.partition("/")[0] in waiting:
            _move(root / old, folder / new)
    for entry in [*journal["removed"], *waiting]:
        _move(root / entry, outgoing / entry)
        _move(folder / entry, root / entry)

    group = zarr.open_group(root, mode="a", zarr_format=3, use_consolidated=False)
    group.attrs.put(journal["attributes"])
    with warnings.catch_warnings():
        # Zarr remarks on the private folder, and that version 3 has no rule on consolidation.
        warnings.simplefilter("ignore", UserWarning)
        zarr.consolidate_metadata(root, zarr_format=3)
    (folder / JOURNAL).unlink()


def _move(source: Path, target: Path) -> None:
    if source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)
