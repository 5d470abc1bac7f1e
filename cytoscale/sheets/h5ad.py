"""An AnnData file as one sample, read a block of rows at a time."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.errors import InputError, listing
from cytoscale.fcs import Channel
from cytoscale.sheets import cells

MAX_VARIABLES = 4096
ROWS_FOR_RANGE = 4096


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield the HDF5 file and its X, which slices by rows whether dense or sparse."""
    try:
        import h5py
        from anndata.io import sparse_dataset
    except ImportError as error:
        raise InputError(
            f"Reading {path} needs AnnData. Install it with: pip install 'cytoscale[anndata]'"
        ) from error
    try:
        with h5py.File(path, "r") as file:
            yield (
                file,
                file["X"] if isinstance(file["X"], h5py.Dataset) else sparse_dataset(file["X"]),
            )
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"Cannot read {path} as AnnData with events in X: {error}. Write it again."
        ) from error


def _dense(block: Any) -> NDArray[np.float32]:
    return np.asarray(block.toarray() if hasattr(block, "toarray") else block, dtype=np.float32)


@dataclass(frozen=True)
class H5adFile:
    path: Path
    keywords: Mapping[str, str]
    channels: tuple[Channel, ...]
    n_events: int
    data_sets: int = 1
    repairs: tuple[str, ...] = ()

    def read(self, start: int = 0, stop: int | None = None) -> NDArray[np.float32]:
        with _opened(self.path) as (_, events):
            return _dense(events[start:stop])

    def spillover(self) -> None:
        return None


def _column(var: pd.DataFrame, *names: str) -> list[str]:
    """Return the first of these columns that `var` has, else its index."""
    by_name = {str(column).lower(): column for column in var.columns}
    values = next((var[by_name[name]] for name in names if name in by_name), var.index)
    return [cells.text(value) for value in values]


def open_h5ad(path: Path, data_set: int = 1) -> H5adFile:
    if data_set != 1:
        raise InputError(f"{path} has one data set, not {data_set}. Set data_set to 1.")
    with _opened(path) as (file, events):
        from anndata.io import read_elem

        n_events, width = events.shape
        if not 0 < width <= MAX_VARIABLES:
            raise InputError(
                f"{path} has {width:,} variables; 1 to {MAX_VARIABLES:,} are allowed. "
                "Keep the cytometry channels only."
            )
        var = read_elem(file["var"])
        keywords = {
            key.upper(): read_elem(item)
            for key, item in file.get("uns", {}).items()
            if item.attrs.get("encoding-type") == "string"
        }
        # AnnData states no range, and the default transform depends on one.
        head = _dense(events[:ROWS_FOR_RANGE])
    ranges = np.ceil(head.max(axis=0, where=np.isfinite(head), initial=1)).tolist()
    names = _column(var, "channel", "$pnn", "pnn", "channel_name")
    labels = _column(var, "marker", "$pns", "pns", "marker_name", "antigen")
    if len(set(names) - {""}) < width:
        unclear = sorted({repr(name) for name in names if not name or names.count(name) > 1})
        raise InputError(
            f"{path} has blank or repeated channel names in var: {listing(unclear)}. "
            "Give each channel its own."
        )
    return H5adFile(path, keywords, tuple(map(Channel, names, labels, ranges)), int(n_events))
