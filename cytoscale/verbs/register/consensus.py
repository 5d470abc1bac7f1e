"""Refusing a consensus that would remove biology along with the batch effect."""

import logging
from collections.abc import Collection

from cytoscale.data.registration import anchors, balance
from cytoscale.data.registration.anchors import CONSENSUS, Pools, Round
from cytoscale.data.registration.census import Census
from cytoscale.data.registration.consensus import batches_compared
from cytoscale.errors import raise_problems
from cytoscale.verbs.register.request import Request
from cytoscale.wording import listing

log = logging.getLogger(__name__)

FEWEST_SAMPLES = 3  # of a consensus that leaves each sample its own biology


def check_consensus(
    request: Request, pools: Pools, rounds: list[Round], saved: Collection[str]
) -> None:
    """Refuse a consensus that is unbalanced in any column that looks like biology."""
    store = request.store
    options = request.options
    unasked = request.unasked
    rounds = [r for r in rounds if not anchors.is_control(r.materials[0])]
    if not rounds:
        return
    (material,) = rounds[0].materials
    pool = pools[material]
    averaged = {batch for r in rounds for batch in r.batches}
    ignored = [store.column(name).name for name in options.ignore or []]
    labels = batches_compared(pool, averaged, options.reference, saved)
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
        if unasked:
            cure = f"Add samples or a control of the target's, or run {command} to accept that."
            raise_problems(problem, [cure])
        log.warning("%s", problem)
