"""The Python API: a cohort's samples, cells and results."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.data.cluster_names import load_result
from cytoscale.data.gates import choose_gate, find_mask
from cytoscale.data.histograms import marker_histograms
from cytoscale.data.layers import array_name, choose_layer
from cytoscale.data.metadata.selection import choose_samples
from cytoscale.data.store_summary import describe_store
from cytoscale.data.values import transform_of
from cytoscale.data.verification import verify
from cytoscale.errors import InputError
from cytoscale.execution import connect
from cytoscale.locations import Location
from cytoscale.notebooks import Dataset, summarised, table_of
from cytoscale.options import keywords
from cytoscale.options.cells import Cells, ToAnnData
from cytoscale.options.commands import Info
from cytoscale.options.figures import Density, GateViews, MapBins
from cytoscale.python_terms import with_python_errors
from cytoscale.registry import find_verb
from cytoscale.signatures import with_options
from cytoscale.store import Store
from cytoscale.store.arrays import DIMENSIONS
from cytoscale.store.records import VARIABLE
from cytoscale.verbs.export.options import Export

_RETURNED_TABLES = {"compare": "comparisons", "predict": "predictions"}


class CohortReader:
    """The methods of a cohort that leave its store as it is."""

    @with_python_errors
    def __init__(self, store: str | Location, hidden: set[str] | None = None) -> None:
        self.path = Store(store).path
        # What a study's run left out stays out of its cohort, until it is asked for or made again.
        self._hidden = hidden

    def _store(self) -> Store:
        return Store(self.path, hidden=self._hidden)

    def __repr__(self) -> str:
        return self.info()

    def _repr_html_(self) -> str:
        from cytoscale.reporting.page import overview

        return overview(self._store())

    @with_options(Info)
    def info(self, **options: Unpack[keywords.Info]) -> str:
        """Describe the store in words: its samples, panel and results.

        Returns
        -------
        str
            The text that `cytoscale info` prints.

        Examples
        --------
        >>> "Results:" in cohort.info(verify=True)
        True
        """
        request = Info.parse(options)
        store = Store(self.path)
        if not request.verify:
            return describe_store(store)
        with connect(request.workers, request.scheduler) as executor:
            checked = verify(store, executor)
        return f"{describe_store(store)}\n{checked}"

    @property
    def samples(self) -> pd.DataFrame:
        """The sample sheet, with each sample's cell count."""
        store = self._store()
        return store.sheet.assign(n_cells=store.n_cells)

    @property
    def panel(self) -> pd.DataFrame:
        """Every channel, with its role and transform."""
        return self._store().panel

    @property
    def dataset(self) -> xr.Dataset:
        """The store's current arrays, untransformed and lazy. Short samples are padded."""
        from cytoscale.execution.lazy import lazy_array

        store = self._store()
        arrays = {
            array.path.name: (DIMENSIONS[: len(array.chunk) + 1], lazy_array(store, array))
            for result in store.records
            if not store.why_stale(result)
            for array in store.cell_arrays(result)
        }
        return store.contents[["n_cells", "marker"]].assign(arrays).drop_attrs()

    @property
    def cube(self) -> xr.DataArray:
        """Transformed values (sample, cell, marker), lazy; registered ones if they exist."""
        return self.transformed()

    @with_python_errors
    def transformed(self, values: str | None = None) -> xr.DataArray:
        """Return the lazy cube of "raw" or "registered" values. Padding is NaN."""
        store = self._store()
        kind = choose_layer(store, Export.parse({"dir": ".", "values": values}).values)
        transform = transform_of(store.panel)

        def forward(events: np.ndarray) -> np.ndarray:
            return transform.forward(events.reshape(-1, events.shape[-1])).reshape(events.shape)

        events = self.dataset[array_name(kind)]
        return events.copy(
            data=events.data.map_blocks(
                forward, dtype=np.float32, meta=np.empty((0, 0, 0), np.float32)
            )
        )

    @with_python_errors
    def histograms(self) -> xr.DataArray:
        """Return each sample's histogram of each modelled marker, from a bounded draw of cells."""
        with connect() as executor:
            return marker_histograms(self._store(), executor)

    @with_options(MapBins)
    def map_bins(self, by: str, **options: Unpack[keywords.MapBins]) -> xr.Dataset:
        """Sum every cell of the UMAP in bins, for plots.umap.

        Returns
        -------
        xarray.Dataset
            By `y` and `x`: the `count` of cells, and either each label's count or a number's mean.

        Examples
        --------
        >>> _ = cohort.embed(cells=500)
        >>> cohort.map_bins("status")["label"].values.tolist()
        ['case', 'healthy']
        """
        from cytoscale.data.map_bins import map_bins

        request = MapBins.parse({"by": by, **options})
        store = self._store()
        samples = choose_samples(store, request.samples)
        gate = choose_gate(store, request.gate, request.name, in_every_sample=False)
        with connect(request.workers, request.scheduler) as executor:
            return map_bins(store, executor, [request.by], samples, request.name, gate)[request.by]

    @with_options(Density)
    def density(self, x: str, y: str, **options: Unpack[keywords.Density]) -> xr.Dataset:
        """Count every cell in the bins of two markers, for plots.density.

        Returns
        -------
        xarray.Dataset
            The `count` by `group`, `y` and `x`. The bins' middles are in transformed values, and
            as `x_instrument` and `y_instrument` in the instrument's.

        Examples
        --------
        >>> counts = cohort.density("CD4", "CD8", by="batch")
        >>> int(counts["count"].sum()) == int(cohort.samples["n_cells"].sum())
        True
        """
        from cytoscale.data.densities import marker_density

        request = Density.parse({"x": x, "y": y, **options})
        store = self._store()
        samples = choose_samples(store, request.samples)
        gate = choose_gate(store, request.gate, request.name, in_every_sample=False)
        markers = [request.x, request.y]
        with connect(request.workers, request.scheduler) as executor:
            return marker_density(
                store, executor, markers, samples, request.values, gate, request.by
            )

    @with_options(GateViews)
    def gate_views(self, **options: Unpack[keywords.GateViews]) -> list[xr.Dataset]:
        """Count each gate's cells and its parent's on the gate's axes, for plots.gate_hierarchy.

        Returns
        -------
        list of xarray.Dataset
            A panel for each set of sibling gates that share two axes.

        Examples
        --------
        >>> _ = cohort.gate(["T: CD3+"])
        >>> cohort.gate_views()[0]["gate"].values.tolist()
        ['T']
        """
        request = GateViews.parse(options)
        store = self._store()
        samples = choose_samples(store, request.samples)
        with connect(request.workers, request.scheduler) as executor:
            return (
                find_verb("gate").load("views").gate_views(store, executor, samples, request.name)
            )

    @with_python_errors
    def quality(self) -> xr.Dataset:
        """Return each sample's clogs, bursts and drift, and its traces over time."""
        with connect() as executor:
            result = find_verb("quality").load("run").assess(self._store(), executor)
        return _with_summary("quality", result)

    @with_python_errors
    def result(self, verb: str, name: str | None = None) -> Any:
        """Return what a verb returned earlier, provided that it is still current.

        For one of your own variables, give "variable" and its name.
        """
        store = Store(self.path)
        if find_verb(verb).only_reads or verb == "remove":
            raise InputError(f"The store keeps no result of {verb}. Use what that call returns.")
        if verb != VARIABLE:
            store.check_name(name)
        elif not name:
            raise InputError('Name the variable too, as in result("variable", "score").')
        result = load_result(store, store.require(verb, name))
        return as_returned(verb, _with_summary(verb, result))

    @with_python_errors
    def in_gate(self, gate: str, name: str | None = None) -> xr.DataArray:
        """Return (sample, cell), lazy: whether each cell is in a gate or type. Padding is False.

        The coordinate `drawn` is False for a sample that lacks the gate.
        """
        from cytoscale.execution.lazy import lazy_array

        store = self._store()
        mask = find_mask(store, gate, name)
        inside = mask.holds(lazy_array(store, mask.array))
        samples = store.sheet.index
        coords = {"sample": samples, "drawn": ("sample", ~samples.isin(mask.lacking))}
        return xr.DataArray(inside, coords, DIMENSIONS[:2], mask.path)

    @with_options(Cells)
    def cells(self, **options: Unpack[keywords.Cells]) -> xr.Dataset:
        """Return cells and their results as one lazy table, without padding.

        Returns
        -------
        xarray.Dataset
            Along `cell`: `values` (cell, marker), transformed; `sample`; `row`, the event's place
            in its file; and every per-cell result, variable and gate.

        Examples
        --------
        >>> cells = cohort.cells(markers=["CD3", "CD4"], samples=["status=case"])
        >>> cells["values"].mean("cell").compute().dims
        ('marker',)
        """
        from cytoscale.data.cell_table import CellTable  # slow, as it loads dask.array

        request = Cells.parse(options)
        with connect(request.workers, request.scheduler) as executor:
            return CellTable(self._store(), request, executor).lazy()

    @with_options(ToAnnData)
    def to_anndata(self, **options: Unpack[keywords.ToAnnData]) -> Any:
        """Return cells and their results in memory, for scanpy.

        Returns
        -------
        anndata.AnnData
            X holds transformed values, and obs the sheet's columns and every per-cell result.

        Examples
        --------
        >>> adata = cohort.to_anndata(samples=["donor001", "donor002"], cells=100)
        >>> adata.shape
        (200, 8)
        """
        from cytoscale.data.cell_table import to_anndata

        request = ToAnnData.parse(options)
        with connect(request.workers, request.scheduler) as executor:
            return to_anndata(self._store(), request, executor)


def _with_summary(verb: str, result: xr.Dataset) -> Dataset:
    return summarised(result.load(), find_verb(verb).load("summary").describe(result))


def as_returned(verb: str, result: Dataset) -> Any:
    if verb not in _RETURNED_TABLES:
        return result
    tables = find_verb(verb).load("summary").tables(result)
    return table_of(result, tables[_RETURNED_TABLES[verb]])
