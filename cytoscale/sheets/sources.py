"""One view of a sample's file, whatever its format."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from cytoscale.fcs import Channel, Spillover, open_fcs
from cytoscale.sheets.h5ad import open_h5ad

DATA_SUFFIXES = {".fcs", ".lmd", ".h5ad"}


class Source(Protocol):
    """A sample's header, and its events on request."""

    @property
    def path(self) -> str | Path: ...
    @property
    def keywords(self) -> Mapping[str, str]: ...
    @property
    def channels(self) -> Sequence[Channel]: ...
    @property
    def n_events(self) -> int: ...
    @property
    def data_sets(self) -> int: ...
    @property
    def repairs(self) -> Sequence[str]: ...
    def read(self, start: int, stop: int) -> NDArray[np.float32]: ...
    def spillover(self) -> Spillover | None: ...


def open_source(path: str | Path, data_set: int = 1) -> Source:
    """Open an .h5ad file as AnnData and any other as FCS, since instruments vary the suffix."""
    path = Path(path)
    if path.suffix.lower() == ".h5ad":
        return open_h5ad(path, data_set)
    return open_fcs(path, data_set)
