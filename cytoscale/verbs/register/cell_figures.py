"""Figures of cells before and after registration, from a cohort's two lazy cubes.

The cubes are `cohort.transformed("raw")` and `cohort.transformed("registered")`, or a selection
of their samples, such as only the controls.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from cytoscale.errors import InputError
from cytoscale.reporting import style
from cytoscale.reporting.axis_labels import MOST_LABELS, label_axis, ordered, pick
from cytoscale.reporting.figure_arguments import Argument, takes
from cytoscale.reporting.style import literal

CUBE = Argument("cohort.transformed(...)", xr.DataArray, {"cell", "marker"})

BINS = 90
MOST_CELLS = 20_000  # of a sample
ALL_CELLS = 2_000_000
MOST_DOTS = 3_000


@takes(CUBE, CUBE)
def stacked_histograms(
    before: xr.DataArray,
    after: xr.DataArray,
    marker: str,
    *,
    groups: pd.Series | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Plot one marker's histogram in each sample, by `groups` or else by batch.

    Exact zeros are left out. With many samples, each histogram becomes a row of colour.
    """
    labels = _labels(before, groups)
    values = [_first_cells(cube, [marker], labels.index)[..., 0] for cube in (before, after)]
    edges = _edges(np.concatenate(values))
    figure = figure or style.new_figure((9, 2 + 0.2 * min(len(labels), 40)))
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for ax, rows, title in zip(panels, values, ["Before", "After"], strict=True):
        counts = np.array([np.histogram(row[row != 0], edges)[0] for row in rows])
        heights = counts / counts.max(axis=1, keepdims=True).clip(1)
        if len(labels) > MOST_LABELS:
            ax.pcolormesh(edges, np.arange(len(labels) + 1) - 0.5, heights, cmap=style.SEQUENTIAL)
        else:
            for row, group in enumerate(pd.factorize(labels)[0]):
                colour = style.category(group)["color"]
                base = row + 0.5
                ax.stairs(
                    base - 1.3 * heights[row],
                    edges,
                    baseline=base,
                    fill=True,
                    color=colour,
                    alpha=0.75,
                )
        style.axes(ax).set(title=title, xlabel=literal(marker))
    panels[0].invert_yaxis()
    label_axis(panels[0].yaxis, labels)
    return figure


@takes(CUBE, CUBE)
def gate_comparison(
    before: xr.DataArray,
    after: xr.DataArray,
    gate: Mapping[str, tuple[float, float]],
    *,
    groups: pd.Series | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Plot one fixed gate on both kinds of values, and each sample's share of cells inside it.

    `gate` gives the transformed bounds of two markers, such as {"CD3": (2, 9), "CD4": (2, 9)}.
    Contours pool the samples of each group, by default of each batch, and show the first six.
    """
    if len(gate) != 2:
        raise InputError(f"The gate has {len(gate)} markers. Give the bounds of exactly two.")
    labels = _labels(before, groups)
    values = [_first_cells(cube, list(gate), labels.index) for cube in (before, after)]
    edges = [_edges(np.concatenate(values)[..., axis])[::3] for axis in (0, 1)]
    lows, highs = np.array(list(gate.values())).T
    codes, names = pd.factorize(labels)
    figure = figure or style.new_figure((13, 4.4))
    *panels, last = (style.axes(ax) for ax in figure.subplots(1, 3))
    shares = []
    for ax, cells, title in zip(panels, values, ["Before", "After"], strict=True):
        inside = ((cells >= lows) & (cells <= highs)).all(axis=-1)
        shares.append(100 * inside.sum(axis=1) / np.isfinite(cells[..., 0]).sum(axis=1).clip(1))
        dots = cells[inside][:: inside.sum() // MOST_DOTS + 1]
        ax.plot(*dots.T, ".", ms=1.5, color=style.MUTED, zorder=0)
        for group in range(min(len(names), len(style.CATEGORICAL))):
            counts = np.histogramdd(cells[codes == group].reshape(-1, 2), edges)[0]
            middles = [(e[1:] + e[:-1]) / 2 for e in edges]
            levels = max(counts.max(), 1) * np.array([0.04, 0.3])
            colour = style.CATEGORICAL[group]
            ax.contour(*middles, counts.T, levels, colors=colour, linewidths=0.9)
        corner, opposite = (np.clip(end, -1e9, 1e9) for end in (lows, highs))
        ax.add_patch(Rectangle(tuple(corner), *(opposite - corner), fill=False, color=style.INK))
        x, y = map(literal, gate)
        ax.set(title=title, xlabel=x, ylabel=y, xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
    for group, name in enumerate(names):
        old, new = (share[codes == group] for share in shares)
        last.scatter(old, new, s=16, label=literal(name, 20), **style.category(group))
    last.axline((0, 0), slope=1, color=style.INK, lw=0.6)
    last.set(xlabel="% in the gate before", ylabel="% in the gate after")
    if len(names) <= style.MOST_IN_LEGEND:
        last.legend(frameon=False, fontsize=style.SMALL)
    return figure


def _labels(cube: xr.DataArray, groups: pd.Series | None) -> pd.Series:
    by_batch = groups is None and "batch" in cube.coords
    return ordered(cube, cube["batch"].to_series() if by_batch else groups)


def _first_cells(cube: xr.DataArray, markers: list[str], samples: pd.Index) -> NDArray[np.float32]:
    first = slice(min(MOST_CELLS, ALL_CELLS // len(samples)))
    return pick(cube, "marker", markers).isel(cell=first).compute().sel(sample=samples).to_numpy()


def _edges(values: NDArray) -> NDArray[np.float64]:
    low, high = np.nanquantile(values, [0.001, 0.9995])
    return np.linspace(low, high + 1e-6, BINS + 1)
