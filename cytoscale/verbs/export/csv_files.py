"""One CSV file per sample: a row for each cell, on the instrument's scale."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.data.cell_columns import unused_names
from cytoscale.execution import Executor
from cytoscale.inputs.tables import write_table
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
    exported = ExportedColumns.of(store, options)
    stems = sample_stems(store)
    legend = {LEGEND: exported.explanation} if exported.explanation else {}
    # Raw values get one too, or that of an earlier export would seem to describe them.
    if store.find("register") and not store.why_stale("register"):
        legend[CORRECTIONS] = "register"
    claims = folder.claim({f"{stems[sample]}.csv": sample for sample in samples}, legend)
    if CORRECTIONS in legend:
        with claims.pop(CORRECTIONS).writing() as path:
            write_table(corrections_of(store, exported.layer), path)
    if LEGEND in legend:
        _write_legend(exported, claims.pop(LEGEND))
    markers = list(store.panel.index)
    header = markers + unused_names(exported.names, markers)
    jobs = list(zip(claims.values(), blocks_by_sample(store, samples), strict=True))
    write_files(folder, executor, partial(_write_file, exported, header), jobs)
    return [claim.path for claim in claims.values()]


def _write_legend(exported: ExportedColumns, claim: Claim) -> None:
    lines = [exported.labels.get(name, f"{name} (confirmed)") for name in POPULATIONS]
    with claim.writing() as path:
        path.write_text("\n".join(lines) + "\n")


def _write_file(
    exported: ExportedColumns, header: list[str], path: Path, blocks: list[Block]
) -> None:
    columns = list(range(len(header) - len(exported.names)))
    first_result = len(columns)
    text_columns = {
        first_result + place: _quoted_labels(column.names)
        for place, column in enumerate(exported.results)
        if column.is_text
    }
    # Nine digits give every float32 back exactly. One format call for many rows is several
    # times as fast as pandas or savetxt. Labels go in last, as one may have "nan" in it.
    row_format = (
        ",".join("%%s" if place in text_columns else "%.9g" for place in range(len(header))) + "\n"
    )
    write_table(pd.DataFrame(columns=header), path)
    with path.open("a", encoding="utf-8") as file:
        for block in blocks:
            rows = exported.read(block, columns)
            numbers = np.delete(rows, list(text_columns), axis=1).ravel().tolist()
            lines = (row_format * len(rows) % tuple(numbers)).replace("nan", "")
            labels = [
                by_code[np.maximum(rows[:, place], 0).astype(int)]
                for place, by_code in text_columns.items()
            ]
            file.write(lines % tuple(np.transpose(labels).flat) if labels else lines)


def _quoted_labels(names: list[str]) -> NDArray[np.object_]:
    """Return each label as a CSV cell, by its number. That of 0 is blank."""
    quoted = ['"{}"'.format(str(protected(name)).replace('"', '""')) for name in names]
    return np.array(["", *quoted], object)
