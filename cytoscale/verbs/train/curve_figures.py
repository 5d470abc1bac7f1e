"""Figures of training and retraining. Each takes the result of `train`."""

import json

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from cytoscale.errors import InputError
from cytoscale.reporting import style
from cytoscale.reporting.figure_arguments import takes
from cytoscale.verbs.train.figures import MODEL
from cytoscale.verbs.train.summary import search_table

MOST_COMBINATIONS = 25
MOST_NAMED = 4


def _table(model: xr.Dataset, name: str, cure: str) -> pd.DataFrame:
    if name not in model.dims:
        raise InputError(f"This model has no {name.replace('_', ' ')}. Train it with {cure}.")
    return search_table(model, name)


@takes(MODEL)
def loss_curves(model: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw each network's training loss, and its validation loss if that chose the epoch."""
    ax = style.axes(ax)
    for name, label, colour, dashes in [
        ("loss", "training", style.BLUE, "-"),
        ("validation_loss", "validation", style.VERMILION, "--"),
    ]:
        if model[name].notnull().any():
            lines = ax.plot(model["step"], model[name].T, color=colour, ls=dashes, linewidth=1)
            lines[0].set_label(label)
    loss = "Cross-entropy" if model.attrs["classes"] else "Squared error"
    ax.set(xlabel="Optimiser step", ylabel=loss)
    ax.legend()
    return ax


@takes(MODEL)
def grid_search(model: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw the validation loss of the best combinations, the chosen one on top."""
    table = _table(model, "grid", "several values of an option, such as --width 8 16")
    table = table.sort_values("loss")[:MOST_COMBINATIONS]
    ax = style.axes(ax, 7.5, 1.2 + 0.25 * len(table))
    settings = table.drop(columns="loss").to_dict("records")
    names = [", ".join(f"{name} {value}" for name, value in each.items()) for each in settings]
    ax.barh(names, table["loss"], color=[style.BLUE] + [style.MUTED] * (len(table) - 1))
    ax.invert_yaxis()
    ax.tick_params(axis="y", labelsize=style.SMALL)
    ax.set_xlabel("Loss on validation samples")
    return ax


@takes(MODEL)
def sample_curve(model: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw every run on fewer samples, and their mean, from scratch and from a pretrained model."""
    table = _table(model, "sample_curve", "--curves samples")
    ax = style.axes(ax)
    for index, (start, runs) in enumerate(table.groupby("start")):
        look = style.category(index)
        ax.scatter(runs["samples"], runs["value"], label=start, **look)
        ax.plot(runs.groupby("samples")["value"].mean(), color=look["color"])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Training samples", ylabel=f"{model.indexes['measure'][0]} on the test samples")
    ax.legend()
    return ax


@takes(MODEL)
def marker_curve(model: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Draw the runs on fewer markers, and name the last few to be kept."""
    table = _table(model, "marker_curve", "--curves markers")
    ax = style.axes(ax)
    ax.plot(table["markers"], table["value"], **style.category(0))
    few = table[table["markers"] <= MOST_NAMED]
    lines = [f"{row.markers}: {', '.join(json.loads(row.kept))}" for row in few.itertuples()]
    text = "\n".join(map(style.literal, lines))
    ax.text(0.98, 0.03, text, transform=ax.transAxes, ha="right", fontsize=style.SMALL)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Markers kept", ylabel=f"{model.indexes['measure'][0]} on the test samples")
    return ax
