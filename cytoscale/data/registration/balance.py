"""Whether a consensus would remove a difference between groups along with the batch effect."""

import logging
from collections.abc import Collection
from math import comb

import numpy as np
import pandas as pd

from cytoscale.data.metadata.numbers import name_strays
from cytoscale.data.registration import biological_columns
from cytoscale.data.registration.census import UNKNOWN, Census
from cytoscale.store import Store

log = logging.getLogger(__name__)

MOST_REMOVED = 0.25  # of a difference between groups, beyond what chance would remove
WIDEST_GAP = 0.45  # between a group's share of one batch and of all others
CHANCE = 0.01


def imbalances(
    store: Store, batches: pd.Series, earlier: Census | None, ignored: Collection[str]
) -> dict[str, str]:
    """Describe each column whose groups are too unevenly spread over these samples' batches.

    `earlier` counts the samples of a saved target, which stand as one more batch.
    """
    names = [
        str(values.name)
        for values, _ in biological_columns.group_columns(store, list(batches.index))
    ]
    names = [name for name in names if name not in ignored]
    for name in names:
        if strays := name_strays(store.column(name)[batches.index]):
            log.warning("%s Its balance over the batches is judged on the numbers.", strays)
    found = {name: imbalance(store, name, batches, earlier) for name in names}
    return {name: problem for name, problem in found.items() if problem}


def imbalance(store: Store, name: str, batches: pd.Series, earlier: Census | None) -> str:
    """Describe one column, whatever its name, if it follows the batches too closely."""
    values = biological_columns.filled_values(store, name, list(batches.index))
    theirs, was_continuous = (earlier or Census({}, "")).values(name, set(values))
    both = pd.concat([values.set_axis(batches[values.index]).astype(object), theirs])
    is_continuous = was_continuous or not biological_columns.has_few(
        both, biological_columns.MOST_NUMBERS
    )
    if is_continuous and biological_columns.is_numeric(values):
        problem = _trend(pd.to_numeric(both, errors="coerce").dropna())
    else:
        # Labels that the target has never seen may only be spelt otherwise.
        problem = _uneven_group(both if set(theirs) & set(values) else both[: len(values)])
    return f"{name} {problem}." if problem else ""


def _trend(numbers: pd.Series) -> str:
    """Describe numbers, indexed by batch, if their ranks follow it. The test is Kruskal's."""
    from scipy.special import chdtrc

    ranks = numbers.rank() - (len(numbers) + 1) / 2
    means = ranks.groupby(level=0).mean()
    sizes = ranks.groupby(level=0).size()
    total = len(ranks)
    n_batches = len(sizes)
    if n_batches < 2 or not ranks.any():
        return ""
    between = sizes * means**2 / ranks.var()
    overall = _removes_much(between.sum() / (total - 1), total, n_batches)
    overall &= chdtrc(n_batches - 1, between.sum()) < CHANCE
    # Of two groups, this is the gap between a group's share of one batch and of the rest.
    apart = 2 * means.abs() / (total - sizes) > WIDEST_GAP
    apart &= chdtrc(1, between * total / (total - sizes)) < CHANCE / (n_batches - 1)
    if not (overall or apart.any()):
        return ""
    most, least = (f"{numbers[[b]].median():g} in {b}" for b in (means.idxmax(), means.idxmin()))
    return f"has a median of {most}, but {least}"


def _uneven_group(labels: pd.Series) -> str:
    """Describe the first group among labels, indexed by batch, that is too unevenly spread."""
    table = pd.crosstab(labels.index.to_numpy(), labels.to_numpy())
    sizes = table.sum(axis=1)
    if min(table.shape) < 2:
        return ""
    for group in sorted(table, key=lambda label: label == UNKNOWN):
        if _too_uneven(table[group], sizes):
            ends = table.index[np.argsort((table[group] / sizes).to_numpy())[[-1, 0]]]
            most, least = (f"{table.loc[end, group]} of {sizes[end]} in {end}" for end in ends)
            return f"is {group!r} for {most}, but {least}"
    return ""


def _removes_much(removed: float, total: int, n_batches: int) -> bool:
    by_chance = (n_batches - 1) / (total - 1)
    return removed - by_chance > MOST_REMOVED * (1 - by_chance)


def _too_uneven(members: pd.Series, sizes: pd.Series) -> bool:
    from scipy.special import fdtrc

    total = sizes.sum()
    n_batches = len(sizes)
    share = members.sum() / sizes.sum()
    if members.sum() < 2 and total > 2:
        return False
    # A consensus removes the part of a group's difference that batch explains.
    removed = (sizes * (members / sizes - share) ** 2).sum() / (total * share * (1 - share))
    if removed > 0.95:
        return True
    odds = removed / (1 - removed)
    p = fdtrc(n_batches - 1, total - n_batches, odds * (total - n_batches) / (n_batches - 1))
    if _removes_much(removed, total, n_batches) and p < CHANCE / (n_batches - 1):
        return True
    gaps = members / sizes - (members.sum() - members) / (total - sizes)
    return any(
        _tail(int(members[batch]), int(sizes[batch]), int(members.sum()), int(total), gap > 0)
        < CHANCE / 2 / n_batches
        for batch, gap in gaps[gaps.abs() > WIDEST_GAP].items()
    )


def _tail(found: int, drawn: int, members: int, total: int, upper: bool) -> float:
    """Return the chance that a random batch holds as many members as were found, or as few."""
    counts = range(found, drawn + 1) if upper else range(found + 1)
    ways = sum(comb(members, k) * comb(total - members, drawn - k) for k in counts)
    return ways / comb(total, drawn)
