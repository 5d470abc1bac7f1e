"""Figures of a comparison between groups."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from cytoscale.reporting import style
from cytoscale.reporting.axis_labels import check_known
from cytoscale.reporting.figure_arguments import Argument, takes
from cytoscale.reporting.style import literal
from cytoscale.verbs.compare.findings import leading, table_of
from cytoscale.wording import listing

COMPARISON = Argument("cohort.compare(...), with all of its rows", xr.Dataset, {"log2_share"})
TESTS = Argument("cohort.compare(...)", (pd.DataFrame, xr.Dataset), {"effect", "q"})


@takes(TESTS)
def volcano(
    comparisons: pd.DataFrame | xr.Dataset,
    measure: str = "abundance",
    *,
    group: str | None = None,
    reference: str | None = None,
    labels: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """Plot q against effect for what `compare` returned, or some rows of it.

    `measure` is "abundance" or "median". With several groups, `group` and `reference` pick
    among them. Up to `labels` of the main discoveries are named, where there is room.
    """
    table = table_of(comparisons) if isinstance(comparisons, xr.Dataset) else comparisons
    check_known("measure", measure, ["abundance", "median"])
    for column, wanted in {"group": group, "reference": reference}.items():
        if wanted is not None:
            check_known(column, wanted, sorted(set(table[column])))
            table = table[table[column] == wanted]
    rows = table[table["measure"] == measure]
    rows = rows.assign(height=-np.log10(rows["q"].clip(lower=1e-300)))
    ax = style.axes(ax)
    side = rows["direction"].where(rows["significant"], "no discovery")
    for name, colour in [
        ("no discovery", style.MUTED),
        ("lower", style.LOWER),
        ("higher", style.HIGHER),
    ]:
        dots = rows[side == name]
        size = np.where(dots["kind"] == "cluster", 18 if len(dots) < 500 else 6, 60)
        label = f"{name} ({len(dots):,})"
        ax.scatter(dots["effect"], dots["height"], size, colour, lw=0, alpha=0.85, label=label)
    if fdr := table.attrs.get("fdr"):
        ax.axhline(-np.log10(fdr), color=style.INK, lw=0.7, ls="--", label=f"q = {fdr:g}")
    reach = 1.2 * np.abs(rows["effect"].to_numpy()).max(initial=1e-12) if len(rows) else 1
    quantity = "log₂ fold change in share" if measure == "abundance" else "Change in median"
    ax.set(xlim=(-reach, reach), xlabel=quantity + _contrast(table), ylabel="−log₁₀ q")
    ax.set_ylim(-0.02 * ax.get_ylim()[1], 1.1 * ax.get_ylim()[1])
    ax.legend(ncols=4, fontsize=style.SMALL, **style.ABOVE)
    _name_dots(ax, leading(rows), labels)
    return ax


@takes(COMPARISON)
def trend(
    result: Any, population: int | str, marker: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot a population's share, or its median of `marker`, with one dot for each subject.

    `result` is all that `compare` returned, and `population` a cluster's number or a gate's label.
    """
    result = getattr(result, "_whole_result", result)
    check_known("population", str(population), result["population"].to_numpy().tolist())
    chosen = result.sel(population=str(population))
    ax = style.axes(ax)
    units = result.drop_dims(set(result.dims) - {"unit"}).to_dataframe()
    if marker is None:
        units["y"] = 100 * 2 ** chosen["log2_share"].to_numpy()
        ax.set(ylabel="Share of cells (%)", yscale="log")
        steps = [1] if np.ptp(np.log10(units["y"])) > 2.5 else [1, 2, 5]
        ax.yaxis.set_major_locator(LogLocator(subs=steps))
        ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{share:g}"))
        ax.yaxis.set_minor_formatter(NullFormatter())
    else:
        check_known("marker", marker, result["marker"].to_numpy().tolist())
        units["y"] = chosen["median"].sel(marker=marker).to_numpy()
        ax.set_ylabel(f"Median {literal(marker)}")
    units["x"] = _places(ax, units, result.attrs)
    if result.attrs["paired"]:
        for _, pair in units.sort_values("x").groupby("subject"):
            ax.plot(pair["x"], pair["y"], color=style.MUTED, lw=0.6, zorder=0)
    _scatter_by_batch(ax, units)

    tests = table_of(result)
    tests = tests[(tests["population"] == str(population)) & (tests["marker"] == (marker or ""))]
    name = chosen["name"].item()
    title = name if name == population else f"{chosen['kind'].item().title()} {population}: {name}"
    verdicts = [
        f"{_question(row) if len(tests) > 1 else ''}p = {row.p:.2g}, q = {row.q:.2g}"
        for row in tests.head(3).itertuples()
    ]
    ax.set_title("\n".join([literal(title), *(verdicts or ["not tested"])]), fontsize=10)
    return ax


def _contrast(table: pd.DataFrame) -> str:
    if table.empty:
        return ""
    by, crossed = table.iloc[0][["by", "interaction"]]
    groups, references = (listing(sorted(set(table[side])), 3) for side in ("group", "reference"))
    text = literal(f", {groups} against {references}" if groups else f" per unit of {by}", 50)
    return text + (literal(f", in the change with {crossed}", 40) if crossed else "")


def _question(row: Any) -> str:
    names = [f"{row.group} against {row.reference}" if row.group else "", row.level]
    return literal(", ".join(filter(None, names)), 40) + ": "


def _name_dots(ax: Axes, rows: pd.DataFrame, most: int) -> None:
    """Label the first rows, passing over any whose label would cover another."""
    taken: list[tuple[float, float]] = []
    for row in rows.head(20 * most).itertuples():
        text = literal(f"{row.population} {row.marker}".strip(), 24)
        x, y = ax.transLimits.transform((row.effect, row.height))
        if len(taken) < most and all(
            abs(x - a) > 0.03 + 0.014 * len(text) or abs(y - b) > 0.05 for a, b in taken
        ):
            taken.append((x, y))
            place: dict[str, Any] = {
                "xytext": (0, 4),
                "textcoords": "offset points",
                "ha": "center",
            }
            ax.annotate(text, (row.effect, row.height), fontsize=style.SMALL, **place)


def _places(ax: Axes, units: pd.DataFrame, about: dict[str, Any]) -> pd.Series:
    """Label the x axis, and return each unit's place on it."""
    reference = about["reference"]
    crossed = about.get("interaction")
    if not reference:
        ax.set_xlabel(literal(about["by"]))
        return units["by"]
    groups = about.get("groups") or [reference, *sorted(set(units["by"]) - {reference})]
    if not crossed:
        ax.set_xlabel(literal(about["by"]))
        return _spread_groups(ax, units, groups)
    ax.set_xlabel(literal(f"{about['by']}, {crossed}"))
    levels = about["levels"] or sorted(set(units["crossed"]))
    units = units.assign(by=units["by"] + ", " + units["crossed"].astype(str))
    both = [f"{group}, {level}" for group in groups for level in levels]
    return _spread_groups(ax, units, [name for name in both if name in set(units["by"])])


def _spread_groups(ax: Axes, units: pd.DataFrame, groups: list[str]) -> pd.Series:
    """Mark each group and its median. Return the dots' places, in batch order within a group."""
    places = range(len(groups))
    is_crowded = len(groups) > 6 or sum(map(len, groups)) > 45
    ax.set_xticks(places, [literal(g, 24) for g in groups], rotation=90 if is_crowded else 0)
    middles = units.groupby("by")["y"].median()[groups]
    centres = np.array(places)
    ax.hlines(middles, centres - 0.35, centres + 0.35, color=style.INK, lw=1.2)
    turn = units.sort_values(["batch", "subject"]).groupby("by").cumcount() + 0.5
    offsets = turn / units.groupby("by")["y"].transform("size") - 0.5
    return units["by"].map(groups.index) + 0.6 * offsets


def _scatter_by_batch(ax: Axes, units: pd.DataFrame) -> None:
    # Too many batches for a legend are not told apart.
    told_apart = units["batch"].nunique() <= style.MOST_IN_LEGEND
    batches = units.groupby(units["batch"] if told_apart else np.zeros(len(units)))
    size = 24 if len(units) < 150 else 9
    dots = [
        ax.scatter(part["x"], part["y"], size, lw=0, alpha=0.85, **style.category(index))
        for index, (_, part) in enumerate(batches)
    ]
    if len(dots) > 1:
        names = [literal(batch, 20) for batch in batches.groups]
        ax.legend(dots, names, title="Batch", fontsize=style.SMALL, **style.BESIDE)
