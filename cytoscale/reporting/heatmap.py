"""The heatmap of clusters' markers."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from cytoscale.reporting import style
from cytoscale.reporting.figure_arguments import Argument, takes
from cytoscale.reporting.style import literal

CLUSTERS = Argument('cohort.result("assign"), or a template', xr.Dataset, {"median", "cutoff"})

ROW_INCHES = 0.14
COLUMN_INCHES = 0.2


@takes(CLUSTERS)
def cluster_heatmap(clusters: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot the medians of a template or of an `assign` result, with like clusters together.

    Each marker runs from its dimmest cluster to its brightest. A new figure grows with the rows.
    """
    from scipy.cluster.hierarchy import leaves_list, linkage

    table = clusters["template_median" if "template_median" in clusters else "median"]
    table = table.dropna("marker")
    medians = table.to_numpy()
    # Clusters that compensation threw far below zero must not use up the colours.
    lowest = np.maximum(medians.min(axis=0), np.minimum(0, np.quantile(medians, 0.1, axis=0)))
    span = medians.max(axis=0) - lowest
    scaled = ((medians - lowest) / np.where(span > 0, span, 1)).clip(0, 1)
    order = leaves_list(linkage(scaled, "average")) if len(scaled) > 1 else np.zeros(1, int)
    names = [
        f"{literal(name, 55)}  [{number}]"
        for number, name in zip(
            clusters["cluster"].to_numpy(), clusters["name"].to_numpy(), strict=True
        )
    ]
    if "count" in clusters:
        counts = clusters["count"].sum("sample").to_numpy()
        percentages = 100 * counts / max(1, counts.sum())
        names = [
            f"{name} ({percent:.3g}%)" for name, percent in zip(names, percentages, strict=True)
        ]

    n_rows, n_columns = scaled.shape
    height = max(3.0, 2 + ROW_INCHES * n_rows)
    ax = style.axes(ax, 4.3 + COLUMN_INCHES * max(12, n_columns), height)
    image = ax.imshow(
        scaled[order], style.SEQUENTIAL, aspect="auto", interpolation="nearest", vmin=0, vmax=1
    )
    markers = [literal(marker, 20) for marker in table["marker"].to_numpy()]
    ax.set_xticks(range(n_columns), markers, rotation=90, fontsize=style.SMALL)
    ax.set_yticks(range(n_rows), [names[row] for row in order], fontsize=style.SMALL - 1)
    ax.tick_params(length=0, labeltop=n_rows > 40)
    ax.spines[:].set_visible(False)
    bar = ax.figure.colorbar(image, ax=ax, shrink=min(1, 2 / height), anchor=(0, 1), ticks=[0, 1])
    bar.set_ticklabels(["dimmest", "brightest"], fontsize=style.SMALL)
    bar.set_label("Median", fontsize=style.SMALL, labelpad=-25)
    return ax
