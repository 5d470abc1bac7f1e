"""Whether the differences between groups survived, measured within batches.

The result holds each sample's levels, and the groups are read from the sheet as it is now. So no
group is an input of registration, and one that is added later is shown too.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy import sparse

from cytoscale.data.registration.anchors import CONSENSUS, materials_of
from cytoscale.data.registration.biological_columns import group_columns
from cytoscale.stats.weighted import membership
from cytoscale.store import Store
from cytoscale.wording import listing

COLUMNS = ["column", "group", "marker", "level", "before", "after", "clear"]
# Each marker's strongest of many populations is picked, so chance alone must stay well below this.
CLEAR_P = 1e-4
LEAST_KEPT = 0.8  # a batch's own gain and bend change a difference by less than this would

Columns = Collection[str] | None  # of the sheet; None is all


def group_differences(store: Store, result: xr.Dataset, only: Columns = None) -> pd.DataFrame:
    """Return, per column of groups and marker, the clearest difference of a group from the rest.

    It is in transformed units, in the population whose mean value is `level`.
    """
    rows: list[tuple] = []
    if "level_before" in result and result.sizes["population"]:  # 0.1.0 kept no levels
        for labels in _groupings(store, only):
            rows += _differences(labels, store, result)
    return pd.DataFrame(rows, columns=COLUMNS).astype({"clear": bool})


def shrunken(differences: pd.DataFrame) -> str:
    """Name the clear differences that lost much of their size, if there are any."""
    kept = differences["after"] / differences["before"]
    lost = differences[differences["clear"] & (kept < LEAST_KEPT)]
    names = [
        f"{r.marker} by {r.column} ({r.before:.2f} to {r.after:.2f})" for r in lost.itertuples()
    ]
    if not names:
        return ""
    return f"Correction shrank a difference between groups within batches: {listing(names)}."


def one_group_batches(store: Store, result: xr.Dataset, only: Columns = None) -> str:
    """Name the batches whose consensus is of one group, and so takes from its difference."""
    materials = materials_of(result)
    batches = store.batches()[~store.sheet["control"]]
    is_averaged = batches.isin(materials.index[materials == CONSENSUS])
    names = []
    for labels in _groupings(store, only):
        for batch, own in labels[is_averaged].groupby(batches):
            if len(own) > 1 and own.nunique() == 1:
                names.append(f"{batch} ({labels.name} {own.iloc[0]})")
    if not names:
        return ""
    return (
        "These batches hold one group only, whose own levels cannot be wholly told from a batch "
        f"effect, and so may have lost part of them: {listing(names)}. Compare within batches."
    )


def _groupings(store: Store, only: Columns) -> list[pd.Series]:
    """Return the study samples' labels in each column that has several groups."""
    samples = list(store.sheet.index[~store.sheet["control"]])
    return [
        labels
        for labels, is_continuous in group_columns(store, samples)
        if not is_continuous and labels.nunique() > 1 and (only is None or labels.name in only)
    ]


def _differences(labels: pd.Series, store: Store, result: xr.Dataset) -> list[tuple]:
    rows = store.sheet.index.get_indexer(labels.index)
    before, after = (result[f"level_{when}"].to_numpy()[rows] for when in ("before", "after"))
    batches = membership(store.batches()[labels.index].to_numpy(str))
    groups = sorted(set(labels))
    if len(groups) == 2:  # the second only mirrors the first
        groups = groups[:1]
    members = [(labels == group).to_numpy(float) for group in groups]

    def tested(levels: NDArray) -> NDArray[np.float64]:
        """Return (difference or p, group, population, marker)."""
        populations = levels.swapaxes(0, 1)
        found = [[_within_batches(own, group, batches) for own in populations] for group in members]
        return np.moveaxis(np.array(found), 2, 0)

    was, p = tested(before)
    now, _ = tested(after)
    found = []
    for column, marker in enumerate(result["marker"].to_numpy()):
        if np.isnan(p[..., column]).all():
            continue
        group, population = np.unravel_index(np.nanargmin(p[..., column]), p.shape[:2])
        at = group, population, column
        level = np.nanmean(after[:, population, column])
        found.append((labels.name, groups[group], marker, level, was[at], now[at], p[at] < CLEAR_P))
    return found


def _within_batches(
    levels: NDArray, members: NDArray, batches: sparse.csr_array
) -> NDArray[np.float64]:
    """Return the members' difference from the rest and its p-value, allowing for batch.

    `levels` is (samples, markers) with NaN, and `batches` is (samples, batches).
    """
    from scipy.special import stdtr

    known = ~np.isnan(levels)
    counts = batches.T @ known

    def centred(values: NDArray) -> NDArray:
        values = np.where(known, values, 0)
        return known * (values - batches @ (batches.T @ values / counts.clip(1)))

    x, y = centred(members[:, None]), centred(levels)
    freedom = known.sum(axis=0) - (counts > 0).sum(axis=0) - 1
    with np.errstate(all="ignore"):
        squares = np.where((x**2).sum(axis=0) > 1e-9, (x**2).sum(axis=0), np.nan)
        slopes = (x * y).sum(axis=0) / squares
        errors = np.sqrt(((y - slopes * x) ** 2).sum(axis=0) / freedom / squares)
        p = 2 * stdtr(freedom, -np.abs(slopes / errors))
    return np.array([slopes, p])
