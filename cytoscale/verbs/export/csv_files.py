"""One CSV file per sample: a row for each cell, on the instrument's scale."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.data.cell_columns import unused_names
from cytoscale.execution import Executor
from cytoscale.inputs import write_table
from cytoscale.inputs.typed_text import protected
from cytoscale.locations import Location
from cytoscale.locations.receipts import Claim
from cytoscale.store import Block, Store
from cytoscale.verbs.export.columns import (
    POPULATIONS,
    ExportedColumns,
    blocks_by_sample,
    corrections_of,
)
from cytoscale.verbs.export.file_names import sample_stems
from cytoscale.verbs.export.folder import Folder
from cytoscale.verbs.export.options import Export
from cytoscale.verbs.export.resuming import write_files

LEGEND = "populations.txt"  # not .csv, so that every CSV file in the folder is a sample
CORRECTIONS = "corrections.txt"


def write(
    store: Store, options: Export, samples: list[str], folder: Folder, executor: Executor
) -> list[Location]:
    table, stems = ExportedColumns.of(store, options), sample_stems(store)
    legend = {LEGEND: table.explained} if table.explained else {}
    # Raw values get one too, or that of an earlier export would seem to speak for them.
    if store.find("register") and not store.why_stale("register"):
        legend[CORRECTIONS] = "register"
    claims = folder.claim({f"{stems[sample]}.csv": sample for sample in samples}, legend)
    if CORRECTIONS in legend:
        with claims.pop(CORRECTIONS).writing() as path:
            write_table(corrections_of(store, table.kind), path)
    if LEGEND in legend:
        _write_legend(table, claims.pop(LEGEND))
    markers = list(store.panel.index)
    header = markers + unused_names(table.names, markers)
    jobs = list(zip(claims.values(), blocks_by_sample(store, samples), strict=True))
    write_files(folder, executor, partial(_write_file, table, header), jobs)
    return [claim.path for claim in claims.values()]


def _write_legend(table: ExportedColumns, claim: Claim) -> None:
    lines = [table.labels.get(name, f"{name} (confirmed)") for name in POPULATIONS]
    with claim.writing() as path:
        path.write_text("\n".join(lines) + "\n")


def _write_file(table: ExportedColumns, header: list[str], path: Path, blocks: list[Block]) -> None:
    columns = list(range(len(header) - len(table.names)))
    first = len(columns)
    texts = {first + n: _texts(c.names) for n, c in enumerate(table.results) if c.is_text}
    # Nine digits give every float32 back exactly. One format call for many rows is several
    # times as fast as pandas or savetxt. Labels go in last, as one may have "nan" in it.
    line = ",".join("%%s" if place in texts else "%.9g" for place in range(len(header))) + "\n"
    write_table(pd.DataFrame(columns=header), path)
    with path.open("a", encoding="utf-8") as file:
        for rows in (table.read(block, columns) for block in blocks):
            numbers = np.delete(rows, list(texts), axis=1).ravel().tolist()
            lines = (line * len(rows) % tuple(numbers)).replace("nan", "")
            labels = [
                own[np.maximum(rows[:, place], 0).astype(int)] for place, own in texts.items()
            ]
            file.write(lines % tuple(np.transpose(labels).flat) if labels else lines)


def _texts(names: list[str]) -> NDArray[np.object_]:
    """Return each label as a CSV cell, by its number. That of 0 is blank."""
    quoted = ['"{}"'.format(str(protected(name)).replace('"', '""')) for name in names]
    return np.array(["", *quoted], object)
