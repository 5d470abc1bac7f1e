"""A comparison's tests as a table and in words, and which of its discoveries to tell first."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.values import Values, transform_of, value_ranges, values_of
from cytoscale.store import Store
from cytoscale.wording import counted, joined, listing

SIZEABLE = 0.01  # a population with this share of the cells counts half as much as a large one
# A marker's range spans about eight doublings of its intensity above the background.
DOUBLINGS = 8
DIM = 0.25  # of that range. Cells below it hardly have the marker


def table_of(result: xr.Dataset) -> pd.DataFrame:
    """Return one row per test, the smallest p first."""
    about = result.attrs
    # A result of release 0.1.0 has one reference, and neither interactions nor intervals.
    tests: dict[str, Any] = {"reference": about["reference"], "baseline": "", "level": ""}
    tests |= dict.fromkeys(["effect_low", "effect_high", "priority"], np.nan)
    tests |= {str(k): v.to_numpy() for k, v in result.items() if v.dims == ("test",)}
    is_median = tests["which_marker"] >= 0
    markers = np.append(result["marker"].to_numpy().astype(str), "")
    table = pd.DataFrame(
        {
            **{
                name: result[name].to_numpy()[tests["which_population"]]
                for name in ("population", "name", "kind", "parent")
            },
            "measure": np.where(is_median, "median", "abundance"),
            "marker": markers[tests["which_marker"]],
            "by": about["by"],
            **{name: tests[name] for name in ("group", "reference", "direction", "effect")},
            "fold": _fold(np.where(is_median, np.nan, tests["effect"])),
            **{name: tests[name] for name in ("n", "p", "q")},
            "significant": tests["q"] <= about["fdr"],
            "finding": "",
            **{name: tests[name] for name in ("effect_low", "effect_high", "priority")},
            "interaction": about.get("interaction", ""),
            **{name: tests[name] for name in ("level", "baseline")},
        }
    )
    table["finding"] = [_in_words(row) for row in table.itertuples()]
    table.attrs["fdr"] = about["fdr"]
    return table


def leading(table: pd.DataFrame) -> pd.DataFrame:
    """Return the discoveries, those that matter most first."""
    return table[table["significant"]].sort_values("priority", ascending=False, kind="stable")


def priorities(
    store: Store, values: Values, found: xr.Dataset, units: xr.Dataset, tests: pd.DataFrame
) -> NDArray[np.float64]:
    """Return the end of each test's interval that is nearer to zero, in doublings.

    It counts for less in a small population, and for a marker that its cells hardly have.
    """
    markers = units["marker"].to_numpy().tolist()
    transform = transform_of(store.panel.loc[markers])
    _, highest = value_ranges(store, values_of(store, values.kind, markers, transform))
    zero = transform.forward(np.zeros((1, len(markers)), np.float32))[0]
    span = (pd.DataFrame(highest).median().to_numpy() - zero).clip(1e-6)
    medians = pd.DataFrame(units["median"].to_numpy().reshape(units.sizes["unit"], -1))
    level = medians.groupby(units["by"].to_numpy()).mean().max().to_numpy()
    brightness = (level.reshape(units["median"].shape[1:]) - zero) / span
    per_shift = DOUBLINGS / span * np.nan_to_num(brightness / DIM).clip(0.05, 1)
    # The last column is for shares, whose effects are doublings already.
    per_effect = np.column_stack([per_shift, np.ones(len(per_shift))])

    cells = values.n_cells(store)[found["sample"].to_numpy()].to_numpy()
    share = (found["count"].to_numpy() / cells[:, None]).mean(axis=0)[tests["population"]]
    least = (tests["effect"].abs() - tests["margin"]).clip(lower=0).to_numpy()
    return least * per_effect[tests["population"], tests["marker"]] * share / (share + SIZEABLE)


def subjects_of(result: xr.Dataset, by: bool = False) -> str:
    """Return "16 subjects (8 case, 8 healthy)", with the compared column before the brackets."""
    about = result.attrs
    subjects = result["subject"].to_series()
    is_subject = about["paired"] in ("", about.get("subjects"))
    text = counted(subjects.nunique(), "subject" if is_subject else "pair")
    if by:
        text += f" by {about['by']}"
    if not about["reference"]:
        return text
    sizes = subjects.groupby(result["by"].to_numpy()).nunique()
    return f"{text} ({listing(f'{size} {group}' for group, size in sizes.items())})"


def subject_column_in_words(about: dict[str, Any]) -> str:
    """Say how subjects were told apart, unless the pairing says it already."""
    if about["paired"] or "subjects" not in about:
        return ""
    if about["subjects"] == "sample":
        return "No column of the sheet names the subjects, so each sample counts as one."
    return f"The column {about['subjects']!r} names the subjects."


def design_in_words(about: dict[str, Any]) -> str:
    parts = [about["method"]]
    if about.get("interaction"):
        parts[0] += f" of the interaction with {about['interaction']}"
    if about["paired"]:
        parts.append(f"paired by {about['paired']}")
    if about["adjusted"]:
        parts.append(f"allowing for {joined(about['adjusted'])}")
    return ", ".join(parts)


def _fold(effect: Any) -> Any:
    return 2 ** np.clip(effect, -1000, 1000)


def _in_words(row: Any) -> str:
    who = f"cluster {row.population}" if row.kind == "cluster" else row.population
    if row.name != row.population:
        who += f" ({row.name})"
    what = f"Median {row.marker} of {who}" if row.marker else f"The share of {who}"
    if row.parent and not row.marker:
        what += f" within {row.parent}"
    if row.level:
        what += f" at {row.interaction} {row.level}, relative to {row.baseline},"
    elif row.interaction:
        what += f", in its change per unit of {row.interaction},"

    def sized(effect: float) -> str:
        return f"{effect:+.3g}" if row.marker else f"×{_as_ratio(effect)}"

    size = sized(row.effect) if row.reference else f"{sized(row.effect)} per unit"
    if not np.isnan(row.effect_low):
        size += f" (95% interval {sized(row.effect_low)} to {sized(row.effect_high)})"
    if not row.reference:
        return f"{what} is {row.direction} at higher {row.by}: {size}"
    link = "and" if row.direction == "level" else "than"
    return f"{what} is {row.direction} for {row.by} {row.group} {link} for {row.reference}: {size}"


def _as_ratio(effect: float) -> str:
    """Return a fold change with enough digits that it does not round to 1."""
    digits = 2 - math.floor(math.log10(min(max(abs(effect), 1e-9), 0.5)))
    return f"{_fold(effect):.{digits}g}"
