"""One view of a sample's file, whatever its format."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cytoscale.errors import InputError
from cytoscale.fcs import Channel, Spillover, open_fcs
from cytoscale.inputs import earlier_processing
from cytoscale.inputs.h5ad import h5ad_samples, is_h5ad
from cytoscale.locations import Location, location
from cytoscale.wording import listing, suggestion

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
    return replace(source, keywords={**source.keywords, **added})


def open_source(path: str | Location, part: int | str = 1) -> Source:
    """Open a data set of an FCS file, or a named sample of an .h5ad file (1 for its only one).

    Any suffix but .h5ad is taken for FCS, since instruments vary it.
    """
    if not is_h5ad(path):
        fcs = open_fcs(path, int(part))
        first_events = partial(fcs.read, 0)
        edited = earlier_processing.was_rewritten(fcs.keywords)
        keywords = earlier_processing.with_transforms_marked(
            fcs.keywords, fcs.channels, fcs.n_events, first_events, edited
        )
        return replace(fcs, keywords=keywords)
    samples = h5ad_samples(location(path))
    if part == 1 and len(samples) == 1:
        return next(iter(samples.values()))
    if part not in samples:
        raise InputError(
            f"{path} has no sample {part!r}.{suggestion(str(part), samples)} In the sheet's "
            f"sample column, name one of {listing(samples)}, or leave it blank for all."
        )
    return samples[str(part)]
