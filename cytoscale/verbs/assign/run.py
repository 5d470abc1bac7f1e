"""`assign`: label every cell, and summarise each sample's clusters."""

import logging
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.cluster_names import load_result
from cytoscale.data.marker_classes import modelled_markers
from cytoscale.data.populations import STATISTICS, MarkerReader, packed_medians
from cytoscale.data.saved_fits import load_fit
from cytoscale.data.values import lacking, samples_with
from cytoscale.execution import Executor
from cytoscale.kernels.medians import Sorted, merge, rows_by_label, sort_populations
from cytoscale.kernels.mixture import Mixture, Scorer, prepare
from cytoscale.kernels.summaries import label_cells, misfit_bound
from cytoscale.store import Block, CellArray, Draft, Store, result_id
from cytoscale.store.large_arrays import RowFile
from cytoscale.verbs.assign import CLUSTER
from cytoscale.verbs.assign.options import Assign
from cytoscale.verbs.assign.summary import HIGH_MISFIT
from cytoscale.wording import listing

log = logging.getLogger(__name__)

# Of some cells: summed posteriors, the number that fit no component, and the clusters' values.
ClusterSums = tuple[NDArray[np.float64], int, list[Sorted]]


class _Summary(NamedTuple):
    """One sample's clusters."""

    sizes: NDArray[np.float64]
    counts: NDArray[np.int64]
    misfit: float
    medians: NDArray[np.float32]  # (clusters that have cells, STATISTICS, markers)


class _Collector:
    """Takes the samples' summaries as they come, and keeps their medians out of memory."""

    def __init__(self, is_lacking: pd.DataFrame, n_clusters: int) -> None:
        self._samples = is_lacking.index
        self._markers = list(is_lacking)
        self._is_lacking = is_lacking.to_numpy(bool)
        n_samples, n_markers = is_lacking.shape
        self._sizes = np.zeros((n_samples, n_clusters))
        self._counts = np.zeros((n_samples, n_clusters), np.int64)
        self._misfit = np.full(n_samples, np.nan)
        self._files = {name: RowFile(n_samples, (n_clusters, n_markers)) for name in STATISTICS}

    def add(self, sample: str, summary: _Summary) -> None:
        row = self._samples.get_loc(sample)
        self._sizes[row] = summary.sizes
        self._counts[row] = summary.counts
        self._misfit[row] = summary.misfit
        medians = np.full((len(summary.counts), *summary.medians.shape[1:]), np.nan, np.float32)
        medians[summary.counts > 0] = summary.medians
        medians[..., self._is_lacking[row]] = np.nan
        for place, file in enumerate(self._files.values()):
            file[row] = medians[:, place]

    def dataset(self) -> xr.Dataset:
        by_cluster = ("sample", "cluster")
        by_marker = (*by_cluster, "marker")
        return xr.Dataset(
            {
                "count": (by_cluster, self._counts),
                **{name: (by_marker, file.as_array()) for name, file in self._files.items()},
                "size": (by_cluster, self._sizes),
                "misfit": ("sample", self._misfit),
            },
            coords={"sample": self._samples, "marker": self._markers},
        )


def run(store: Store, options: Assign, executor: Executor) -> xr.Dataset:
    template, values, settings, inputs = load_fit(store, "template", options.template, options)
    reader = MarkerReader.of(store, values, modelled_markers(store))
    usable = samples_with(store, values.kind, values.markers)
    left_out = store.sheet.index.drop(usable)
    if len(left_out):
        log.warning("Leaving out samples that lack the template's markers: %s.", listing(left_out))

    def compute(draft: Draft) -> xr.Dataset:
        resumable = executor.resuming(draft)
        scorer = _scorer_of(template)
        labels = draft.cell_variable(CLUSTER)
        work = partial(_assign_block, reader, scorer, frozenset(left_out), labels)
        clusters = _Collector(lacking(store, values.kind)[reader.markers], scorer.n_clusters)
        blocks = store.blocks()
        resumable.stream_per_sample("Assigning", work, blocks, _combine, _finish, clusters.add)
        # The template knows nothing of the further markers, and may spell its own otherwise.
        known = template[["name", "median", "cutoff"]].assign_coords(marker=values.markers)
        known = known.rename(median="template_median").reindex(marker=reader.markers)
        return (
            clusters.dataset()
            .assign(known.data_vars)
            .assign_attrs(
                verb="assign",
                values=values.provenance(),
                misfit_bound=misfit_bound(len(values.markers)),
            )
        )

    settings |= {"medians": reader.markers}
    result = store.produce(result_id("assign", options.name), settings, inputs, compute)
    _warn_of_misfits(result["misfit"].to_series())
    named = load_result(store.reopened(), result_id("assign", options.name))
    named.encoding = result.encoding  # which says whether it was reused
    return named


def _scorer_of(template: xr.Dataset) -> Scorer:
    """Prepare a template for assignment. Row 0 of its posteriors is cluster 1."""
    mixture = Mixture(*(template[name].to_numpy() for name in ("weight", "mean", "covariance")))
    return prepare(mixture, template["cluster_of"].to_numpy() - 1)


def _warn_of_misfits(misfit: pd.Series) -> None:
    high = misfit[misfit > HIGH_MISFIT].sort_index().sort_values(ascending=False, kind="stable")
    if len(high):
        log.warning(
            "Many cells fit no component of the template in %s. They still count towards the "
            "nearest cluster. Register the batches, or fit the template on such samples too.",
            listing(f"{sample} ({proportion:.0%})" for sample, proportion in high.items()),
        )


def _assign_block(
    reader: MarkerReader,
    scorer: Scorer,
    left_out: frozenset[str],
    clusters: CellArray,
    block: Block,
) -> ClusterSums:
    cells, measured, usable = reader.read(block)
    if block.sample in left_out:
        cells = cells[:0]
        usable = np.zeros_like(usable)
    labels, sizes, misfits = label_cells(scorer, cells)
    clusters.write(block, labels + 1, usable)
    return sizes, misfits, sort_populations(measured, rows_by_label(labels, scorer.n_clusters))


def _combine(first: ClusterSums, second: ClusterSums) -> ClusterSums:
    return first[0] + second[0], first[1] + second[1], merge(first[2], second[2])


def _finish(_: str, sums: ClusterSums) -> _Summary:
    sizes, misfits, clusters = sums
    counts = np.array([cluster.count for cluster in clusters], np.int64)
    misfit = misfits / counts.sum() if counts.any() else np.nan
    return _Summary(sizes, counts, misfit, packed_medians(clusters, fewest=1))
