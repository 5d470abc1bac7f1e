"""A comparison's tests as a table and in words, and which of its discoveries to tell first."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.values import Values, transform_of, value_ranges, values_of
from cytoscale.inputs.type_table import UNKNOWN
from cytoscale.store import Store
from cytoscale.verbs.compare.sentences import in_words, with_q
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
    table["finding"] = [in_words(row, about) for row in table.itertuples()]
    table.attrs["fdr"] = about["fdr"]
    return table


def proportions_of(result: xr.Dataset) -> xr.DataArray:
    """A result of release 0.1.0 has only the logarithms, of proportions with half a cell added."""
    return result["proportion"] if "proportion" in result else 2 ** result["log2_share"]


def leading(table: pd.DataFrame) -> pd.DataFrame:
    """Return the discoveries, those that matter most first.

    After the first type, the best other population ranks among the types, or a large change within
    a type would be buried under slight ones.
    """
    found = table[table["significant"]].sort_values("priority", ascending=False, kind="stable")
    ranks = _kind_ranks(found)
    ranks[np.flatnonzero(ranks == 0)[:1]] = -1
    ranks[np.flatnonzero(found["kind"] != "type")[:1]] = 0
    return found.iloc[np.argsort(ranks, kind="stable")]


def types_first(table: pd.DataFrame) -> pd.DataFrame:
    """Put named cell types first, and then the cells of unknown type. The order is else kept."""
    return table.iloc[np.argsort(_kind_ranks(table), kind="stable")]


def _kind_ranks(table: pd.DataFrame) -> NDArray[np.int64]:
    is_type = table["kind"] == "type"
    return np.select([is_type & (table["name"] != UNKNOWN), is_type], [0, 1], 2)


def told(found: pd.DataFrame) -> Iterator[tuple[Any, str]]:
    """Yield discoveries with their sentences. A type's two proportions are told together."""

    def question(row: Any) -> tuple[str, ...]:
        return row.kind, row.name, row.marker, row.group, row.reference, row.level

    proportions = found[(found["kind"] == "type") & (found["measure"] == "abundance")]
    of_all = {question(row): row for row in proportions.itertuples() if not row.parent}
    of_parent = {question(row): row for row in proportions.itertuples() if row.parent}
    together = of_all.keys() & of_parent.keys()
    done = set()
    for row in found.itertuples():
        asked = question(row)
        if asked not in together:
            yield row, with_q(row)
        elif asked not in done:
            done.add(asked)
            yield of_all[asked], with_q(of_all[asked], of_parent[asked])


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
    groups = pd.Categorical(units["by"].to_numpy())
    levels = []
    for place in range(units.sizes["population"]):  # all medians at once may be too many to hold
        medians = pd.DataFrame(units["median"].variable[:, place].to_numpy())
        levels.append(medians.groupby(groups, observed=True).mean().max().to_numpy())
    brightness = (np.array(levels) - zero) / span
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
