"""One view of a sample's file, whatever its format."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cytoscale.errors import InputError
from cytoscale.fcs import Channel, Spillover, open_fcs
from cytoscale.file_keywords import Keywords
from cytoscale.inputs import concatenated, earlier_processing
from cytoscale.inputs.csv_events import is_csv, open_csv
from cytoscale.inputs.h5ad import h5ad_samples, is_h5ad
from cytoscale.locations import Location, location, version_of
from cytoscale.wording import listing, suggestion

Address = tuple[str, int | str]  # a path, and a data set or sample in it
DATA_SUFFIXES = {".fcs", ".lmd", ".h5ad"}


class Source(Protocol):
    """A sample's header, and its events on request."""

    @property
    def path(self) -> str | Location: ...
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


def with_keywords(source: Any, added: Mapping[str, str]) -> Source:
    """Return a source whose header says what has been found out about it."""
    return replace(source, keywords=Keywords.of({**source.keywords, **added}))


def samples_in(path: Location, split: bool = True) -> Mapping[str, Source]:
    """Return a file's samples by their names in it. A file's only sample may be named ""."""
    if is_h5ad(path):
        return h5ad_samples(path)
    whole = _open_whole(path, 1)
    return concatenated.split(whole) if split else {"": whole}


def open_source(path: str | Location, part: int | str = 1) -> Source:
    """Open a data set of a file, whole, or else one of the samples that `samples_in` names."""
    if isinstance(part, int) and not is_h5ad(path):
        return _open_whole(path, part)
    samples = _cached_samples(location(path), tuple(version_of(path)))
    if part == 1 and len(samples) == 1:
        return next(iter(samples.values()))
    if part not in samples:
        raise InputError(
            f"{path} has no sample {part!r}.{suggestion(str(part), samples)} In the sheet's "
            f"sample column, name one of {listing(samples)}, or leave it blank for all. To read "
            "a concatenated FCS file as one sample, give --no-split."
        )
    return samples[str(part)]


@lru_cache(maxsize=8)
def _cached_samples(path: Location, _version: tuple[int, ...]) -> Mapping[str, Source]:
    return samples_in(path)


def _open_whole(path: str | Location, data_set: int) -> concatenated.Whole:
    """Any suffix but a table's is taken for FCS, since instruments vary it."""
    if is_csv(path):
        return open_csv(path)
    fcs = open_fcs(path, data_set)
    edited = earlier_processing.was_rewritten(fcs.keywords)
    keywords = earlier_processing.with_transforms_marked(
        fcs.keywords, fcs.channels, fcs.n_events, partial(fcs.read, 0), edited
    )
    return replace(fcs, keywords=Keywords.of(keywords))
