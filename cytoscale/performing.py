"""Running one stage: what the command line, study files and the Python API all come down to."""

import logging
from importlib import import_module

from cytoscale import schema
from cytoscale.execution import connect
from cytoscale.execution.preflight import check_stage
from cytoscale.locations import Location
from cytoscale.notebooks import Dataset, summarised
from cytoscale.stages import stage
from cytoscale.stages.outputs import check_outputs
from cytoscale.store import Store

log = logging.getLogger(__name__)

_ELSEWHERE = {
    "report": "cytoscale.report",  # it draws figures, and so stands a layer above the stages
    "add_labels": "cytoscale.stages.variable",
    "map_cells": "cytoscale.stages.variable",
}


def perform(
    path: str | Location, options: schema.Computing, hidden: set[str] | None = None
) -> Dataset:
    """Run one stage on a store, as if it lacked the `hidden` results. Log the result in words."""
    store = Store(path, may_be_new=options.verb == "ingest", hidden=hidden)
    if out := getattr(options, "out", None):
        check_outputs(store, [out])
    module = import_module(_ELSEWHERE.get(options.verb, f"cytoscale.stages.{options.verb}"))
    with connect(options.workers, options.scheduler) as executor:
        check_stage(executor, store, options.verb)
        if saved := saved_file(options):
            store = stage("fitted").register_for(store, saved, options, executor)
        result = module.run(store, options, executor)
    note = " (already done)" if result.encoding.pop("reused", False) else ""
    summary = module.describe(result)
    log.info("%s%s: %s", options.verb, note, summary)
    return summarised(result, summary)


def saved_file(options: schema.Computing) -> Location | None:
    """Return the saved template or model that a stage is to use, if any."""
    files = (getattr(options, name, None) for name in ("template", "model", "pretrained"))
    return next(filter(None, files), None)
