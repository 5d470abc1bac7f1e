"""Figures of how samples' clusters drift and move, from the results of `assign`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cytoscale.data.cluster_rules import gate_clusters
from cytoscale.errors import InputError
from cytoscale.kernels import swiftreg
from cytoscale.reporting import style
from cytoscale.reporting.axis_labels import label_axis, ordered, pick
from cytoscale.reporting.figure_arguments import takes
from cytoscale.reporting.shares import ASSIGNED
from cytoscale.reporting.style import literal

FEWEST_CELLS = 10  # of a cluster whose median is shown


@takes(ASSIGNED)
def correlation_heatmap(
    clusters: xr.Dataset,
    marker: str | None = None,
    *,
    groups: pd.Series | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Correlate samples over an `assign` result's medians of a marker, or else its cluster sizes.

    `groups`, such as `cohort.samples["batch"]`, orders and labels the samples.
    """
    values = clusters["size"] if marker is None else pick(shown_medians(clusters), "marker", marker)
    labels = ordered(clusters, groups)
    correlations = values.to_pandas().loc[labels.index].T.corr()
    ax = style.axes(ax, *((7.5, 6) if labels.nunique() < 20 else (9.5, 8)))
    image = ax.imshow(correlations, style.SEQUENTIAL, aspect="auto", interpolation="none")
    # A scale that hugged the values would make outliers of samples that agree well.
    image.set_clim(np.fmin(0.8, correlations.min(axis=None)), 1)
    what = "cluster sizes" if marker is None else f"{literal(marker)} medians"
    ax.figure.colorbar(image, ax=ax, label=f"Pearson r of {what}")
    label_axis(ax.xaxis, labels, rotation=90)
    label_axis(ax.yaxis, labels)
    return ax


@takes(ASSIGNED)
def qc_dots(
    clusters: xr.Dataset,
    markers: Sequence[str] | None = None,
    *,
    standard: Sequence[str] | None = None,
    groups: pd.Series | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Plot each cluster's median against its mean in the `standard` samples, by default all.

    A row is a marker and a column a sample. For bright clusters the height is a log ratio.
    """
    labels = ordered(clusters, groups)
    medians = shown_medians(clusters)
    standards = medians if standard is None else pick(medians, "sample", list(standard))
    usual = standards.mean("sample")
    gaps = (medians - usual).sel(sample=labels.index)
    gaps = gaps if markers is None else pick(gaps, "marker", list(markers))
    figure = figure or style.new_figure((12, 2.2 + 0.6 * gaps.sizes["marker"]))
    rows = figure.subplots(gaps.sizes["marker"], sharex=True, sharey=True, squeeze=False)[:, 0]
    places = np.arange(len(labels))[:, None] + np.linspace(-0.3, 0.3, gaps.sizes["cluster"])
    in_odd_group = np.repeat(pd.factorize(labels)[0] % 2 == 1, gaps.sizes["cluster"])
    size = 4 if places.size < 2_000 else 1.5
    for ax, marker in zip(rows, gaps["marker"].to_numpy(), strict=True):
        heights = gaps.sel(marker=marker).to_numpy().ravel()
        for part, colour in [(~in_odd_group, style.BLUE), (in_odd_group, style.ORANGE)]:
            x, y = places.ravel()[part], heights[part]
            style.axes(ax).plot(x, y, ".", ms=size, mew=0, color=colour, rasterized=True)
        ax.axhline(0, color=style.INK, lw=0.6)
        ax.set_ylabel(literal(marker, 14), rotation=0, ha="right", va="center", size=style.SMALL)
        ax.tick_params(labelsize=style.SMALL)
    reach = 1.2 * float(abs(gaps).fillna(0).quantile(0.998)) or 1
    rows[0].set_ylim(-reach, reach)
    label_axis(rows[-1].xaxis, labels, rotation=90)
    usually = "its mean over the samples" if standard is None else "the standard's"
    figure.supylabel(f"Cluster median minus {usually}", size=10)
    return figure


@takes(ASSIGNED, ASSIGNED)
def movement(
    before: xr.Dataset,
    after: xr.Dataset,
    marker: str,
    sample: str,
    reference: str,
    *,
    curve: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot a sample's cluster medians against a reference sample's, with an arrow for each move.

    Both `assign` results must come from one template. `curve` adds where NDCR would take them.
    """
    _check_same_clusters(before, after)
    medians_before = pick(shown_medians(before), "marker", marker)
    medians_after = pick(shown_medians(after), "marker", marker)
    start, _ = pick(medians_before, "sample", [sample, reference]).to_numpy()
    end, goal = pick(medians_after, "sample", [sample, reference]).to_numpy()
    seen = np.isfinite(start + end + goal)
    start, end, goal = start[seen], end[seen], goal[seen]
    ax = style.axes(ax, 5.2, 5)
    ax.axline((0, 0), slope=1, color=style.INK, lw=0.6)
    arrows: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.003}
    ax.quiver(start, goal, end - start, 0 * goal, color=style.MUTED, **arrows)
    ax.scatter(start, goal, 14, style.VERMILION, label="before")
    ax.scatter(end, goal, 14, style.BLUE, marker="s", label="after")
    if curve and seen.any():
        sizes = before["size"].sel(sample=[sample, reference]).min("sample").to_numpy()[seen]
        x = np.linspace(start.min(), start.max(), 200)
        shifts = swiftreg.curve(start, goal - start, swiftreg.cluster_weights(sizes), x)
        ax.plot(x, x + shifts, color=style.GREEN, label="NDCR")
    ax.set(xlabel=literal(f"{marker} in {sample}"), ylabel=literal(f"{marker} in {reference}"))
    ax.legend(frameon=False, fontsize=style.SMALL)
    return ax


def relative_errors(before: xr.Dataset, after: xr.Dataset, reference: str) -> pd.DataFrame:
    """Return each sample's RMSE from a reference sample, after over before, given `assign` results.

    `position` compares the clusters' medians, and `size` their proportions.
    """
    _check_same_clusters(before, after)
    positions = []
    sizes = []
    for result in (before, after):
        medians = shown_medians(result)
        proportions = result["size"] / result["size"].sum("cluster")
        gaps = medians - pick(medians, "sample", reference)
        positions.append((gaps**2).sum("marker", skipna=False))
        sizes.append((proportions - pick(proportions, "sample", reference)) ** 2)
    both = (positions[0] + positions[1]).notnull()
    pairs = {"position": [squares.where(both) for squares in positions], "size": sizes}
    ratios = {
        name: ((new.mean("cluster") / old.mean("cluster")) ** 0.5).to_series()
        for name, (old, new) in pairs.items()
    }
    return pd.DataFrame(ratios).drop(reference)


@takes(ASSIGNED, ASSIGNED)
def relative_rmse(
    before: xr.Dataset, after: xr.Dataset, reference: str, ax: Axes | None = None
) -> Axes:
    """Plot `relative_errors`. Below 1, registration brought a sample nearer to the reference."""
    errors = relative_errors(before, after, reference)
    ax = style.axes(ax, 8, 4)
    for index, (name, ratios) in enumerate(errors.items()):
        size = 20 if len(ratios) < 150 else 7
        ax.scatter(
            range(len(ratios)), ratios, size, label=f"cluster {name}", **style.category(index)
        )
    ax.axhline(1, color=style.INK, lw=0.6)
    ax.set(ylim=(0, None), ylabel="RMSE, after / before")
    label_axis(ax.xaxis, errors.index, rotation=90)
    ax.legend(ncols=2, **style.ABOVE)
    return ax


@takes(ASSIGNED)
def cluster_gating(
    clusters: xr.Dataset, x: str, y: str, gates: Sequence[str] = (), ax: Axes | None = None
) -> Axes:
    """Plot an `assign` result's clusters at their medians, by size, in the colours of their gates.

    A gate is written as for `compare`, such as "T helpers: CD3+ CD4+".
    """
    across, up = pick(clusters["template_median"], "marker", [x, y]).to_numpy().T
    proportions = (clusters["size"].sum("sample") / clusters["size"].sum()).to_numpy()
    areas = 6 + 1500 * proportions
    ax = style.axes(ax, 5.5, 5)
    ax.scatter(across, up, areas, style.MUTED, lw=0, alpha=0.6)
    for index, text in enumerate(gates):
        label, _, inside = gate_clusters(text, clusters)
        name = f"{literal(label, 40)} ({proportions[inside].sum():.1%})"
        look = {"lw": 0, "alpha": 0.8, "label": name, **style.category(index)}
        ax.scatter(across[inside], up[inside], areas[inside], **look)
    if gates:
        ax.legend(markerscale=0.5, **style.ABOVE)
    ax.set(xlabel=literal(x), ylabel=literal(y))
    return ax


def shown_medians(clusters: xr.Dataset) -> xr.DataArray:
    return clusters["median"].where(clusters["count"] >= FEWEST_CELLS)


def _check_same_clusters(before: xr.Dataset, after: xr.Dataset) -> None:
    if not before["template_median"].equals(after["template_median"]):
        raise InputError(
            "These results come from different templates. Run `assign` twice with one template, "
            "once with values='raw' and a name."
        )
