"""Writing a variable's array, and summing it up by sample."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.variables.encoding import DTYPES, MOST_LABELS
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.inputs.channel_names import folded
from cytoscale.registry import cell_variables
from cytoscale.store import Block, CellArray, Draft, Store
from cytoscale.store.records import VARIABLE, result_id
from cytoscale.store.sheet import reserved_names

NAME = re.compile(r"[^\W\d_]\w{0,39}")
OF_EXPORTS = re.compile(r"values|row|source_row.*|gate_.*|gates\d+")


def why_unfit(store: Store, name: str) -> str:
    """Say why a variable cannot have this name; "" if it can."""
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        return "it is not a letter followed by up to 39 letters, digits and underscores"
    if folded(name) in map(folded, store.panel.index):
        return "a channel has that name"
    own = store.root.records.get(result_id(VARIABLE, name))
    arrays = set(store.root.arrays).difference(own.arrays if own else [])
    # Some file systems take Score and score for one folder.
    if name.casefold() in {other.casefold() for other in arrays | reserved_names()}:
        return "a sheet column or a result has that name"
    is_of_exports = OF_EXPORTS.fullmatch(name) or name.removesuffix("_number") in cell_variables()
    return "exports use that name" if is_of_exports else ""


def check_name(store: Store, name: str) -> None:
    if reason := why_unfit(store, name):
        raise InputError(f"A variable cannot be called {name!r}, as {reason}. Choose another name.")


class _Tally(NamedTuple):
    n_known: int
    total: float
    highest: float
    counts: Counter[int] | None  # of each value, unless there are too many

    def join(self, other: "_Tally") -> "_Tally":
        counts = None
        if self.counts is not None and other.counts is not None:
            counts = self.counts + other.counts
        return _Tally(
            self.n_known + other.n_known,
            self.total + other.total,
            max(self.highest, other.highest),
            counts if counts is None or len(counts) <= MOST_LABELS else None,
        )


_NOTHING = _Tally(0, 0, 0, Counter())


def write_variable(
    store: Store,
    draft: Draft,
    executor: Executor,
    kind: str,
    labels: list[str],
    values_of: Callable[[Block], NDArray],
) -> xr.Dataset:
    """Write every block's values, and return each sample's counts and mean."""
    name = draft.result.partition(".")[2]
    work = partial(_write_block, draft.cell_array(name, DTYPES[kind]), values_of)
    found = executor.per_sample(f"Storing {name}", work, store.blocks(), _Tally.join)
    tallies = [found.get(sample, _NOTHING) for sample in store.sheet.index]
    whole = _NOTHING
    for tally in tallies:
        whole = whole.join(tally)
    label_of = _labels_by_code(kind, labels, whole)
    counts = [[(tally.counts or {}).get(code, 0) for code in label_of] for tally in tallies]
    means = [tally.total / tally.n_known if tally.n_known else np.nan for tally in tallies]
    return xr.Dataset(
        {
            "count": (("sample", "label"), np.array(counts, np.int64)),
            "code": ("label", np.array(list(label_of), np.int32)),
            "n_known": ("sample", [tally.n_known for tally in tallies]),
            "mean": ("sample", means),
        },
        coords={"sample": store.sheet.index, "label": np.array(list(label_of.values()), str)},
        attrs={"name": name, "kind": kind, "highest": whole.highest},
    )


def _labels_by_code(kind: str, labels: list[str], whole: _Tally) -> dict[int, str]:
    if kind == "text":
        return dict(enumerate(labels, 1))
    if kind == "flag":
        return {0: "no", 1: "yes"}
    return {code: str(code) for code in sorted(whole.counts or [])}


def _write_block(array: CellArray, values_of: Callable[[Block], NDArray], block: Block) -> _Tally:
    values = values_of(block)
    array.write(block, values)
    if values.dtype.kind == "f":
        known = values[np.isfinite(values)]
        counts = None
    else:
        known = values[values != -1]
        codes, sizes = np.unique(known, return_counts=True)
        counts = Counter(dict(zip(codes.tolist(), sizes.tolist(), strict=True)))
    return _Tally(len(known), float(known.sum(dtype=float)), float(known.max(initial=0)), counts)
