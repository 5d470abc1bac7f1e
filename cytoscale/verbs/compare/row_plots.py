"""The table of tests that a reader sorts and filters, and the numbers behind each row's plot."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.reporting.colours import group_colours
from cytoscale.reporting.sections import Table, packed
from cytoscale.verbs.compare.figures import axis_of, groups_of, units_of
from cytoscale.verbs.compare.findings import proportions_of
from cytoscale.verbs.compare.sentences import name_of, with_q

MOST_TESTS = 4_000  # which keeps the page quick to open. The exported table has every test
MOST_DOTS = 120  # in a plot. Its boxes are of all subjects


def table_of_tests(result: xr.Dataset, tests: pd.DataFrame) -> Table:
    """`tests` come with the main findings first, as only so many are kept."""
    kept = tests.head(MOST_TESTS)
    is_proportion = kept["measure"] == "abundance"
    proportions = ("% of " + kept["parent"]).replace("% of ", "% of cells")
    rows = pd.DataFrame(
        {
            "population": [name_of(row) for row in kept.itertuples()],
            "measure": proportions.where(is_proportion, kept["marker"]),
            **{name: kept[name] for name in ("group", "reference", "level")},
            "times as common": kept["fold"],
            "shift of median": kept["effect"].mask(is_proportion),
            **{name: kept[name] for name in ("p", "q", "significant")},
        }
    )
    blank = [name for name, column in rows.items() if (column.isna() | (column == "")).all()]
    same = [name for name in ("group", "reference") if rows[name].nunique() == 1]
    caption = "The main findings come first."
    if len(same) == 2 and (first := kept.iloc[0])["group"]:
        caption += f" Each row compares {first['group']} with {first['reference']}."
    if len(kept) < len(tests):
        caption += f" These are the first {len(kept):,} of {len(tests):,} tests."
    title = f"Every test by {result.attrs['by']}"
    return Table(title, rows.drop(columns=[*blank, *same]), caption, _plots(result, kept))


def _plots(result: xr.Dataset, tests: pd.DataFrame) -> dict[str, Any]:
    """Return what `tables.js` draws. A series is one measure of one population, by subject."""
    series_of_test, _ = pd.MultiIndex.from_frame(tests[["population", "marker"]]).factorize()
    series = tests.drop_duplicates(["population", "marker"])
    units = units_of(result)
    labels, groups = groups_of(units, result.attrs)
    places = pd.Index(groups).get_indexer(labels) if groups else units["by"].to_numpy()
    shown = _some_subjects(units)
    # In the order of a value, since the order of the subjects would tell who each is.
    shown = shown[np.argsort(result["log2_share"].to_numpy()[shown, 0], kind="stable")]
    values = np.empty((len(series), len(shown)), np.float32)
    quartiles = np.empty((len(series), 3, len(groups)), np.float32)
    # A few populations at a time, which bounds memory.
    by_population = np.argsort(series["population"].to_numpy(), kind="stable")
    for rows in np.array_split(by_population, 1 + len(series) // 200):
        measured = _measured(result, series.iloc[rows])
        values[rows] = measured[:, shown]
        for place in range(len(groups)):
            quartiles[rows, :, place] = _quartiles(measured[:, places == place])
    in_order = pd.DataFrame({"subject": units["subject"].to_numpy()[shown], "x": places[shown]})
    pairs = in_order.sort_values("x").groupby("subject").groups if result.attrs["paired"] else {}
    note = "A dot is a subject"
    if len(shown) < len(units):
        note = f"The dots are {len(shown):,} of {len(units):,} subjects"
    return {
        "by": ", ".join(filter(None, [result.attrs["by"], result.attrs.get("interaction")])),
        "groups": groups,
        "colours": list(map(group_colours(groups).get, groups)),
        "places": places[shown].tolist(),
        "pairs": [pair.tolist() for pair in pairs.values()],
        "values": packed(values, "<f4"),
        "quartiles": packed(quartiles, "<f4"),
        "axes": [axis_of(row.marker, row.parent) for row in series.itertuples()],
        "rows": [
            [index, with_q(row)]
            for index, row in zip(series_of_test.tolist(), tests.itertuples(), strict=True)
        ],
        "note": f"{note}, and a box spans the quartiles." if groups else f"{note}.",
    }


def _some_subjects(units: pd.DataFrame) -> NDArray[np.intp]:
    """Return the units of whole subjects, picked at random."""
    codes, subjects = pd.factorize(units["subject"])
    turns = np.random.default_rng(0).permutation(len(subjects))[codes]
    return np.flatnonzero(turns < MOST_DOTS * len(subjects) / len(units))


def _measured(result: xr.Dataset, series: pd.DataFrame) -> NDArray[np.float32]:
    """Return (series, units): percentages, or medians."""
    populations = result.indexes["population"].get_indexer(series["population"])
    markers = result.indexes["marker"].get_indexer(series["marker"])
    values = 100 * proportions_of(result).to_numpy()[:, populations]
    is_median = markers >= 0
    if is_median.any():
        wanted, places = np.unique(populations[is_median], return_inverse=True)
        medians = result["median"].isel(population=wanted).to_numpy()
        values[:, is_median] = medians[:, places, markers[is_median]]
    return values.T.astype(np.float32)


def _quartiles(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return (rows, 3), skipping NaN."""
    return pd.DataFrame(values.T).quantile([0.25, 0.5, 0.75]).to_numpy().T
