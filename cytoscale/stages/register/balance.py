"""Whether a consensus would remove a difference between groups along with the batch effect."""

import re
from collections.abc import Collection, Iterator
from math import comb

import numpy as np
import pandas as pd

from cytoscale.store import Store
from cytoscale.store.sheet import IDENTIFIERS

Counts = dict[str, dict[str, int]]  # samples with each value of each column

# A header that ends in one of these names an individual, or how a sample was measured.
NOT_GROUPS = re.compile(
    r"(^|[^a-z])(id|donor|patient|participant|individual|subject|mouse|animal|sample|file|filename"
    r"|path|tube|well|barcode|replicate|batch|run|acquisition|experiment|plate|pool|panel|lot|kit"
    r"|cent(re|er)|site|lab|laboratory|facility|hospital|clinic|institut(e|ion)|study|dataset"
    r"|instrument|cytometer|machine|device|operator|technician|user|date|notes?|comments?)"
    r"[ _.-]*(name|no|nr|num|number|code|day|week|month|year|time|order|#)?[ _.]*$|^date\b"
)
DATE = r"\d{4}[-/.]\d\d?([-/.]\d\d?.*)?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,})[-/. ]\d{2,4}.*|(19|20)\d{6}"
MOST_NUMBERS, MOST_LABELS = 8, 20  # distinct values of a column that holds groups
MOST_REMOVED = 0.25  # of a difference between groups, beyond what chance would remove
WIDEST_GAP = 0.45  # between a group's share of one batch and of all others
CHANCE = 0.01


def group_columns(store: Store, samples: list[str]) -> Iterator[pd.Series]:
    """Yield the filled-in values of each column that may hold biological groups."""
    for name, column in store.sheet.items():
        if name in IDENTIFIERS | {"control"} or NOT_GROUPS.search(name):
            continue
        values = store.column(name)[samples].loc[lambda text: text != ""]
        most = MOST_NUMBERS if column.dtype.kind == "f" else MOST_LABELS
        repeats_batch = (values == store.batches()[values.index]).all()
        few = values.nunique() <= min(most, max(2, len(values) / 2))
        if few and not repeats_batch and not values.str.fullmatch(DATE).all():
            yield values


def group_counts(store: Store) -> Counts:
    """Count the study's samples by group, for checking a later batch against them."""
    samples = list(store.sheet.index[~store.sheet["control"]])
    return {str(v.name): v.value_counts().to_dict() for v in group_columns(store, samples)}


def imbalances(
    store: Store, batches: pd.Series, earlier: Counts, ignored: Collection[str]
) -> dict[str, str]:
    """Describe each column whose groups are too unevenly spread over these samples' batches.

    `earlier` counts the samples of a saved target, which stand as one more batch.
    """
    found = {}
    for values in group_columns(store, list(batches.index)):
        name = str(values.name)
        table = pd.crosstab(batches[values.index], values)
        if set(earlier.get(name, {})) & set(values):
            table = pd.concat([table, pd.DataFrame(earlier[name], ["the target"])]).fillna(0)
        if name not in ignored and min(table.shape) > 1:
            table = table.astype(int)
            uneven = [group for group in table if _too_uneven(table[group], table.sum(axis=1))]
            if uneven:
                found[name] = _in_words(name, uneven[0], table)
    return found


def _too_uneven(members: pd.Series, sizes: pd.Series) -> bool:
    from scipy.special import fdtrc

    total, n_batches, share = sizes.sum(), len(sizes), members.sum() / sizes.sum()
    if members.sum() < 2 and total > 2:
        return False
    # A consensus removes the part of a group's difference that batch explains.
    removed = (sizes * (members / sizes - share) ** 2).sum() / (total * share * (1 - share))
    if removed > 0.95:
        return True
    by_chance, odds = (n_batches - 1) / (total - 1), removed / (1 - removed)
    p = fdtrc(n_batches - 1, total - n_batches, odds * (total - n_batches) / (n_batches - 1))
    if removed - by_chance > MOST_REMOVED * (1 - by_chance) and p < CHANCE / (n_batches - 1):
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


def _in_words(name: str, group: str, table: pd.DataFrame) -> str:
    sizes = table.sum(axis=1)
    ends = table.index[np.argsort((table[group] / sizes).to_numpy())[[-1, 0]]]
    most, least = (f"{table.loc[end, group]} of {sizes[end]} in {end}" for end in ends)
    return f"{name} is {group!r} for {most}, but {least}."
