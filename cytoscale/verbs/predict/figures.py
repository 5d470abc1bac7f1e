"""The figure of each sample's score."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from cytoscale.reporting import style
from cytoscale.reporting.axis_labels import label_axis
from cytoscale.reporting.figure_arguments import Argument, takes

SCORES = Argument("cohort.predict()", (pd.DataFrame, xr.Dataset), {"score"})


@takes(SCORES)
def sample_scores(predictions: pd.DataFrame | xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot what `predict` returned, lowest first. A sample seen in training is hollow."""
    if isinstance(predictions, xr.Dataset):
        predictions = predictions.to_dataframe().reset_index()
    rows = predictions.dropna(subset="score").sort_values("score", kind="stable")
    ax = style.axes(ax, float(np.clip(3 + 0.2 * len(rows), 5, 12)), 4)
    places = np.arange(len(rows))
    size = 24 if len(rows) < 150 else 8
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
