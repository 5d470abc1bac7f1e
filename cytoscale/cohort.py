"""The Python API: a cohort with one method per verb."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Unpack

import pandas as pd
import xarray as xr

from cytoscale.cohort_reader import CohortReader, as_returned
from cytoscale.locations import AnyPath, Location, location
from cytoscale.notebooks import Dataset, table_of
from cytoscale.options import keywords
from cytoscale.options.base import Computing
from cytoscale.runner import run_verb
from cytoscale.signatures import with_options
from cytoscale.verbs.annotate.options import Annotate
from cytoscale.verbs.assign.options import Assign
from cytoscale.verbs.compare.options import Compare
from cytoscale.verbs.embed.options import Embed
from cytoscale.verbs.explain.options import Explain
from cytoscale.verbs.export.options import Export
from cytoscale.verbs.gate.options import Gate
from cytoscale.verbs.ingest.options import Ingest
from cytoscale.verbs.predict.options import Predict
from cytoscale.verbs.register.options import Register
from cytoscale.verbs.remove.options import Remove
from cytoscale.verbs.report.options import Report
from cytoscale.verbs.template.options import Template
from cytoscale.verbs.train.options import Train
from cytoscale.verbs.variable.options import AddLabels, MapCells


class Cohort(CohortReader):
    """A store, opened. Verbs run on the current Dask client if there is one."""

    def _run(self, options: Computing) -> Dataset:
        return run_verb(self.path, options, self._hidden).load()

    @with_options(MapCells)
    def map_cells(
        self, function: Callable[[Any], Any], name: str, **options: Unpack[keywords.MapCells]
    ) -> xr.Dataset:
        """Run a function on every block of cells, and store the value that it gives each cell.

        Returns
        -------
        xarray.Dataset
            By sample: `n_known`, the cells with a value; their `mean`; and the `count` of each
            `label`. The values themselves are in cells().

        Examples
        --------
        >>> _ = cohort.map_cells(lambda x: x[:, 0] - x[:, 1], "lean", markers=["CD4", "CD8"])
        >>> "lean" in cohort.cells()
        True
        """
        return self._run(MapCells.parse({"function": function, "name": name, **options}))

    @with_options(AddLabels)
    def add_labels(
        self, name: str, labels: Mapping[str, Any], **options: Unpack[keywords.AddLabels]
    ) -> xr.Dataset:
        """Store your own label, or number, for each cell of some samples.

        Returns
        -------
        xarray.Dataset
            By sample: `n_known`, the cells with a value; their `mean`; and the `count` of each
            `label`.

        Examples
        --------
        >>> cd3 = cohort.cells(samples=["donor001"])["values"].sel(marker="CD3")
        >>> labels = np.where(cd3 > 2, "T cell", "other")
        >>> cohort.add_labels("mine", {"donor001": labels})["label"].values.tolist()
        ['T cell', 'other']
        """
        return self._run(AddLabels.parse({"name": name, "labels": labels, **options}))

    @with_options(Remove)
    def remove(self, result: str, **options: Unpack[keywords.Remove]) -> None:
        """Delete a result. Results that rest on it become stale.

        Returns
        -------
        None

        Examples
        --------
        >>> cohort.remove("variable.lean")
        >>> "lean" in cohort.cells()
        False
        """
        self._run(Remove.parse({"result": result, **options}))

    @with_options(Gate)
    def gate(self, gates: AnyPath | list = [], **options: Unpack[keywords.Gate]) -> xr.Dataset:  # noqa: B006
        """Add gates from a FlowJo workspace, Gating-ML or rules, and count the cells in each.

        Returns
        -------
        xarray.Dataset
            By `sample` and `gate`: the `count`, FlowJo's `saved_count`, and `drawn`, which is false
            if the sample lacks the gate.

        Examples
        --------
        >>> gates = cohort.gate(["T: CD3+", "T/helper: CD4>2.5"])
        >>> gates["gate"].values.tolist()
        ['T', 'T/helper']
        """
        return self._run(Gate.parse({"gates": gates, **options}))

    @with_options(Register)
    def register(self, **options: Unpack[keywords.Register]) -> xr.Dataset:
        """Remove the differences between batches from every cell.

        Returns
        -------
        xarray.Dataset
            The evidence: `distance_before` and `distance_after`, each batch's distance to the
            target in each `marker`. Later verbs read the corrected values.

        Examples
        --------
        >>> evidence = cohort.register()
        >>> bool(evidence["distance_after"].mean() < evidence["distance_before"].mean())
        True
        """
        return self._run(Register.parse(options))

    @with_options(Annotate)
    def annotate(self, **options: Unpack[keywords.Annotate]) -> xr.Dataset:
        """Give every cell a type, such as naive CD4 T cell, and count the types in each sample.

        Returns
        -------
        xarray.Dataset
            By `type`: its `name`, its `parent`, its `count` in each `sample`, and its `median` and
            `positive` proportion of each `marker`. Each cell's type is in cells().

        Examples
        --------
        >>> types = cohort.annotate()
        >>> types["name"].values[-1].item()
        'unknown'
        """
        return self._run(Annotate.parse(options))

    @with_options(Template)
    def template(self, **options: Unpack[keywords.Template]) -> xr.Dataset:
        """Fit a mixture of Gaussians that describes the cohort's populations.

        Returns
        -------
        xarray.Dataset
            By `cluster`: its `name`, its `share` of cells and its `median` of each marker. By
            `component`: each Gaussian's `weight`, `mean`, `covariance` and `cluster_of`.

        Examples
        --------
        >>> template = cohort.template(method="gmm", components=6)
        >>> template.sizes["cluster"]
        6
        """
        return self._run(Template.parse(options))

    @with_options(Assign)
    def assign(self, **options: Unpack[keywords.Assign]) -> xr.Dataset:
        """Label every cell with a cluster of the template; count clusters and take their medians.

        Returns
        -------
        xarray.Dataset
            By `sample` and `cluster`: the `count` of cells, and their `median` of each marker.
            `misfit` is the share of a sample's cells that fit no cluster.

        Examples
        --------
        >>> clusters = cohort.assign()
        >>> int(clusters["count"].sum()) == int(cohort.samples["n_cells"].sum())
        True
        """
        return self._run(Assign.parse(options))

    @with_options(Embed)
    def embed(self, **options: Unpack[keywords.Embed]) -> xr.Dataset:
        """Fit a UMAP on a subsample that keeps rare populations, and place every cell on it.

        Returns
        -------
        xarray.Dataset
            By bin of the map (`y`, `x`): the `count` of cells, and their `mean` of each `marker`.
            Each cell's umap_1 and umap_2 are in cells().

        Examples
        --------
        >>> umap = cohort.embed(cells=500)
        >>> int(umap["count"].sum()) == int(cohort.samples["n_cells"].sum())
        True
        """
        return self._run(Embed.parse(options))

    @with_options(Compare)
    def compare(self, by: str, **options: Unpack[keywords.Compare]) -> pd.DataFrame:
        """Test each population's share of the cells, and its marker medians, between groups.

        Returns
        -------
        pandas.DataFrame
            A row for each test, with its `population`, `measure` and `marker`; the `effect`, from
            `effect_low` to `effect_high`; `p` and `q`; and the `finding` in words.

        Examples
        --------
        >>> tests = cohort.compare("status", measure="abundance")
        >>> set(tests["reference"])
        {'healthy'}
        """
        return as_returned("compare", self._run(Compare.parse({"by": by, **options})))

    @with_options(Train)
    def train(self, outcome: str, **options: Unpack[keywords.Train]) -> xr.Dataset:
        """Train a network that predicts a sample's outcome, and test it on unseen samples.

        Returns
        -------
        xarray.Dataset
            The model, and how well it does: the `estimate`, `low` and `high` of each `predictor`
            and `measure`, and each sample's `held_out` score.

        Examples
        --------
        >>> model = cohort.train("status", positive="case", folds=2, epochs=2)
        >>> model["held_out"].dims
        ('sample',)
        """
        return self._run(Train.parse({"outcome": outcome, **options}))

    @with_options(Predict)
    def predict(self, **options: Unpack[keywords.Predict]) -> pd.DataFrame:
        """Score every sample with a model, from all of its cells.

        Returns
        -------
        pandas.DataFrame
            A row for each `sample`, with its `score` and `call`. `in_training` marks those that the
            model has seen, whose scores say nothing of its accuracy.

        Examples
        --------
        >>> scores = cohort.predict()
        >>> len(scores) == len(cohort.samples)
        True
        """
        return as_returned("predict", self._run(Predict.parse(options)))

    @with_options(Explain)
    def explain(self, **options: Unpack[keywords.Explain]) -> xr.Dataset:
        """Find each cell's effect on the prediction (ΔY), and the populations responsible.

        Returns
        -------
        xarray.Dataset
            The rules of the populations that raise and lower the score, and whether each is
            `confirmed`. Each cell's ΔY is in cells().

        Examples
        --------
        >>> _ = cohort.explain(repeats=1)
        >>> "delta_y" in cohort.cells()
        True
        """
        return self._run(Explain.parse(options))

    @with_options(Export)
    def export(self, dir: AnyPath, **options: Unpack[keywords.Export]) -> pd.DataFrame:
        """Write cells and results to files that other programs open.

        Returns
        -------
        pandas.DataFrame
            The `path` of each file, by its name.

        Examples
        --------
        >>> "sample_summary.csv" in cohort.export("tables", format="tables").index
        True
        """
        result = self._run(Export.parse({"dir": dir, **options}))
        # pandas' own text type refuses a file name that is not UTF-8.
        names = pd.Index(result["file"].to_numpy(), dtype=object, name="file")
        files = pd.DataFrame({"path": result["path"].to_numpy()}, index=names, dtype=object)
        return table_of(result, files)

    @with_options(Report)
    def report(self, out: AnyPath = "report.html", **options: Unpack[keywords.Report]) -> Location:
        """Write the findings, figures and methods of every current result as one HTML file.

        Returns
        -------
        pathlib.Path
            Where the report is.

        Examples
        --------
        >>> cytoscale.open("two.zarr").report("two.html").name
        'two.html'
        """
        result = self._run(Report.parse({"out": out, **options}))
        return location(result.attrs["out"])


@with_options(Ingest)
def ingest(
    input: AnyPath | pd.DataFrame, store: AnyPath, **options: Unpack[keywords.Ingest]
) -> Cohort:
    """Read FCS files into a store.

    Returns
    -------
    Cohort
        The store, opened.

    Examples
    --------
    >>> cytoscale.ingest("fcs/donor001.fcs", "two.zarr").samples.index.tolist()
    ['donor001']
    >>> cytoscale.ingest("fcs/donor002.fcs", "two.zarr").samples.index.tolist()
    ['donor001', 'donor002']
    """
    run_verb(store, Ingest.parse({"input": input, **options}))
    return Cohort(store)


def open(store: str | Location) -> Cohort:
    """Open a store that `ingest` wrote."""
    return Cohort(store)
