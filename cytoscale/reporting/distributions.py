"""Figures of `cohort.histograms()`, with a panel for each marker."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cytoscale.data.layers import RAW, REGISTERED
from cytoscale.errors import InputError
from cytoscale.reporting import style
from cytoscale.reporting.axis_labels import label_axis, pick, sample_labels
from cytoscale.reporting.figure_arguments import Argument, takes
from cytoscale.reporting.style import literal

HISTOGRAMS = Argument("cohort.histograms()", xr.DataArray, {"centre"})
GATES = Argument('cohort.result("gate")', xr.Dataset, {"saved_count"})

MOST_CURVES = 6  # samples that are drawn as curves, each in a colour of its own
MOST_CUTOFFS = 40  # panels
ACROSS = 5  # panels in a row


@takes(HISTOGRAMS)
def marker_distributions(
    histograms: xr.DataArray, values: str = RAW, *, figure: FigureBase | None = None
) -> FigureBase:
    """Plot each sample's "raw" or "registered" values.

    A few samples are curves. Of more, each is a row that is brightest at its peak.
    """
    ordered = _by_batch(pick(histograms, "values", values))
    names = sample_labels(ordered["batch"].to_series())
    n_samples = ordered.sizes["sample"]
    # Each row gets a line of pixels at least, so that one odd sample cannot drop out.
    rows_inches = max(0.115 * names.nunique(), n_samples / 140)
    panel_inches = 1.7 if n_samples <= MOST_CURVES else float(np.clip(0.6 + rows_inches, 2.2, 4.2))
    figure, axes = _grid(figure, ordered.sizes["marker"], ACROSS, panel_inches)
    for index, ax in enumerate(axes):
        of_marker = ordered.isel(marker=index)
        x = of_marker["centre"].to_numpy()
        heights = _smoothed(of_marker.to_numpy())
        heights /= heights.max(axis=1, keepdims=True)
        ax.set_title(literal(of_marker["marker"].item(), 22), fontsize=9)
        if n_samples <= MOST_CURVES:
            for place, row in enumerate(heights):
                ax.plot(x, row, **_curve(place))
            ax.set_ylim(0, 1.05)
            continue
        # The root lets a population of a few per cent show beside the main peak.
        colours = colormaps[style.SEQUENTIAL].with_extremes(bad=style.MUTED)
        ax.imshow(
            heights**0.5,
            colours,
            aspect="auto",
            interpolation="nearest",
            extent=(x[0], x[-1], n_samples - 0.5, -0.5),
        )
        if index % ACROSS == 0:
            label_axis(ax.yaxis, names, most=int(8.5 * panel_inches))
    if n_samples <= MOST_CURVES:
        _legend(figure, names)
    return figure


@takes(HISTOGRAMS)
def batch_distributions(
    histograms: xr.DataArray, *, figure: FigureBase | None = None
) -> FigureBase:
    """Plot each marker before and after registration, with a curve for each batch.

    Where there is only one batch, each sample has a curve.
    """
    ordered = _by_batch(pick(histograms, "values", [RAW, REGISTERED]))
    batches = ordered["batch"].to_series()
    codes, names = pd.factorize(batches if batches.nunique() > 1 else batches.index)
    figure, axes = _grid(figure, 2 * ordered.sizes["marker"], 6, 1.5)
    for index, (before, after) in enumerate(zip(axes[::2], axes[1::2], strict=True)):
        of_marker = ordered.isel(marker=index)
        top = 0.0
        for ax, layer, when in zip([before, after], of_marker, ["before", "after"], strict=True):
            top = max(top, _group_curves(ax, layer, codes))
            ax.set_title(f"{literal(of_marker['marker'].item(), 15)}, {when}", fontsize=9)
        before.set_ylim(0, top)
        after.set(ylim=(0, top), facecolor="#F0F0F0")
    _legend(figure, names)
    return figure


@takes(HISTOGRAMS, GATES)
def gate_cutoffs(
    histograms: xr.DataArray, gates: xr.Dataset, *, figure: FigureBase | None = None
) -> FigureBase:
    """Plot a `gate` result's automatic cutoffs over each batch's histogram, of one kind of values.

    Markers that are not modelled have no histogram, and are left out.
    """
    ordered = _by_batch(histograms)
    codes, names = pd.factorize(ordered["batch"].to_series())
    rows = gates[[f"cutoff_{name}" for name in ("gate", "marker", "batch", "value")]].to_pandas()
    rows = rows[rows["cutoff_marker"].isin(ordered["marker"].to_numpy())]
    panels = list(rows.groupby(["cutoff_gate", "cutoff_marker"], sort=False))[:MOST_CUTOFFS]
    if not panels:
        raise InputError(
            'No gate has an automatic cutoff on a modelled marker. Add one, as "CD3+".'
        )
    figure, axes = _grid(figure, len(panels), ACROSS, 1.9)
    for ax, ((gate, marker), cutoffs) in zip(axes, panels, strict=True):
        top = _group_curves(ax, ordered.sel(marker=marker), codes)
        places = names.get_indexer(cutoffs["cutoff_batch"])
        told_apart = len(names) <= style.MOST_IN_LEGEND and (places >= 0).all()
        colours = [_curve(place)["color"] for place in places] if told_apart else style.INK
        ax.vlines(cutoffs["cutoff_value"], 0, top, colours, linewidth=0.8)
        ax.set_ylim(0, top)
        ax.set_title(f"{literal(gate, 26)}\n{literal(marker, 22)}", fontsize=9)
    _legend(figure, names)
    return figure


def _group_curves(ax: Axes, histograms: xr.DataArray, codes: np.ndarray) -> float:
    """Draw the root of each group's mean histogram, and return a height that holds them all."""
    x = histograms["centre"].to_numpy()
    rows = pd.DataFrame(histograms.to_numpy()).groupby(codes).mean().to_numpy()
    heights = _smoothed(rows) ** 0.5
    looks = pd.DataFrame(map(_curve, range(len(rows)))).to_dict("list")
    if len(rows) > style.MOST_IN_LEGEND:
        looks = {"color": style.BLUE, "lw": 0.5, "alpha": len(rows) ** -0.25}
    ax.add_collection(LineCollection([np.c_[x, row] for row in heights], **looks))
    ax.set_xlim(x[0], x[-1])
    return 1.05 * np.nan_to_num(heights).max() or 1


def _by_batch(histograms: xr.DataArray) -> xr.DataArray:
    return histograms.sel(sample=style.in_order(histograms["batch"].to_series()).index)


def _grid(
    figure: FigureBase | None, n_panels: int, across: int, panel_inches: float
) -> tuple[FigureBase, list[Axes]]:
    columns = min(n_panels, across)
    rows = math.ceil(n_panels / across)
    size = min(12, 1 + 2.4 * columns), 0.4 + panel_inches * rows
    figure = figure or style.new_figure(size)
    grid = figure.add_gridspec(rows, columns)
    axes = [style.axes(figure.add_subplot(grid[index])) for index in range(n_panels)]
    for ax in axes:
        ax.set_yticks([])
        ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        ax.tick_params(labelsize=style.SMALL)
    return figure, axes


def _smoothed(histograms: np.ndarray) -> np.ndarray:
    padded = np.pad(histograms, [(0, 0)] * (histograms.ndim - 1) + [(1, 1)])
    return (padded[..., :-2] + 2 * histograms + padded[..., 2:]) / 4


def _curve(index: int) -> dict:
    """Return the look of a curve. Once the colours are used up, they come again dashed."""
    dashes = "--" if index // len(style.CATEGORICAL) % 2 else "-"
    return {"color": style.category(index)["color"], "ls": dashes, "lw": 1}


def _legend(figure: FigureBase, names: pd.Index | pd.Series) -> None:
    if not 1 < len(names) <= style.MOST_IN_LEGEND:
        return
    curves = [Line2D([], [], **_curve(index)) for index in range(len(names))]
    labels = [literal(name, 24) for name in names]
    inches = figure.get_window_extent().width / figure.figure.dpi
    across = max(1, int(inches / (0.7 + 0.075 * max(map(len, labels)))))
    place: Any = (
        "outside upper center" if figure.figure.get_constrained_layout() else "upper center"
    )
    figure.legend(curves, labels, loc=place, ncols=across, frameon=False, fontsize=style.SMALL)
