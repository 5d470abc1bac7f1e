"""Figures of acquisition quality, from `cohort.quality()`."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import FigureBase
from matplotlib.ticker import PercentFormatter

from cytoscale.errors import InputError
from cytoscale.reporting import style
from cytoscale.reporting.figure_arguments import Argument, takes
from cytoscale.reporting.style import literal
from cytoscale.wording import suggestion

QUALITY = Argument("cohort.quality()", xr.Dataset, {"flagged_share"})

MOST_ROWS = 40
TRACES_SHOWN = 4
MARKERS_NAMED = 3


@takes(QUALITY)
def quality_overview(quality: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot when events were flagged: a row per sample, the most affected first, up to 40."""
    checked = worst_first(quality)
    shown = quality.sel(sample=checked[:MOST_ROWS])
    n_rows = shown.sizes["sample"]
    lost = (shown["flagged"] / shown["events"]).to_numpy()
    ax = style.axes(ax, 7.5, 1.5 + 0.17 * n_rows)
    colours = LinearSegmentedColormap.from_list("flagged", ["#E4EEF5", style.VERMILION])
    x_edges = np.linspace(0, 1, shown.sizes["point"] + 1)
    y_edges = np.arange(n_rows + 1) - 0.5
    mesh = ax.pcolormesh(x_edges, y_edges, shown["flagged_share"], cmap=colours, vmin=0, vmax=1)
    ax.hlines(y_edges, 0, 1, "white", linewidth=1.5)
    names = [
        f"{literal(sample, 30)}  {share:.1%}"
        for sample, share in zip(shown["sample"].to_numpy(), lost, strict=True)
    ]
    ax.set_yticks(range(n_rows), names, fontsize=style.SMALL)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    label = "Progress of the acquisition"
    if n_rows < len(checked):
        label += f" (the {n_rows} most affected of {len(checked)} samples)"
    ax.set(xlabel=label, ylim=(n_rows - 0.5, -0.5))
    ax.figure.colorbar(mesh, ax=ax, label="Events flagged", format=PercentFormatter(1))
    return ax


@takes(QUALITY)
def quality_traces(
    quality: xr.Dataset, samples: list[str] | None = None, *, figure: FigureBase | None = None
) -> FigureBase:
    """Plot event rate and each marker's mean over time, with flagged stretches shaded.

    The default samples are the four most affected.
    """
    checked = worst_first(quality)
    samples = samples or checked[:TRACES_SHOWN]
    if unknown := [sample for sample in samples if sample not in checked]:
        raise InputError(
            f"{unknown[0]!r} is no sample with a time trace.{suggestion(unknown[0], checked)}"
        )
    figure = figure or style.new_figure((9, 0.5 + 1.9 * len(samples)))
    for sample, pair in zip(samples, figure.subplots(len(samples), 2, squeeze=False), strict=True):
        _traces(quality.sel(sample=sample), *map(style.axes, pair))
    return figure


def _traces(trace: xr.Dataset, left: Axes, right: Axes) -> None:
    seconds = trace["seconds_per_tick"].item()
    unit, step = ("second", seconds) if seconds > 0 else ("tick", 1)
    by_order = bool(trace.get("by_order", False))  # release 0.1.0 always went by time
    step = 1 if by_order else step
    edges = np.linspace(0, trace["ticks"].item() * step, trace.sizes["point"] + 1)
    time = (edges[1:] + edges[:-1]) / 2
    shifts = trace["shift"].to_pandas()
    if by_order:
        left.text(0.5, 0.5, "No time channel", ha="center", transform=left.transAxes)
        left.set_yticks([])
    else:
        left.plot(time, trace["rate"] / step, color=style.BLUE, linewidth=1)
        left.set(ylabel=f"Events a {unit}", ylim=(0, 1.1 * trace["rate"].max().item() / step))
    left.set_title(literal(trace["sample"].item(), 44), fontsize=9, loc="left")
    right.plot(time, shifts, color=style.MUTED, linewidth=0.5)
    for index, marker in enumerate(shifts.abs().max().nlargest(MARKERS_NAMED).index):
        colour = (style.BLUE, style.GREEN, style.INK)[index]
        right.plot(time, shifts[marker], color=colour, linewidth=1, label=literal(marker, 14))
    reach = max(1, 1.1 * np.nan_to_num(shifts.abs().max().max()))
    right.set(ylabel="Shift of mean, sd", ylim=(-reach, reach))
    right.legend(fontsize=style.SMALL, **style.BESIDE)
    flagged = np.repeat(trace["flagged_share"].to_numpy() > 0.25, 2)
    for ax in (left, right):
        shade: dict = {"color": style.VERMILION, "alpha": 0.25, "linewidth": 0}
        ax.fill_between(np.repeat(edges, 2)[1:-1], *ax.get_ylim(), where=flagged, **shade)
        ax.set(xlabel="Event" if by_order else f"Time, {unit}s", xlim=edges[[0, -1]])


def worst_first(quality: xr.Dataset) -> list[str]:
    was_checked = quality["unjudged"].to_numpy() == ""
    lost = (quality["flagged"] / quality["events"]).to_series()[was_checked]
    if lost.empty:
        raise InputError("No sample has enough events in their order of acquisition for a trace.")
    return list(lost.sort_index().sort_values(ascending=False, kind="stable").index)
