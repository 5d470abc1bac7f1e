"""A store's results as sections, in the order in which a study runs them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import xarray as xr

from cytoscale.execution import Executor
from cytoscale.report import (
    clusters,
    comparison,
    explanation,
    gating,
    intake,
    prediction,
    registration,
    variables,
)
from cytoscale.report.parts import Section, Study
from cytoscale.stages import stage
from cytoscale.store import Store
from cytoscale.store.records import VARIABLE, command

# In order. Each takes the study, the result and its settings.
SECTIONS: dict[str, Callable[[Study, xr.Dataset, dict[str, Any]], Section]] = {
    "ingest": intake.section,
    "quality": gating.quality_section,
    "gate": gating.gate_section,
    "register": registration.section,
    VARIABLE: variables.section,
    "template": clusters.template_section,
    "assign": clusters.assign_section,
    "compare": comparison.section,
    "train": prediction.train_section,
    "predict": prediction.predict_section,
    "explain": explanation.section,
}
# The settings that each method ignores.
IGNORED = {"quantile": ("schedule", "steps", "tolerance", "components"), "swift": ("passes",)}


class Entry(NamedTuple):
    """A current result."""

    id: str
    name: str
    section: Section
    summary: str  # as its command printed it
    settings: dict[str, Any]
    versions: dict[str, str]  # of cytoscale, and of the libraries that computed it


class Contents(NamedTuple):
    title: str
    entries: list[Entry]
    stale: dict[str, str]  # why, by the command that would renew the result
    stopped: str  # the stage at which the study's run failed, if it did


def gather(store: Store, executor: Executor, stopped: str = "") -> Contents:
    study, order = Study(store, executor), list(SECTIONS)
    entries, stale = [], {}
    # A later release may have added results of its own.
    known = [id_ for id_ in store.records if id_.partition(".")[0] in SECTIONS]
    for id_ in sorted(known, key=lambda id_: (order.index(id_.partition(".")[0]), id_)):
        (verb, _, name), record = id_.partition("."), store.records[id_]
        if reason := store.why_stale(id_):
            stale[command("gate" if verb == "quality" else id_)] = reason
            continue
        result = store.load(id_).assign_attrs(id=id_)
        ignored = IGNORED.get(record.settings.get("method", ""), ())
        settings = {k: v for k, v in record.shown_settings.items() if k not in ignored}
        section, summary = SECTIONS[verb](study, result, settings), stage(verb).describe(result)
        entries.append(Entry(id_, name, section, summary, settings, record.versions))
    return Contents(store.path.name, entries, stale, stopped)
