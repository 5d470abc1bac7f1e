"""What a store remembers of a file, as the FCS reader would give it."""

import json
from functools import cache, lru_cache
from itertools import compress

import numpy as np
import pandas as pd

from cytoscale.fcs import Channel, Spillover
from cytoscale.fcs.exported_keywords import CORRECTED, UNMIXED
from cytoscale.file_keywords import Keywords
from cytoscale.inputs.matrices import method_of
from cytoscale.inputs.recorded_panel import panel_keyword
from cytoscale.store import Store
from cytoscale.store.origins import Origin

# The files of a study have the same channels.
_shared_channel = lru_cache(maxsize=4096, typed=True)(Channel)


def channels_of(origin: Origin) -> list[Channel]:
    return [_shared_channel(*fields) for fields in origin.channels]


def origins_to_export(store: Store, samples: list[str], corrected: pd.DataFrame) -> list[Origin]:
    """Add to each file's keywords its channels' rows of the panel, and which were corrected."""

    @cache
    def of_panel(names: tuple[str, ...], columns: tuple[int, ...]) -> dict[str, str]:
        return panel_keyword(names, store.panel.iloc[list(columns)])

    origins = []
    for sample, is_corrected in zip(samples, corrected.loc[samples].to_numpy(), strict=True):
        origin = store.origins[sample]
        names = tuple(name for name, *_ in origin.channels)
        keywords = origin.keywords | of_panel(names, tuple(origin.columns))
        if moved := list(compress(names, is_corrected[origin.columns])):
            keywords[CORRECTED] = json.dumps(moved)
        if method := method_of(origin.applied):
            keywords[UNMIXED] = method
        origins.append(origin._replace(keywords=Keywords.of(keywords)))
    return origins


def applied_matrix(origin: Origin) -> Spillover | None:
    """Return the matrix that ingest inverted, if any."""
    if not origin.applied or method_of(origin.applied):
        return None
    channels, rows = origin.applied
    return Spillover(tuple(channels), np.array(rows))
