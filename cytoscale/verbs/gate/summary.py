"""Gates in words, and as tables."""

import logging

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.data.gates import why_uncounted
from cytoscale.data.layers import REGISTERED
from cytoscale.store import Store
from cytoscale.verbs.gate.tree import Tree
from cytoscale.wording import counted, listing

log = logging.getLogger(__name__)

GATES_SHOWN = 60
# FlowJo gates on a grid of 256 steps, which moves this much of a count, and these few cells.
BINNING_SHARE = 0.05
BINNING_CELLS = 10


def _parent_counts(result: xr.Dataset) -> pd.DataFrame:
    """Return (sample, gate): the cells in each gate's parent."""
    counts = result["count"].to_pandas().assign(**{"": result["n_cells"].to_numpy()})
    return counts[result["parent"].to_numpy()].set_axis(counts.columns[:-1], axis=1)


def shares_of_parents(result: xr.Dataset) -> pd.DataFrame:
    """Return (sample, gate), with NaN where the gate was not drawn or its parent is empty."""
    return (result["count"].to_pandas() / _parent_counts(result)).where(result["drawn"].to_numpy())


def describe(result: xr.Dataset) -> str:
    paths = result["gate"].to_numpy().tolist()
    shares = shares_of_parents(result).median()
    if not paths:
        return "The store has no gates."
    gates = counted(len(paths), "gate")
    lines = [f"Counted {gates} among {int(result['n_cells'].sum()):,} cells."]
    lines += [_gate_line(result, path, shares[path]) for path in paths[:GATES_SHOWN]]
    if len(paths) > GATES_SHOWN:
        lines.append(f"and {len(paths) - GATES_SHOWN} more.")
    if result.attrs["quality"]:
        lines.append(result.attrs["quality"])
    return "\n  ".join(lines)


def _gate_line(result: xr.Dataset, path: str, median_share: float) -> str:
    gate = result.sel(gate=path)
    parent = gate["parent"].item()
    depth = len(result.attrs["lineages"][path]) - 1
    name = path.removeprefix(f"{parent}/")
    line = f"{'  ' * depth}{name}: {int(gate['count'].sum()):,} cells"
    if gate["saved_count"].notnull().any():
        line += f" (FlowJo saved {int(gate['saved_count'].sum()):,})"
    if not np.isnan(median_share):
        line += f", a median {median_share:.1%} of {'its parent' if parent else 'a sample'}"
    if not gate["drawn"].all():
        line += f", in {int(gate['drawn'].sum())} of {gate['drawn'].size} samples"
    if gate["reads"].item() == REGISTERED:
        line += ", on registered values"
    return line + _cutoffs(result, path)


def _cutoffs(result: xr.Dataset, path: str) -> str:
    table = _cutoff_table(result)
    ends = table[table["gate"] == path].groupby("marker", sort=False)["cutoff"].agg(["min", "max"])
    words = [
        f"{marker} at {' to '.join(dict.fromkeys(f'{end:.4g}' for end in pair))}"
        for marker, *pair in ends.itertuples()
    ]
    return f"; cut {', '.join(words)}" if words else ""


def far_from_flowjo(result: xr.Dataset) -> list[str]:
    """Name each count that differs from the saved one by more than FlowJo's binning explains."""
    count = result["count"]
    saved = result["saved_count"]
    apart = (abs(count - saved) > BINNING_SHARE * saved + BINNING_CELLS).to_series()
    return [f"{gate} in {sample}" for sample, gate in apart.index[apart]]


def warn(store: Store, tree: Tree, result: xr.Dataset) -> None:
    for note in why_uncounted(result):
        log.warning("%s", note)
    without_ends = [
        path for path in tree.gates if any("ends" not in axis for axis in tree.axes_of(path))
    ]
    if without_ends:
        log.warning(
            "Release 0.1.0 read these gates without the edges and time gain of their plots: %s. "
            "Give their file to `cytoscale gate` again.",
            listing(without_ends),
        )
    on_registered = [path for path, reads in result.attrs["reads"].items() if "register" in reads]
    if on_registered and (why := store.why_stale("register")):
        log.warning(
            "The registration is stale: %s. So are the gates that read it: %s. "
            "Run `cytoscale register`, and then `cytoscale gate` again.",
            why,
            listing(on_registered),
        )
    empty = result["drawn"].any("sample") & (result["count"].sum("sample") == 0)
    if empty.any():
        log.warning("No cell lies in %s.", listing(result["gate"].to_numpy()[empty]))
    if apart := far_from_flowjo(result):
        log.warning(
            "Counts differ from FlowJo's by over %.0f%% for %s. Check that these are the files it "
            "read. `export --format tables` puts both counts in gate_statistics.csv.",
            100 * BINNING_SHARE,
            listing(apart, 5),
        )


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    table = result[["parent", "count", "saved_count", "drawn"]].to_dataframe(["sample", "gate"])
    table["flowjo_count"] = table.pop("saved_count").astype("Int64")
    table["parent_count"] = _parent_counts(result).to_numpy().ravel()
    table["share_of_parent"] = shares_of_parents(result).to_numpy().ravel()
    table = table[table.pop("drawn")].reset_index().astype({"count": int, "parent_count": int})
    by_name = {"gate_counts": table[["sample", "gate", "count"]], "gate_statistics": table}
    if result.sizes["cutoff"]:
        by_name["gate_cutoffs"] = _cutoff_table(result)
    return by_name


def _cutoff_table(result: xr.Dataset) -> pd.DataFrame:
    columns = {name: result[f"cutoff_{name}"].to_numpy() for name in ("gate", "marker", "batch")}
    return pd.DataFrame(columns | {"cutoff": result["cutoff_value"].to_numpy()})
