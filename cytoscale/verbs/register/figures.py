"""Figures of the evidence that `register` returns."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from cytoscale.reporting import style
from cytoscale.reporting.axis_labels import MOST_LABELS, label_axis, pick
from cytoscale.reporting.figure_arguments import Argument, takes

EVIDENCE = Argument('cohort.result("register")', xr.Dataset, {"distance_before"})


@takes(EVIDENCE)
def evidence_heatmap(
    registration: xr.Dataset, cells: str = "anchor", ax: Axes | None = None
) -> Axes:
    """Plot the distance left by `register`, after over before, per batch and marker.

    `cells` is "anchor" or "study". A cross marks a marker that was left as it was.
    """
    part = pick(registration, "cells", cells)
    part = part.sel(batch=style.in_order(part["batch"].to_series()).index)
    left = ((part["distance_after"] + 1e-9) / (part["distance_before"] + 1e-9)).to_pandas()
    width = np.clip(1.5 + 0.18 * left.shape[1], 5, 12)
    ax = style.axes(ax, width, 2.4 + 0.16 * min(len(left), MOST_LABELS))
    image = ax.imshow(left, style.DIVERGING, vmin=0, vmax=2, aspect="auto", interpolation="none")
    rows, columns = np.nonzero(~part["corrected"].to_numpy())
    ax.scatter(columns, rows, 12, style.INK, marker="x", lw=0.6)
    ax.figure.colorbar(image, ax=ax, label="After / before")
    label_axis(ax.xaxis, left.columns, rotation=90, most=70)
    label_axis(ax.yaxis, left.index)
    return ax


@takes(EVIDENCE)
def marker_distances(
    registration: xr.Dataset, cells: str = "anchor", ax: Axes | None = None, overall: bool = False
) -> Axes:
    """Plot each marker's distance between batches, before and after `register`.

    It is taken within populations, or with `overall` over all cells, so that abundance counts.
    """
    part = pick(registration, "cells", cells)
    name = "overall" if overall else "distance"
    before, after = (part[f"{name}_{when}"].mean("batch") for when in ("before", "after"))
    places = np.arange(len(before))
    ax = style.axes(ax, float(np.clip(1 + 0.2 * len(places), 5, 12)), 3.6)
    ax.vlines(places, before, after, color=style.MUTED, zorder=0)
    ax.scatter(places, before, 24, "white", edgecolors=style.VERMILION, label="before")
    ax.scatter(places, after, 20, style.BLUE, marker="s", label="after")
    if f"{name}_floor" in part:
        floors = part[f"{name}_floor"].mean("batch")
        ax.scatter(places, floors, 90, style.INK, marker="_", lw=1, label="sampling alone")
    ax.set(ylim=(0, None), ylabel="Distance to the target (sd)")
    label_axis(ax.xaxis, part.indexes["marker"], rotation=90, most=70)
    ax.legend(ncols=3, **style.ABOVE)
    return ax
