"""Figures of the clean-up, from `cohort.result("clean")`."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from cytoscale.data.losses import (
    ACQUISITION,
    BEAD,
    DEAD,
    DEBRIS,
    DOUBLET,
    FAILED_FIT,
    MARGIN,
    PULSE,
    REMOVED,
    lost_shares,
)
from cytoscale.errors import InputError
from cytoscale.kernels.transform import Scale
from cytoscale.reporting import style
from cytoscale.reporting.axis_labels import check_known, label_axis, ordered, sample_labels
from cytoscale.reporting.figure_arguments import Argument, takes
from cytoscale.reporting.instrument_scale import instrument_ticks
from cytoscale.reporting.style import literal

CLEAN = Argument('cohort.result("clean")', xr.Dataset, {"drawn_events"})

COLOURS = {
    ACQUISITION: style.INK,
    MARGIN: style.PURPLE,
    FAILED_FIT: style.BLUE,
    BEAD: style.GREEN,
    DEBRIS: style.MUTED,
    DEAD: style.VERMILION,
    PULSE: style.SKY,
    DOUBLET: style.ORANGE,
}
SAMPLES_SHOWN = 10
TYPES_SHOWN = 20
ROUND_VALUES = np.append(0, np.outer(10 ** np.arange(7), [1, 3]))
RIDGE = 0.9  # of the space between two samples


@takes(CLEAN)
def clean_losses(
    clean: xr.Dataset, groups: pd.Series | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot the proportion of each sample's events that was removed, by reason."""
    labels = ordered(clean, groups)
    shares = lost_shares(clean).reindex(labels.index, fill_value=0)
    ax = style.axes(ax, 7.5, 3.4)
    edges = np.arange(len(shares) + 1) - 0.5
    below = np.zeros(len(shares))
    for reason, share in shares.loc[:, shares.any()].items():
        above = below + share.to_numpy()
        ax.stairs(above, edges, baseline=below, fill=True, color=COLOURS[reason], label=reason)
        below = above
    top = max(0.05, 1.05 * below.max())
    if groups is not None:
        changes = labels.to_numpy()[1:] != labels.to_numpy()[:-1]
        ax.vlines(edges[1:-1][changes], 0, top, style.INK, linewidth=0.8)
    by_group = groups is not None
    label_axis(ax.xaxis, labels if by_group else sample_labels(labels), 0 if by_group else 90)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlim=edges[[0, -1]], ylim=(0, top), ylabel="Events removed")
    ax.set_xlabel(f"Samples, by {literal(labels.name)}" if by_group else "Sample")
    if below.any():
        ax.legend(fontsize=style.SMALL, reverse=True, **style.BESIDE)
    return ax


@takes(CLEAN)
def clean_cuts(
    clean: xr.Dataset, samples: list[str] | None = None, *, figure: FigureBase | None = None
) -> FigureBase:
    """Plot what each step measured in each sample, with its cut and the events beyond it.

    The default samples are ten that span the cohort, from the greatest loss to the least.
    """
    for sample in samples or []:
        check_known("sample", sample, clean["sample"].to_numpy().tolist())
    shown = clean.sel(sample=samples or spanning_samples(clean))
    steps = drawable_steps(shown)
    if not steps:
        raise InputError("These samples have no channel that the clean-up could cut on.")
    names = [literal(name, 24) for name in shown["sample"].to_numpy()]
    figure = figure or style.new_figure((1.5 + 1.9 * len(steps), 1.2 + 0.38 * len(names)))
    panels = figure.subplots(1, len(steps), sharey=True, squeeze=False)[0]
    for step, ax in zip(steps, panels, strict=True):
        _ridges(style.axes(ax), step, shown.sel(step=step))
    panels[0].set_yticks(-np.arange(len(names)), names, fontsize=style.SMALL, va="bottom")
    return figure


def type_losses(shares: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot (type, reason): the proportion removed of the types that lose most."""
    lost = shares.filter(REMOVED)
    lost = lost.loc[lost.sum(axis=1).nlargest(TYPES_SHOWN).index[::-1], lost.any()]
    ax = style.axes(ax, 7.5, 1 + 0.2 * len(lost))
    starts = lost.cumsum(axis=1) - lost
    rows = range(len(lost))
    for reason, share in lost.items():
        ax.barh(rows, share, left=starts[reason], color=COLOURS[reason], label=reason)
    ax.set_yticks(rows, [literal(name, 36) for name in lost.index], fontsize=style.SMALL)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="Events removed", ylim=(-0.6, len(lost) - 0.4))
    if lost.any(axis=None):
        ax.legend(fontsize=style.SMALL, **style.BESIDE)
    return ax


def drawable_steps(clean: xr.Dataset) -> list[str]:
    """Return the steps with a cut to show, and those where the lack of one should be checked."""
    has_curve = clean["level"].notnull().any(["sample", "point"]).to_series()
    has_cut = clean["cut"].notnull().any("sample").to_series()
    steps = [step for step in REMOVED if has_cut[step] or step in (DEBRIS, DEAD)]
    return [step for step in steps if has_curve[step] and step not in (MARGIN, FAILED_FIT)]


def spanning_samples(clean: xr.Dataset) -> list[str]:
    lost = lost_shares(clean).sum(axis=1).sort_index().sort_values(ascending=False, kind="stable")
    ranks = np.unique(np.linspace(0, len(lost) - 1, SAMPLES_SHOWN).round().astype(int))
    return list(lost.index[ranks])


def _ridges(ax: Axes, step: str, rows: xr.Dataset) -> None:
    cofactor = rows["cofactor"].to_series().max()

    def placed(values: NDArray) -> NDArray:
        return values if np.isnan(cofactor) else np.arcsinh(values / cofactor)

    levels = placed(rows["level"].to_numpy())
    heights = np.sqrt(rows["drawn_events"].to_numpy())
    for row, cut in enumerate(placed(rows["cut"].to_numpy())):
        if np.isnan(levels[row]).any():
            continue
        ridge = RIDGE * heights[row] / heights[row].max() - row
        ax.fill_between(levels[row], -row, ridge, color=style.BLUE, linewidth=0)
        if not np.isnan(cut):
            beyond = levels[row].clip(max=cut) if step == DEBRIS else levels[row].clip(min=cut)
            ridge = np.interp(beyond, levels[row], ridge, left=-row, right=-row)
            ax.fill_between(beyond, -row, ridge, color=style.VERMILION, linewidth=0)
            ax.plot([cut, cut], [-row, RIDGE - row], color=style.INK, linewidth=1)
    if np.isnan(cofactor):
        ax.xaxis.set_major_locator(MaxNLocator(4))
        if np.nanmax(levels) > 1000:
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    else:
        ticks = instrument_ticks(Scale("arcsinh", (cofactor,)), *ax.get_xlim())
        if len(ticks) < 3:  # the axis spans too little for powers of ten
            low, high = ax.get_xlim()
            places = {placed(value): f"{value:,g}" for value in ROUND_VALUES}
            ticks = {float(place): label for place, label in places.items() if low < place < high}
        ax.set_xticks(list(ticks), list(ticks.values()))
    measure = rows["measure"].to_series().loc[lambda label: label != ""].mode()[0]
    ax.set_title(step, fontsize=9)
    ax.set_xlabel(literal(measure, 32), fontsize=style.SMALL)
    ax.tick_params(labelsize=style.SMALL)
