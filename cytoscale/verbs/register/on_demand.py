"""Registering a store unasked, because a saved template or model needs it."""

import logging

from cytoscale.data.gates import gate_like
from cytoscale.data.layers import RAW
from cytoscale.data.values import samples_with, values_like
from cytoscale.execution import Executor
from cytoscale.locations import Location
from cytoscale.options.base import Analysis
from cytoscale.store import Store, load_bundle
from cytoscale.verbs.register.options import Register

log = logging.getLogger(__name__)


def register_for(store: Store, file: Location, options: Analysis, executor: Executor) -> Store:
    """Register a store to a saved template's or model's target, unless it is registered already."""
    current = store.find("register") and not store.why_stale("register")
    if current or options.values == RAW:
        return store
    about = load_bundle(file).attrs
    # A bare registration has no "values", and `load_fit` refuses it.
    if "values" not in about or about["values"]["kind"] == RAW:
        return store
    from cytoscale.verbs.register.run import run  # slow, as it loads numba
    from cytoscale.verbs.register.summary import describe

    # These fail before anything has changed.
    samples = samples_with(store, RAW, about["values"]["markers"])
    values_like(store, file, about["values"], RAW, samples or None)
    if (gate := about["values"]["gate"]) and not gate["registered"]:
        gate_like(store, file, gate, options.gate, options.name)
    wanted = Register(target=file, seed=options.seed)
    result = run(store, wanted, executor, unasked=True)
    log.info("register, as %s was fitted on registered values: %s", file, describe(result))
    return store.reopened()
