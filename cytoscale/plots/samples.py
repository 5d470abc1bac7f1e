"""Figures with a mark or a row for every sample."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from cytoscale.plots import style
from cytoscale.plots.arguments import takes
from cytoscale.plots.labels import MOST_LABELS, label_axis, ordered, sample_labels


@takes("samples")
def cell_counts(samples: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot the cells in each sample of `cohort.samples`. Colours alternate between batches."""
    batches = style.in_order(samples.get("batch", pd.Series("", samples.index)))
    ax = style.axes(ax, float(np.clip(3 + 0.25 * len(batches), 4, 12)), 3.8)
    colours = np.where(pd.factorize(batches)[0] % 2, style.ORANGE, style.BLUE)
    width = 0.8 if len(batches) < 150 else 1
    ax.bar(range(len(batches)), samples["n_cells"][batches.index], width, color=colours)
    label_axis(ax.xaxis, sample_labels(batches), rotation=90)
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    ax.set(ylabel="Events", xlim=(-1, len(batches)))
    return ax


@takes("assign")
def cluster_shares(
    clusters: xr.Dataset, *, groups: pd.Series | None = None, ax: Axes | None = None
) -> Axes:
    """Plot each sample's share of each cluster of an `assign` result, against the median sample's.

    It also takes the result of `add_labels`, or of a `map_cells` that returned labels.
    `groups`, such as `cohort.samples["batch"]`, orders the samples. One sample gets bars.
    """
    labels = ordered(clusters, groups)
    counts = clusters["count"].to_pandas().loc[labels.index]
    totals = counts.sum(axis=1).where(lambda total: total > 0)
    shares = counts.div(totals, axis=0)
    xlabel = clusters.attrs.get("name", "Cluster")
    if len(shares) == 1:
        ax = style.axes(ax, 12, 3.2)
        ax.bar(range(shares.shape[1]), 100 * shares.iloc[0], color=style.BLUE)
        label_axis(ax.xaxis, shares.columns, most=60)
        ax.set(xlabel=xlabel, ylabel="Share of cells (%)")
        return ax
    # A cell more on both sides keeps an absent cluster from looking infinitely rare.
    folds = np.log2((counts + 1) / (np.outer(totals, shares.median()) + 1))
    ax = style.axes(ax, 12, 1.8 + 0.15 * min(len(labels), MOST_LABELS))
    colours = colormaps[style.DIVERGING].with_extremes(bad=style.MUTED)
    image = ax.imshow(folds, colours, CenteredNorm(0, 3), aspect="auto", interpolation="nearest")
    bar = ax.figure.colorbar(image, ax=ax, label="Share / median share", ticks=range(-3, 4))
    bar.set_ticklabels(["≤ ⅛", "¼", "½", "1", "2", "4", "≥ 8"])
    label_axis(ax.xaxis, shares.columns, rotation=90, most=60)
    label_axis(ax.yaxis, sample_labels(labels))
    ax.set_xlabel(xlabel)
    return ax


@takes("predict")
def sample_scores(predictions: pd.DataFrame | xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot what `predict` returned, lowest first. A sample seen in training is hollow."""
    if isinstance(predictions, xr.Dataset):
        predictions = predictions.to_dataframe().reset_index()
    rows = predictions.dropna(subset="score").sort_values("score", kind="stable")
    ax = style.axes(ax, float(np.clip(3 + 0.2 * len(rows), 5, 12)), 4)
    places, size = np.arange(len(rows)), 24 if len(rows) < 150 else 8
    seen = rows["in_training"].to_numpy(bool)
    for part, label, face, edge in [
        (seen, "seen in training", "none", style.BLUE),
        (~seen, "unseen", style.VERMILION, style.VERMILION),
    ]:
        if part.any():
            scores = rows["score"][part]
            ax.scatter(places[part], scores, size, facecolors=face, edgecolors=edge, label=label)
    if len(rows) <= 60:
        label_axis(ax.xaxis, rows["sample"], rotation=90, most=60)
    else:
        ax.set_xlabel("Samples, by score")
    ax.set_ylabel("Score")
    ax.legend(frameon=False, fontsize=style.SMALL, loc="upper left")
    return ax
