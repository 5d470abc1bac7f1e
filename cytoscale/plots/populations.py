"""Figures of clusters, and of their comparison between groups."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from cytoscale.plots import style
from cytoscale.plots.arguments import takes
from cytoscale.plots.labels import check_known
from cytoscale.plots.style import literal
from cytoscale.stages.findings import leading, table_of
from cytoscale.wording import listing

ROW_INCHES, COLUMN_INCHES = 0.14, 0.2


@takes("tests")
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
    ax, side = style.axes(ax), rows["direction"].where(rows["significant"], "no discovery")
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


@takes("compare")
def trend(
    result: Any, population: int | str, marker: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot a population's share, or its median of `marker`, with one dot for each subject.

    `result` is all that `compare` returned, and `population` a cluster's number or a gate's label.
    """
    result = getattr(result, "_whole_result", result)
    check_known("population", str(population), result["population"].to_numpy().tolist())
    chosen, ax = result.sel(population=str(population)), style.axes(ax)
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


@takes("clusters")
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
        shares = 100 * counts / max(1, counts.sum())
        names = [f"{name} ({share:.3g}%)" for name, share in zip(names, shares, strict=True)]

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
    reference, crossed = about["reference"], about.get("interaction")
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
    middles, centres = units.groupby("by")["y"].median()[groups], np.array(places)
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
