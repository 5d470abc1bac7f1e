"""The report's section on each sample's clusters."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from cytoscale.data.histograms import MOST_SAMPLES, evenly_spaced
from cytoscale.data.values import in_gate
from cytoscale.reporting.axis_labels import MOST_LABELS
from cytoscale.reporting.phenotypes import largest_clusters, phenotype_chart, sample_charts
from cytoscale.reporting.sections import (
    EVERYTHING,
    Chart,
    Finding,
    Part,
    Section,
    Study,
    Table,
    caution,
    percent,
    range_table,
)
from cytoscale.reporting.shares import cluster_shares
from cytoscale.reporting.style import in_order
from cytoscale.verbs.assign.figures import correlation_heatmap, qc_dots, shown_medians
from cytoscale.verbs.assign.summary import HIGH_MISFIT
from cytoscale.wording import counted, joined

NAMED_CLUSTERS = 4  # the largest, in the finding
PLOTTED_MARKERS = 8  # those that vary most between samples


def section(study: Study, clusters: xr.Dataset, settings: dict[str, Any]) -> Section:
    counts = clusters["count"].to_pandas()
    percentages = 100 * counts.div(counts.sum(axis=1), axis=0)
    rows = pd.DataFrame({"name": clusters["name"].to_series(), "cells": counts.sum()})
    rows = rows.join(range_table(percentages, "of a sample"))
    values = clusters.attrs["values"]
    saved = "" if study.input_id(clusters, "template") else " of a saved template"
    return Section(
        "Clusters",
        _findings(study, clusters),
        _charts(study, clusters),
        [Table("Clusters, and their proportions of the samples", rows.reset_index())],
        f"Each cell was given its most probable cluster{saved}, by its {study.values(values)}"
        f"{in_gate(values)}.",
        Part.CLUSTERS,
    )


def _findings(study: Study, clusters: xr.Dataset) -> Iterator[Finding]:
    cells = clusters["count"].sum("cluster").to_series()
    misfit = clusters["misfit"].to_series()
    sizes = clusters["count"].sum("sample").to_series()
    values = clusters.attrs["values"]
    well_fitted = 1 - (misfit * cells).sum() / max(1, cells.sum())
    yield Finding(
        f"The {counted(cells.sum(), 'cell')} fall into {counted(len(sizes), 'cluster')} by their "
        f"{study.values(values)}{in_gate(values)}. Of the cells, {percent(well_fitted)} fit a "
        "cluster well. The largest clusters are:",
        examples=[
            f"Cluster {cluster} ({clusters['name'].sel(cluster=cluster).item()}): {proportion:.1%}"
            for cluster, proportion in (sizes / sizes.sum()).nlargest(NAMED_CLUSTERS).items()
        ],
    )
    high = misfit[misfit > HIGH_MISFIT].sort_values(ascending=False, kind="stable")
    if len(high):
        listed = joined(f"{sample} ({proportion:.0%})" for sample, proportion in high.items())
        yield caution(f"The clusters describe these samples poorly: {listed}.", EVERYTHING)
    yield from study.gating_cautions(values)


def _charts(study: Study, clusters: xr.Dataset) -> Iterator[Chart]:
    counts = clusters["count"].sum("sample").to_series()
    yield phenotype_chart(study, clusters, counts)
    yield from sample_charts(study, clusters, "clusters", diagnostic=study.has("annotate"))
    samples = evenly_spaced(clusters.indexes["sample"], MOST_SAMPLES)
    shown, note = largest_clusters(clusters.sel(sample=samples), counts)
    if len(samples) < clusters.sizes["sample"]:
        note += f" {len(samples):,} of the {clusters.sizes['sample']:,} samples are shown."
    several = clusters.sizes["sample"] > 1
    colours = "Red is commoner than in the median sample, and blue is rarer." if several else ""
    yield Chart(
        "Clusters against the median sample" if several else "The sample's clusters",
        colours + note,
        partial(cluster_shares, shown, groups=study.batches),
        diagnostic=several or study.has("annotate"),
    )
    if not (several and study.diagnostics):
        return
    stored = study.store.load(clusters.attrs["id"])["median"]
    shown = shown.assign(median=stored.sel(sample=samples, cluster=shown["cluster"]).load())
    groups = study.batches
    if groups is not None and len(groups) <= MOST_LABELS:
        shown = shown.sel(sample=in_order(groups).index)
        groups = None
    if (counts > 0).sum() > 2:
        caption = "A dark row is an outlier."
        if study.batches is not None:
            caption += " A bright square that spans a batch may be its effect."
        yield Chart(
            "Similarity of the samples",
            caption + note,
            partial(correlation_heatmap, shown, groups=groups),
            diagnostic=True,
        )
    medians = shown_medians(shown)
    drift = abs(medians - medians.mean("sample")).mean(["sample", "cluster"]).to_series().dropna()
    if len(drift):
        yield Chart(
            "The markers that vary most between samples",
            "A dot is one cluster of one sample. Dots that leave the line together are a shift in "
            "staining or gain, or a real change in all cells.",
            partial(qc_dots, shown, list(drift.nlargest(PLOTTED_MARKERS).index), groups=groups),
            diagnostic=True,
        )
