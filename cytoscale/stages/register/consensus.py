"""Refusing a consensus that would remove biology along with the batch effect."""

import logging
from collections.abc import Collection, Iterable

import pandas as pd

from cytoscale.errors import raise_problems
from cytoscale.stages.register import anchors, balance
from cytoscale.stages.register.anchors import CONSENSUS, REFERENCE, SHARED, Pools, Round
from cytoscale.stages.register.census import Census
from cytoscale.stages.register.corrections import KEY
from cytoscale.stages.register.request import Request
from cytoscale.store import Store, column_input
from cytoscale.wording import listing

log = logging.getLogger(__name__)

FEWEST_SAMPLES = 3  # of a consensus that leaves each sample its own biology


def check_consensus(
    request: Request, pools: Pools, rounds: list[Round], saved: Collection[str]
) -> None:
    """Refuse a consensus that is unbalanced in any column that looks like biology."""
    store, options, unasked = request.store, request.options, request.unasked
    rounds = [r for r in rounds if not anchors.is_control(r.materials[0])]
    if not rounds:
        return
    (material,) = rounds[0].materials
    pool, averaged = pools[material], {batch for r in rounds for batch in r.batches}
    ignored = [store.column(name).name for name in options.ignore or []]
    labels = _batches_compared(pool, averaged, options.reference, saved)
    found = balance.imbalances(store, labels, Census.recorded(request.saved.about), ignored)
    command = f"`cytoscale register {store.path} --target {options.target}`" if unasked else "it"
    summary = (
        "A consensus would remove the difference between groups along with the batch effect. "
        "Mark a control that the batches share, or skip registration and use --values raw. "
        f"If the groups do not matter, run {command} with --ignore {' '.join(map(repr, found))}."
    )
    if found and options.check:
        log.warning("%s", "\n  ".join([summary, *found.values()]))
    else:
        raise_problems(summary, list(found.values()))

    few = [
        batch or "all" for batch in sorted(averaged) if len(pool.get(batch, [])) < FEWEST_SAMPLES
    ]
    if few and material == CONSENSUS and options.anchor != "consensus":
        problem = (
            f"The consensus of {listing(few)} has under {FEWEST_SAMPLES} samples, so registering "
            "removes their own differences in intensity too."
        )
        cure = f"Add samples or a control of the target's, or run {command} to accept that."
        raise_problems(problem, [cure] if unasked else [])
        log.warning("%s", problem)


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
    labels = _batches_compared(pool, set(averaged.index), result.attrs["reference"], saved)
    found = {n: balance.imbalance(store, n, labels, census) for n in names}
    found = {name: problem for name, problem in found.items() if problem}
    raise_problems(
        "The groups are not balanced over the batches, so registering by consensus removed part "
        "of their difference. Use --values raw, or mark a control that the batches share and "
        f"register again. To accept the loss, register with --ignore {' '.join(map(repr, found))}.",
        list(found.values()),
    )
    return [column_input(name) for name in names]


def _batches_compared(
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
