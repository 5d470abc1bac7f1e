"""One FCS file per sample, with its source's name, channels, keywords and row order."""

import logging
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cytoscale.execution import Executor
from cytoscale.fcs import Channel, write_fcs
from cytoscale.schema import Export
from cytoscale.stages.export.cells import CellTable, applied_matrix, blocks_by_sample, unused_names
from cytoscale.stages.export.paths import claim, fcs_names
from cytoscale.store import Block, Store
from cytoscale.store.origins import Origin

log = logging.getLogger(__name__)


class _Job(NamedTuple):
    path: Path
    origin: Origin
    blocks: list[Block]


def write(
    store: Store, options: Export, samples: list[str], folder: Path, executor: Executor
) -> list[Path]:
    table, names = CellTable.of(store, options), fcs_names(store)
    paths = claim(store, folder, [names[sample] for sample in samples])
    source = store.load("register") if table.kind == "registered" else store.contents
    # The whole cohort's top, so that every file which needs a wider axis gets the same one.
    tops = np.nan_to_num(np.fmax.reduce(source["highest"].to_numpy())).tolist()
    ranges = {"delta_y": 1, "population": 2}
    if "cluster" in table.results:
        ranges["cluster"] = store.load(store.require("assign", options.name)).sizes["cluster"] + 1
    if broken := int(store.contents["n_broken"].sel(sample=samples).sum()):
        log.warning("%d events hold NaN or infinity, which FCS files get as 0.", broken)
    origins = [store.origins[sample] for sample in samples]
    jobs = list(map(_Job, paths, origins, blocks_by_sample(store, samples)))
    executor.map("Exporting", partial(_write_file, table, tops, ranges), jobs)
    return paths


def _write_file(table: CellTable, tops: list[float], ranges: dict[str, int], job: _Job) -> None:
    path, origin, blocks = job
    channels = [
        Channel(name, label, max(stated, tops[column]))
        for (name, label, stated), column in zip(origin.channels, origin.columns, strict=True)
    ]
    names = unused_names(list(table.results), [channel.name for channel in channels])
    channels += [Channel(n, "", ranges[r]) for n, r in zip(names, table.results, strict=True)]
    events = (table.read(block, origin.columns) for block in blocks)
    n_events = sum(block.n_cells for block in blocks)
    write_fcs(path, events, n_events, channels, origin.keywords, applied_matrix(origin))
