"""One AnnData file for the chosen samples, written a block at a time."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.execution.progress import progress_bar
from cytoscale.schema import Export
from cytoscale.stages.export.cells import CellTable
from cytoscale.stages.export.paths import claim
from cytoscale.stages.values import transform_of
from cytoscale.store import Block, Store


def write(
    store: Store, options: Export, samples: list[str], folder: Path, executor: Executor
) -> list[Path]:
    try:
        import h5py
        from anndata.io import write_elem
    except ImportError:
        raise InputError(
            "Writing .h5ad needs AnnData. Install cytoscale with its extra: "
            'pip install ".[anndata]"'
        ) from None

    table = CellTable.of(store, options)
    (path,) = claim(store, folder, [f"{store.path.stem}.h5ad"])
    partial_path = path.with_name(f".{path.name}.partial")
    sheet = store.sheet.loc[sorted(samples)].reset_index()
    # HDF5 takes one writer, so this runs where the command does.
    with h5py.File(partial_path, "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        write_elem(file, "var", store.panel.dropna(axis=1, how="all"))
        write_elem(file, "uns", {"cytoscale": {"values": table.kind}})
        write_elem(file, "layers", {})
        _write_cells(file, store, table, sheet, write_elem)
    partial_path.replace(path)
    return [path]


def _write_cells(
    file: Any, store: Store, table: CellTable, sheet: pd.DataFrame, write_elem: Any
) -> None:
    """Write X (transformed), the layers (untransformed) and obs, none of them held whole."""
    blocks = store.blocks(sheet["sample"])
    n_cells, transform = sum(block.n_cells for block in blocks), transform_of(store.panel)
    layers = {"raw": store.array("intensity"), table.kind: table.values}
    rows_of = {sample: row for row, sample in enumerate(sheet["sample"])}
    per_sample = {name: _per_sample(sheet[name]) for name in sheet}

    # AnnData writes the layout of an empty table, and its columns are then grown to full length.
    empty = pd.DataFrame({name: column[:0] for name, column in per_sample.items()})
    kinds = {"event": np.int64, "cluster": np.int32, "delta_y": np.float32, "population": np.int8}
    per_cell = {name: np.zeros(0, kinds[name]) for name in ["event", *table.results]}
    empty = empty.drop(columns="event", errors="ignore").assign(**per_cell)
    write_elem(file, "obs", empty.set_axis(pd.Index([], dtype=object)))
    for name in ["X", *(f"layers/{layer}" for layer in layers)]:
        write_elem(file, name, np.zeros((0, len(store.panel)), np.float32))

    def put(name: str, start: int, data: np.ndarray) -> None:
        if len(file[name]) != n_cells:
            attributes, dtype = dict(file[name].attrs), file[name].dtype
            del file[name]
            file.create_dataset(name, (n_cells, *data.shape[1:]), dtype).attrs.update(attributes)
        file[name][start : start + len(data)] = data

    def put_block(start: int, block: Block) -> None:
        events = {layer: array.read(block) for layer, array in layers.items()}
        put("X", start, transform.forward(events[table.kind]))
        for layer, values in events.items():
            put(f"layers/{layer}", start, values)
        put("obs/_index", start, np.arange(start, start + block.n_cells).astype("S").astype(object))
        put("obs/event", start, np.arange(block.start, block.stop))
        for name, array in table.results.items():
            put(f"obs/{name}", start, array.read(block))
        for name in per_sample.keys() - per_cell.keys():
            column, row = per_sample[name], rows_of[block.sample]
            if isinstance(column, pd.Categorical):
                put(f"obs/{name}/codes", start, np.full(block.n_cells, column.codes[row]))
            else:
                put(f"obs/{name}", start, np.full(block.n_cells, column[row]))

    with progress_bar("Exporting", n_cells) as advance:
        start = 0
        for block in blocks:
            put_block(start, block)
            start += block.n_cells
            advance(block.n_cells)


def _per_sample(column: pd.Series) -> pd.Categorical | np.ndarray:
    if column.dtype.kind in "fb":
        return column.to_numpy()
    return pd.Categorical(column, pd.Index(sorted(set(column) - {""}), dtype=object))
