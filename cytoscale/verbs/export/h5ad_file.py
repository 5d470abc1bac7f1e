"""One AnnData file for the chosen samples, written a block at a time."""

import json
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cytoscale.data.cell_columns import unused_names
from cytoscale.data.cell_map import ANNDATA_KEY, AXES
from cytoscale.data.layers import RAW, REGISTERED, layer_array
from cytoscale.data.source_files import applied_matrix, origins_to_export
from cytoscale.data.values import corrected, transform_of
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.execution.progress import progress_bar
from cytoscale.fcs.exported_keywords import exported_keywords
from cytoscale.inputs.h5ad import EXPORT_KEY
from cytoscale.locations import Location
from cytoscale.store import BLOCK_CELLS, Block, Store
from cytoscale.store.origins import Origin
from cytoscale.verbs.export.columns import ExportedColumns, corrections_of
from cytoscale.verbs.export.file_names import without_folders
from cytoscale.verbs.export.folder import Folder
from cytoscale.verbs.export.options import Export


def write(
    store: Store, options: Export, samples: list[str], folder: Folder, executor: Executor
) -> list[Location]:
    try:
        import h5py
        from anndata.io import write_elem
    except ImportError:
        raise InputError(
            "Writing .h5ad needs AnnData. Install it with: pip install anndata"
        ) from None

    exported = ExportedColumns.of(store, options)
    (claim,) = folder.claim(results={f"{store.path.stem}.h5ad": "ingest"}).values()
    sheet = without_folders(store.sheet.loc[samples].reset_index())
    layout = _Layout.of(store, exported, sheet)
    var = store.panel.iloc[layout.markers].dropna(axis=1, how="all")
    other_channels = {column: store.panel.index[place] for column, place in layout.others.items()}
    description = {
        "values": exported.layer,
        "files": _files_as_json(store, samples, exported.layer),
        "other_channels": json.dumps(other_channels),
    }
    legends: dict[str, Any] = {
        f"{column.name}_names": column.names for column in exported.categorical
    }
    legends["column_labels"] = exported.labels
    legends = {key: legend for key, legend in legends.items() if legend}
    # HDF5 takes one writer, so this runs where the command does.
    with claim.writing() as path, h5py.File(path, "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        write_elem(file, "var", _plain_text(var))
        write_elem(file, "uns", {EXPORT_KEY: description} | legends)
        if exported.layer == REGISTERED:
            corrections = corrections_of(store, exported.layer).query("sample in @samples")
            write_elem(file["uns"], "corrections", _plain_text(corrections.rename(index=str)))
        _write_cells(file, store, exported, sheet, layout, write_elem)
    return [claim.path]


class _Layout(NamedTuple):
    """Where the cube's channels and the results go."""

    markers: list[int]  # the channels in X
    others: dict[str, int]  # the rest, by their column in obs
    numbered: dict[str, str]  # the column in obs of each result that is written as numbers

    @classmethod
    def of(cls, store: Store, exported: ExportedColumns, sheet: pd.DataFrame) -> "_Layout":
        modelled = store.panel["modelled"].to_numpy()
        in_x = modelled if modelled.any() else np.ones_like(modelled)
        others = np.flatnonzero(~in_x).tolist()
        # HDF5 has no slash in a name.
        wanted = [re.sub(r"/|^\.$", "_", name) for name in store.panel.index[others]]
        named = [column.name for column in exported.categorical]
        texts = [column.name for column in exported.results if column.is_text]
        numbered = [name for name in exported.names if name not in (*texts, *AXES)]
        extras = [f"{name}_number" if name in named else name for name in numbered]
        names = unused_names([*extras, *wanted], [*sheet, *named, "cell", "_index"])
        return cls(
            markers=np.flatnonzero(in_x).tolist(),
            others=dict(zip(names[len(extras) :], others, strict=True)),
            numbered=dict(zip(numbered, names[: len(extras)], strict=True)),
        )


def _plain_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Undo pandas 3's own type for text, which older AnnData cannot write or read."""
    text = {name: object for name in frame if frame[name].dtype.kind == "O"}
    return frame.astype(text).set_axis(frame.index.astype(object))


def _files_as_json(store: Store, samples: list[str], layer: str) -> str:
    """Return `_file_of` by sample. Each is encoded at once, as its text is far smaller."""
    origins = origins_to_export(store, samples, corrected(store, layer))
    entries = (
        f"{json.dumps(sample)}: {json.dumps(_file_of(store, sample, origin))}"
        for sample, origin in zip(samples, origins, strict=True)
    )
    return "{" + ", ".join(entries) + "}"


def _file_of(store: Store, sample: str, origin: Origin) -> dict[str, Any]:
    """Return what ingest needs to take a sample back in: its keywords, and channels by marker."""
    modelled = store.panel["modelled"].iloc[origin.columns].items()
    # A modelled channel is labelled by its marker, so that no alias table is needed again.
    channels = {
        marker: [name, marker if is_modelled and marker != name else label, top]
        for (marker, is_modelled), (name, label, top) in zip(modelled, origin.channels, strict=True)
    }
    names = [name for name, *_ in origin.channels]
    keywords = exported_keywords(origin.keywords, sample, names, applied_matrix(origin))
    return {"keywords": keywords | {"$PAR": str(len(names))}, "channels": channels}


def _write_cells(
    file: Any,
    store: Store,
    exported: ExportedColumns,
    sheet: pd.DataFrame,
    layout: _Layout,
    write_elem: Any,
) -> None:
    """Write X (transformed), the layers (untransformed) and obs, none of them held whole."""
    blocks = sorted(store.blocks(sheet["sample"]), key=lambda block: block.position)
    n_cells = exported.gates.n_rows(blocks)
    transform = transform_of(store.panel.iloc[layout.markers])
    layers = {RAW: layer_array(store, RAW), exported.layer: exported.values}
    rows_of = {sample: row for row, sample in enumerate(sheet["sample"])}
    per_sample = {name: _per_sample(sheet[name]) for name in sheet}

    # AnnData writes the layout of an empty table, and its columns are then grown to full length.
    empty = pd.DataFrame({name: column[:0] for name, column in per_sample.items()})
    empty["cell"] = np.zeros(0, np.int64)
    for result in exported.categorical:
        empty[result.name] = pd.Categorical([], pd.Index(result.names, dtype=object))
    dtypes = {result.name: result.array.dtype for result in exported.results}
    named = {result.name for result in exported.categorical}
    numbered = layout.numbered
    for name, column in numbered.items():
        empty[column] = np.zeros(0, dtypes.get(name, np.int8))  # the others are gates
    empty = empty.assign(**dict.fromkeys(layout.others, np.zeros(0, np.float32)))
    write_elem(file, "obs", empty.set_axis(pd.Index([], dtype=object)))
    no_cells = np.zeros((0, len(layout.markers)), np.float32)
    write_elem(file, "X", no_cells)
    write_elem(file, "layers", dict.fromkeys(layers, no_cells))
    has_map = set(AXES) <= set(dtypes)
    write_elem(file, "obsm", {ANNDATA_KEY: np.zeros((0, 2), np.float32)} if has_map else {})

    def put(name: str, start: int, data: np.ndarray) -> None:
        if len(file[name]) != n_cells:
            attributes = dict(file[name].attrs)
            dtype = file[name].dtype
            del file[name]
            file.create_dataset(name, (n_cells, *data.shape[1:]), dtype).attrs.update(attributes)
        file[name][start : start + len(data)] = data

    def put_block(start: int, block: Block) -> int:
        rows = exported.gates.rows(block)
        cells = np.arange(block.start, block.stop)[rows]
        events = {layer: array.read(block)[rows] for layer, array in layers.items()}
        markers = {layer: values.take(layout.markers, axis=1) for layer, values in events.items()}
        put("X", start, transform.forward(markers[exported.layer]))
        for layer, values in markers.items():
            put(f"layers/{layer}", start, values)
        for column, channel in layout.others.items():
            put(f"obs/{column}", start, events[exported.layer][:, channel])
        put("obs/_index", start, np.arange(start, start + len(cells)).astype("S").astype(object))
        put("obs/cell", start, cells)
        results = dict(zip(exported.names, exported.read_results(block), strict=True))
        if has_map:
            put(f"obsm/{ANNDATA_KEY}", start, np.column_stack([results[a][rows] for a in AXES]))
        for name, extra in results.items():
            if name in numbered:
                put(f"obs/{numbered[name]}", start, extra[rows])
            if name in named:
                put(f"obs/{name}/codes", start, np.maximum(extra[rows] - 1, -1))
        row = rows_of[block.sample]
        for name, values in per_sample.items():
            if isinstance(values, pd.Categorical):
                put(f"obs/{name}/codes", start, np.full(len(cells), values.codes[row]))
            else:
                put(f"obs/{name}", start, np.full(len(cells), values[row]))
        return len(cells)

    with progress_bar("Exporting", n_cells) as advance:
        start = 0
        for block in blocks:
            written = put_block(start, block)
            start += written
            advance(written)
    for name in empty.select_dtypes("category"):
        _drop_unused_categories(file["obs"][name], write_elem)


def _drop_unused_categories(column: Any, write_elem: Any) -> None:
    """Some of scanpy's plots fail on a category that no cell has."""
    codes = column["codes"]
    parts = [slice(start, start + BLOCK_CELLS) for start in range(0, len(codes), BLOCK_CELLS)]
    # The last place is that of the code -1, for a cell without a value.
    is_used = np.zeros(len(column["categories"]) + 1, bool)
    for part in parts:
        is_used[codes[part]] = True
    if is_used[:-1].all():
        return
    new_codes = np.append(is_used[:-1].cumsum() - 1, -1)
    for part in parts:
        codes[part] = new_codes[codes[part]]
    write_elem(column, "categories", column["categories"].asstr()[:][is_used[:-1]])


def _per_sample(column: pd.Series) -> pd.Categorical | np.ndarray:
    if column.dtype.kind in "fb":
        return column.to_numpy()
    categories = pd.Index(sorted(set(column) - {""}), dtype=object)
    return pd.Categorical(column.mask(column == ""), categories)
