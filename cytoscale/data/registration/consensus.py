"""Refusing to test a difference that registration by consensus may have removed."""

from collections.abc import Collection, Iterable

import pandas as pd

from cytoscale.data.registration import anchors, balance
from cytoscale.data.registration.anchors import CONSENSUS, REFERENCE, SHARED
from cytoscale.data.registration.census import Census
from cytoscale.data.registration.corrections import KEY
from cytoscale.errors import raise_problems
from cytoscale.store import Store, column_input


def check_balance(store: Store, reads: Collection[str], columns: Iterable[str]) -> list[str]:
    """Refuse to test or predict a column whose differences a consensus may have removed.

    `reads` names the inputs of the result to be made. Returns those that this check adds.
    """
    if "register" not in reads:
        return []
    result = store.load("register")
    settings = store.records["register"].settings
    materials = anchors.materials_of(result)
    averaged = materials[materials.isin([CONSENSUS, SHARED])]
    if settings["anchor"] == "sample" or averaged.empty:
        return []

    ignored = [store.column_or_blank(name).name for name in settings.get("ignore") or []]
    names = [str(store.column(column).name) for column in columns]
    # Removing the difference between batches is what was asked for.
    names = [name for name in names if name not in [*ignored, "batch", "sample"]]
    batches = anchors.units_of(store, None)
    pools = anchors.find_pools(store, store.n_cells, batches, None, SHARED in averaged.to_numpy())
    pool = pools.get(SHARED) or pools[CONSENSUS]
    census = Census.recorded(result.attrs[KEY]["about"])
    saved = [CONSENSUS] if census else []
    labels = batches_compared(pool, set(averaged.index), result.attrs["reference"], saved)
    found = {n: balance.imbalance(store, n, labels, census) for n in names}
    found = {name: problem for name, problem in found.items() if problem}
    raise_problems(
        "The groups are not balanced over the batches, so registering by consensus removed part "
        "of their difference. Use --values raw, or mark a control that the batches share and "
        f"register again. To accept the loss, register with --ignore {' '.join(map(repr, found))}.",
        list(found.values()),
    )
    return [column_input(name) for name in names]


def batches_compared(
    pool: dict[str, list[str]], averaged: set[str], reference: str | None, saved: Collection[str]
) -> pd.Series:
    """Return the batch of each sample in a consensus. Batches that have controls count as one."""
    return pd.Series(
        {
            sample: batch if batch in averaged | {reference} else "the other batches"
            for batch, samples in pool.items()
            for sample in samples
            if batch in averaged or (CONSENSUS not in saved and batch != REFERENCE)
        }
    )
