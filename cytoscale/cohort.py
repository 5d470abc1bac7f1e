"""The Python API: a cohort with one method per verb."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale import schema
from cytoscale.execution import connect
from cytoscale.locations import Location, location
from cytoscale.notebooks import Dataset, summarised, table_of
from cytoscale.performing import perform
from cytoscale.schema.signatures import with_options
from cytoscale.stages import stage
from cytoscale.stages.info import describe_store
from cytoscale.stages.membership import find_mask
from cytoscale.stages.values import choose_kind, transform_of
from cytoscale.stages.verify import verify
from cytoscale.store import Store
from cytoscale.store.draft import DIMENSIONS


class Cohort:
    """A store, opened. Verbs run on the current Dask client if there is one."""

    def __init__(self, store: str | Location, hidden: set[str] | None = None) -> None:
        self.path = Store(store).path
        # What a study's run left out stays out of its cohort, until it is asked for or made again.
        self._hidden = hidden

    def _store(self) -> Store:
        return Store(self.path, hidden=self._hidden)

    def _perform(self, options: schema.Computing) -> Dataset:
        return perform(self.path, options, self._hidden)

    def __repr__(self) -> str:
        return self.info()

    def _repr_html_(self) -> str:
        from cytoscale.report import overview

        return overview(self._store())

    @with_options(schema.Info)
    def info(self, **options: Any) -> str:
        request, store = schema.Info.parse(options), Store(self.path)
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
        """The store's current arrays, untransformed and lazy."""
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

    def transformed(self, values: str | None = None) -> xr.DataArray:
        """Return the lazy cube of "raw" or "registered" values. Padding is NaN."""
        store = self._store()
        kind = choose_kind(store, schema.Export.parse({"dir": ".", "values": values}).values)
        transform = transform_of(store.panel)

        def forward(events: np.ndarray) -> np.ndarray:
            return transform.forward(events.reshape(-1, events.shape[-1])).reshape(events.shape)

        events = self.dataset["registered" if kind == "registered" else "intensity"]
        return events.copy(
            data=events.data.map_blocks(
                forward, dtype=np.float32, meta=np.empty((0, 0, 0), np.float32)
            )
        )

    def histograms(self) -> xr.DataArray:
        """Return each sample's histogram of each modelled marker, from a bounded draw of cells."""
        with connect() as executor:
            return stage("histograms").marker_histograms(self._store(), executor)

    def quality(self) -> xr.Dataset:
        """Return each sample's clogs, bursts and drift, and its traces over time."""
        with connect() as executor:
            result = stage("quality").assess(self._store(), executor)
        return summarised(result, stage("quality").describe(result))

    def result(self, verb: str, name: str | None = None) -> xr.Dataset:
        """Return what a verb returned earlier, provided that it is still current."""
        store = Store(self.path)
        store.check_name(name)
        result = store.load(store.require(verb, name))
        return summarised(result, stage(verb).describe(result))

    def in_gate(self, gate: str, name: str | None = None) -> xr.DataArray:
        """Return (sample, cell), lazy: whether each cell lies in a gate. Padding is False.

        The coordinate `drawn` is False for a sample that lacks the gate.
        """
        from cytoscale.execution.lazy import lazy_array

        store = self._store()
        mask = find_mask(store, gate, name)
        words = lazy_array(store, mask.array)
        inside = (words >= 0) & (words & (1 << mask.bit) > 0)
        samples = store.sheet.index
        coords = {"sample": samples, "drawn": ("sample", ~samples.isin(mask.lacking))}
        return xr.DataArray(inside, coords, DIMENSIONS[:2], mask.path)

    @with_options(schema.Cells)
    def cells(self, **options: Any) -> xr.Dataset:
        request = schema.Cells.parse(options)
        with connect(request.workers, request.scheduler) as executor:
            return stage("cell_table").CellTable(self._store(), request, executor).lazy()

    @with_options(schema.ToAnnData)
    def to_anndata(self, **options: Any) -> Any:
        request = schema.ToAnnData.parse(options)
        with connect(request.workers, request.scheduler) as executor:
            return stage("cell_table").to_anndata(self._store(), request, executor)

    @with_options(schema.MapCells)
    def map_cells(self, function: Callable[[Any], Any], name: str, **options: Any) -> xr.Dataset:
        return self._perform(schema.MapCells.parse({"function": function, "name": name, **options}))

    @with_options(schema.AddLabels)
    def add_labels(self, name: str, labels: Mapping[str, Any], **options: Any) -> xr.Dataset:
        return self._perform(schema.AddLabels.parse({"name": name, "labels": labels, **options}))

    @with_options(schema.Remove)
    def remove(self, result: str, **options: Any) -> None:
        self._perform(schema.Remove.parse({"result": result, **options}))

    @with_options(schema.Gate)
    def gate(self, gates: str | Location | list = [], **options: Any) -> xr.Dataset:  # noqa: B006
        return self._perform(schema.Gate.parse({"gates": gates, **options}))

    @with_options(schema.Register)
    def register(self, **options: Any) -> xr.Dataset:
        return self._perform(schema.Register.parse(options))

    @with_options(schema.Template)
    def template(self, **options: Any) -> xr.Dataset:
        return self._perform(schema.Template.parse(options))

    @with_options(schema.Assign)
    def assign(self, **options: Any) -> xr.Dataset:
        return self._perform(schema.Assign.parse(options))

    @with_options(schema.Compare)
    def compare(self, by: str, **options: Any) -> pd.DataFrame:
        result = self._perform(schema.Compare.parse({"by": by, **options}))
        return table_of(result, stage("compare").tables(result)["comparisons"])

    @with_options(schema.Train)
    def train(self, outcome: str, **options: Any) -> xr.Dataset:
        return self._perform(schema.Train.parse({"outcome": outcome, **options}))

    @with_options(schema.Predict)
    def predict(self, **options: Any) -> pd.DataFrame:
        result = self._perform(schema.Predict.parse(options))
        return table_of(result, stage("predict").tables(result)["predictions"])

    @with_options(schema.Explain)
    def explain(self, **options: Any) -> xr.Dataset:
        return self._perform(schema.Explain.parse(options))

    @with_options(schema.Export)
    def export(self, dir: str | Location, **options: Any) -> pd.DataFrame:
        result = self._perform(schema.Export.parse({"dir": dir, **options}))
        return table_of(result, result.to_dataframe())

    @with_options(schema.Report)
    def report(self, out: str | Location = "report.html", **options: Any) -> Location:
        result = self._perform(schema.Report.parse({"out": out, **options}))
        return location(result.attrs["out"])


@with_options(schema.Ingest)
def ingest(input: str | Location | pd.DataFrame, store: str | Location, **options: Any) -> Cohort:
    perform(store, schema.Ingest.parse({"input": input, **options}))
    return Cohort(store)


def open(store: str | Location) -> Cohort:
    """Open a store that `ingest` wrote."""
    return Cohort(store)
