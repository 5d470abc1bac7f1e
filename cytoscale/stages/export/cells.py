"""What an export of cells holds: their values, and the results that exist for each."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.schema import Export
from cytoscale.schema.output import PER_CELL_RESULTS
from cytoscale.stages.export.gated import Gated
from cytoscale.stages.values import choose_kind, corrected, unmeasured, unstained
from cytoscale.store import Block, CellArray, Store, by_sample

log = logging.getLogger(__name__)

POPULATIONS = {"population": "rising", "falling_population": "falling"}  # and their directions


@dataclass(frozen=True)
class CellTable:
    """The cube of the chosen values, and the per-cell results by name."""

    kind: str
    values: CellArray
    results: dict[str, CellArray]
    cluster_names: list[str]  # from cluster 1 on
    gated: Gated
    sources: dict[str, str]  # the id of each verb's result
    labels: dict[str, str]  # for the column of each population that is not confirmed

    @classmethod
    def of(cls, store: Store, options: Export) -> "CellTable":
        kind = choose_kind(store, options.values)
        current = current_results(store, options.name, set(PER_CELL_RESULTS.values()))
        results = {
            name: store.array(name, current[verb])
            for name, verb in PER_CELL_RESULTS.items()
            if verb in current
        }
        names = store.load(current["assign"])["name"] if "assign" in current else []
        values = store.array("intensity" if kind == "raw" else "registered")
        labels = _population_labels(store.load(current["explain"])) if "explain" in current else {}
        gated = Gated.of(store, options)
        return cls(kind, values, results, np.asarray(names).tolist(), gated, current, labels)

    @property
    def names(self) -> list[str]:
        return unused_names([*self.results, *self.gated.names], [])

    def extras(self, block: Block) -> list[NDArray]:
        """Return a column for each of `names`."""
        return [array.read(block) for array in self.results.values()] + self.gated.columns(block)

    def read(self, block: Block, columns: list[int]) -> NDArray[np.float32]:
        """Return these columns of the cube, followed by the results, for the cells in the gate."""
        events = self.values.read(block)
        if columns != list(range(events.shape[1])):
            events = events.take(columns, axis=1)
        if extras := [column[:, None] for column in self.extras(block)]:
            events = np.concatenate([events, *extras], axis=1, dtype=np.float32)
        return events[self.gated.rows(block)]


def _population_labels(explanation: xr.Dataset) -> dict[str, str]:
    confirmed = explanation["confirmed"].to_series()
    return {
        column: f"{column} (not confirmed)"
        for column, direction in POPULATIONS.items()
        if not confirmed[direction]
    }


def corrections_of(store: Store, kind: str) -> pd.DataFrame:
    """Return a row for each sample and measured marker, saying what batch correction did to it."""
    flags = {"corrected": corrected(store, kind), "unstained": unstained(store)}
    table = pd.DataFrame({name: own.stack() for name, own in flags.items()})
    table = table[~unmeasured(store).to_numpy().ravel()]
    return table.rename_axis(["sample", "marker"]).reset_index()


def blocks_by_sample(store: Store, samples: list[str]) -> list[list[Block]]:
    """Return each sample's blocks, which are none if it has no cells."""
    groups = by_sample(store.blocks(samples))
    return [groups.get(sample, []) for sample in samples]


def current_results(store: Store, name: str | None, verbs: set[str]) -> dict[str, str]:
    """Return the id of each verb's result, leaving out, with a note, those that are stale."""
    store.check_name(name)
    current = {}
    for verb in sorted(verbs):
        if result := store.find(verb, name):
            if reason := store.why_stale(result):
                log.warning("Leaving out the result of %s, which is stale: %s.", result, reason)
            else:
                current[verb] = result
    return current


def unused_names(wanted: list[str], taken: list[str]) -> list[str]:
    """Return the names, numbered where a file that was exported before already has them."""
    used, names = {name.casefold() for name in taken}, []
    for name in wanted:
        candidates = (name if n == 1 else f"{name}_{n}" for n in range(1, len(used) + 2))
        names.append(next(free for free in candidates if free.casefold() not in used))
        used.add(names[-1].casefold())
    return names
