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
    r"|(^|[^a-z])(order|index|row|events|cells|viability)$"
)
# These look like the above, but are a visit or a tissue.
GROUPS_AFTER_ALL = re.compile(
    r"study[ _.-]*(day|week|month|year|time)"
    r"|(tumou?r|biopsy|tissue|body|anatomic(al)?|disease|injection|infection)[ _.-]*site"
)
DATE = r"\d{4}[-/.]\d\d?([-/.]\d\d?.*)?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,})[-/. ]\d{2,4}.*|(19|20)\d{6}"
MOST_NUMBERS, MOST_LABELS = 8, 20  # distinct values of a column that holds groups
MOST_REMOVED = 0.25  # of a difference between groups, beyond what chance would remove
WIDEST_GAP = 0.45  # between a group's share of one batch and of all others
CHANCE = 0.01


def _group_columns(store: Store, samples: list[str]) -> Iterator[tuple[pd.Series, bool]]:
    """Yield the filled-in values of each column that may hold biology, and if it is continuous."""
    for name, column in store.sheet.items():
        technical = NOT_GROUPS.search(name) and not GROUPS_AFTER_ALL.search(name)
        if name in IDENTIFIERS | {"control"} or technical:
            continue
        values = store.column(name)[samples].loc[lambda text: text != ""]
        numeric = column.dtype.kind == "f"
        most = min(MOST_NUMBERS if numeric else MOST_LABELS, max(2, len(values) / 2))
        few = values.nunique() <= most
        if (few or numeric) and not values.str.fullmatch(DATE).all():
            yield values, not few


def group_counts(store: Store) -> Counts:
    """Count the study's samples by group, for checking a later batch against them."""
    samples = list(store.sheet.index[~store.sheet["control"]])
    return {str(v.name): v.value_counts().to_dict() for v, _ in _group_columns(store, samples)}


def imbalances(
    store: Store, batches: pd.Series, earlier: Counts, ignored: Collection[str]
) -> dict[str, str]:
    """Describe each column whose groups are too unevenly spread over these samples' batches.

    `earlier` counts the samples of a saved target, which stand as one more batch.
    """
    names = [str(values.name) for values, _ in _group_columns(store, list(batches.index))]
    found = {n: imbalance(store, n, batches, earlier) for n in names if n not in ignored}
    return {name: problem for name, problem in found.items() if problem}


def imbalance(store: Store, name: str, batches: pd.Series, earlier: Counts) -> str:
    """Describe one column, whatever its name, if it follows the batches too closely."""
    values = store.column(name)[batches.index].loc[lambda text: text != ""]
    counted = pd.Series(earlier.get(name, {}), dtype=int)
    theirs = pd.Series(counted.index.repeat(counted), dtype=object).set_axis(
        ["the target"] * counted.sum()
    )
    both = pd.concat([values.set_axis(batches[values.index]), theirs])
    is_numeric = store.sheet[name].dtype.kind == "f"
    if is_numeric and both.nunique() > min(MOST_NUMBERS, max(2, len(both) / 2)):
        problem = _trend(pd.to_numeric(both, errors="coerce").dropna())
    else:
        # Labels that the target has never seen may only be spelt otherwise.
        problem = _uneven_group(both if set(theirs) & set(values) else both[: len(values)])
    return f"{name} {problem}." if problem else ""


def _trend(numbers: pd.Series) -> str:
    """Describe numbers, indexed by batch, if their ranks follow it. The test is Kruskal's."""
    from scipy.special import chdtrc

    ranks = numbers.rank() - (len(numbers) + 1) / 2
    means, sizes = ranks.groupby(level=0).mean(), ranks.groupby(level=0).size()
    total, n_batches = len(ranks), len(sizes)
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
    for group in table if min(table.shape) > 1 else []:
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

    total, n_batches, share = sizes.sum(), len(sizes), members.sum() / sizes.sum()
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
