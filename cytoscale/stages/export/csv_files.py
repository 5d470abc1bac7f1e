"""One CSV file per sample: a row for each cell, on the instrument's scale."""

from functools import partial
from pathlib import Path

import pandas as pd

from cytoscale.execution import Executor
from cytoscale.schema import Export
from cytoscale.sheets import write_table
from cytoscale.stages.export.cells import CellTable, unused_names
from cytoscale.stages.export.paths import claim, sample_stems
from cytoscale.store import Block, Store


def write(
    store: Store, options: Export, samples: list[str], folder: Path, executor: Executor
) -> list[Path]:
    table, stems = CellTable.of(store, options), sample_stems(store)
    paths = claim(store, folder, [f"{stems[sample]}.csv" for sample in samples])
    markers = list(store.panel.index)
    header = markers + unused_names(list(table.results), markers)
    jobs = [(path, store.blocks([sample])) for sample, path in zip(samples, paths, strict=True)]
    executor.map("Exporting", partial(_write_file, table, header), jobs)
    return paths


def _write_file(table: CellTable, header: list[str], job: tuple[Path, list[Block]]) -> None:
    path, blocks = job
    partial_path = path.with_name(f".{path.name}.partial")
    write_table(pd.DataFrame(columns=header), partial_path)
    columns = list(range(len(header) - len(table.results)))
    with partial_path.open("a", newline="") as file:
        for block in blocks:
            rows = table.read(block, columns)
            # Nine digits give every float32 back exactly. One format call per block is several
            # times as fast as pandas or savetxt.
            line = ",".join(["%.9g"] * len(header)) + "\n"
            file.write((line * len(rows) % tuple(rows.ravel().tolist())).replace("nan", ""))
    partial_path.replace(path)
