"""One FCS file per sample, with its source's name, channels, keywords and row order."""

import logging
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cytoscale.data.cell_columns import CellColumn, unused_names
from cytoscale.data.layers import layer_result
from cytoscale.data.source_files import applied_matrix, origins_to_export
from cytoscale.data.values import corrected
from cytoscale.execution import Executor
from cytoscale.fcs import Channel, write_fcs
from cytoscale.inputs.recorded_panel import with_result_channels
from cytoscale.inputs.tables import write_table
from cytoscale.locations import Location
from cytoscale.locations.receipts import Claim
from cytoscale.store import Block, Store
from cytoscale.store.origins import Origin
from cytoscale.verbs.export.columns import ExportedColumns, blocks_by_sample
from cytoscale.verbs.export.file_names import fcs_names
from cytoscale.verbs.export.folder import Folder
from cytoscale.verbs.export.options import Export
from cytoscale.verbs.export.resuming import write_files

log = logging.getLogger(__name__)

WRITTEN_BY = "CYTOSCALE_VERSION"  # the keyword that marks an exported FCS file


class _Job(NamedTuple):
    origin: Origin
    blocks: list[Block]


def write(
    store: Store, options: Export, samples: list[str], folder: Folder, executor: Executor
) -> list[Location]:
    exported = ExportedColumns.of(store, options)
    names = fcs_names(store)
    by_file = {f"{column.name}_names.csv": column for column in exported.categorical}
    legend = {file: column.array.result for file, column in by_file.items()}
    claims = folder.claim({names[sample]: sample for sample in samples}, legend)
    paths = [claim.path for claim in claims.values()]
    for file, column in by_file.items():
        _write_names(column, claims.pop(file))
    source = layer_result(store, exported.layer)
    # The whole cohort's top, so that every file which needs a wider axis gets the same one.
    tops = np.nan_to_num(np.fmax.reduce(source["highest"].to_numpy())).tolist()
    results = _result_channels(exported)
    if broken := int(store.contents["n_broken"].sel(sample=samples).sum()):
        log.warning("%d events hold NaN or infinity, which FCS files get as 0.", broken)
    origins = origins_to_export(store, samples, corrected(store, exported.layer))
    jobs = map(_Job, origins, blocks_by_sample(store, samples))
    files = list(zip(claims.values(), jobs, strict=True))
    write_files(folder, executor, partial(_write_file, exported, tops, results), files)
    return paths


def _result_channels(exported: ExportedColumns) -> list[Channel]:
    """Describe the results. A viewer shows a channel's label on its axes, far from any report."""
    ranges = {column.name: column.axis_end for column in exported.results}
    ranges |= exported.gates.row_ranges
    return [
        Channel(name, exported.labels.get(name, ""), ranges.get(name, 2)) for name in exported.names
    ]


def _write_names(column: CellColumn, claim: Claim) -> None:
    """Write what a channel's numbers mean."""
    with claim.writing() as path:
        write_table(pd.DataFrame(column.labels.items(), columns=[column.name, "name"]), path)


def _write_file(
    exported: ExportedColumns, tops: list[float], results: list[Channel], path: Path, job: _Job
) -> None:
    origin, blocks = job
    channels = [
        Channel(name, label, max(stated, tops[column]))
        for (name, label, stated), column in zip(origin.channels, origin.columns, strict=True)
    ]
    names = unused_names(exported.names, [channel.name for channel in channels])
    channels += [replace(result, name=name) for result, name in zip(results, names, strict=True)]
    events = (exported.read(block, origin.columns) for block in blocks)
    n_events = exported.gates.n_rows(blocks)
    keywords = with_result_channels(origin.keywords, names) | {WRITTEN_BY: version("cytoscale")}
    write_fcs(path, events, n_events, channels, keywords, applied_matrix(origin))
